//! Private keys in the formats that people have, and hosts' public keys.

mod host;
mod pem;
mod ppk;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{Algorithm, PrivateKey};
use sealpoint_core::name::SecretName;
use sealpoint_core::op::OpError;
use sealpoint_core::secret::{Passphrase, SecretValue};
use zeroize::Zeroizing;

pub use self::host::{HostKey, Shown};

/// `-----BEGIN` and `PuTTY-User` in base64, as some secret stores give out a whole file.
const ENCODED_FILES: [&str; 2] = ["LS0tLS1CRUdJT", "UHVUVFktVXNlc"];
/// In the base64 of a key in OpenSSH's format, of Ed25519 in PKCS#8, and of P-256 in SEC 1.
const BODY_MARKS: [&str; 3] = ["b3BlbnNzaC1rZXktdjE", "wBQYDK2VwBCIEI", "MHcCAQEEI"];
/// The base64 of any longer key in DER begins with `MI`, and has more characters than this.
const DER_BODY_CHARS: usize = 100;

/// What a secret logs in with.
pub enum Login {
    Key(Box<PrivateKey>),
    Password(Zeroizing<String>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the key is protected by a passphrase")]
    Protected,
    #[error("the key's passphrase is wrong")]
    WrongPassphrase,
    #[error("this is a public key; give the private one, the file without .pub")]
    Public,
    #[error("the key's encryption can't be read; convert a copy with `ssh-keygen -p -f FILE`")]
    OtherCipher,
    #[error("the key is in the format of SSH.com; convert it with `ssh-keygen -i -f FILE`")]
    Tectia,
    #[error("this is a DSA key, which is too weak; make another with `sp secret generate --ssh`")]
    Dsa,
    #[error("this key needs its hardware token; make another with `sp secret generate --ssh`")]
    Hardware,
    #[error("there are several private keys in this; give one of them")]
    Several,
    #[error("the end is missing, so this is no private key that can be read; give the whole file")]
    CutShort,
    #[error(
        "this has no BEGIN line, so it is no private key that can be read, and it is no password \
         either; give the whole file, or a password of one line"
    )]
    NoBeginning,
    #[error(
        "this is damaged, or no Ed25519, ECDSA or RSA private key that can be read; export it \
         again and give the whole file"
    )]
    Unreadable,
}

/// Whether `text` is meant as a key. One that is must never go out as a password, however damaged.
fn is_key(text: &str) -> bool {
    let marks = ["-----", "PRIVATE KEY", ppk::START, "Private-Lines:"];
    let mut marks = marks.iter().chain(&BODY_MARKS).chain(&ENCODED_FILES);
    let bare = text.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    text.trim().contains(['\n', '\u{fffd}'])
        || marks.any(|mark| text.contains(mark))
        || bare.starts_with("MI") && bare.len() > DER_BODY_CHARS
}

fn is_public(text: &str) -> bool {
    let marks = ["PUBLIC KEY-", "SSH2 PUBLIC KEY", "@openssh.com AAAA", "BEGIN CERTIFICATE"];
    marks.iter().any(|mark| text.contains(mark))
        || HostKey::parse(text.trim_matches(['"', '\''])).is_ok()
}

/// `text` without the escapes that JSON, a `.env` file or a shell's string gives white space.
fn unescaped(text: &str) -> Zeroizing<String> {
    let mut plain = Zeroizing::new(String::with_capacity(text.len()));
    let mut rest = text.chars().peekable();
    while let Some(c) = rest.next() {
        plain.extend(match c {
            '\\' => rest.next_if(|c| "nrt".contains(*c)).map(|_| '\n'),
            other => Some(other),
        });
    }
    plain
}

/// The private key in `text`, whatever stands around it.
fn find(text: &str, passphrase: Option<&[u8]>) -> Option<Result<PrivateKey, KeyError>> {
    let within = |text: &str| ppk::read(text, passphrase).or_else(|| pem::read(text, passphrase));
    within(text).or_else(|| {
        let mut packed = Zeroizing::new(text.to_owned());
        packed.retain(|c| !c.is_whitespace() && !"\"'".contains(c));
        let file = Zeroizing::new(STANDARD.decode(packed.as_bytes()).ok()?);
        within(str::from_utf8(&file).ok()?)
    })
}

impl KeyError {
    fn check_kind(key: &PrivateKey) -> Result<(), Self> {
        match key.algorithm() {
            Algorithm::Ed25519 | Algorithm::Ecdsa { .. } | Algorithm::Rsa { .. } => Ok(()),
            Algorithm::Dsa => Err(Self::Dsa),
            Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => Err(Self::Hardware),
            _ => Err(Self::Unreadable),
        }
    }

    pub fn about(&self, name: &SecretName) -> OpError {
        match self {
            Self::WrongPassphrase => OpError::refused(format!("secret {name}: {self}; try again")),
            Self::Protected => OpError::invalid(format!(
                "secret {name}: {self}; store it with `sp secret set {name}`, which asks for that"
            )),
            _ => OpError::invalid(format!("secret {name}: {self}")),
        }
    }
}

impl Login {
    /// `value` in the form in which it is stored: the vault's encryption replaces a key's own.
    pub fn usable(
        value: &SecretValue,
        passphrase: Option<&Passphrase>,
    ) -> Result<SecretValue, KeyError> {
        match Self::read(value.expose(), None) {
            Err(KeyError::Protected) => Self::read(value.expose(), passphrase)?.stored(),
            read => read.map(|_| value.clone()),
        }
    }

    pub fn read(secret: &[u8], passphrase: Option<&Passphrase>) -> Result<Self, KeyError> {
        let text = sealpoint_core::text::decode(secret).map_err(|_| KeyError::Unreadable)?;
        match find(&text, passphrase.map(|it| it.expose())).transpose()? {
            Some(key) => KeyError::check_kind(&key).map(|()| Self::Key(Box::new(key))),
            None if is_public(&text) => Err(KeyError::Public),
            None if is_key(&text) => Err(KeyError::NoBeginning),
            None => {
                let password = str::from_utf8(secret).map_err(|_| KeyError::Unreadable)?;
                Ok(Self::Password(Zeroizing::new(password.to_owned())))
            }
        }
    }

    /// A key as the vault keeps it: in OpenSSH's format, with no passphrase of its own.
    pub fn stored(&self) -> Result<SecretValue, KeyError> {
        Ok(SecretValue::new(match self {
            Self::Key(key) => {
                let text = key.to_openssh(LineEnding::LF).map_err(|_| KeyError::Unreadable)?;
                text.as_bytes().to_vec()
            }
            Self::Password(password) => password.as_bytes().to_vec(),
        }))
    }

    /// A new Ed25519 key.
    pub fn generate(comment: &str) -> Self {
        let seed = Zeroizing::new(sealpoint_core::id::random());
        let mut key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        key.set_comment(comment);
        Self::Key(Box::new(key))
    }

    /// The line for `authorized_keys`.
    pub fn public_line(&self) -> Option<String> {
        match self {
            Self::Key(key) => key.public_key().to_openssh().ok(),
            Self::Password(_) => None,
        }
    }
}

//! Private keys in the formats that people have, and hosts' public keys.

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{self, Algorithm, HashAlg, PrivateKey, PublicKey};
use sealpoint_core::name::{Invalid, SecretName};
use sealpoint_core::op::OpError;
use sealpoint_core::secret::{Passphrase, SecretValue};
use zeroize::Zeroizing;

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
    #[error(
        "the key's old PEM encryption can't be read; convert a copy with `ssh-keygen -p -f FILE`"
    )]
    OldEncryption,
    #[error("this is no Ed25519, ECDSA or RSA private key that can be read; give the whole file")]
    Unreadable,
}

/// Whether `secret` is meant as a key. One that is must never go out as a password, however damaged.
fn is_key(secret: &[u8]) -> bool {
    let text = String::from_utf8_lossy(secret);
    let marks = ["-----", "PRIVATE KEY", "PuTTY-User-Key-File", "b3BlbnNzaC1rZXktdjE"];
    text.trim().contains(['\n', '\u{fffd}']) || marks.iter().any(|mark| text.contains(mark))
}

impl KeyError {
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
        let text = str::from_utf8(secret).map_err(|_| KeyError::Unreadable)?;
        let marks = ["PUBLIC KEY-", "SSH2 PUBLIC KEY", "-cert-v01@openssh.com AAAA"];
        if marks.iter().any(|mark| text.contains(mark))
            || PublicKey::from_openssh(text.trim()).is_ok()
        {
            return Err(KeyError::Public);
        }
        if !is_key(secret) {
            return Ok(Self::Password(Zeroizing::new(text.to_owned())));
        }
        let mut tidy = Zeroizing::new(String::with_capacity(text.len() + 1));
        text.lines().for_each(|line| tidy.extend([line.trim(), "\n"]));
        let key = decode(tidy.trim_start(), passphrase)?;
        match key.algorithm() {
            Algorithm::Ed25519 | Algorithm::Ecdsa { .. } | Algorithm::Rsa { .. } => {
                Ok(Self::Key(Box::new(key)))
            }
            _ => Err(KeyError::Unreadable),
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

fn decode(text: &str, passphrase: Option<&Passphrase>) -> Result<PrivateKey, KeyError> {
    let marked = text.contains("ENCRYPTED") || text.contains("\nEncryption: aes");
    // Of the encryptions that PEM headers name, the library reads one, and only around RSA.
    let readable = text.contains("DEK-Info: AES-128-CBC") && text.contains("BEGIN RSA PRIVATE KEY");
    if text.contains("DEK-Info:") && !readable {
        return Err(KeyError::OldEncryption);
    }
    match keys::decode_secret_key(text, None) {
        Ok(key) => return Ok(key),
        Err(keys::Error::KeyIsEncrypted) => {}
        Err(_) if marked => {}
        Err(_) => return Err(KeyError::Unreadable),
    }
    let passphrase = str::from_utf8(passphrase.ok_or(KeyError::Protected)?.expose()).ok();
    let key =
        passphrase.and_then(|passphrase| keys::decode_secret_key(text, Some(passphrase)).ok());
    key.ok_or(KeyError::WrongPassphrase)
}

/// A server's public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostKey(pub(super) PublicKey);

impl HostKey {
    /// Takes `TYPE BASE64`, also from within a line of `known_hosts` or a `.pub` file.
    pub fn parse(line: &str) -> Result<Self, Invalid> {
        let words: Vec<_> = line.split_whitespace().collect();
        let key = words.windows(2).find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok());
        key.map(|key| Self::of(&key)).ok_or_else(|| {
            Invalid(
                "a host key reads 'TYPE BASE64', as in /etc/ssh/ssh_host_ed25519_key.pub".into(),
            )
        })
    }

    pub(super) fn of(key: &PublicKey) -> Self {
        Self(key.key_data().clone().into())
    }

    /// `TYPE BASE64`.
    pub fn line(&self) -> String {
        self.0.to_openssh().unwrap_or_default()
    }

    pub fn fingerprint(&self) -> String {
        format!("{} {}", self.0.algorithm(), self.0.fingerprint(HashAlg::Sha256))
    }

    /// The keys that `~/.ssh/known_hosts` has for a host.
    pub fn known(host: &str, port: u16) -> Vec<Self> {
        let known = keys::known_hosts::known_host_keys(host, port).unwrap_or_default();
        known.iter().map(|(_, key)| Self::of(key)).collect()
    }
}

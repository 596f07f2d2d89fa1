//! Hosts' public keys and certificates.

use russh::keys::{Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use sealpoint_core::name::Invalid;

/// A server's public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostKey(pub(in crate::ssh) PublicKey);

impl HostKey {
    /// Takes `TYPE BASE64`, also from within a line of `known_hosts` or a `.pub` file.
    pub fn parse(line: &str) -> Result<Self, Invalid> {
        let words: Vec<_> = line.split_whitespace().collect();
        let key = words.windows(2).find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok());
        key.map(|key| Self(key.key_data().clone().into())).ok_or_else(|| {
            Invalid(
                "a host key reads 'TYPE BASE64', as in /etc/ssh/ssh_host_ed25519_key.pub".into(),
            )
        })
    }

    /// `TYPE BASE64`.
    pub fn line(&self) -> String {
        self.0.to_openssh().unwrap_or_default()
    }

    pub fn kind(&self) -> String {
        self.0.algorithm().to_string()
    }

    pub fn fingerprint(&self) -> String {
        format!("{} {}", self.kind(), self.0.fingerprint(HashAlg::Sha256))
    }
}

/// What a server has proved itself with.
pub struct Shown {
    pub key: HostKey,
    certificate: Option<Certificate>,
}

impl From<HostKey> for Shown {
    fn from(key: HostKey) -> Self {
        Self { key, certificate: None }
    }
}

impl Shown {
    pub(in crate::ssh) fn of(shown: &PublicKeyOrCertificate) -> Self {
        let (key, certificate) = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(it) => (it.public_key(), Some(it.clone())),
        };
        Self { key: HostKey(key.clone().into()), certificate }
    }

    /// The key that its certificate names as the signer.
    pub fn authority(&self) -> Option<HostKey> {
        self.certificate.as_ref().map(|it| HostKey(it.signature_key().clone().into()))
    }

    /// As in a `.pub` file: the certificate if there is one, or else the key.
    pub fn line(&self) -> String {
        let certificate = self.certificate.as_ref().and_then(|it| it.to_openssh().ok());
        certificate.unwrap_or_else(|| self.key.line())
    }

    /// Whether one of `authorities` has signed it for `host`, and for now.
    pub fn is_certified(&self, host: &str, authorities: &[HostKey]) -> bool {
        let signers: Vec<_> =
            authorities.iter().map(|key| key.0.fingerprint(HashAlg::Sha256)).collect();
        self.certificate.as_ref().is_some_and(|it| {
            let names = it.valid_principals();
            it.cert_type().is_host()
                && it.critical_options().is_empty()
                && (names.is_empty() || names.iter().any(|name| name == host))
                && it.validate(&signers).is_ok()
        })
    }
}

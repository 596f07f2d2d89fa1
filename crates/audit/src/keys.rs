//! The log's two key pairs, both derived from one seed in the vault.

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use hkdf::Hkdf;
use hpke::{Kem as _, Serializable};
use sealpoint_core::name::Invalid;
use sealpoint_core::secret::JournalKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

pub(crate) type Kem = hpke::kem::X25519HkdfSha256;
pub(crate) type ReadingKey = <Kem as hpke::Kem>::PrivateKey;

/// The right to sign the log and to read its entries. Derive it for one use and drop it.
pub struct AuditKeys {
    signing: SigningKey,
    reading: ReadingKey,
    public: PublicKeys,
}

impl AuditKeys {
    pub fn derive(seed: &[u8; 32]) -> Self {
        let signing = SigningKey::from_bytes(&expand(seed, "sealpoint audit 1 signing key"));
        let (reading, sealing) =
            Kem::derive_keypair(&*expand(seed, "sealpoint audit 1 reading key"));
        let public = PublicKeys {
            ed25519: signing.verifying_key().to_bytes(),
            x25519: sealing.to_bytes().into(),
        };
        Self { signing, reading, public }
    }

    pub fn public(&self) -> PublicKeys {
        self.public
    }

    /// A copy for the writer's thread, which wipes it when its task ends.
    pub(crate) fn share(&self) -> Box<Self> {
        let (signing, reading) = (self.signing.clone(), self.reading.clone());
        Box::new(Self { signing, reading, public: self.public })
    }

    pub(crate) fn sign(&self, statement: &str) -> Signature {
        Signature(self.signing.sign(statement.as_bytes()).to_bytes())
    }

    /// The half that reads entries.
    pub fn journal_key(&self) -> JournalKey {
        JournalKey::new(self.reading.to_bytes().to_vec())
    }
}

/// HKDF-SHA-256 without a salt, to 32 bytes.
pub(crate) fn expand(secret: &[u8; 32], purpose: &str) -> Zeroizing<[u8; 32]> {
    let mut key = Zeroizing::new([0; 32]);
    if Hkdf::<Sha256>::new(None, secret).expand(purpose.as_bytes(), &mut *key).is_err() {
        // HKDF refuses only outputs past 8160 bytes. Going on would mean a key of zeros.
        std::process::abort();
    }
    key
}

/// What it takes to add entries to a log and to check its signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKeys {
    #[serde(with = "hex")]
    ed25519: [u8; 32],
    #[serde(with = "hex")]
    pub(crate) x25519: [u8; 32],
}

impl PublicKeys {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(
            Sha256::new().chain_update(self.ed25519).chain_update(self.x25519).finalize().into(),
        )
    }

    pub(crate) fn signed(&self, statement: &str, signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.ed25519)
            .is_ok_and(|key| key.verify_strict(statement.as_bytes(), &signature).is_ok())
    }
}

/// Names both public keys, and so the vault that a log belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] [u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| {
            Invalid("a fingerprint is 64 hexadecimal digits, as `sp audit verify` prints it".into())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature(#[serde(with = "hex")] [u8; 64]);

//! Signed statements about a cluster: its vault, a change of its keys, a status or a message.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::keys::{PublicKeys, Signature, Signer};

fn text(purpose: &str, bytes: &[u8]) -> String {
    format!("sealpoint cluster 1 {purpose} {}", hex::encode(Sha256::digest(bytes)))
}

/// 64 bytes of signature, and then what they sign.
pub struct Statement<'a> {
    signature: Signature,
    /// Anyone's word, until [`Self::is_by`] says whose.
    pub body: &'a [u8],
}

impl<'a> Statement<'a> {
    pub fn write(signer: &Signer, purpose: &str, body: &[u8]) -> Vec<u8> {
        [&signer.sign(&text(purpose, body)).0, body].concat()
    }

    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (signature, body) = bytes.split_first_chunk()?;
        Some(Self { signature: Signature(*signature), body })
    }

    pub fn is_by(&self, keys: &PublicKeys, purpose: &str) -> bool {
        keys.signed(&text(purpose, self.body), &self.signature)
    }
}

/// The keys `from` name those that replace them. A [`crate::Rotation`] does so for one chain only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Succession {
    pub from: PublicKeys,
    signature: Signature,
}

impl Succession {
    pub fn sign(old: &Signer, new: &PublicKeys) -> Self {
        Self { from: old.public(), signature: old.sign(&Self::text(new)) }
    }

    /// Whether `all`, oldest first, lead from the keys `known` to `current`.
    pub fn lead(all: &[Self], known: &PublicKeys, current: &PublicKeys) -> bool {
        let mut later = current;
        for Self { from, signature } in all.iter().rev() {
            if later == known || !from.signed(&Self::text(later), signature) {
                break;
            }
            later = from;
        }
        later == known
    }

    fn text(new: &PublicKeys) -> String {
        text("succession", new.fingerprint().to_string().as_bytes())
    }
}

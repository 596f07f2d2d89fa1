//! The vault's keys, each derived for one purpose, and the boxes that they seal.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use hkdf::Hkdf;
use sealpoint_core::id::random;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_os::memory::Locked;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::VaultError;

pub const KEY_BYTES: usize = 32;
const NONCE_BYTES: usize = 24;

/// Identifies one vault permanently, and salts its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VaultId(#[serde(with = "hex")] pub [u8; 16]);

/// A public value that only one data key derives. The cipher alone does not commit to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCheck(#[serde(with = "hex")] [u8; KEY_BYTES]);

/// Nonce, ciphertext and tag, in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boxed(pub String);

/// A key that seals boxes, until it is wiped.
pub struct Key(Mutex<Option<Locked<KEY_BYTES>>>);

/// Authenticates the checkpoint in a vault's file, and opens nothing else.
#[derive(Clone)]
pub struct AnchorKey(pub(crate) Arc<Key>);

impl Key {
    pub fn new(bytes: Locked<KEY_BYTES>) -> Self {
        Self(Mutex::new(Some(bytes)))
    }

    pub fn wipe(&self) {
        hold(&self.0).take();
    }

    pub fn is_wiped(&self) -> bool {
        hold(&self.0).is_none()
    }

    /// `place` is the associated data: it names what the box is, so that it opens as nothing else.
    pub fn seal(&self, place: &[u8], plain: &[u8]) -> Result<Boxed, VaultError> {
        // At 192 bits, random nonces don't collide, also between copies of one vault.
        let nonce = random::<NONCE_BYTES>();
        let sealed = self
            .cipher()
            .ok_or(VaultError::Locked)?
            .encrypt((&nonce).into(), Payload { msg: plain, aad: place })
            .map_err(|_| VaultError::Full)?;
        Ok(Boxed(STANDARD.encode([&nonce[..], &sealed].concat())))
    }

    pub fn open(&self, place: &[u8], boxed: &Boxed) -> Option<Zeroizing<Vec<u8>>> {
        let bytes = STANDARD.decode(&boxed.0).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let plain = self.cipher()?.decrypt(nonce.into(), Payload { msg: sealed, aad: place });
        plain.ok().map(Zeroizing::new)
    }

    fn cipher(&self) -> Option<XChaCha20Poly1305> {
        hold(&self.0).as_deref().map(|bytes| XChaCha20Poly1305::new(bytes.into()))
    }
}

/// What a data key yields. The data key itself is not kept.
pub struct Keys {
    pub check: KeyCheck,
    pub body: Key,
    pub values: Key,
    pub anchor: AnchorKey,
}

impl Keys {
    pub fn derive(id: VaultId, data_key: &[u8]) -> Result<Self, VaultError> {
        let expand = |purpose: &str| derive(&id.0, data_key, &place(purpose));
        Ok(Self {
            check: KeyCheck(*expand("key check")?),
            body: Key::new(expand("body key")?),
            values: Key::new(expand("value key")?),
            anchor: AnchorKey(Arc::new(Key::new(expand("anchor key")?))),
        })
    }
}

pub fn fresh_data_key() -> DataKey {
    DataKey::new(Zeroizing::new(random::<KEY_BYTES>()).to_vec())
}

/// HKDF-SHA-256, into locked memory.
pub fn derive(salt: &[u8], input: &[u8], info: &[u8]) -> Result<Locked<KEY_BYTES>, VaultError> {
    let mut key = Locked::<KEY_BYTES>::zeroed();
    let expanded = Hkdf::<Sha256>::new(Some(salt), input).expand(info, &mut key[..]);
    expanded.map(|()| key).map_err(|_| VaultError::WrongKey)
}

/// The label of a derived key, or the associated data of a box.
pub fn place(what: &str) -> Vec<u8> {
    format!("sealpoint-vault 1 {what}").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_opens_only_in_its_place_and_under_its_key() {
        let keys = Keys::derive(VaultId([1; 16]), &[2; 32]).unwrap();
        let boxed = keys.values.seal(b"here", b"plain").unwrap();
        assert_eq!(*keys.values.open(b"here", &boxed).unwrap(), b"plain");
        assert!(keys.values.open(b"there", &boxed).is_none());
        assert!(keys.body.open(b"here", &boxed).is_none());
        assert_ne!(keys.values.seal(b"here", b"plain").unwrap(), boxed);
    }
}

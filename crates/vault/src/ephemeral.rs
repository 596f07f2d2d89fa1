//! Keys that are never stored, for bytes that lie on disk only while their process lives.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use sealpoint_core::id::random;
use zeroize::Zeroizing;

use crate::key::KEY_BYTES;

/// Seals one message, and so needs no nonce.
pub struct EphemeralKey(Zeroizing<[u8; KEY_BYTES]>);

impl EphemeralKey {
    pub fn seal(plain: &[u8]) -> Option<(Self, Vec<u8>)> {
        let key = Self(Zeroizing::new(random()));
        let sealed = key.cipher().encrypt(&Default::default(), plain).ok()?;
        Some((key, sealed))
    }

    pub fn open(self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.cipher().decrypt(&Default::default(), sealed).ok()
    }

    fn cipher(&self) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new((&*self.0).into())
    }
}

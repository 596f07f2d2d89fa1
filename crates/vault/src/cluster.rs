//! The roster in a vault's header, and the boxes that replicas put into their database.

use std::sync::Arc;

use sealpoint_core::cluster::Roster;
use sealpoint_core::id::random;
use sealpoint_core::secret::DataKey;
use zeroize::Zeroizing;

use crate::key::{Boxed, KEY_BYTES, Key, Keys, derive, place};
use crate::recipient::{KeyPair, Recipient};
use crate::{Sealed, Vault, VaultError};

/// The length of an HPKE encapsulation to an X25519 key.
const ENCAPSULATED_BYTES: usize = 32;

impl Vault {
    pub fn roster(&self) -> &Roster {
        &self.header.cluster
    }

    pub fn roster_mut(&mut self) -> &mut Roster {
        &mut Arc::make_mut(&mut self.header).cluster
    }
}

impl Sealed {
    pub fn roster(&self) -> &Roster {
        &self.header.cluster
    }

    /// Whether `key` is this vault's data key. It opens nothing.
    pub fn fits(&self, key: &DataKey) -> bool {
        Keys::derive(self.header.id, key.expose()).is_ok_and(|it| it.check == self.header.key_check)
    }
}

/// Comes from a secret in every replica's home. It keeps the database from reading or changing what
/// a locked replica may know.
pub struct ClusterKey(Key);

impl ClusterKey {
    pub fn derive(secret: &[u8; KEY_BYTES]) -> Result<Self, VaultError> {
        derive(&[], secret, &place("cluster key")).map(|key| Self(Key::new(key)))
    }

    /// The box opens only as `what`.
    pub fn seal(&self, what: &str, plain: &[u8]) -> Result<String, VaultError> {
        Ok(self.0.seal(&place(&format!("cluster {what}")), plain)?.0)
    }

    pub fn open(&self, what: &str, sealed: &str) -> Option<Zeroizing<Vec<u8>>> {
        self.0.open(&place(&format!("cluster {what}")), &Boxed(sealed.to_owned()))
    }
}

/// A key pair that lives in one replica's memory until the next lock. Then no copy of the database
/// and the disks opens what was sent to it.
pub struct MessageKey(KeyPair);

impl MessageKey {
    pub fn fresh() -> Self {
        Self(KeyPair::of_random(&Zeroizing::new(random())))
    }

    pub fn public(&self) -> Vec<u8> {
        self.0.recipient().0
    }

    pub fn seal(public: &[u8], plain: &[u8]) -> Result<Vec<u8>, VaultError> {
        let (boxed, encapsulated) = Recipient(public.to_vec()).wrap(&place("message"), plain)?;
        Ok([&encapsulated, boxed.0.as_bytes()].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, boxed) = sealed.split_at_checked(ENCAPSULATED_BYTES)?;
        let boxed = Boxed(str::from_utf8(boxed).ok()?.to_owned());
        self.0.unwrap(&place("message"), encapsulated, &boxed).ok()?
    }
}

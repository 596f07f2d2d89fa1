//! The one writer of a home. It orders its writes so that no crash looks like a rollback.

mod breaks;
mod replica;
mod signing;
mod writer;

use sealpoint_audit::{Log, Signer};
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_engine::ports::Written;
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::{Sealed, Vault};

pub(crate) use self::replica::SUCCESSIONS;
pub use self::replica::{SharedVault, VaultFiles};
use crate::keys::{LogKeys, SigningKeys, public_keys};
use crate::quarantine::{self, logged_revision};
use crate::replace::{replace, sync_name};
use crate::space::fill_reserve;
use crate::{Home, StoreError};

/// A home, held by its lock. It keeps no key that opens anything, and every method may wait for the
/// disk.
pub struct Store {
    home: Home,
    log: Log,
    /// The contradiction that the last check found.
    quarantine: Option<String>,
    /// Whether the log has been compared with the opened vault, and not just with its header.
    checked: bool,
    /// From an unlock until the rows of its epoch are anchored.
    epoch_keys: Option<SigningKeys>,
    /// Only in a replica's home.
    shared: Option<Box<dyn SharedVault>>,
    /// Also while a replica's backup is restored: the log may lag behind the vault's revision and keys.
    is_replica: bool,
    _lock: WriterLock,
}

/// Fails only if the old vault is still in place.
fn replace_vault(home: &Home, vault: Vault) -> Result<Written, StoreError> {
    match replace(&home.vault(), &vault.encode()?) {
        confirmed @ (Ok(()) | Err(StoreError::Unsynced { .. })) => {
            Ok(Written { vault, confirmed: confirmed.map_err(Into::into) })
        }
        Err(error) => Err(error),
    }
}

impl Store {
    /// Needs a readable vault file. A log that is damaged, missing or contradicted means quarantine.
    pub fn open(home: &Home, lock: WriterLock) -> Result<Self, StoreError> {
        Self::open_with(home, lock, None)
    }

    /// As [`Self::open`], and for a replica's home too.
    pub fn open_with(
        home: &Home,
        lock: WriterLock,
        shared: Option<Box<dyn SharedVault>>,
    ) -> Result<Self, StoreError> {
        let is_replica = shared.is_some();
        Self::open_as(home, lock, shared, is_replica)
    }

    pub(crate) fn open_as(
        home: &Home,
        lock: WriterLock,
        shared: Option<Box<dyn SharedVault>>,
        is_replica: bool,
    ) -> Result<Self, StoreError> {
        let sealed = Sealed::read(&home.vault())?;
        let keys = LogKeys::of(&sealed)?;
        let log = Log::open_rotated(&home.audit(), &keys.current, keys.rotation.as_ref())?;
        fill_reserve(home);
        let mut store = Self {
            home: home.clone(),
            log,
            quarantine: None,
            checked: false,
            epoch_keys: None,
            shared,
            is_replica,
            _lock: lock,
        };
        store.set_quarantine(quarantine::without_key(&store.log, sealed.revision(), is_replica));
        Ok(store)
    }

    pub fn log(&self) -> Log {
        self.log.clone()
    }

    /// Opens the vault for use, if it agrees with the log.
    pub fn unseal(&mut self, key: &DataKey) -> Result<Vault, StoreError> {
        let sealed = Sealed::read(&self.home.vault())?;
        let vault = sealed.open(key)?;
        self.check(&vault)?;
        if sealed.is_outdated() {
            // A lock could not anchor the log in it.
            replace(&self.home.vault(), &vault.encode()?)?;
        }
        self.settle(&vault, &SigningKeys::of(&vault)?.signer);
        Ok(vault)
    }

    /// Marks a clean stop and gives up the home.
    pub fn close(self) {
        self.log.close();
    }

    /// Enters quarantine, or leaves it if the right files are back.
    fn check(&mut self, vault: &Vault) -> Result<(), StoreError> {
        self.compare(vault)?;
        self.refuse_in_quarantine()
    }

    fn compare(&mut self, vault: &Vault) -> Result<(), StoreError> {
        if self.log.contradiction().is_none() {
            self.follow_keys(vault)?;
        }
        let (keys, is_replica) = (public_keys(vault.audit_keys())?, self.is_replica);
        let remembered = vault.checkpoint().filter(|_| !is_replica);
        let found =
            quarantine::with_key(&self.log, &keys, vault.revision(), remembered, is_replica)?;
        self.set_quarantine(found);
        self.checked = true;
        Ok(())
    }

    fn set_quarantine(&mut self, found: Option<String>) {
        if let (None, Some(reason)) = (&self.quarantine, &found) {
            self.log.note(Event::Quarantine { reason: reason.clone() }.into());
        }
        self.quarantine = found;
    }

    fn refuse_in_quarantine(&self) -> Result<(), StoreError> {
        self.quarantine.clone().map_or(Ok(()), |reason| Err(StoreError::Quarantined(reason)))
    }

    /// Brings the log and the manifest up to `vault`, as far as the disk allows. The
    /// vault holds either way; what is missed here is made up for by the next unseal or change.
    fn settle(&self, vault: &Vault, signer: &Signer) {
        let _ = self.log_revision(vault, signer);
        let _ = self.home.update_manifest(vault);
    }

    /// Records and signs what made `vault`'s revision, unless the log has it.
    fn log_revision(&self, vault: &Vault, signer: &Signer) -> Result<(), StoreError> {
        let revision = vault.revision();
        if logged_revision(&self.log) >= revision {
            return Ok(());
        }
        // If the log outlived the rename in a power cut, the vault would seem rolled back.
        sync_name(&self.home.vault())?;
        if self.is_author(vault) {
            let change = Event::VaultChange { revision, changes: vault.changes().to_vec() };
            self.log.record_with(signer, change.into())?;
        }
        self.log.mark_revision(revision)?;
        self.sign(signer).map(drop)
    }
}

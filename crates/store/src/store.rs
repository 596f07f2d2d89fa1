//! The one writer of a home. It orders its writes so that no crash looks like a rollback.

use sealpoint_audit::{AuditKeys, Checkpoint, Expected, Log, PublicKeys, verify};
use sealpoint_core::change::Change;
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::{Rekeying, Sealed, Vault, VaultError};
use serde::Deserialize;
use serde_json::json;

use crate::quarantine::{self, logged_revision};
use crate::replace::{replace, sync_name};
use crate::{Home, Manifest, StoreError};

/// A home, held by its lock. It keeps no key, and every method may wait for the disk.
pub struct Store {
    home: Home,
    log: Log,
    quarantine: Option<String>,
    /// Whether the log has been compared with the opened vault, and not just with its header.
    checked: bool,
    _lock: WriterLock,
}

/// A vault that has taken the old one's place, and so is the one to use.
#[must_use]
pub struct Stored {
    pub vault: Vault,
    /// An error if a power cut may yet bring the old one back.
    pub confirmed: Result<(), StoreError>,
}

impl Store {
    /// Needs a readable vault file. A log that is damaged, missing or contradicted means quarantine.
    pub fn open(home: &Home, lock: WriterLock) -> Result<Self, StoreError> {
        let sealed = Sealed::read(&home.vault())?;
        let keys = PublicKeys::deserialize(sealed.audit_keys())
            .map_err(|_| VaultError::Damaged("its audit keys can't be read"))?;
        let log = Log::open(&home.audit(), &keys)?;
        let mut store =
            Self { home: home.clone(), log, quarantine: None, checked: false, _lock: lock };
        store.set_quarantine(quarantine::without_key(&store.log, sealed.revision()));
        Ok(store)
    }

    pub fn log(&self) -> Log {
        self.log.clone()
    }

    /// The contradiction that the last check found, if any.
    pub fn quarantine(&self) -> Option<String> {
        self.quarantine.clone()
    }

    /// Opens the vault file, and so shows that `key` is the owner's. Works in quarantine too.
    pub fn prove(&self, key: &DataKey) -> Result<Vault, StoreError> {
        Ok(Sealed::read(&self.home.vault())?.open(key)?)
    }

    /// Opens the vault for use, if it agrees with the log.
    pub fn unseal(&mut self, key: &DataKey) -> Result<Vault, StoreError> {
        let vault = self.prove(key)?;
        self.check(&vault)?;
        self.settle(&vault);
        Ok(vault)
    }

    /// Makes all of `changes` or none, and returns the new revision.
    pub fn change(&mut self, vault: &Vault, changes: &[Change]) -> Result<Stored, StoreError> {
        let current = self.current(vault)?;
        let next = current.changed(changes)?;
        self.log_revision(&current)?;
        self.advance(next)
    }

    /// Puts the vault under a new data key, in the one write that also stores its slots.
    ///
    /// An owner who has `recovered` the key may do so in quarantine, since leaving it takes the
    /// passphrase. The revision then stays, or the change could pass a rolled-back vault as current.
    pub fn rekey(
        &mut self,
        key: &DataKey,
        rekeying: &Rekeying,
        changes: Vec<String>,
        recovered: bool,
    ) -> Result<Stored, StoreError> {
        let current = self.prove(key)?;
        let (next, revision) = (current.rekeyed(rekeying)?, current.revision());
        match self.check(&current) {
            Err(StoreError::Quarantined(_)) if recovered => {
                let stored = self.store(next)?;
                self.log.note(Event::VaultChange { revision, changes }.into());
                return Ok(stored);
            }
            checked => checked?,
        }
        let next = next.succeeding(revision, changes);
        self.log_revision(&current)?;
        self.advance(next)
    }

    /// Signs all rows so far.
    pub fn checkpoint(&mut self, vault: &Vault) -> Result<(), StoreError> {
        if !self.checked {
            self.check(vault)?;
        }
        let signed = self.sign(vault).map(drop);
        if let Some(reason) = self.log.contradiction().filter(|_| signed.is_err()) {
            self.set_quarantine(Some(reason));
        }
        signed
    }

    /// Signs all rows so far and has the vault remember it, so that the log can't lose them unseen.
    pub fn anchor(&mut self, vault: &Vault) -> Result<(), StoreError> {
        let current = self.current(vault)?;
        self.log_revision(&current)?;
        let checkpoint = json!(self.sign(&current)?);
        if current.checkpoint() == Some(&checkpoint) {
            return Ok(());
        }
        self.write(&current.anchored(checkpoint))
    }

    /// Has the log allow for its oldest rows being gone, and the vault remember a later one.
    pub fn mark_archived(&mut self, key: &DataKey, through: u64) -> Result<(), StoreError> {
        let vault = self.unseal(key)?;
        self.log.mark_archived(&AuditKeys::derive(vault.audit_seed()), through)?;
        self.log.record(Event::Archive { through }.into())?;
        self.anchor(&vault)
    }

    /// Tells the log whether the rows from here on are written with the vault open.
    pub fn key_present(&self, present: bool) {
        self.log.key_present(present);
    }

    /// Records the contradiction, if there is one, and goes on from the files as they are.
    pub fn accept(&mut self, key: &DataKey) -> Result<Option<String>, StoreError> {
        let vault = self.prove(key)?;
        let Some(reason) = self.fault(&vault)? else { return Ok(None) };
        self.log.accept(&AuditKeys::derive(vault.audit_seed()), &reason)?;
        self.go_on(vault, "accept a break")?;
        Ok(Some(reason))
    }

    /// Goes on from a backup's files under a new log id, and records `restore`. Returns the break
    /// that those files had, which is accepted as by [`Self::accept`].
    pub(crate) fn resume(
        &mut self,
        key: &DataKey,
        restore: Event,
    ) -> Result<Option<String>, StoreError> {
        let vault = self.prove(key)?;
        let fault = self.fault(&vault)?;
        self.log.restart(&AuditKeys::derive(vault.audit_seed()), fault.as_deref())?;
        if fault.is_none() {
            // The backup may have come between a change and its row.
            self.log_revision(&vault)?;
        }
        self.log.record(restore.into())?;
        self.go_on(vault, "restore from a backup")?;
        Ok(fault)
    }

    /// What is wrong with the whole log, or between it and `vault`.
    fn fault(&mut self, vault: &Vault) -> Result<Option<String>, StoreError> {
        self.set_quarantine(quarantine::with_key(&self.log, vault)?);
        if let Some(reason) = self.quarantine() {
            return Ok(Some(reason));
        }
        // Damage before the log's tail causes no quarantine, yet fails every verification.
        let report = verify(&self.home.audit(), &Expected::default(), |_, _| {})?;
        Ok(report.fault.map(|fault| format!("the audit log is damaged: {fault}")))
    }

    /// Ties `vault` to a log that has just begun anew.
    fn go_on(&mut self, vault: Vault, change: &str) -> Result<(), StoreError> {
        // Past both counts, so that neither of the files that disagreed can come back unseen.
        // A forged count must not use up the numbers, though.
        let furthest = vault.revision().saturating_add(u32::MAX.into());
        let last = logged_revision(&self.log).clamp(vault.revision(), furthest);
        self.log.mark_revision(last)?;
        let checkpoint = json!(self.log.checkpoint(&AuditKeys::derive(vault.audit_seed()))?);
        let vault = vault.succeeding(last, vec![change.into()]).anchored(checkpoint);
        self.write(&vault)?;
        self.check(&vault)?;
        self.settle(&vault);
        Ok(())
    }

    /// Marks a clean stop and gives up the home.
    pub fn close(self) {
        self.log.close();
    }

    /// The vault as it is on disk, checked. Writing from memory instead would cover up a file that
    /// was swapped while the vault was open.
    fn current(&mut self, vault: &Vault) -> Result<Vault, StoreError> {
        let current = vault.reopen(&Sealed::read(&self.home.vault())?)?;
        self.check(&current)?;
        Ok(current)
    }

    /// Enters quarantine, or leaves it if the right files are back.
    fn check(&mut self, vault: &Vault) -> Result<(), StoreError> {
        self.set_quarantine(quarantine::with_key(&self.log, vault)?);
        self.checked = true;
        self.refuse_in_quarantine()
    }

    fn set_quarantine(&mut self, found: Option<String>) {
        if let (None, Some(reason)) = (&self.quarantine, &found) {
            self.log.note(Event::Quarantine { reason: reason.clone() }.into());
        }
        self.quarantine = found;
    }

    fn refuse_in_quarantine(&self) -> Result<(), StoreError> {
        self.quarantine().map_or(Ok(()), |reason| Err(StoreError::Quarantined(reason)))
    }

    fn sign(&self, vault: &Vault) -> Result<Checkpoint, StoreError> {
        // A signature would vouch for the very rows that are in doubt.
        self.refuse_in_quarantine()?;
        Ok(self.log.checkpoint(&AuditKeys::derive(vault.audit_seed()))?)
    }

    fn write(&self, vault: &Vault) -> Result<(), StoreError> {
        replace(&self.home.vault(), &vault.encode()?)
    }

    fn store(&self, vault: Vault) -> Result<Stored, StoreError> {
        match self.write(&vault) {
            confirmed @ (Ok(()) | Err(StoreError::Unsynced { .. })) => {
                Ok(Stored { vault, confirmed })
            }
            Err(error) => Err(error),
        }
    }

    /// Stores the next revision, and records it.
    fn advance(&self, next: Vault) -> Result<Stored, StoreError> {
        self.store(next).inspect(|stored| self.settle(&stored.vault))
    }

    /// Brings the log and the manifest up to `vault`, as far as the disk allows. The vault holds
    /// either way; what is missed here is made up for by the next unseal or change.
    fn settle(&self, vault: &Vault) {
        let _ = self.log_revision(vault);
        let _ = Manifest::mend(&self.home, vault);
    }

    /// Records and signs what made `vault`'s revision, unless the log has it.
    fn log_revision(&self, vault: &Vault) -> Result<(), StoreError> {
        let revision = vault.revision();
        if logged_revision(&self.log) >= revision {
            return Ok(());
        }
        // If the log outlived the rename in a power cut, the vault would seem rolled back.
        sync_name(&self.home.vault())?;
        self.log
            .record(Event::VaultChange { revision, changes: vault.changes().to_vec() }.into())?;
        self.log.mark_revision(revision)?;
        self.sign(vault).map(drop)
    }
}

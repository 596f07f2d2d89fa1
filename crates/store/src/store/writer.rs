//! The engine's `Writer` port: what the owner's operations do to a home.

use sealpoint_audit::{limits, uses};
use sealpoint_core::change::Change;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::History;
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_core::uses::Uses;
use sealpoint_engine::ports::{CaughtUp, Writer, Written};
use sealpoint_os::process::say;
use sealpoint_vault::{Rekeying, Sealed, Vault};

use super::Store;
use crate::StoreError;
use crate::keys::{SigningKeys, audit_keys};
use crate::space::fill_reserve;

impl Store {
    fn record_for(&mut self, vault: &Vault, event: &Event) -> Result<(), OpError> {
        let signer = SigningKeys::of(vault)?.signer;
        self.follow_keys(vault)?;
        Ok(self.with_reserve(|store| Ok(store.log.record_with(&signer, event.clone().into())?))?)
    }
}

impl Writer for Store {
    fn quarantine(&self) -> Option<String> {
        self.quarantine.clone()
    }

    fn unseal(&mut self, key: &DataKey) -> Result<Vault, OpError> {
        Ok(self.unseal(key)?)
    }

    fn begin_epoch(&mut self, vault: &Vault) -> Result<(), OpError> {
        let keys = SigningKeys::of(vault)?;
        fill_reserve(&self.home);
        // The vault does not open without a record of it.
        self.log.record_with(&keys.signer, Event::Unlock.into()).map_err(StoreError::Log)?;
        self.sign_or_quarantine(&keys.signer)?;
        self.log.set_key(Some(keys.signer.clone()));
        self.epoch_keys = Some(keys);
        Ok(())
    }

    fn end_epoch(&mut self) {
        let Some(keys) = self.epoch_keys.take() else { return };
        self.log.set_key(None);
        if let Err(error) = self.with_reserve(|store| store.anchor(&keys)) {
            say(format_args!("the lock holds, but its rows are not signed: {error}"));
        }
    }

    /// Refills the reserve, and signs all rows so far if an epoch has begun. A failure
    /// leaves either to the next time.
    fn upkeep(&mut self) {
        fill_reserve(&self.home);
        if let Some(keys) = self.epoch_keys.clone() {
            let _ = self.sign_or_quarantine(&keys.signer);
        }
    }

    fn change(&mut self, vault: &Vault, changes: &[Change]) -> Result<Written, OpError> {
        let signer = SigningKeys::of(vault)?.signer;
        // Writing from memory instead would cover up a file that was swapped while the vault was open.
        let current = vault.reopen(&Sealed::read(&self.home.vault())?)?;
        self.check(&current)?;
        let next = current.changed(changes).map_err(|error| current.unless_wiped(error))?;
        self.log_revision(&current, &signer)?;
        let stored = self.commit(current.revision(), next)?;
        self.settle(&stored.vault, &signer);
        fill_reserve(&self.home);
        Ok(stored)
    }

    /// An owner who has `recovered` the key may rekey in quarantine, since leaving it takes the
    /// passphrase. The revision then stays, or the change could pass a rolled-back vault as current.
    fn rekey(
        &mut self,
        key: &DataKey,
        rekeying: &Rekeying,
        changes: Vec<String>,
        recovered: bool,
    ) -> Result<Written, OpError> {
        let current = self.home.open_vault(key)?;
        let (next, revision) = (current.rekeyed(rekeying)?, current.revision());
        let old = SigningKeys::of(&current)?;
        self.compare(&current)?;
        if recovered && self.quarantine.is_some() && self.shared.is_none() {
            let (stored, new) = self.rotate(&old, next)?;
            let _ =
                self.log.record_with(&new.signer, Event::VaultChange { revision, changes }.into());
            return Ok(stored);
        }
        self.refuse_in_quarantine()?;
        self.log_revision(&current, &old.signer)?;
        let next = next.succeeding(revision, changes);
        if self.shared.is_some() {
            return Ok(self.rotate_shared(revision, &old.signer, next)?);
        }
        let (stored, new) = self.rotate(&old, next)?;
        self.settle(&stored.vault, &new.signer);
        // The change holds without this. With it, the log can't be cut back to the rotation unseen.
        let _ = self.anchor(&new);
        Ok(stored)
    }

    fn catch_up(&mut self, open: Option<&Vault>) -> Result<CaughtUp, OpError> {
        Ok(self.catch_up(open)?)
    }

    fn checkpoint(&mut self, vault: &Vault) -> Result<(), OpError> {
        let signer = SigningKeys::of(vault)?.signer;
        if !self.checked {
            // A replica may have caught up since `vault` was opened.
            let current = vault.reopen(&Sealed::read(&self.home.vault())?)?;
            self.check(&current)?;
            let _ = self.log_revision(&current, &signer);
        }
        Ok(self.with_reserve(|store| store.sign_or_quarantine(&signer))?)
    }

    fn record(&mut self, key: &DataKey, event: Event) -> Result<(), OpError> {
        let vault = self.home.open_vault(key)?;
        self.record_for(&vault, &event)
    }

    fn history(&mut self, vault: &Vault) -> Result<History, OpError> {
        self.log.flush().map_err(StoreError::Log)?;
        let history = limits::history(&self.home.audit(), &audit_keys(vault)?.journal_key());
        Ok(history.map_err(StoreError::Log)?)
    }

    fn recent_history(&mut self, vault: &Vault) -> Result<History, OpError> {
        self.log.flush().map_err(StoreError::Log)?;
        let history = limits::recent_history(&self.home.audit(), &audit_keys(vault)?.journal_key());
        Ok(history.map_err(StoreError::Log)?)
    }

    fn uses(&mut self, vault: &Vault) -> Result<(Uses, u64), OpError> {
        // An allowed call's row is durable before the call leaves, so no flush is needed.
        let uses = uses::read(&self.home.audit(), &audit_keys(vault)?.journal_key());
        Ok(uses.map_err(StoreError::Log)?)
    }

    fn record_counts(&mut self, vault: &Vault, counts: Event) -> Result<(), OpError> {
        self.record_for(vault, &counts)
    }

    /// Marks the oldest rows as archived, and anchors a later row in the vault.
    fn mark_archived(&mut self, key: &DataKey, through: u64) -> Result<(), OpError> {
        let keys = SigningKeys::of(&self.with_reserve(|store| store.unseal(key))?)?;
        self.with_reserve(|store| Ok(store.log.mark_archived(&keys.signer, through)?))?;
        let row = || Event::Archive { through }.into();
        self.with_reserve(|store| Ok(store.log.record_with(&keys.signer, row())?))?;
        Ok(self.with_reserve(|store| store.anchor(&keys))?)
    }

    fn accept(&mut self, key: &DataKey) -> Result<Option<String>, OpError> {
        Ok(self.accept_break(key)?)
    }
}

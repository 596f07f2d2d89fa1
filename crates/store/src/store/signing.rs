//! Signs the log, and anchors it in the vault's file. All of it works on a full disk, by the reserve.

use sealpoint_audit::{Checkpoint, Signer, is_disk_full};
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_vault::{Sealed, Vault};
use serde_json::json;

use super::Store;
use crate::keys::SigningKeys;
use crate::replace::replace;
use crate::space::{fill_reserve, release_reserve};
use crate::{StoreError, quarantine};

impl Store {
    /// Records an unlock, and has the rows from here on written with the key.
    pub fn begin_epoch(&mut self, vault: &Vault) -> Result<(), StoreError> {
        let keys = SigningKeys::of(vault)?;
        fill_reserve(&self.home);
        // The vault does not open without a record of it.
        self.log.record_with(&keys.signer, Event::Unlock.into())?;
        self.sign_or_quarantine(&keys.signer)?;
        self.log.set_key(Some(keys.signer.clone()));
        self.epoch_keys = Some(keys);
        Ok(())
    }

    /// Makes up what the reserve has given, and signs all rows so far if an epoch has begun. A failure
    /// leaves either to the next time.
    pub fn upkeep(&mut self) {
        fill_reserve(&self.home);
        if let Some(keys) = self.epoch_keys.clone() {
            let _ = self.sign_or_quarantine(&keys.signer);
        }
    }

    /// Anchors the epoch's rows, and forgets its keys whether or not that works.
    pub fn end_epoch(&mut self) -> Result<(), StoreError> {
        let Some(keys) = self.epoch_keys.take() else { return Ok(()) };
        self.log.set_key(None);
        self.with_reserve(|store| store.anchor(&keys))
    }

    /// Signs all rows so far.
    pub fn checkpoint(&mut self, vault: &Vault) -> Result<(), StoreError> {
        let signer = SigningKeys::of(vault)?.signer;
        if !self.checked {
            self.check(vault)?;
        }
        self.with_reserve(|store| store.sign_or_quarantine(&signer))
    }

    /// Makes the row for a step of the owner's durable.
    pub fn record(&mut self, key: &DataKey, event: Event) -> Result<(), StoreError> {
        let signer = SigningKeys::of(&self.prove(key)?)?.signer;
        self.with_reserve(|store| Ok(store.log.record_with(&signer, event.clone().into())?))
    }

    /// Has the log allow for its oldest rows being gone, and the vault remember a later one.
    pub fn mark_archived(&mut self, key: &DataKey, through: u64) -> Result<(), StoreError> {
        let keys = SigningKeys::of(&self.with_reserve(|store| store.unseal(key))?)?;
        self.with_reserve(|store| Ok(store.log.mark_archived(&keys.signer, through)?))?;
        let row = || Event::Archive { through }.into();
        self.with_reserve(|store| Ok(store.log.record_with(&keys.signer, row())?))?;
        self.with_reserve(|store| store.anchor(&keys))
    }

    /// Signs all rows so far and has the vault remember it, so that the log can't lose them unseen.
    pub(super) fn anchor(&mut self, keys: &SigningKeys) -> Result<(), StoreError> {
        let sealed = Sealed::read(&self.home.vault())?;
        let remembered = sealed.anchor(&keys.anchor)?;
        let (public, revision) = (keys.signer.public(), sealed.revision());
        self.set_quarantine(quarantine::with_key(
            &self.log,
            &public,
            revision,
            remembered.as_ref(),
        )?);
        let checkpoint = json!(self.sign(&keys.signer)?);
        if remembered.as_ref() == Some(&checkpoint) {
            return Ok(());
        }
        replace(&self.home.vault(), &sealed.anchored(&keys.anchor, &checkpoint)?)
    }

    pub(super) fn sign(&self, signer: &Signer) -> Result<Checkpoint, StoreError> {
        // A signature would vouch for the very rows that are in doubt.
        self.refuse_in_quarantine()?;
        Ok(self.log.checkpoint(signer)?)
    }

    fn sign_or_quarantine(&mut self, signer: &Signer) -> Result<(), StoreError> {
        let signed = self.sign(signer).map(drop);
        if let Some(reason) = self.log.contradiction().filter(|_| signed.is_err()) {
            self.set_quarantine(Some(reason));
        }
        signed
    }

    /// Takes `step`, and if the disk is too full for it, takes it again in the reserve's room.
    pub(super) fn with_reserve<T>(
        &mut self,
        step: impl Fn(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut taken = step(self);
        let full = match &taken {
            Err(StoreError::Log(error)) => error.is_disk_full(),
            Err(StoreError::Unwritten { cause, .. }) => is_disk_full(cause),
            _ => false,
        };
        if full {
            // A flood of refused calls would have that room first.
            self.log.suspend(true);
            if release_reserve(&self.home) {
                taken = step(self);
                fill_reserve(&self.home);
            }
            self.log.suspend(false);
        }
        taken
    }
}

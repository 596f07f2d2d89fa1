//! Signs the log, and anchors it in the vault's file. All of it works on a full disk, by the reserve.

use sealpoint_audit::{Checkpoint, Signer, is_disk_full};
use sealpoint_vault::Sealed;
use serde_json::json;

use super::Store;
use crate::keys::SigningKeys;
use crate::replace::replace;
use crate::space::{fill_reserve, release_reserve};
use crate::{StoreError, quarantine};

impl Store {
    /// Signs all rows so far and stores the checkpoint in the vault, so that a truncated log shows.
    pub(super) fn anchor(&mut self, keys: &SigningKeys) -> Result<(), StoreError> {
        let sealed = Sealed::read(&self.home.vault())?;
        let remembered = sealed.anchor(&keys.anchor)?;
        let (public, revision) = (keys.signer.public(), sealed.revision());
        let found = quarantine::with_key(&self.log, &public, revision, remembered.as_ref())?;
        self.set_quarantine(found);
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

    pub(super) fn sign_or_quarantine(&mut self, signer: &Signer) -> Result<(), StoreError> {
        let signed = self.sign(signer).map(drop);
        if let Some(reason) = self.log.contradiction().filter(|_| signed.is_err()) {
            self.set_quarantine(Some(reason));
        }
        signed
    }

    /// Runs `step`. If the disk is full, frees the reserve and runs it again.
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
            // A flood of refused calls would use up the freed space first.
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

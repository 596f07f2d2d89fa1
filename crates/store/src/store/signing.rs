//! Signs the log, anchors it in the vault's file, and replaces its keys.

use std::io;

use sealpoint_audit::{AuditKeys, Checkpoint, LogError, Rotation, Signer, is_disk_full};
use sealpoint_engine::ports::Written;
use sealpoint_vault::{Sealed, Succession, Vault, fresh_audit_seed};
use serde_json::json;

use super::replica::list_succession;
use super::{Store, replace_vault};
use crate::keys::SigningKeys;
use crate::replace::replace;
use crate::space::{fill_reserve, release_reserve};
use crate::{StoreError, quarantine};

impl Store {
    /// Signs all rows so far and stores the checkpoint in the vault, so that a truncated log shows.
    pub(super) fn anchor(&mut self, keys: &SigningKeys) -> Result<(), StoreError> {
        if self.shared.is_some() {
            return self.sign_or_quarantine(&keys.signer);
        }
        let sealed = Sealed::read(&self.home.vault())?;
        let remembered = sealed.anchor(&keys.anchor)?;
        let (public, revision) = (keys.signer.public(), sealed.revision());
        let found = quarantine::with_key(&self.log, &public, revision, remembered.as_ref(), false)?;
        self.set_quarantine(found);
        let checkpoint = json!(self.sign(&keys.signer)?);
        if remembered.as_ref() == Some(&checkpoint) {
            return Ok(());
        }
        replace(&self.home.vault(), &sealed.anchored(&keys.anchor, &checkpoint)?)
    }

    /// Stores `next` with a new audit seed. The file carries the signed rotation, from which any writer
    /// can begin the new key's first segment.
    pub(super) fn rotate(
        &mut self,
        old: &SigningKeys,
        mut next: Vault,
    ) -> Result<(Written, SigningKeys), StoreError> {
        let seed = fresh_audit_seed();
        let signer = AuditKeys::derive(&seed).into_signer();
        let new = SigningKeys { signer, anchor: next.anchor_key() };
        let (home, keys) = (self.home.clone(), json!(new.signer.public()));
        if !next.roster().is_empty() {
            list_succession(&mut next, &old.signer, &new.signer);
        }
        // The old key has also signed the chains of a cluster that this home has left.
        let pins = next.roster().replicas.iter().filter_map(|it| it.removed.as_ref());
        let pinned_rows = pins.map(|pin| pin.rows).max().unwrap_or(0);
        let commit = move |rotation: Option<&Rotation>, last_row: u64| {
            let last_row = last_row.max(pinned_rows);
            let rotation = rotation.map(|rotation| json!(rotation));
            replace_vault(&home, next.rotated(Succession { seed, keys, rotation, last_row })?)
        };
        let stored =
            self.log.rotate(&old.signer, &new.signer, commit).map_err(|error| match error {
                // The log failed before the vault was touched.
                StoreError::Log(LogError::Io { path, source, .. }) => {
                    StoreError::Unwritten { path, cause: io::Error::new(source.kind(), source) }
                }
                error => error,
            })?;
        self.epoch_keys = self.epoch_keys.as_ref().map(|_| new.clone());
        Ok((stored, new))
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

//! Replaces the data key and the log's keys, in one write of the vault.

use std::io;

use sealpoint_audit::{AuditKeys, LogError, Rotation};
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_vault::{Rekeying, Succession, Vault, fresh_audit_seed};
use serde_json::json;

use super::{Store, replace_vault};
use crate::StoreError;
use crate::keys::SigningKeys;
use sealpoint_engine::ports::Written;

impl Store {
    /// Puts the vault and the log's further rows under new keys.
    ///
    /// An owner who has `recovered` the key may do so in quarantine, since leaving it takes the
    /// passphrase. The revision then stays, or the change could pass a rolled-back vault as current.
    pub fn rekey(
        &mut self,
        key: &DataKey,
        rekeying: &Rekeying,
        changes: Vec<String>,
        recovered: bool,
    ) -> Result<Written, StoreError> {
        let current = self.prove(key)?;
        let (next, revision) = (current.rekeyed(rekeying)?, current.revision());
        let old = SigningKeys::of(&current)?;
        self.compare(&current)?;
        if recovered && self.quarantine.is_some() {
            let (stored, new) = self.rotate(&old, next)?;
            let _ =
                self.log.record_with(&new.signer, Event::VaultChange { revision, changes }.into());
            return Ok(stored);
        }
        self.refuse_in_quarantine()?;
        self.log_revision(&current, &old.signer)?;
        let (stored, new) = self.rotate(&old, next.succeeding(revision, changes))?;
        self.settle(&stored.vault, &new.signer);
        // The change holds without this. With it, the log can't be cut back to the rotation unseen.
        let _ = self.anchor(&new);
        Ok(stored)
    }

    /// Stores `next` with a new audit seed. The file carries the signed rotation, from which any writer
    /// can begin the new key's first segment.
    fn rotate(
        &mut self,
        old: &SigningKeys,
        next: Vault,
    ) -> Result<(Written, SigningKeys), StoreError> {
        let seed = fresh_audit_seed();
        let signer = AuditKeys::derive(&seed).into_signer();
        let new = SigningKeys { signer, anchor: next.anchor_key() };
        let (home, keys) = (self.home.clone(), json!(new.signer.public()));
        let commit = move |rotation: Option<&Rotation>, last_row| {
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
}

//! Replaces the data key and the log's keys, in one write of the vault.

use std::io;

use sealpoint_audit::{AuditKeys, LogError, Rotation};
use sealpoint_engine::ports::Written;
use sealpoint_vault::{Succession, Vault, fresh_audit_seed};
use serde_json::json;

use super::{Store, replace_vault};
use crate::StoreError;
use crate::keys::SigningKeys;

impl Store {
    /// Stores `next` with a new audit seed. The file carries the signed rotation, from which any writer
    /// can begin the new key's first segment.
    pub(super) fn rotate(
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

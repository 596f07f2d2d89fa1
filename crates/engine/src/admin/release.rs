//! The one operation that gives secrets back: those of adopted servers, to the holder of the data key.

use std::collections::BTreeSet;

use sealpoint_core::limits::RECORDED_CHARS;
use sealpoint_core::name::ActionName;
use sealpoint_core::op::{Hidden, OpError};
use sealpoint_core::record::Event;
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::DataKey;
use sealpoint_core::text;
use sealpoint_vault::Vault;

use crate::Engine;

impl Engine {
    pub(super) fn release(
        &self,
        vault: &Vault,
        key: &DataKey,
        actions: Vec<ActionName>,
        file: &str,
    ) -> Result<Reply, OpError> {
        let mut names = BTreeSet::new();
        for action in &actions {
            names.extend(vault.adopted_secrets(action)?);
        }
        let (file, secrets) = (text::clip(file, RECORDED_CHARS), names.iter().cloned().collect());
        // The row is durable and signed before any value is decrypted.
        self.with_writer(|writer| {
            writer.record(key, Event::Release { file, actions, secrets })?;
            writer.checkpoint(vault)
        })?;
        let values = vault.reveal_to_owner(key, &names)?;
        Ok(Reply::Released(values.into_iter().map(|(name, value)| (name, Hidden(value))).collect()))
    }
}

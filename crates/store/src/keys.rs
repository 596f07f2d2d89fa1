//! The log's keys, as a vault holds them.

use sealpoint_audit::{AuditKeys, Log};
use sealpoint_core::record::Event;
use sealpoint_vault::Vault;
use serde_json::json;

use crate::{Home, StoreError};

/// The keys that sign the log of `vault`, and read all of its rows.
pub fn audit_keys(vault: &Vault) -> Result<AuditKeys, StoreError> {
    Ok(AuditKeys::derive(vault.audit_seed()))
}

/// Starts the log of a new `vault`, which then remembers its first checkpoint.
pub fn start_log(home: &Home, vault: Vault) -> Result<Vault, StoreError> {
    let keys = audit_keys(&vault)?;
    let log = Log::create(&home.audit(), &keys)?;
    log.key_present(true);
    let signed = (log.record(Event::Init.into()))
        .and_then(|()| log.mark_revision(vault.revision()))
        .and_then(|()| log.checkpoint(&keys));
    log.close();
    Ok(vault.anchored(json!(signed?)))
}

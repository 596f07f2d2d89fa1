//! Whether a vault and a log can both be the latest of one home.

use sealpoint_audit::{Checkpoint, Log, PublicKeys};
use sealpoint_vault::VaultError;
use serde::Deserialize;
use serde_json::Value;

use crate::StoreError;

/// The contradiction that shows without a key, if any. A replica's vault may be far ahead of its log.
pub fn without_key(log: &Log, vault_revision: u64, is_replica: bool) -> Option<String> {
    let logged = logged_revision(log);
    let vault = if is_replica { vault_revision.min(logged) } else { vault_revision };
    log.contradiction().or_else(|| revisions(vault, logged))
}

/// The contradiction between the log and an opened vault, if any.
pub fn with_key(
    log: &Log,
    keys: &PublicKeys,
    vault_revision: u64,
    remembered: Option<&Value>,
    is_replica: bool,
) -> Result<Option<String>, StoreError> {
    let remembered = remembered.map(Checkpoint::deserialize).transpose();
    let remembered = remembered.map_err(|_| VaultError::Damaged("its anchor can't be read"))?;
    // This reads the log's tail again, so it comes first.
    let checked = log.check(keys, remembered.as_ref())?;
    Ok(checked.err().or_else(|| without_key(log, vault_revision, is_replica)))
}

pub fn logged_revision(log: &Log) -> u64 {
    log.revision().unwrap_or(0)
}

/// A change writes the vault and then the log, and none starts until the log has caught up. So a
/// crash can leave the vault one revision ahead, and nothing else.
fn revisions(vault: u64, logged: u64) -> Option<String> {
    match vault.checked_sub(logged) {
        Some(0 | 1) => None,
        Some(_) => Some(format!(
            "the audit log ends at vault revision {logged} but the vault is at {vault}, so the log \
             was rolled back"
        )),
        None => Some(format!(
            "the vault is at revision {vault} but the audit log has recorded revision {logged}, so \
             the vault was rolled back"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_vault_level_with_the_log_or_one_ahead_is_ordinary() {
        let ordinary: Vec<u64> = (0..9).filter(|&vault| revisions(vault, 4).is_none()).collect();
        assert_eq!(ordinary, [4, 5]);
    }
}

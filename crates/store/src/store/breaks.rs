//! Resumes from a vault and a log that contradict each other, or from those of a backup.

use sealpoint_audit::{Expected, Signer, verify};
use sealpoint_core::change::Change;
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_engine::ports::Written;
use sealpoint_vault::Vault;
use serde_json::json;

use super::Store;
use crate::StoreError;
use crate::keys::SigningKeys;
use crate::quarantine::logged_revision;

impl Store {
    /// Goes on from a backup's files under a new log id, and records `restore`. Returns the break
    /// that those files had, which is accepted as by `sp audit accept`. `withdrawals` are made too.
    pub(crate) fn resume(
        &mut self,
        key: &DataKey,
        restore: Event,
        withdrawals: &[Change],
    ) -> Result<Option<String>, StoreError> {
        let vault = self.home.open_vault(key)?;
        let signer = SigningKeys::of(&vault)?.signer;
        let fault = self.fault(&vault)?;
        self.log.restart(&signer, fault.as_deref())?;
        if fault.is_none() {
            // The backup may have come between a change and its row.
            self.log_revision(&vault, &signer)?;
        }
        self.log.record_with(&signer, restore.into())?;
        if withdrawals.is_empty() {
            self.rebind(&vault, &signer, "restore from a backup")?;
        } else {
            // The withdrawals and the restore make one revision.
            let before = vault.revision().saturating_sub(1);
            let closed = vault.changed(withdrawals)?.succeeding(before, Vec::new());
            self.rebind(&closed, &signer, "restore from a backup, and end the team's access")?;
        }
        Ok(fault)
    }

    /// What is wrong with the whole log, or between it and `vault`.
    pub(super) fn fault(&mut self, vault: &Vault) -> Result<Option<String>, StoreError> {
        self.compare(vault)?;
        if let Some(reason) = self.quarantine.clone() {
            return Ok(Some(reason));
        }
        // Damage before the log's tail causes no quarantine, yet fails every verification.
        let report = verify(&self.home.audit(), &Expected::default(), |_, _| {})?;
        Ok(report.fault.map(|fault| format!("the audit log is damaged: {fault}")))
    }

    /// Ties `vault` to a log that has just begun anew.
    pub(super) fn rebind(
        &mut self,
        vault: &Vault,
        signer: &Signer,
        change: &str,
    ) -> Result<(), StoreError> {
        // Past both counts, so that neither of the files that disagreed can come back unseen.
        // A forged count must not use up the numbers, though.
        let furthest = vault.revision().saturating_add(u32::MAX.into());
        let last = logged_revision(&self.log).clamp(vault.revision(), furthest);
        self.log.mark_revision(last)?;
        let checkpoint = json!(self.log.checkpoint(signer)?);
        let next = vault.clone().succeeding(last, vec![change.into()]).anchored(checkpoint);
        let Written { vault, confirmed } = self.commit(vault.revision(), next)?;
        confirmed.map_err(StoreError::Op)?;
        self.check(&vault)?;
        self.settle(&vault, signer);
        Ok(())
    }
}

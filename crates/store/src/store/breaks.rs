//! Resumes from a vault and a log that contradict each other, or from those of a backup.

use sealpoint_audit::{Expected, Signer, verify};
use sealpoint_core::change::Change;
use sealpoint_core::cluster::{Removal, Replica};
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_core::time::Time;
use sealpoint_engine::ports::Written;
use sealpoint_vault::{Sealed, Vault};
use serde_json::json;

use super::Store;
use crate::keys::SigningKeys;
use crate::quarantine::logged_revision;
use crate::{StoreError, Verifier};

impl Store {
    /// Goes on from a backup's files under a new log id, and records `restore`. Returns the break
    /// that those files had, which is accepted as by `sp audit accept`. `withdrawals` are made too.
    pub(crate) fn resume(
        &mut self,
        key: &DataKey,
        restore: Event,
        withdrawals: &[Change],
    ) -> Result<Option<String>, StoreError> {
        let mut vault = self.home.open_vault(key)?;
        let signer = SigningKeys::of(&vault)?.signer;
        let fault = self.faults(&mut vault, true)?;
        self.log.restart(&signer, fault.as_deref())?;
        let was_replica = std::mem::take(&mut self.is_replica);
        if fault.is_none() && !was_replica {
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

    /// Records what is wrong, if anything, and goes on from the files as they are.
    pub(super) fn accept_break(&mut self, key: &DataKey) -> Result<Option<String>, StoreError> {
        let opened = self.home.open_vault(key)?;
        let signer = SigningKeys::of(&opened)?.signer;
        let (reason, vault) = self.with_reserve(|store| {
            let mut vault = opened.clone();
            Ok((store.faults(&mut vault, false)?, vault))
        })?;
        let Some(reason) = reason else { return Ok(None) };
        self.with_reserve(|store| Ok(store.log.accept(&signer, &reason)?))?;
        self.with_reserve(|store| store.rebind(&vault, &signer, "accept a break"))?;
        Ok(Some(reason))
    }

    /// Adds to [`Self::fault`] what is wrong with chains that no replica writes any more, and takes
    /// those off the roster. If the home `is_leaving` its cluster, that goes for all chains, and the
    /// whole ones are pinned at their last rows.
    fn faults(
        &mut self,
        vault: &mut Vault,
        is_leaving: bool,
    ) -> Result<Option<String>, StoreError> {
        let mut faults = Vec::from_iter(self.fault(vault)?);
        if vault.roster().is_empty() {
            return Ok(faults.pop());
        }
        let verifier = Verifier::new(&self.home, &Sealed::read(&self.home.vault())?)?;
        if faults.is_empty() {
            let own = verifier.own(Expected::default(), &mut |_, _| {})?;
            faults.extend(own.fault.map(|fault| fault.to_string()));
        }
        let replicas = &mut vault.roster_mut().replicas;
        for (id, report) in verifier.mirrors(|it| is_leaving || it.removed.is_some())? {
            let listed = replicas.iter_mut().find(|it| it.id == id).filter(|_| is_leaving);
            if let Some(fault) = report.fault {
                replicas.retain(|it| it.id != id);
                faults.push(fault.to_string());
            } else if let Some((replica, head)) = listed.zip(report.head) {
                pin(replica, report.rows, head.to_string());
            }
        }
        Ok((!faults.is_empty()).then(|| faults.join("; ")))
    }

    /// What is wrong with the whole log, or between it and `vault`.
    fn fault(&mut self, vault: &Vault) -> Result<Option<String>, StoreError> {
        self.compare(vault)?;
        if let Some(reason) = self.quarantine.clone() {
            return Ok(Some(reason));
        }
        // Damage before the log's tail causes no quarantine, yet fails every verification.
        let report = verify(&self.home.audit(), &Expected::default(), |_, _| {})?;
        Ok(report.fault.map(|fault| format!("the audit log is damaged: {fault}")))
    }

    /// Ties `vault` to a log that has just begun anew.
    fn rebind(&mut self, vault: &Vault, signer: &Signer, change: &str) -> Result<(), StoreError> {
        // Past both counts, so that neither of the files that disagreed can come back unseen.
        // A forged count must not use up the numbers, though.
        let furthest = vault.revision().saturating_add(u32::MAX.into());
        let last = logged_revision(&self.log).clamp(vault.revision(), furthest);
        self.log.mark_revision(last)?;
        let checkpoint = self.log.checkpoint(signer)?;
        let mut next =
            vault.clone().succeeding(last, vec![change.into()]).anchored(json!(checkpoint));
        let id = self.home.own_chain(next.roster());
        let mut listed = next.roster_mut().replicas.iter_mut();
        if let Some(own) = listed.find(|it| Some(&it.id) == id.as_ref()) {
            own.log = json!(checkpoint.log);
            if !self.is_replica {
                pin(own, checkpoint.rows, checkpoint.head.to_string());
            }
        }
        let Written { vault, confirmed } = self.commit(vault.revision(), next)?;
        confirmed.map_err(StoreError::Op)?;
        self.check(&vault)?;
        self.settle(&vault, signer);
        Ok(())
    }
}

/// Marks `replica` as removed, with a row that its chain must keep.
fn pin(replica: &mut Replica, rows: u64, head: String) {
    let time = replica.removed.as_ref().map_or_else(Time::now, |earlier| earlier.time);
    replica.removed = Some(Removal { time, rows, head });
}

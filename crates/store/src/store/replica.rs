//! What differs in a replica's home. Its vault file is a copy of the cluster's, and no anchor binds it
//! to the log: the copy of the chain in the database does that job.

use sealpoint_audit::{AuditKeys, LogError, Signer, Succession};
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::manifest::Manifest;
use sealpoint_core::op::OpError;
use sealpoint_engine::Listing;
use sealpoint_engine::ports::{CaughtUp, Written};
use sealpoint_os::file;
use sealpoint_vault::{Sealed, Vault, VaultError, fresh_audit_seed};
use serde_json::json;

use super::{Store, replace_vault};
use crate::keys::{LogKeys, SigningKeys, audit_keys, public_keys};
use crate::{StoreError, manifest, replace};

/// A replica that has missed more changes of keys than this must be added anew.
pub(crate) const SUCCESSIONS: usize = 32;

/// Where a cluster's vault is kept.
pub trait SharedVault: Send {
    fn replica(&self) -> &ReplicaId;

    /// Stores `files` in place of the revision `base`. `signer` is that of the vault in `files`.
    fn publish(&self, base: u64, files: VaultFiles, signer: &Signer) -> Result<(), OpError>;

    /// The newest that this replica knows to be the cluster's.
    fn latest(&self) -> Result<VaultFiles, OpError>;
}

pub struct VaultFiles {
    pub vault: Vec<u8>,
    pub manifest: Vec<u8>,
}

impl VaultFiles {
    pub fn of(vault: &Vault) -> Result<Self, StoreError> {
        Ok(Self { vault: vault.clone().unanchored().encode()?, manifest: manifest::bytes(vault)? })
    }
}

/// Says in the roster that `new` replaces `old`, under which the chains that it lists still are.
pub(super) fn list_succession(vault: &mut Vault, old: &Signer, new: &Signer) {
    let successions = &mut vault.roster_mut().successions;
    successions.push(json!(Succession::sign(old, &new.public())));
    successions.drain(..successions.len().saturating_sub(SUCCESSIONS));
}

impl Store {
    /// Replaces the stored vault, whose revision is `base`. Fails only if the old file is still in place.
    pub(super) fn commit(&self, base: u64, mut next: Vault) -> Result<Written, StoreError> {
        let Some(shared) = &self.shared else { return replace_vault(&self.home, next) };
        next.roster_mut().author = Some(shared.replica().clone());
        let signer = SigningKeys::of(&next)?.signer;
        shared.publish(base, VaultFiles::of(&next)?, &signer).map_err(StoreError::Op)?;
        // The change holds from here on. If these fail, this replica stops until it has caught up.
        let confirmed = self.copy_latest().map(drop).map_err(Into::into);
        Ok(Written { vault: next, confirmed })
    }

    /// Whether this home's log is the one to say what made `vault`'s revision.
    pub(super) fn is_author(&self, vault: &Vault) -> bool {
        self.shared.as_ref().is_none_or(|it| vault.roster().author.as_ref() == Some(it.replica()))
    }

    /// Gives `next` a new audit seed. Each replica takes its own chain over to it when it next has the key.
    pub(super) fn rotate_shared(
        &mut self,
        base: u64,
        old: &Signer,
        mut next: Vault,
    ) -> Result<Written, StoreError> {
        let seed = fresh_audit_seed();
        let new = AuditKeys::derive(&seed).into_signer();
        list_succession(&mut next, old, &new);
        let keys = json!(new.public());
        let next = next.rotated(sealpoint_vault::Succession {
            seed,
            keys,
            rotation: None,
            last_row: u64::MAX,
        })?;
        let stored = self.commit(base, next)?;
        if self.follow_keys(&stored.vault).is_ok() {
            self.settle(&stored.vault, &new);
        }
        Ok(stored)
    }

    /// Rotates a replica's chain if it is still under keys that `vault` has retired.
    pub(super) fn follow_keys(&mut self, vault: &Vault) -> Result<(), StoreError> {
        if !self.is_replica || self.log.keys() == public_keys(vault.audit_keys())? {
            return Ok(());
        }
        let (all, new) = (audit_keys(vault)?, SigningKeys::of(vault)?);
        if let Some(old) = all.signer_of(&self.log.keys()) {
            self.log.rotate(old, &new.signer, |_, _| Ok::<_, LogError>(()))?;
            self.epoch_keys = self.epoch_keys.as_ref().map(|_| new.clone());
            // Only a row under the new keys makes the rotation durable.
            self.log.checkpoint(&new.signer)?;
        }
        Ok(())
    }

    pub(super) fn catch_up(&mut self, open: Option<&Vault>) -> Result<CaughtUp, StoreError> {
        let keys_before = Sealed::read(&self.home.vault()).and_then(|it| LogKeys::of(&it)).ok();
        let files = self.copy_latest()?;
        let sealed = Sealed::parse(&files.vault)?;
        let keys = LogKeys::of(&sealed)?.current;
        self.checked = false;
        let vault = match open.map(|open| open.reopen(&sealed)).transpose() {
            Err(VaultError::WrongKey | VaultError::Locked) => None,
            reopened => reopened?,
        };
        if let Some(vault) = &vault {
            self.follow_keys(vault)?;
            let _ = SigningKeys::of(vault).and_then(|it| self.log_revision(vault, &it.signer));
        }
        Ok(CaughtUp {
            vault,
            listing: Manifest::parse(&files.manifest).map(Listing::stored),
            is_rekeyed: keys_before.is_some_and(|before| before.current != keys),
        })
    }

    fn copy_latest(&self) -> Result<VaultFiles, StoreError> {
        let shared = self.shared.as_ref().ok_or(VaultError::Damaged("it is not a cluster's"))?;
        let files = shared.latest().map_err(StoreError::Op)?;
        for (path, bytes) in
            [(self.home.vault(), &files.vault), (self.home.manifest(), &files.manifest)]
        {
            if file::start_of_regular(&path, VAULT_BYTES).as_ref() != Some(bytes) {
                replace(&path, bytes)?;
            }
        }
        Ok(files)
    }
}

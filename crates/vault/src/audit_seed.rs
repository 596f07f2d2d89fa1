//! The seeds of the audit log's keys: the current one, and those that still read its older rows.

use std::sync::Arc;

use sealpoint_core::id::random;
use sealpoint_os::memory::Locked;
use serde_json::Value;

use crate::key::{Boxed, KEY_BYTES, place};
use crate::{Vault, VaultError};

pub(crate) const AUDIT_SEED: &str = "audit seed";
pub(crate) const RETIRED_SEED: &str = "retired audit seed";

pub type AuditSeed = Locked<KEY_BYTES>;

#[derive(Clone)]
pub(crate) struct RetiredSeed {
    pub seed: Boxed,
    pub last_row: u64,
}

/// A new audit seed, with its public keys and rotation record in the log's own format.
pub struct Succession {
    pub seed: AuditSeed,
    pub keys: Value,
    pub rotation: Option<Value>,
    /// The last row under the seed that it replaces.
    pub last_row: u64,
}

pub fn fresh_audit_seed() -> AuditSeed {
    let mut seed = Locked::zeroed();
    *seed = random();
    seed
}

impl Vault {
    /// The seed of the keys that read and sign the audit log.
    pub fn audit_seed(&self) -> Result<AuditSeed, VaultError> {
        self.open_seed(AUDIT_SEED, &self.body.audit_seed)
    }

    /// Each earlier seed, with the last row for which it served.
    pub fn retired_audit_seeds(
        &self,
    ) -> impl Iterator<Item = Result<(AuditSeed, u64), VaultError>> {
        let open = |old: &RetiredSeed| Ok((self.open_seed(RETIRED_SEED, &old.seed)?, old.last_row));
        self.body.retired_audit_seeds.iter().map(open)
    }

    /// The audit log's public keys, in the log's own format.
    pub fn audit_keys(&self) -> &Value {
        &self.header.audit_keys
    }

    /// The same revision, with a new audit seed.
    pub fn rotated(mut self, next: Succession) -> Result<Self, VaultError> {
        let old = self.keys.values.seal(&place(RETIRED_SEED), &self.audit_seed()?[..])?;
        let body = Arc::make_mut(&mut self.body);
        body.retired_audit_seeds.push(RetiredSeed { seed: old, last_row: next.last_row });
        body.audit_seed = self.keys.values.seal(&place(AUDIT_SEED), &next.seed[..])?;
        let header = Arc::make_mut(&mut self.header);
        let old_keys = std::mem::replace(&mut header.audit_keys, next.keys);
        header.first_audit_keys.get_or_insert(old_keys);
        header.audit_rotation = next.rotation;
        Ok(self)
    }

    fn open_seed(&self, what: &str, boxed: &Boxed) -> Result<AuditSeed, VaultError> {
        let seed = self.keys.values.open(&place(what), boxed);
        let seed = seed.and_then(|seed| Locked::from_slice(&seed));
        seed.ok_or_else(|| self.unless_wiped(VaultError::Damaged("an audit seed does not open")))
    }
}

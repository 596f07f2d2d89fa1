//! Values that the replicas share and change: the counts of limits, turns at renewals, sent notices.
//!
//! The database learns neither a cell's name nor its value, and can't move a value to another cell.

use std::time::Duration;

use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::{Clock, History, Ledger, Limits};
use sealpoint_core::time::Time;
use sealpoint_engine::ports::{Cell, LIMITS_CELL};
use sealpoint_os::clock;
use sealpoint_postgres::{Database, StoredCell};
use sealpoint_vault::ClusterKey;
use sha2::{Digest, Sha256};

use crate::Identity;

pub struct Cells {
    /// A connection of its own, so that no call waits for a round.
    database: Database,
    key: ClusterKey,
    names: Sha256,
}

impl Cells {
    pub fn new(identity: &Identity) -> Result<Self, OpError> {
        Ok(Self {
            database: Database::new(&identity.database),
            key: identity.cluster_key()?,
            names: Sha256::new_with_prefix("sealpoint cell\0")
                .chain_update(identity.cluster_secret),
        })
    }

    fn row(&self, name: &str) -> Vec<u8> {
        self.names.clone().chain_update(name).finalize().to_vec()
    }

    pub fn read(&self, name: &str) -> Result<Cell, OpError> {
        let StoredCell { sealed, digest, now } = self.database.cell(&self.row(name))?;
        let sealed = sealed.and_then(|bytes| String::from_utf8(bytes).ok());
        let value = sealed.and_then(|sealed| self.key.open(&format!("cell {name}"), &sealed));
        let now = Duration::from_micros(now.try_into().unwrap_or(0));
        let now = Time(Default::default()).plus(now);
        Ok(Cell { value: value.map(|value| value.to_vec()), digest, now })
    }

    pub fn swap(&self, name: &str, old: &Cell, value: &[u8]) -> Result<bool, OpError> {
        let sealed = self.key.seal(&format!("cell {name}"), value)?;
        Ok(self.database.swap_cell(&self.row(name), old.digest.as_deref(), sealed.as_bytes())?)
    }
}

/// Carries what a home has used of its limits into its new cluster.
pub fn seed_limits(identity: &Identity, counts: History) -> Result<(), OpError> {
    let cells = Cells::new(identity)?;
    let (cell, uptime) = (cells.read(LIMITS_CELL)?, clock::since_boot());
    let here = Clock::new(clock::boot_id(), uptime, Time::now());
    let counts = Ledger::resume(counts, &Limits::default(), here).counts(uptime, cell.now);
    let json = serde_json::to_vec(&counts).map_err(OpError::refused)?;
    cells.swap(LIMITS_CELL, &cell, &json)?.then_some(()).ok_or_else(OpError::outrun)
}

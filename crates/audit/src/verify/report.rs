//! What a verification found.

use std::path::Path;

use sealpoint_core::cluster::{Replica, ReplicaId};
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use crate::error::LogError;
use crate::keys::Fingerprint;
use crate::row::{Hash, Link, LogId};
use crate::walk::{Fault, Walk};

/// After a fault, the figures describe the rows before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub ok: bool,
    /// More than 1 if the rows before it are archived, or were not asked for.
    pub first_row: u64,
    /// The owner has signed that the rows up to this one may be in an archive.
    pub archived_rows: u64,
    /// The number of the last row. A break can leave numbers unused.
    pub rows: u64,
    /// The rows up to this one are under a signature.
    pub signed_rows: u64,
    pub signed_at: Option<Time>,
    pub key: Option<Fingerprint>,
    /// The keys that it has replaced, newest first.
    pub earlier_keys: Vec<EarlierKey>,
    pub log: Option<LogId>,
    pub head: Option<Hash>,
    /// Encrypted rows: calls, sessions and events.
    pub entries: u64,
    /// Signed entries that were written while no key was present, and signed only later.
    pub keyless_rows: u64,
    /// What an unfinished write left after the last row.
    pub torn_bytes: u64,
    pub unclean_stop_count: u64,
    pub unclean_stops: Vec<UncleanStop>,
    pub accepted_break_count: u64,
    pub accepted_breaks: Vec<AcceptedBreak>,
    pub restore_count: u64,
    pub restores: Vec<Restore>,
    pub fault: Option<Fault>,
    /// Each chain that the home's vault lists, its own first. `ok` and `fault` cover them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chains: Vec<ChainReport>,
    /// Why a replica could not check its database's copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database_error: Option<String>,
}

impl Report {
    /// Whether `key` signs the log, or did before a rotation.
    pub fn knows(&self, key: Fingerprint) -> bool {
        self.key == Some(key) || self.earlier_keys.iter().any(|earlier| earlier.key == key)
    }

    /// Takes `fault` unless there is one already.
    pub fn fail(&mut self, fault: Option<Fault>) {
        self.fault = self.fault.take().or(fault);
        self.ok = self.fault.is_none();
    }

    /// Whether the log in `dir`, which gave this report, has that row, or may have archived it.
    pub fn holds(&self, dir: &Path, seq: u64, hash: Hash) -> Result<bool, LogError> {
        let wanted = Link { seq, hash };
        if (self.rows, self.head) == (seq, Some(hash)) {
            return Ok(true);
        }
        let Some(walk) = Walk::around(dir, seq)? else { return Ok(seq <= self.archived_rows) };
        let mut is_met = false;
        walk.run(|link, _| is_met |= link == wanted)?;
        Ok(is_met)
    }

    /// Whether that log has all of the copy that gave `earlier`, or has accepted a break since.
    pub fn goes_on_from(&self, dir: &Path, earlier: &Self) -> Result<bool, LogError> {
        let last_break = |report: &Self| report.accepted_breaks.last().map(|it| it.time);
        match earlier.head {
            Some(head) if last_break(self) <= last_break(earlier) => {
                self.holds(dir, earlier.rows, head)
            }
            _ => Ok(true),
        }
    }
}

/// One replica's chain, by the newest copy that was checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChainReport {
    pub replica: String,
    pub id: ReplicaId,
    /// It is the log in the home's `audit/`.
    pub own: bool,
    pub removed: bool,
    pub ok: bool,
    pub rows: u64,
    pub head: Option<Hash>,
    pub signed_rows: u64,
    /// The last row of the database's copy, if that was read.
    pub database_rows: Option<u64>,
    pub key: Option<Fingerprint>,
    pub log: Option<LogId>,
    pub accepted_breaks: Vec<AcceptedBreak>,
    pub fault: Option<Fault>,
}

impl ChainReport {
    pub fn new(replica: &Replica, own: bool, report: &Report, database_rows: Option<u64>) -> Self {
        Self {
            replica: replica.id.name().to_owned(),
            id: replica.id.clone(),
            own,
            removed: replica.removed.is_some(),
            ok: report.ok,
            rows: report.rows,
            head: report.head,
            signed_rows: report.signed_rows,
            database_rows,
            key: report.key,
            log: report.log,
            accepted_breaks: report.accepted_breaks.clone(),
            fault: report.fault.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierKey {
    pub key: Fingerprint,
    pub last_row: u64,
}

/// A writer found that the one before it had not closed the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UncleanStop {
    pub row: u64,
    pub noticed: Time,
    pub torn_bytes: u64,
    pub missing_rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AcceptedBreak {
    pub row: u64,
    pub time: Time,
    pub reason: String,
}

/// A restore ended `earlier_log` at its backup, and began a new log at `row`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    pub row: u64,
    pub time: Time,
    pub earlier_log: Option<LogId>,
}

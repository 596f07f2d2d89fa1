//! What the engine needs of its host and of storage.

use std::pin::Pin;
use std::time::Duration;

use sealpoint_core::call_end::CallEnd;
use sealpoint_core::change::Change;
use sealpoint_core::cluster::{Peer, ReplicaId};
use sealpoint_core::id::{Epoch, RunId};
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::DurableLog;
use sealpoint_core::rate_limit::History;
use sealpoint_core::record::{Entry, Event, LockReason, RecordingSeal};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::team::Hash;
use sealpoint_core::time::Time;
use sealpoint_core::uses::Uses;
use sealpoint_vault::{Rekeying, Vault};
use serde_json::Value;

use crate::Listing;

/// The process that serves the engine. An engine without one can't be unlocked.
pub trait Host: Send + Sync {
    /// Where calls run.
    fn runtime(&self) -> &tokio::runtime::Handle;

    /// Whether the owner's command on this connection still waits for its answer.
    fn is_connected(&self, connection: &RunId) -> bool;

    /// Returns once the front doors of an earlier process have had time to connect again.
    fn before_unlock(&self);

    fn after_unlock(&self, epoch: Epoch);

    /// Must neither wait nor ask the engine anything.
    fn after_lock(&self, _reason: LockReason) {}

    /// Likewise.
    fn after_call(&self, _end: CallEnd, _code: Option<Code>, _took: Duration) {}

    /// Where it serves a team.
    fn url(&self) -> Option<String> {
        None
    }

    fn stop(&self);
}

/// The storage that any thread may use at any time. Rows keep the order in which they are given.
pub trait Store: DurableLog + Send + Sync {
    /// Opens the stored vault, and so shows that `key` is the owner's. Works in quarantine too.
    fn open(&self, key: &DataKey) -> Result<Vault, OpError>;

    /// Queues a row that nobody waits for.
    fn note(&self, entry: Entry);

    /// As [`Self::note`], and may write it on the calling thread.
    fn note_inline(&self, entry: Entry);

    /// Waits until the rows so far are durable.
    fn flush(&self) -> Result<(), OpError>;

    /// In a replica, resolves once the durable rows are in the cluster's database too, by a commit that
    /// found the replica's epoch open. No call may leave without that.
    fn commit(&self) -> Option<Committing> {
        None
    }

    /// In a replica, waits until the database has all rows so far, their head and the recordings.
    fn commit_all(&self) -> Result<(), OpError> {
        Ok(())
    }

    /// Records a sign-in under the vault's signing key, and gives the key that reads the journals.
    fn sign_in(&self, vault: &Vault, event: Event) -> Result<JournalKey, OpError>;

    fn journal_key(&self, vault: &Vault) -> Result<JournalKey, OpError>;

    /// Adds the secrets' uses on other replicas to this one's `own`.
    fn with_other_uses(&self, _vault: &Vault, own: Uses) -> Uses {
        own
    }

    /// Marks the rows from here on as written without the vault's key.
    fn drop_signing_key(&self);

    /// The number of the log's last durable row.
    fn rows(&self) -> u64;

    /// Whether the log was changed from outside.
    fn is_contradicted(&self) -> bool;

    /// Encrypts `json` into a file of its own, which is durable when this returns.
    fn keep_recording(&self, name: &str, json: &[u8]) -> Result<RecordingSeal, String>;

    /// A sealed OAuth login that the vault could not take, as after a lock. `None` removes it.
    fn set_renewal(&self, action: &ActionName, sealed: Option<&[u8]>);

    fn renewal(&self, action: &ActionName) -> Option<Vec<u8>>;
}

pub type Committing = Pin<Box<dyn Future<Output = Result<(), Refusal>> + Send>>;

/// The one writer of the vault. It keeps the vault and the log consistent. Every method may wait
/// for the disk, so no lock waits for it.
pub trait Writer: Send {
    /// How the vault and the log contradicted each other at the last check.
    fn quarantine(&self) -> Option<String>;

    /// Opens the vault for use, if it agrees with the log.
    fn unseal(&mut self, key: &DataKey) -> Result<Vault, OpError>;

    /// Makes the unlock's row durable, and signs rows from here on.
    fn begin_epoch(&mut self, vault: &Vault) -> Result<(), OpError>;

    /// Signs the epoch's last rows, and forgets its keys.
    fn end_epoch(&mut self);

    /// What is done on a timer, such as signing the rows so far.
    fn upkeep(&mut self);

    /// Makes all of `changes` or none.
    fn change(&mut self, vault: &Vault, changes: &[Change]) -> Result<Written, OpError>;

    fn rekey(
        &mut self,
        key: &DataKey,
        rekeying: &Rekeying,
        changes: Vec<String>,
        recovered: bool,
    ) -> Result<Written, OpError>;

    /// Copies the cluster's latest vault into a replica's home, and opens it with the keys of `open`.
    fn catch_up(&mut self, open: Option<&Vault>) -> Result<CaughtUp, OpError>;

    fn checkpoint(&mut self, vault: &Vault) -> Result<(), OpError>;

    fn record(&mut self, key: &DataKey, event: Event) -> Result<(), OpError>;

    /// What the rows that were written with the key say of the limits. Fails if some are missing.
    fn history(&mut self, vault: &Vault) -> Result<History, OpError>;

    /// As much of that as is quick to read, for a vault that gets its first limit.
    fn recent_history(&mut self, vault: &Vault) -> Result<History, OpError>;

    /// What the log says of the secrets' uses, and the first row that was needed for that.
    fn uses(&mut self, vault: &Vault) -> Result<(Uses, u64), OpError>;

    /// As [`Self::record`], for the counts of the limits or the sum of the uses.
    fn record_counts(&mut self, vault: &Vault, counts: Event) -> Result<(), OpError>;

    fn mark_archived(&mut self, key: &DataKey, through: u64) -> Result<(), OpError>;

    /// Returns the break that was accepted, if there was one.
    fn accept(&mut self, key: &DataKey) -> Result<Option<String>, OpError>;
}

/// The other replicas, and the database through which they share a vault and a lock.
///
/// A method that returns a `Result`, and [`Self::ask`], wait for the database. Call those with no mutex of
/// the engine's held, and never from a task.
pub trait Cluster: Send + Sync {
    /// This replica's.
    fn id(&self) -> &ReplicaId;

    /// The gate was told to close. Must neither wait nor ask the engine anything.
    fn closed(&self, reason: LockReason);

    /// Opens the cluster and then this replica, unless a lock has come since there were `locks`, or the
    /// command has given up.
    fn unlock(
        &self,
        key: &DataKey,
        locks: u64,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(), OpError>;

    /// Brings this replica up to what the database has now.
    fn refresh(&self) -> Result<(), OpError>;

    /// Returns once every replica obeys the locks and changes that were made here, or can't send.
    fn settle(&self) -> Result<(), OpError>;

    /// This replica has replaced the data key. Must not wait.
    fn rekeyed(&self, key: &DataKey);

    /// The cluster's epoch, while this replica has its key.
    fn held_epoch(&self) -> Option<i64>;

    /// A value that the database can neither read nor forge. It can lose it, or show an earlier one.
    fn cell(&self, name: &str) -> Result<Cell, OpError>;

    /// False if the cell is no longer `old`. After an error, it may yet be replaced.
    fn swap(&self, name: &str, old: &Cell, value: &[u8]) -> Result<bool, OpError>;

    /// The same on every replica, and unknown to anyone else. Never waits.
    fn tag(&self, text: &str) -> Hash;

    fn peers(&self) -> Vec<Peer>;

    /// The others that may have sessions: all but those that have stopped, or whose lease has surely lapsed.
    fn may_serve(&self) -> Vec<ReplicaId>;

    /// Why this replica can't serve, if a lock is not the reason.
    fn problem(&self) -> Option<String>;

    /// Whether another replica serves an epoch whose end this one has not heard of.
    fn is_open_elsewhere(&self) -> bool;

    /// Asks one peer or all, once. The answer is `None` for one that gave none in time, though it may
    /// have acted. No question may hold a call that could be sent.
    fn ask(
        &self,
        to: Option<&ReplicaId>,
        topic: &str,
        question: &Value,
    ) -> Vec<(ReplicaId, Option<Value>)>;

    /// Has `answer` take the other replicas' questions on `topic`, each on a thread of its own.
    fn answer(&self, topic: &'static str, answer: Answerer);
}

/// The asker is a replica that the vault vouches for.
pub type Answerer = std::sync::Arc<dyn Fn(&ReplicaId, Value) -> Value + Send + Sync>;

/// Holds the counts of all limits.
pub const LIMITS_CELL: &str = "limits";

pub struct Cell {
    /// `None` if the cell is missing or forged.
    pub value: Option<Vec<u8>>,
    /// Differs after each swap. `None` if the cell is missing.
    pub digest: Option<Vec<u8>>,
    /// By the database's clock.
    pub now: Time,
}

pub struct CaughtUp {
    /// `None` if no vault was open, or if this one has another data key.
    pub vault: Option<Vault>,
    pub listing: Option<Listing>,
    pub is_rekeyed: bool,
}

/// A vault that has replaced the stored one, and so is the one to use.
#[must_use]
pub struct Written {
    pub vault: Vault,
    /// An error if a power cut may yet bring the old one back.
    pub confirmed: Result<(), OpError>,
}

//! What keeps one lock over several replicas, without I/O. `docs/formats/cluster-format.md` has the protocol.
//!
//! A replica serves under a [`Term`], which lapses unless the database keeps showing its epoch open.
//! [`Standing`] decides whether it may. [`Watch`] tells whoever has locked when the others' terms are over.

mod roster;
mod standing;
mod term;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::roster::{Removal, Replica, ReplicaId, Roster};
pub use self::standing::{Held, Standing, Step};
pub use self::term::Term;
pub use self::watch::Watch;

/// How long a replica may send after a beat.
pub const LEASE: Duration = Duration::from_secs(5);
/// How long the others take that to be. Their clocks may run faster.
pub const LEASE_WAIT: Duration = Duration::from_millis(5500);
/// How often a replica writes its status, at least.
pub const BEAT: Duration = Duration::from_secs(1);
/// How long a replica keeps the data key while it can't serve.
pub const KEY_HOLD: Duration = Duration::from_secs(600);

/// One history of a database. A failover or a recovery begins another, which may lack the last commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timeline {
    pub system: i64,
    pub number: i64,
}

impl Timeline {
    pub fn is_first(self) -> bool {
        self.number == 1
    }

    pub fn precedes(self, other: Self) -> bool {
        self.system == other.system && self.number < other.number
    }
}

/// The cluster's lock as the database has it. Each lock and each unlock raises `epoch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockState {
    pub epoch: i64,
    pub open: bool,
    pub timeline: Timeline,
}

/// What a replica tells the others of its work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub sessions: usize,
    pub cards: usize,
    /// It has had a call within the `auto-lock` time.
    pub is_busy: bool,
}

/// Another replica, which has shown lately that it runs.
#[derive(Clone, Debug)]
pub struct Peer {
    pub id: ReplicaId,
    pub is_open: bool,
    pub load: Load,
}

//! Tells the drill's own locks of a live daemon from anybody else's.
//!
//! A daemon counts every request to lock, also while it is locked. The drill counts its own, and
//! unlocks only on the condition that the two agree, which the daemon checks as it opens the gate.

use std::fmt;

use serde_json::Value;

use crate::gateway::Halt;

/// On a replica `sp lock` asks twice, and each request may come back from the database as another.
const PER_CLUSTER_LOCK: u64 = 4;

/// A daemon, and how often it has been asked to lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Locks {
    /// Zero for one in another pid namespace.
    pid: u64,
    count: u64,
}

impl Locks {
    /// From `sp status --json`. `None` if no daemon runs.
    pub fn of(status: &Value) -> Result<Option<Self>, Halt> {
        match status.get("locks").and_then(Value::as_u64) {
            Some(count) => Ok(Some(Self { count, ..Self::none_yet(status) })),
            None if super::state(status) == "stopped" => Ok(None),
            None => Err(Halt::Trouble("the daemon is of another version; run sp stop".into())),
        }
    }

    /// For a daemon that the drill has just started.
    pub fn none_yet(status: &Value) -> Self {
        Self { pid: status.get("pid").and_then(Value::as_u64).unwrap_or_default(), count: 0 }
    }

    pub fn one_more(self) -> Self {
        Self { count: self.count + 1, ..self }
    }

    /// After `one_more` and the lock itself: takes over a replica's count, if one lock explains it.
    pub fn settled(self, status: &Value) -> Self {
        let is_replica = status.get("replica").is_some_and(Value::is_string);
        let is_explained = |now: &Self| {
            now.pid == self.pid && (self.count..self.count + PER_CLUSTER_LOCK).contains(&now.count)
        };
        Self::of(status)
            .ok()
            .flatten()
            .filter(|now| is_replica && is_explained(now))
            .unwrap_or(self)
    }

    pub fn check(self, status: &Value) -> Result<(), Halt> {
        if Self::of(status)? == Some(self) {
            return Ok(());
        }
        Err(Halt::Trouble(
            "the vault was locked or stopped from outside the drill, which does not undo that"
                .into(),
        ))
    }
}

/// As `sp unlock --if-locks` takes it.
impl fmt::Display for Locks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.pid, self.count)
    }
}

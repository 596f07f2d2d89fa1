//! The tables, and the statements of `crates/postgres/src/state.rs`. Each is atomic.

use std::time::Duration;

use sealpoint_core::cluster::{Held, LockState, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status {
    /// Stands for the beat.
    pub sent: Duration,
    pub timeline: Timeline,
    pub ended: i64,
    pub revision: i64,
    pub is_stopped: bool,
    pub held: Option<Held>,
}

impl Status {
    pub fn bytes(&self) -> Vec<u8> {
        let held = self.held.map_or([0, 0], |held| [held.epoch, held.timeline.number]);
        let time = (self.sent.as_millis() / 250) as i64;
        let all = [time, self.timeline.number, self.ended, self.revision, self.is_stopped.into()];
        all.into_iter().chain(held).map(|number| number as u8).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Database {
    pub lock: LockState,
    pub revision: i64,
    pub statuses: [Option<Status>; 2],
    /// The last key that was sent to each replica.
    pub keys: [Option<Held>; 2],
}

/// What one replica reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub lock: LockState,
    pub revision: i64,
    pub other: Option<Status>,
    pub key: Option<Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Snapshot,
    Lock { ended: i64 },
    LockAgain { ended: i64 },
    Unlock { seen: LockState },
    RestoreVault { revision: i64 },
    SetStatus(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    Snapshot(Snapshot),
    Epoch(i64),
    Written(bool),
    Arrived(Timeline),
}

impl Database {
    pub fn new() -> Self {
        let lock = LockState { epoch: 0, open: false, timeline: Timeline { system: 0, number: 1 } };
        Self { lock, revision: 0, statuses: [None; 2], keys: [None; 2] }
    }

    pub fn run(&mut self, by: usize, statement: Statement) -> Reply {
        let lock = &mut self.lock;
        match statement {
            Statement::Snapshot => Reply::Snapshot(Snapshot {
                lock: *lock,
                revision: self.revision,
                other: self.statuses[1 - by],
                key: self.keys[by].take(),
            }),
            Statement::Lock { ended } => {
                (lock.epoch, lock.open) = (lock.epoch.max(ended) + 1, false);
                Reply::Epoch(lock.epoch)
            }
            Statement::LockAgain { ended } => {
                if lock.epoch <= ended {
                    (lock.epoch, lock.open) = (ended, false);
                }
                Reply::Written(true)
            }
            Statement::Unlock { seen } => {
                let is_unmoved = *lock == seen;
                if is_unmoved {
                    (lock.epoch, lock.open) = (lock.epoch + 1, true);
                }
                Reply::Written(is_unmoved)
            }
            Statement::RestoreVault { revision } => {
                let was_lost = self.revision < revision;
                self.revision = self.revision.max(revision);
                Reply::Written(was_lost)
            }
            Statement::SetStatus(status) => {
                self.statuses[by] = Some(status);
                Reply::Arrived(lock.timeline)
            }
        }
    }
}

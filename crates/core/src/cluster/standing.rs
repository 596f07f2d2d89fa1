//! Whether a replica may serve, by what it remembers and what the database shows.

use serde::{Deserialize, Serialize};

use super::{LockState, Timeline};

/// The epoch for which a replica has the data key, and the timeline on which that is known to be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Held {
    pub epoch: i64,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Standing {
    /// No epoch up to this one ever opens here again, whatever the database says.
    ended: i64,
    /// Locks that were asked for here, and that the database has not confirmed.
    undelivered: u64,
    held: Option<Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Write the lock to the database, and look again.
    Deliver,
    /// The database has lost the end of this epoch. Write it again, and look again.
    Repair(i64),
    Locked,
    /// A failover may have lost a lock. Keep the key and send nothing.
    Wait,
    Serve,
}

impl Standing {
    /// As it was stored. A key never is.
    pub fn resume(ended: i64, has_undelivered: bool) -> Self {
        Self { ended, undelivered: has_undelivered.into(), held: None }
    }

    pub fn ended(&self) -> i64 {
        self.ended
    }

    pub fn undelivered(&self) -> u64 {
        self.undelivered
    }

    pub fn held(&self) -> Option<Held> {
        self.held
    }

    /// A lock is asked for here.
    pub fn lock(&mut self) {
        self.undelivered += 1;
        self.held = None;
    }

    /// The database has taken a lock as `epoch`. It was written when `count` locks were undelivered.
    pub fn delivered(&mut self, count: u64, epoch: i64) {
        self.undelivered = self.undelivered.saturating_sub(count);
        self.end(epoch);
    }

    /// Takes the key from an unlock or from a replica that serves. False if that epoch is over.
    pub fn grant(&mut self, held: Held) -> bool {
        let is_current = self.undelivered == 0 && held.epoch > self.ended;
        if is_current {
            self.end(held.epoch - 1);
            self.held = Some(held);
        }
        is_current
    }

    /// Gives up the key, and leaves the epoch open for the others.
    pub fn forget(&mut self) {
        self.held = None;
    }

    /// `all_arrived` says that every other replica has written its status on that timeline. Each does
    /// so only when the database lacks no lock that it knows of.
    pub fn observe(&mut self, state: LockState, all_arrived: bool) -> Step {
        if self.undelivered > 0 {
            return Step::Deliver;
        }
        // An unlock that the database has lost counts as ended too.
        self.end(self.held.filter(|held| held.epoch > state.epoch).map_or(0, |held| held.epoch));
        let shown = state.epoch.saturating_sub(state.open.into());
        if shown < self.ended {
            return Step::Repair(self.ended);
        }
        self.end(shown);
        let Some(held) = &mut self.held else { return Step::Locked };
        if all_arrived && !state.timeline.precedes(held.timeline) {
            held.timeline = state.timeline;
        }
        if held.timeline == state.timeline { Step::Serve } else { Step::Wait }
    }

    fn end(&mut self, epoch: i64) {
        self.ended = self.ended.max(epoch);
        self.held.take_if(|held| held.epoch <= self.ended);
    }
}

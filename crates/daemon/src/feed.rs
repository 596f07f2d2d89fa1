//! The latest calls, for consoles. Nothing is kept while none watches.

use std::collections::VecDeque;

use sealpoint_core::limits::FEED_CALLS;
use sealpoint_wire::owner::Activity;

#[derive(Default)]
pub struct Feed {
    watchers: usize,
    calls: VecDeque<Activity>,
    /// How many were ever pushed. A watcher's place is a value that this has had.
    count: u64,
    /// How often the data key was replaced. A console that signed in before has no rights.
    pub rekeys: u64,
}

impl Feed {
    pub fn watch(&mut self) -> u64 {
        self.watchers += 1;
        self.count
    }

    pub fn leave(&mut self) {
        self.watchers -= 1;
        if self.watchers == 0 {
            self.calls.clear();
        }
    }

    pub fn push(&mut self, call: impl FnOnce() -> Activity) {
        if self.watchers > 0 {
            if self.calls.len() == FEED_CALLS {
                self.calls.pop_front();
            }
            self.calls.push_back(call());
            self.count += 1;
        }
    }

    /// The calls since `place`, which moves on, and the number of those that are no longer kept.
    pub fn since(&self, place: &mut u64) -> (Vec<Activity>, u64) {
        let new = self.count - std::mem::replace(place, self.count);
        let kept = self.calls.len().min(new.try_into().unwrap_or(usize::MAX));
        let calls = self.calls.iter().skip(self.calls.len() - kept).cloned().collect();
        (calls, new - kept as u64)
    }
}

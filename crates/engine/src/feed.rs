//! Tells consoles that something has changed, and keeps the epoch's latest calls for them.
//!
//! A lock forgets those. While locked, refused calls are kept only as long as a console watches.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use sealpoint_core::limits::FEED_CALLS;
use sealpoint_core::reply::Activity;
use sealpoint_core::sync::hold;

use crate::Engine;

#[derive(Default)]
pub struct Feed {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    watchers: usize,
    changes: u64,
    calls: VecDeque<Activity>,
    /// How many calls were ever pushed. A watcher's position is a value that this has had.
    count: u64,
    /// The count at the unlock. `None` while the vault is locked.
    epoch_start: Option<u64>,
}

impl Feed {
    pub fn begin_epoch(&self) {
        let mut state = hold(&self.state);
        state.epoch_start = Some(state.count);
    }

    pub fn end_epoch(&self) {
        let mut state = hold(&self.state);
        state.epoch_start = None;
        state.calls.clear();
    }

    /// Returns the new watcher's position, which is before the calls that are kept of this epoch.
    pub fn watch(&self) -> u64 {
        let mut state = hold(&self.state);
        state.watchers += 1;
        let oldest = state.count - state.calls.len() as u64;
        state.epoch_start.map_or(state.count, |start| start.max(oldest))
    }

    pub fn leave(&self) {
        let mut state = hold(&self.state);
        state.watchers -= 1;
        if state.watchers == 0 && state.epoch_start.is_none() {
            state.calls.clear();
        }
    }

    pub fn notify(&self) {
        self.wake(&mut hold(&self.state));
    }

    fn wake(&self, state: &mut State) {
        if state.watchers > 0 {
            state.changes += 1;
            self.changed.notify_all();
        }
    }

    pub fn push(&self, call: impl FnOnce() -> Activity) {
        let mut state = hold(&self.state);
        if state.watchers > 0 || state.epoch_start.is_some() {
            if state.calls.len() == FEED_CALLS {
                state.calls.pop_front();
            }
            state.calls.push_back(call());
            state.count += 1;
            self.wake(&mut state);
        }
    }

    /// The calls since `position`, which moves on, and the number of those that are no longer kept.
    pub fn since(&self, position: &mut u64) -> (Vec<Activity>, u64) {
        let State { calls, count, .. } = &*hold(&self.state);
        let new = count - std::mem::replace(position, *count);
        let kept = calls.len().min(new.try_into().unwrap_or(usize::MAX));
        (calls.iter().skip(calls.len() - kept).cloned().collect(), new - kept as u64)
    }
}

impl Engine {
    /// Waits until consoles have something new to show, or for `most`. `seen` is the last result.
    pub fn await_change(&self, seen: u64, most: Duration) -> u64 {
        let Feed { state, changed } = &self.feed;
        drop(changed.wait_timeout_while(hold(state), most, |state| state.changes == seen));
        hold(state).changes
    }
}

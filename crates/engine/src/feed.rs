//! Tells consoles that something has changed, and keeps the epoch's latest calls for them.
//!
//! A lock forgets those. While locked, refused calls are kept only as long as a console watches.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use sealpoint_core::id::RunId;
use sealpoint_core::limits::FEED_CALLS;
use sealpoint_core::reply::Activity;
use sealpoint_core::sync::hold;

use crate::Engine;

/// How long another replica's console counts as watching after it has asked.
const PEER_WATCH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Feed {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    watchers: usize,
    changes: u64,
    own: Calls,
    /// The other replicas' calls, which come only while a console watches here.
    others: Calls,
    /// The count of `own` at the unlock. `None` while the vault is locked.
    epoch_start: Option<u64>,
    /// When another replica last asked, and what tells this process's counts from an earlier one's.
    asked: Option<Instant>,
    process: Option<RunId>,
}

#[derive(Default)]
struct Calls {
    kept: VecDeque<Activity>,
    /// How many there ever were. A watcher's position is a value that this has had.
    count: u64,
}

pub struct Position {
    own: u64,
    others: u64,
}

impl Calls {
    fn push(&mut self, call: Activity) {
        if self.kept.len() == FEED_CALLS {
            self.kept.pop_front();
        }
        self.kept.push_back(call);
        self.count += 1;
    }

    fn oldest(&self) -> u64 {
        self.count - self.kept.len() as u64
    }

    fn since(&self, position: &mut u64) -> (Vec<Activity>, u64) {
        let new = self.count.saturating_sub(std::mem::replace(position, self.count));
        let kept = self.kept.len().min(new.try_into().unwrap_or(usize::MAX));
        (self.kept.iter().skip(self.kept.len() - kept).cloned().collect(), new - kept as u64)
    }
}

impl State {
    /// Before the calls that are kept of this epoch.
    fn start(&self) -> u64 {
        self.epoch_start.map_or(self.own.count, |start| start.max(self.own.oldest()))
    }

    fn keeps_calls(&self) -> bool {
        self.watchers > 0
            || self.epoch_start.is_some()
            || self.asked.is_some_and(|asked| asked.elapsed() < PEER_WATCH)
    }
}

impl Feed {
    pub fn begin_epoch(&self) {
        let mut state = hold(&self.state);
        state.epoch_start = Some(state.own.count);
    }

    pub fn end_epoch(&self) {
        let mut state = hold(&self.state);
        state.epoch_start = None;
        state.own.kept.clear();
        state.others.kept.clear();
    }

    /// Returns the new watcher's position.
    pub fn watch(&self) -> Position {
        let mut state = hold(&self.state);
        state.watchers += 1;
        Position { own: state.start(), others: state.others.oldest() }
    }

    pub fn leave(&self) {
        let mut state = hold(&self.state);
        state.watchers -= 1;
        if !state.keeps_calls() {
            state.own.kept.clear();
        }
        if state.watchers == 0 {
            state.others.kept.clear();
        }
    }

    pub fn is_watched(&self) -> bool {
        hold(&self.state).watchers > 0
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
        if state.keeps_calls() {
            state.own.push(call());
            self.wake(&mut state);
        } else {
            state.own.kept.clear();
        }
    }

    pub fn push_from_peer(&self, calls: Vec<Activity>, missed: u64) {
        let mut state = hold(&self.state);
        if state.watchers > 0 && !calls.is_empty() {
            if missed > 0 {
                state.others.kept.clear();
                state.others.count += missed;
            }
            calls.into_iter().for_each(|call| state.others.push(call));
            self.wake(&mut state);
        }
    }

    /// The calls since `position`, which moves on, and the number of those that are no longer kept.
    pub fn since(&self, position: &mut Position) -> (Vec<Activity>, u64) {
        let state = hold(&self.state);
        let (mut calls, missed) = state.own.since(&mut position.own);
        let (others, also_missed) = state.others.since(&mut position.others);
        if !others.is_empty() {
            calls.extend(others);
            calls.sort_by_key(|call| call.time);
        }
        (calls, missed + also_missed)
    }

    /// As [`Self::since`], with this replica's calls alone, and the asker's next position.
    pub fn for_peer(&self, position: Option<&(RunId, u64)>) -> (Vec<Activity>, u64, (RunId, u64)) {
        let mut state = hold(&self.state);
        state.asked = Some(Instant::now());
        let process = state.process.get_or_insert_with(RunId::fresh).clone();
        let position = position.filter(|(of, _)| *of == process);
        let mut position = position.map_or(state.start(), |(_, count)| *count);
        let (calls, missed) = state.own.since(&mut position);
        (calls, missed, (process, position))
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

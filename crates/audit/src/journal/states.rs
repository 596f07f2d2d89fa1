//! When the vault was open, locked or stopped. A cluster is open while any of its replicas is.

use std::cmp::Reverse;
use std::collections::HashMap;

use sealpoint_core::record::{Decision, LockReason};
use sealpoint_core::time::Time;
use serde::Serialize;

use super::{Chain, JournalRow, Moment, Step};

/// How many starts, unlocks, locks and stops are kept. Earlier ones are left out.
const STATE_CHANGES: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Locked,
    Stopped,
    /// From the last row of the last daemon that ran. It died then, or at some later time.
    Crashed,
}

/// The whole vault's state from `time` on.
pub struct Turn {
    pub time: Time,
    pub state: State,
    /// What one replica did then. `None` if it died.
    pub step: Option<Step>,
}

struct Change {
    /// How many moments are newer.
    age: u64,
    chain: usize,
    time: Time,
    step: Option<Step>,
}

struct Lane {
    index: usize,
    /// No daemon ran after the next moment, so that is a stop unless one died.
    expects_stop: bool,
    /// Stands for the unlock that lies before the oldest moment, if that shows an open vault.
    opening: Option<Change>,
}

/// Takes the moments of all chains, newest first.
pub struct States {
    stopped: bool,
    lanes: HashMap<String, Lane>,
    changes: Vec<Change>,
    age: u64,
}

impl States {
    /// `stopped` says that this home's daemon doesn't run, so that its log ends with a stop or a crash.
    pub fn new(stopped: bool) -> Self {
        Self { stopped, lanes: HashMap::new(), changes: Vec::new(), age: 0 }
    }

    pub fn take(&mut self, chain: &Chain, moment: &Moment) {
        let is_newest = !self.lanes.contains_key(chain.id());
        if is_newest {
            let (index, expects_stop) = (self.lanes.len(), chain.is_own && self.stopped);
            self.lanes.insert(chain.id().to_owned(), Lane { index, expects_stop, opening: None });
        }
        let has_room = self.changes.len() < STATE_CHANGES;
        let Some(lane) = self.lanes.get_mut(chain.id()).filter(|_| has_room) else { return };
        let (index, time) = (lane.index, moment.time());
        let mut change = |step| {
            self.age += 1;
            Change { age: self.age, chain: index, time, step }
        };
        let step = match moment {
            Moment::State(change) => Some(change.step),
            Moment::Call(_) => None,
        };
        if lane.expects_stop && step != Some(Step::Stop) {
            self.changes.push(change(None));
        } else if is_newest && chain.has_ended {
            self.changes.push(change(Some(Step::Stop)));
        }
        lane.expects_stop = step == Some(Step::Start);
        self.changes.extend(step.map(|step| change(Some(step))));
        let was_open = match moment {
            Moment::Call(row) if row.keyless && row.call.decision == Decision::Refused => return,
            Moment::Call(_) => true,
            // These follow what another replica did, which has closed the cluster already.
            Moment::State(it) => matches!(it.step, Step::Lock(reason)
                if !matches!(reason, LockReason::Replica | LockReason::Rekeyed)),
        };
        lane.opening = was_open.then(|| change(Some(Step::Unlock)));
    }

    /// Oldest first.
    pub fn finish(self) -> Vec<Turn> {
        let Self { lanes, mut changes, .. } = self;
        let mut states = vec![State::Stopped; lanes.len()];
        changes.extend(lanes.into_values().filter_map(|lane| lane.opening));
        changes.sort_by_key(|change| Reverse(change.age));
        let turn = |Change { chain, time, step, .. }| {
            // A replica that has died logs no lock.
            if matches!(step, Some(Step::Lock(reason)) if reason.is_for_all()) {
                let open = states.iter_mut().filter(|state| **state == State::Open);
                open.for_each(|state| *state = State::Locked);
            }
            let own = match step {
                Some(Step::Unlock) => State::Open,
                Some(Step::Start | Step::Lock(_)) => State::Locked,
                Some(Step::Stop) => State::Stopped,
                None => State::Crashed,
            };
            if let Some(state) = states.get_mut(chain) {
                *state = own;
            }
            let best = [State::Open, State::Locked].into_iter().find(|it| states.contains(it));
            Turn { time, state: best.unwrap_or(own), step }
        };
        changes.into_iter().map(turn).collect()
    }
}

//! The calls together with the vault's changes of state, as one journal.

use std::collections::VecDeque;

use sealpoint_core::id::SessionId;
use sealpoint_core::record::{Entry, Event, EventRecord, LockReason};
use sealpoint_core::time::Time;
use serde::Serialize;
use serde_json::Value;

use super::{Activity, ActivityRow, Journal, JournalRow, Unfinished};
use crate::reader::Item;
use crate::recordings::Recordings;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Moment {
    Call(Box<ActivityRow>),
    State(StateChange),
}

#[derive(Serialize)]
pub struct StateChange {
    pub time: Time,
    #[serde(skip)]
    pub step: Step,
    pub seq: u64,
    pub keyless: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Start,
    Unlock,
    Lock(LockReason),
    Stop,
}

impl StateChange {
    pub fn label(&self) -> String {
        match self.step {
            Step::Start => "Sealpoint started".to_owned(),
            Step::Unlock => "Vault opened".to_owned(),
            Step::Lock(why) => format!("Vault locked ({})", lock_words(&why.to_string())),
            Step::Stop => "Sealpoint stopped".to_owned(),
        }
    }
}

/// A lock's reason, from the way JSON spells it.
pub(super) fn lock_words(reason: &str) -> String {
    match reason {
        "replica" => "by another replica".to_owned(),
        "lease_lost" => "no contact with the database".to_owned(),
        "rekeyed" => "new keys from another replica".to_owned(),
        reason => reason.replace('_', " "),
    }
}

impl JournalRow for Moment {
    fn seq(&self) -> u64 {
        match self {
            Self::Call(call) => call.seq,
            Self::State(change) => change.seq,
        }
    }

    fn time(&self) -> Time {
        match self {
            Self::Call(call) => call.time(),
            Self::State(change) => change.time,
        }
    }

    fn is_keyless(&self) -> bool {
        match self {
            Self::Call(call) => call.keyless,
            Self::State(change) => change.keyless,
        }
    }

    fn session(&self) -> Option<&SessionId> {
        self.as_call()?.session()
    }

    fn is_running(&self) -> bool {
        self.as_call().is_some_and(ActivityRow::is_running)
    }

    fn recorded(&self, recordings: &Recordings) -> Value {
        self.as_call().map_or(Value::Null, |call| call.recorded(recordings))
    }
}

impl Moment {
    fn as_call(&self) -> Option<&ActivityRow> {
        match self {
            Self::Call(call) => Some(call),
            Self::State(_) => None,
        }
    }
}

/// Its rows are in order only if they are taken once all items have been fed.
#[derive(Default)]
pub struct History {
    calls: Activity,
    next_call: Option<ActivityRow>,
    changes: VecDeque<StateChange>,
}

impl Journal for History {
    type Row = Moment;

    fn feed(&mut self, item: Item) {
        if let Item::Entry { seq, entry, keyless, .. } = &item
            && let Entry::Event(EventRecord { time, event }) = &**entry
        {
            let step = match event {
                Event::Start { .. } => Step::Start,
                Event::Unlock => Step::Unlock,
                Event::Lock { reason } => Step::Lock(*reason),
                Event::Stop => Step::Stop,
                _ => return,
            };
            self.changes.push_back(StateChange { time: *time, step, seq: *seq, keyless: *keyless });
        }
        self.calls.feed(item);
    }

    fn awaits_end(&self) -> bool {
        self.calls.awaits_end()
    }

    fn pop(&mut self, unfinished: Unfinished) -> Option<Moment> {
        self.next_call = self.next_call.take().or_else(|| self.calls.pop(unfinished));
        let next_change = self.changes.front().map_or(u64::MAX, |change| change.seq);
        let call = self.next_call.take_if(|call| call.seq <= next_change).map(Box::new);
        call.map(Moment::Call).or_else(|| self.changes.pop_front().map(Moment::State))
    }
}

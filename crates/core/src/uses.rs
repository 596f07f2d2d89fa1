//! When a call last used each secret.
//!
//! Every allowed call's row names its secrets, so the log has all of this. The engine keeps the same
//! sum in memory, and writes it now and then so that no reader has to go far back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::CallId;
use crate::inventory::Inventory;
use crate::name::SecretName;
use crate::record::{CallRecord, Decision, Entry, Event, EventRecord};
use crate::refusal::Executed;
use crate::time::Time;
use crate::tool::REQUEST_CREDENTIAL;

/// Keeps the event within one row. Beyond this, the oldest uses become unknown.
const SECRETS_REMEMBERED: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uses {
    /// No use is missing from this time on.
    since: Option<Time>,
    last: BTreeMap<SecretName, Time>,
    /// Allowed calls without an outcome yet. Each counts unless it turns out not to have been sent.
    running: BTreeMap<CallId, Running>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Running {
    time: Time,
    secrets: Vec<SecretName>,
}

impl Uses {
    /// Notes a call that is allowed.
    pub fn begin(&mut self, call: &CallRecord) {
        if !call.secrets.is_empty() && call.tool != REQUEST_CREDENTIAL {
            let running = Running { time: call.time, secrets: call.secrets.clone() };
            self.running.insert(call.call_id.clone(), running);
        }
    }

    pub fn end(&mut self, call: &CallId, executed: Executed) {
        if let Some(call) = self.running.remove(call).filter(|_| executed != Executed::No) {
            self.count(call);
        }
    }

    fn count(&mut self, Running { time, secrets }: Running) {
        for name in secrets {
            let last = self.last.entry(name).or_insert(time);
            *last = time.max(*last);
        }
    }

    /// Takes the log's next entry, which was written with the key.
    pub fn replay(&mut self, entry: Entry) {
        match entry {
            Entry::Call(call) => {
                self.since.get_or_insert(call.time);
                if call.decision == Decision::Allowed {
                    self.begin(&call);
                }
            }
            Entry::Outcome(outcome) => self.end(&outcome.call_id, outcome.executed),
            Entry::Event(EventRecord { time, event }) => match event {
                Event::Uses(uses) => *self = uses,
                Event::Restore { .. } | Event::AcceptedBreak { .. } => self.since = Some(time),
                _ => self.since = self.since.or(Some(time)),
            },
            Entry::SessionStart(_) | Entry::SessionAdmitted(_) | Entry::SessionEnd(_) => {}
        }
    }

    /// Notes a row that may have been a use, and can't be read or believed.
    pub fn miss(&mut self) {
        self.since = None;
    }

    /// Goes on from the log's end at `now`, when no call runs, for the secrets that are still stored.
    pub fn resume(&mut self, now: Time, is_stored: impl Fn(&SecretName) -> bool) {
        self.settle();
        self.since.get_or_insert(now);
        self.last.retain(|name, _| is_stored(name));
    }

    /// No use is missing at all if none is from `time` on, as in the chain of a replica that was added then.
    pub fn had_none_before(&mut self, time: Time) {
        let ever = Time(jiff::Timestamp::UNIX_EPOCH);
        self.since = self.since.map(|since| if since <= time { ever } else { since });
    }

    /// With the uses of another replica.
    pub fn joined(mut self, other: Self) -> Self {
        self.since = self.since.zip(other.since).map(|(own, other)| own.max(other));
        self.running.extend(other.running);
        for (name, time) in other.last {
            self.count(Running { time, secrets: vec![name] });
        }
        self
    }

    fn settle(&mut self) {
        std::mem::take(&mut self.running).into_values().for_each(|call| self.count(call));
    }

    pub fn event(&mut self) -> Event {
        let mut times: Vec<_> = self.last.values().copied().collect();
        times.sort_unstable();
        if let Some(&forgotten) = times.iter().nth_back(SECRETS_REMEMBERED) {
            self.last.retain(|_, time| *time > forgotten);
            self.since = self.since.max(Some(forgotten));
        }
        Event::Uses(self.clone())
    }

    /// Gives each secret its `last_used`, or says since when it is known to be unused.
    pub fn fill(mut self, inventory: &mut Inventory) {
        self.settle();
        // A proxy's password and a notice's token go out without a call's row that names them.
        let of_settings = inventory.settings.secrets();
        for secret in &mut inventory.secrets {
            // An earlier use was of a secret that has been removed.
            let created = secret.created;
            secret.last_used = self.last.get(&secret.name).copied().filter(|it| *it >= created);
            let is_unused = secret.last_used.is_none()
                && !of_settings.iter().any(|(name, _)| *name == secret.name);
            secret.unused_since = self.since.filter(|_| is_unused).map(|it| it.max(created));
            secret.never_used = secret.unused_since == Some(created);
        }
    }
}

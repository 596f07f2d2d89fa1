//! When another replica's lease has surely lapsed, by this replica's own clock.
//!
//! A replica extends its lease from the moment at which it sent its status, and only once it has read
//! and obeyed the database after that. So its lease is over [`LEASE_WAIT`] after that status was first
//! seen, and as long after any commit that it has not obeyed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{LEASE_WAIT, Timeline};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    timeline: Option<Timeline>,
    /// Since when the database has had all that this replica has written.
    whole_since: Option<Duration>,
    /// Each status by its row's name, and when it was first seen.
    rows: BTreeMap<String, (Vec<u8>, Duration)>,
}

impl Watch {
    /// Takes the statuses of a read that showed nothing to repair, and that was answered at `received`.
    pub fn observe(&mut self, timeline: Timeline, rows: &[(String, Vec<u8>)], received: Duration) {
        if self.timeline != Some(timeline) {
            *self = Self { timeline: Some(timeline), ..Self::default() };
        }
        self.whole_since.get_or_insert(received);
        self.rows.retain(|name, _| rows.iter().any(|(row, _)| row == name));
        for (name, status) in rows {
            if self.rows.get(name).is_none_or(|(known, _)| known != status) {
                self.rows.insert(name.clone(), (status.clone(), received));
            }
        }
    }

    /// The database had lost a commit, and has just been given it again.
    pub fn repaired(&mut self) {
        self.whole_since = None;
    }

    pub fn first_seen(&self, name: &str) -> Option<Duration> {
        Some(self.rows.get(name)?.1)
    }

    /// Whether `name` has obeyed what was `committed` by then, or can't send. The last read was `sent`
    /// after that commit.
    pub fn has_lapsed(&self, name: &str, committed: Duration, sent: Duration) -> bool {
        let Some(whole_since) = self.whole_since else { return false };
        let from = |seen: Duration| seen.min(committed.max(whole_since));
        match self.first_seen(name) {
            Some(seen) => sent >= from(seen) + LEASE_WAIT,
            // It has never run, unless a failover has lost its first status.
            None => {
                self.timeline.is_some_and(Timeline::is_first) || sent >= whole_since + LEASE_WAIT
            }
        }
    }
}

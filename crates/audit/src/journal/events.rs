//! One row per thing that happened to the vault, the daemon or the log.

use std::collections::VecDeque;

use sealpoint_core::id::SessionId;
use sealpoint_core::record::{Entry, Event, EventRecord};
use sealpoint_core::time::Time;
use serde::Serialize;

use super::{Journal, JournalRow, Unfinished};
use crate::reader::Item;
use crate::row::Hash;

#[derive(Clone, Debug, Serialize)]
pub struct EventRow {
    #[serde(flatten)]
    pub record: EventRecord,
    pub keyless: bool,
    pub seq: u64,
    pub hash: Hash,
}

impl JournalRow for EventRow {
    fn seq(&self) -> u64 {
        self.seq
    }

    fn time(&self) -> Time {
        self.record.time
    }

    fn is_keyless(&self) -> bool {
        self.keyless
    }

    fn session(&self) -> Option<&SessionId> {
        match &self.record.event {
            Event::Grant { session_id, .. } | Event::GrantEnded { session_id, .. } => {
                Some(session_id)
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Events(VecDeque<EventRow>);

impl Journal for Events {
    type Row = EventRow;

    fn feed(&mut self, item: Item) {
        if let Item::Entry { seq, hash, entry, keyless } = item
            && let Entry::Event(record) = *entry
            && !matches!(record.event, Event::Limits(_) | Event::Uses(_))
        {
            self.0.push_back(EventRow { record, keyless, seq, hash });
        }
    }

    fn awaits_end(&self) -> bool {
        false
    }

    fn pop(&mut self, _: Unfinished) -> Option<EventRow> {
        self.0.pop_front()
    }
}

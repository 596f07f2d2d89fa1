//! The three journals. Each joins the log's entries into rows, in bounded memory.

mod activity;
mod chains;
mod choice;
mod events;
mod history;
pub(crate) mod index;
mod merged;
mod newest;
mod prefilter;
mod recording;
mod search;
mod sessions;
mod states;
pub mod summary;
mod window;

pub use activity::{Activity, ActivityRow};
pub use chains::{CHAINS, Chain, Chains, growth};
pub use choice::{Choice, Which};
pub use events::{EventRow, Events};
pub use history::{History, Moment, StateChange, Step};
pub use merged::{Merged, Placed, each_item};
pub use newest::{Page, archived_rows, newest, newest_before, sequel};
pub(crate) use prefilter::{Kept, Prefilter};
pub use recording::{Cause, Unavailable, excerpt, recording};
use sealpoint_core::id::SessionId;
use sealpoint_core::time::Time;
pub use search::Search;
use serde::Serialize;
pub use sessions::{SessionRow, Sessions};
pub use states::{State, States, Turn};

use crate::reader::Item;
use crate::recordings::Recordings;

pub trait Journal: Default {
    type Row: JournalRow;

    fn feed(&mut self, item: Item);

    /// The next row that is due.
    fn pop(&mut self, unfinished: Unfinished) -> Option<Self::Row>;

    /// Whether later entries may still change a row that it has.
    fn awaits_end(&self) -> bool;
}

/// How to treat a call or a session whose end has not been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Hold later rows back for it, up to a limit, so that rows come in the order of their starts.
    InOrder,
    /// Let later rows pass it.
    Live,
    /// Nothing more will be read: give it as it stands.
    Done,
}

/// What filters need of a row.
pub trait JournalRow: Serialize {
    fn seq(&self) -> u64;
    fn time(&self) -> Time;
    fn is_keyless(&self) -> bool;
    fn session(&self) -> Option<&SessionId>;

    /// Whether later entries may still change it.
    fn is_running(&self) -> bool {
        false
    }

    fn call(&self) -> Option<&sealpoint_core::record::CallRecord> {
        None
    }

    /// What its recordings hold, as far as they can be read.
    fn recorded(&self, _: &Recordings) -> serde_json::Value {
        serde_json::Value::Null
    }
}

//! One row per call: its decision, joined with its outcome.

use sealpoint_core::id::{CallId, SessionId};
use sealpoint_core::record::{CallRecord, Decision, Entry, RecordingSeal};
use sealpoint_core::refusal::Executed;
use sealpoint_core::time::Time;
use serde::{Serialize, Serializer};

use super::window::Window;
use super::{Journal, JournalRow, Unfinished};
use crate::reader::Item;
use crate::row::Hash;

#[derive(Clone, Debug, Serialize)]
pub struct ActivityRow {
    /// With the code and the duration of the outcome, once there is one.
    #[serde(flatten)]
    pub call: CallRecord,
    /// `Unknown` also for an allowed call whose outcome is not in the log.
    pub executed: Executed,
    pub status: Option<i64>,
    #[serde(rename = "recording_sha256", serialize_with = "digest_only")]
    pub seal: Option<RecordingSeal>,
    /// Why a command that went out has no recording.
    pub recording_lost: Option<String>,
    /// Whether the log has its outcome.
    #[serde(skip)]
    pub ended: bool,
    /// Its decision or its outcome was written without the key.
    pub keyless: bool,
    /// The position of the decision.
    pub seq: u64,
    pub hash: Hash,
}

fn digest_only<S: Serializer>(seal: &Option<RecordingSeal>, to: S) -> Result<S::Ok, S::Error> {
    seal.as_ref().map(|seal| &seal.sha256).serialize(to)
}

impl JournalRow for ActivityRow {
    fn time(&self) -> Time {
        self.call.time
    }

    fn session(&self) -> Option<&SessionId> {
        Some(&self.call.session_id)
    }
}

#[derive(Default)]
pub struct Activity(Window<CallId, ActivityRow>);

impl Journal for Activity {
    type Row = ActivityRow;

    fn feed(&mut self, item: Item) {
        match item {
            Item::Entry { seq, hash, entry, keyless } => match *entry {
                Entry::Call(call) => {
                    let row = ActivityRow {
                        call,
                        executed: Executed::No,
                        status: None,
                        seal: None,
                        recording_lost: None,
                        ended: false,
                        keyless,
                        seq,
                        hash,
                    };
                    match row.call.decision {
                        Decision::Refused => self.0.add(row),
                        Decision::Allowed => {
                            let row = ActivityRow { executed: Executed::Unknown, ..row };
                            self.0.begin(row.call.call_id.clone(), row);
                        }
                    }
                }
                Entry::Outcome(outcome) => self.0.finish(&outcome.call_id, |row| {
                    (row.executed, row.status) = (outcome.executed, outcome.status);
                    row.seal = outcome.recording;
                    row.recording_lost = outcome.recording_lost;
                    row.ended = true;
                    row.keyless |= keyless;
                    (row.call.code, row.call.duration_ms) = (outcome.code, outcome.duration_ms);
                }),
                _ => {}
            },
            Item::NewWriter => self.0.finish_all(|_| {}),
            Item::Unreadable => {}
        }
    }

    fn pop(&mut self, unfinished: Unfinished) -> Option<ActivityRow> {
        self.0.pop(unfinished)
    }
}

//! One row per call: its decision, joined with its outcome.

use sealpoint_core::agent::RemoteKind;
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::excerpt::{Excerpt, Part, RowExcerpt};
use sealpoint_core::id::{CallId, SessionId};
use sealpoint_core::name::PersonName;
use sealpoint_core::record::{CallRecord, Decision, Entry, RecordingSeal};
use sealpoint_core::refusal::Executed;
use sealpoint_core::time::Time;
use sealpoint_core::transcript::Recording;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::window::Window;
use super::{Journal, JournalRow, Unfinished};
use crate::reader::Item;
use crate::recordings::Recordings;
use crate::row::Hash;

#[derive(Clone, Debug, Serialize)]
pub struct ActivityRow {
    /// With the code and the duration of the outcome, once there is one.
    #[serde(flatten)]
    pub call: CallRecord,
    // These are moved out of `call`, so that JSON always has them and never a recording's key.
    pub agent: Option<String>,
    pub remote: Option<RemoteKind>,
    pub person: Option<PersonName>,
    pub approvers: Vec<PersonName>,
    pub profile: Option<String>,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    #[serde(serialize_with = "without_key")]
    pub request: Option<Box<RowExcerpt>>,
    #[serde(serialize_with = "without_key")]
    pub result: Option<Box<RowExcerpt>>,
    pub outcome: CallEnd,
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
    /// It has none yet, and the daemon that allowed it still writes.
    #[serde(skip)]
    pub running: bool,
    /// Its decision or its outcome was written without the key.
    pub keyless: bool,
    /// The position of the decision.
    pub seq: u64,
    pub hash: Hash,
}

fn digest_only<S: Serializer>(seal: &Option<RecordingSeal>, to: S) -> Result<S::Ok, S::Error> {
    seal.as_ref().map(|seal| &seal.sha256).serialize(to)
}

fn without_key<S: Serializer>(excerpt: &Option<Box<RowExcerpt>>, to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        start: &'a Excerpt,
        recording_sha256: Option<&'a String>,
        recording_lost: &'a Option<String>,
    }
    let shown = excerpt.as_deref().map(|RowExcerpt { start, recording, recording_lost }| Shown {
        start,
        recording_sha256: recording.as_ref().map(|seal| &seal.sha256),
        recording_lost,
    });
    shown.serialize(to)
}

impl ActivityRow {
    pub fn excerpt(&self, part: Part) -> Option<&RowExcerpt> {
        match part {
            Part::Request => self.request.as_deref(),
            Part::Result => self.result.as_deref(),
        }
    }
}

impl JournalRow for ActivityRow {
    fn seq(&self) -> u64 {
        self.seq
    }

    fn is_running(&self) -> bool {
        self.running
    }

    fn time(&self) -> Time {
        self.call.time
    }

    fn is_keyless(&self) -> bool {
        self.keyless
    }

    fn session(&self) -> Option<&SessionId> {
        Some(&self.call.session_id)
    }

    fn call(&self) -> Option<&CallRecord> {
        Some(&self.call)
    }

    fn recorded(&self, recordings: &Recordings) -> Value {
        let id = &self.call.call_id;
        let whole = |part: Part| {
            let seal = self.excerpt(part)?.recording.as_ref()?;
            recordings.open::<Excerpt>(&part.of(id), seal).ok()
        };
        let output = self
            .seal
            .as_ref()
            .and_then(|seal| recordings.open::<Recording>(id.as_str(), seal).ok());
        json!([whole(Part::Request), whole(Part::Result), output.as_ref().map(Recording::in_full)])
    }
}

#[derive(Default)]
pub struct Activity(Window<CallId, ActivityRow>);

impl Journal for Activity {
    type Row = ActivityRow;

    fn feed(&mut self, item: Item) {
        match item {
            Item::Entry { seq, hash, entry, keyless } => match *entry {
                Entry::Call(mut call) => {
                    // Its counters mean something only to the ledger.
                    call.charge = None;
                    let row = ActivityRow {
                        agent: call.agent.take(),
                        remote: call.remote.take(),
                        person: call.person.take(),
                        approvers: std::mem::take(&mut call.approvers),
                        profile: call.profile.take(),
                        rule: call.rule.take(),
                        reason: call.reason.take(),
                        detail: call.detail.take(),
                        request: call.request.take(),
                        result: None,
                        outcome: CallEnd::of(&call, None),
                        call,
                        executed: Executed::No,
                        status: None,
                        seal: None,
                        recording_lost: None,
                        ended: false,
                        running: false,
                        keyless,
                        seq,
                        hash,
                    };
                    match row.call.decision {
                        Decision::Refused => self.0.add(row),
                        Decision::Allowed => {
                            let row =
                                ActivityRow { executed: Executed::Unknown, running: true, ..row };
                            self.0.begin(row.call.call_id.clone(), row);
                        }
                    }
                }
                Entry::Outcome(outcome) => self.0.finish(&outcome.call_id.clone(), |row| {
                    (row.executed, row.status) = (outcome.executed, outcome.status);
                    row.outcome = CallEnd::of(&row.call, Some(&outcome));
                    row.reason = outcome.reason;
                    row.result = outcome.result;
                    row.seal = outcome.recording;
                    row.recording_lost = outcome.recording_lost;
                    (row.ended, row.running) = (true, false);
                    row.keyless |= keyless;
                    (row.call.code, row.call.duration_ms) = (outcome.code, outcome.duration_ms);
                }),
                _ => {}
            },
            Item::NewWriter => self.0.finish_all(|row| row.running = false),
            Item::Unreadable => {}
        }
    }

    fn awaits_end(&self) -> bool {
        self.0.awaits_end()
    }

    fn pop(&mut self, unfinished: Unfinished) -> Option<ActivityRow> {
        self.0.pop(unfinished)
    }
}

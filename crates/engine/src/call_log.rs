//! What one call leaves in the audit log: its decision and, if it was allowed, its outcome.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use sealpoint_core::agent::Agent;
use sealpoint_core::call::{self, Call};
use sealpoint_core::id::{CallId, SessionId};
use sealpoint_core::limits::REMEMBERED_REFUSALS;
use sealpoint_core::op::Principal;
use sealpoint_core::permit::Receipt;
use sealpoint_core::record::{Approver, CallRecord, Decision, Entry, OutcomeRecord, RecordingSeal};
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::reply::Activity;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_core::tool::SSH_EXEC;
use sealpoint_core::transcript::Recording;
use tokio::time::Instant;

use crate::engine::quarantined;
use crate::{Answer, Engine, Incoming};

pub struct CallLog<'a> {
    engine: &'a Engine,
    agent: Arc<Agent>,
    arrived: Instant,
    barred: bool,
    /// `Allowed` only once a row that says so is durable.
    row: CallRecord,
    /// Its seal, or why it was not stored.
    recording: Option<Result<RecordingSeal, String>>,
}

impl<'a> CallLog<'a> {
    pub fn begin(engine: &'a Engine, principal: &Principal, call: &Incoming) -> Self {
        let agent = Arc::clone(&principal.program);
        let (session, barred) =
            hold(&engine.connections).session(&principal.connection, &agent, &engine.gate);
        let digest = call::digest(&call.tool, &call.arguments);
        let repeats = hold(&engine.repeats).by_digest.get(&digest).cloned();
        let row = CallRecord {
            repeats,
            ..CallRecord::begin(call.id.clone(), session, &call.tool, digest)
        };
        Self { engine, agent, arrived: call.arrived, barred, row, recording: None }
    }

    pub fn id(&self) -> &CallId {
        &self.row.call_id
    }

    pub fn session(&self) -> &SessionId {
        &self.row.session_id
    }

    pub fn arrived(&self) -> Instant {
        self.arrived
    }

    pub fn repeats(&self) -> Option<CallId> {
        self.row.repeats.clone()
    }

    pub fn check_session(&self) -> Result<(), Refusal> {
        if self.barred { Err(Refusal::barred()) } else { Ok(()) }
    }

    /// Describes a call that was refused before it was planned.
    pub fn summarized(&mut self, tool: &str, arguments: &str) {
        if self.row.action.is_none() {
            (self.row.action, self.row.target) = call::summarize(tool, arguments);
        }
    }

    pub fn planned(&mut self, call: &Call, target: String) {
        self.row.action = Some(call.action.name.to_string());
        self.row.target = Some(target);
        self.row.secrets = call.secrets().iter().cloned().collect();
    }

    /// Writes the row that must be durable before the call's first byte leaves.
    pub async fn allow(&mut self, approved_by: Option<Approver>) -> Result<Receipt, Refusal> {
        let Engine { store, quota, .. } = self.engine;
        let row = CallRecord { approved_by, duration_ms: self.elapsed_ms(), ..self.row.clone() };
        let receipt = Receipt::obtain(&**store, row, quota.has_one_call()).await?;
        self.row.decision = Decision::Allowed;
        // The next checkpoint will find this too and lock. Until then, no call may rely on that log.
        if store.is_contradicted() { Err(quarantined()) } else { Ok(receipt) }
    }

    /// Stores what the call printed. The call has run, so a failure here is only told in its row.
    pub async fn keep(&mut self, recording: Option<Recording>) {
        let Some(recording) = recording else { return };
        let (store, id) = (Arc::clone(&self.engine.store), self.id().clone());
        let stored = tokio::task::spawn_blocking(move || store.keep_recording(&id, &recording));
        let stored = stored.await.unwrap_or_else(|error| Err(error.to_string()));
        self.recording = Some(stored.map_err(|error| format!("it could not be stored: {error}")));
    }

    pub async fn end(self, ended: &Result<Answer, Refusal>) -> LastRow {
        let duration_ms = self.elapsed_ms();
        let Self { engine, agent, row, recording, .. } = self;
        let (executed, code, status) = match ended {
            Ok(answer) => (answer.executed, answer.code, answer.status),
            Err(refusal) => (refusal.executed, Some(refusal.code), None),
        };
        engine.feed.push(|| Activity {
            time: Time::now(),
            agent: agent.name().to_owned(),
            tool: row.tool.clone(),
            action: row.action.clone(),
            target: row.target.clone(),
            ended: code.map_or(Ok(status), Err),
        });
        let refused = row.decision == Decision::Refused;
        if refused || (code, executed) == (Some(Code::VaultLocked), Executed::No) {
            hold(&engine.repeats).remember(&row);
        }
        if refused {
            let row = CallRecord { code, secrets: Vec::new(), duration_ms, ..row };
            // Waiting here is what slows a flood. A row that fails is counted by the log.
            let _ = engine.store.append(Entry::Call(row), false).await;
            LastRow(None)
        } else {
            let (time, call_id) = (Time::now(), row.call_id);
            let (recording, recording_lost) = match recording {
                Some(Ok(seal)) => (Some(seal), None),
                Some(Err(why)) => (None, Some(why)),
                None if row.tool == SSH_EXEC && executed != Executed::No => {
                    (None, Some("the call was ended before its output was kept".to_owned()))
                }
                None => (None, None),
            };
            let outcome = OutcomeRecord {
                time,
                call_id,
                executed,
                code,
                status,
                duration_ms,
                recording,
                recording_lost,
            };
            LastRow(Some(outcome))
        }
    }

    fn elapsed_ms(&self) -> u64 {
        self.arrived.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }
}

/// The outcome of a call that was allowed. Its answer need not wait for it.
#[must_use]
pub struct LastRow(Option<OutcomeRecord>);

impl LastRow {
    pub async fn write(self, engine: &Engine) {
        let Some(outcome) = self.0.map(Entry::Outcome) else { return };
        if engine.quota.has_one_call() {
            // The answer goes out meanwhile.
            tokio::task::yield_now().await;
            engine.store.note_inline(outcome);
        } else {
            engine.store.note(outcome);
        }
    }
}

/// The digests of the latest refused calls. A digest can mark a repeat, and can't be run.
#[derive(Default)]
pub struct Repeats {
    by_digest: HashMap<String, CallId>,
    order: VecDeque<String>,
}

impl Repeats {
    fn remember(&mut self, row: &CallRecord) {
        if self.by_digest.insert(row.digest.clone(), row.call_id.clone()).is_none() {
            self.order.push_back(row.digest.clone());
        }
        if self.order.len() > REMEMBERED_REFUSALS
            && let Some(oldest) = self.order.pop_front()
        {
            self.by_digest.remove(&oldest);
        }
    }
}

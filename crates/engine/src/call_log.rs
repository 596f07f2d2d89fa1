//! What one call leaves in the audit log: its decision and, if it was allowed, its outcome.

mod excerpts;
mod last_row;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use sealpoint_actions::stream::CallStreams;
use sealpoint_core::action::Record;
use sealpoint_core::call::{self, Call, Request};
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::excerpt::{self, Part, RowExcerpt, Unredacted};
use sealpoint_core::gate::Lease;
use sealpoint_core::id::{CallId, SessionId};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, DETAIL_CHARS, REMEMBERED_REFUSALS};
use sealpoint_core::name::PersonName;
use sealpoint_core::op::Principal;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::permit::{Counted, Judged, Receipt};
use sealpoint_core::profile::{Bounds, Scope};
use sealpoint_core::rate_limit::Charge;
use sealpoint_core::record::{Approver, CallRecord, Decision, Entry, OutcomeRecord, RecordingSeal};
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::reply::Activity;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_core::tool::SSH_EXEC;
use tokio::time::Instant;

pub use self::last_row::LastRow;
use crate::connections::Membership;
use crate::engine::quarantined;
use crate::unlocked::Unlocked;
use crate::{Answer, Engine, Incoming};

pub struct CallLog<'a> {
    engine: &'a Engine,
    arrived: Instant,
    barred: Option<Refusal>,
    /// Its front door's.
    scope: Scope,
    has_confirm_rule: bool,
    /// `Allowed` only once a row that says so is durable.
    row: CallRecord,
    /// What it has used of its limits, and the lease of the epoch whose ledger has that.
    charge: Option<(Charge, Lease)>,
    /// Its seal, or why it was not stored.
    recording: Option<Result<RecordingSeal, String>>,
    /// What its action wants kept. `Off` for a call that has no request to keep.
    record: Record,
    /// The call's own, since it must still work after a lock.
    redactor: Option<Redactor>,
    tool_error: Option<bool>,
    /// What cut it short, if it has a result all the same.
    reason: Option<String>,
    result: Option<Box<RowExcerpt>>,
}

/// Only the row that allows a call takes this. If the call is refused after all, it is dropped, and
/// with it the only key to its recording.
#[derive(Default)]
pub struct KeptRequest {
    detail: Option<String>,
    excerpt: Option<Box<RowExcerpt>>,
}

impl<'a> CallLog<'a> {
    pub fn begin(engine: &'a Engine, principal: &Principal, call: &Incoming) -> Self {
        let agent = Arc::clone(&principal.program);
        let Membership { session, barred, scope } =
            hold(&engine.connections).membership(&principal.connection, &agent, &engine.gate);
        let digest = call::digest(&call.tool, &call.arguments);
        let repeats = hold(&engine.repeats).by_digest.get(&digest).cloned();
        let row = CallRecord {
            repeats,
            agent: Some(text::clip(agent.name(), CLIENT_NAME_CHARS)),
            remote: agent.remote.as_ref().map(|remote| remote.kind),
            person: agent.remote.as_ref().and_then(|remote| remote.person.clone()),
            ..CallRecord::begin(call.id.clone(), session, &call.tool, digest)
        };
        Self {
            engine,
            arrived: call.arrived,
            barred,
            scope,
            has_confirm_rule: false,
            row,
            charge: None,
            recording: None,
            record: Record::Off,
            redactor: None,
            tool_error: None,
            reason: None,
            result: None,
        }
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

    /// The actions and profiles of both its session and its front door, as they are now.
    pub fn bounds(&mut self, open: &Unlocked) -> Result<Bounds, Refusal> {
        let (start, mut scope) = (open.approvals.session(self.session()), self.scope.clone());
        start.into_iter().for_each(|start| scope.narrow(&start.scope()));
        let bounds =
            scope.resolve(open.vault.profiles(), start.and_then(|it| it.folder.as_deref()))?;
        let names = bounds.profiles.iter().map(|profile| &profile.name);
        self.row.profile = (!bounds.profiles.is_empty()).then(|| text::listed(names));
        Ok(bounds)
    }

    pub fn check_session(&self) -> Result<(), Refusal> {
        self.barred.clone().map_or(Ok(()), Err)
    }

    /// Describes a call that was refused before it was planned.
    pub fn summarized(&mut self, tool: &str, arguments: &str) {
        if self.row.action.is_none() {
            (self.row.action, self.row.target) = call::summarize(tool, arguments);
        }
    }

    /// Describes a call that has its action, and gives its target.
    pub fn planned(&mut self, call: &Call, redactor: Redactor) -> String {
        let target = redactor.scrub_clipped(call.target());
        self.row.action = Some(call.action.name.to_string());
        self.row.target = Some(target.clone());
        self.row.secrets = call.secrets().iter().cloned().collect();
        self.redactor = Some(redactor);
        target
    }

    /// Notes the rules that ask for the call's card, or else the one that allows it.
    pub fn judged(&mut self, permit: &Judged<Call>) {
        let rule = match permit.confirm_rules() {
            [] => permit.allow_rule().map(str::to_owned),
            rules => Some(text::listed(rules)),
        };
        self.has_confirm_rule = !permit.confirm_rules().is_empty();
        self.row.rule = rule.and_then(|rule| self.redacted(&rule));
    }

    pub fn counted(&mut self, permit: &Counted<Call>, lease: &Lease) {
        self.charge = permit.charge().map(|charge| (charge.clone(), lease.of_epoch()));
    }

    /// Prepares what is kept of a call that the rules and the owner have allowed.
    pub async fn request(&mut self, call: &Call) -> KeptRequest {
        let wanted = call.action.record != Record::Off;
        let request = wanted.then(|| Unredacted::request(call.request())).flatten();
        let (Some(request), Some(redactor)) = (request, &self.redactor) else {
            return KeptRequest::default();
        };
        // A command's own recording has the rest of it, and its output.
        let is_command = matches!(call.request(), Request::Ssh(_));
        self.record = if is_command { Record::Request } else { call.action.record };
        let name = (!is_command).then(|| Part::Request.of(self.id()));
        let kept = KeptRequest {
            detail: excerpt::detail(call.request(), redactor),
            excerpt: Some(excerpts::keep(&self.engine.store, name, request, redactor).await),
        };
        // A reply may echo the tool's own token. The agent chooses that text, so it must not be
        // able to hide any of its request this way.
        if let Request::Http(request) = call.request()
            && let Some(own) = &request.own
        {
            self.redactor = Some(redactor.clone().and(own.tokens()));
        }
        kept
    }

    /// Writes the row that must be durable before the call's first byte leaves.
    pub async fn allow(
        &mut self,
        KeptRequest { detail, excerpt }: KeptRequest,
        approved_by: Option<Approver>,
        approvers: Vec<PersonName>,
    ) -> Result<Receipt, Refusal> {
        let Engine { store, gate, .. } = self.engine;
        let row = CallRecord {
            approved_by,
            approvers,
            duration_ms: self.elapsed_ms(),
            detail: detail.clone(),
            request: excerpt,
            charge: self.charge.as_ref().map(|(charge, _)| charge.clone()),
            ..self.row.clone()
        };
        // Before the row, so that every sum which follows it in the log has the call.
        gate.if_open(|open| open.using.uses.begin(&row));
        let receipt = Receipt::obtain(&**store, row, self.engine.writes_inline()).await?;
        self.row.decision = Decision::Allowed;
        self.row.approved_by = approved_by;
        self.row.detail = detail;
        // The row is in the log by now, so a refusal here gets a row for its outcome.
        if let Some(committing) = store.commit() {
            committing.await?;
        }
        // The next checkpoint will find this too and lock. Until then, no call may rely on that log.
        if store.is_contradicted() { Err(quarantined()) } else { Ok(receipt) }
    }

    /// A streamed reply is gone once it has been passed on, so it must be kept as it goes by.
    pub fn watch(&self, streams: Option<&CallStreams>) {
        if let (Some(streams), Record::All) = (streams, self.record) {
            streams.keep_reply();
        }
    }

    /// Stores what came back. The call has run, so a failure here is only told in its row.
    pub async fn keep(&mut self, outcome: Option<&mut Outcome>, streams: Option<&CallStreams>) {
        let store = &self.engine.store;
        let mut result = streams.and_then(CallStreams::take_reply);
        if let Some(outcome) = outcome {
            self.tool_error = outcome.tool_error();
            self.reason = match (&outcome.failure, outcome.signal()) {
                (Some(failure), _) => self.reason_for(failure),
                (None, signal) => {
                    signal.and_then(|it| self.redacted(&format!("Killed by signal {it}.")))
                }
            };
            if let Some(recording) = outcome.recording.take() {
                let name = self.id().to_string();
                self.recording = Some(excerpts::record(store, name, recording).await);
            }
            if self.record == Record::All {
                result = result.or_else(|| outcome.excerpt());
            }
        }
        if let (Some(result), Some(redactor)) = (result, &self.redactor) {
            let name = Some(Part::Result.of(self.id()));
            self.result = Some(excerpts::keep(store, name, result, redactor).await);
        }
    }

    pub async fn end(mut self, ended: &Result<Answer, Refusal>) -> LastRow {
        let duration_ms = self.elapsed_ms();
        let (executed, code, status) = match ended {
            Ok(answer) => (answer.executed, answer.code, answer.status),
            Err(refusal) => (refusal.executed, Some(refusal.code), None),
        };
        if let (Some((charge, epoch)), Executed::No) = (self.charge.take(), executed) {
            // After a lock it stays counted.
            self.engine.give_back(charge, &epoch).await;
        }
        self.engine.gate.if_open(|open| open.using.uses.end(self.id(), executed));
        let refused = self.row.decision == Decision::Refused;
        if let Err(refusal) = ended {
            self.engine.announce_limit(&self.row, refusal);
            self.reason = self.reason_for(refusal);
            let at_card = matches!(refusal.code, Code::CallDenied | Code::ApprovalTimeout);
            if let Some(rule) = &refusal.rule {
                self.row.rule = self.redacted(rule);
            } else if refused && !(at_card && self.has_confirm_rule) {
                // The rule that would have allowed it had no part in this.
                self.row.rule = None;
            }
        }
        let Self { engine, arrived, row, recording, tool_error, reason, result, .. } = self;
        let (recording, recording_lost) = match recording {
            Some(Ok(seal)) => (Some(seal), None),
            Some(Err(why)) => (None, Some(why)),
            None if row.tool == SSH_EXEC && executed != Executed::No => {
                (None, Some("the call was ended before its output was kept".to_owned()))
            }
            None => (None, None),
        };
        let outcome = OutcomeRecord {
            time: Time::now(),
            call_id: row.call_id.clone(),
            executed,
            code,
            status,
            duration_ms,
            recording,
            recording_lost,
            tool_error,
            reason,
            result,
        };
        if let Some(host) = &engine.host {
            host.after_call(CallEnd::of(&row, Some(&outcome)), code, arrived.elapsed());
        }
        engine.feed.push(|| activity(&row, &outcome));
        if refused || (code, executed) == (Some(Code::VaultLocked), Executed::No) {
            hold(&engine.repeats).remember(&row);
        }
        if !refused {
            return LastRow::outcome(outcome);
        }
        let reason = outcome.reason;
        let row = CallRecord { code, secrets: Vec::new(), duration_ms, reason, ..row };
        LastRow::refusal(engine.store.append(Entry::Call(row), false)).await
    }

    /// A refusal's message, unless it may quote what the journal must not keep.
    fn reason_for(&self, refusal: &Refusal) -> Option<String> {
        match refusal.code {
            Code::InvalidArguments => Some("The arguments are not valid.".to_owned()),
            Code::TargetFailed if self.record == Record::Off => None,
            // Sealpoint's own words, and there is no redactor while the vault is locked.
            Code::VaultLocked | Code::Quarantined => {
                Some(text::clip(&refusal.message, DETAIL_CHARS))
            }
            _ => self.redacted(&refusal.message),
        }
    }

    fn redacted(&self, text: &str) -> Option<String> {
        let redactor = self.redactor.clone().or_else(|| self.engine.redactor().ok())?;
        Some(redactor.scrub_clipped(text::clip(text, DETAIL_CHARS)))
    }

    fn elapsed_ms(&self) -> u64 {
        self.arrived.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }
}

/// The call as consoles list it.
fn activity(row: &CallRecord, outcome: &OutcomeRecord) -> Activity {
    Activity {
        time: outcome.time,
        agent: row.agent.clone().unwrap_or_default(),
        tool: row.tool.clone(),
        action: row.action.clone(),
        target: row.target.as_ref().map(|target| text::target_line(target, row.detail.as_deref())),
        ended: outcome.code.map_or(Ok(outcome.status), Err),
        call_id: row.call_id.clone(),
        outcome: CallEnd::of(row, Some(outcome)),
        profile: row.profile.clone(),
        rule: row.rule.clone(),
        reason: outcome.reason.clone(),
        approved_by: row.approved_by,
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

//! The way of every call, from every front door: gate, rules, session, confirmation, record, send.

use std::sync::Arc;
use std::time::Duration;

use sealpoint_actions::stream::CallStreams;
use sealpoint_actions::{Caller, Slots};
use sealpoint_core::agent::Agent;
use sealpoint_core::approvals::{Cleared, PendingCall, Verdict};
use sealpoint_core::call::{Call, Shown};
use sealpoint_core::gate::Right;
use sealpoint_core::id::{CallId, Epoch, RunId};
use sealpoint_core::limits::PROGRESS_INTERVAL;
use sealpoint_core::permit::{Admitted, Recorded};
use sealpoint_core::record::Approver;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_core::tool::{LIST_ACTIONS, READ_RESULT, Report};
use sealpoint_os::clock;
use sealpoint_vault::Vault;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::gateway::{self, Gateway, Grants};
use crate::results::Answer;
use crate::trail::{LastRow, Trail};

/// A call as a front door hands it over.
pub struct Asked {
    pub id: CallId,
    pub run: RunId,
    pub agent: Arc<Agent>,
    pub arrived: Instant,
    pub stamp: Option<Epoch>,
    pub tool: String,
    pub arguments: String,
    /// Why it can't run, as far as the front door could already tell.
    pub rejection: Option<Refusal>,
    pub by_owner: bool,
    pub cancellation: Arc<Cancellation>,
    pub slots: Arc<Slots>,
    pub streams: Option<CallStreams>,
}

/// A client's way to take its call back.
#[derive(Default)]
pub struct Cancellation {
    wanted: Right,
    /// For a call that has left, whose upstream server can still be told.
    signal: Notify,
}

impl Cancellation {
    pub fn cancel(&self, gateway: &Gateway) {
        self.wanted.end(&Refusal::cancelled());
        self.signal.notify_one();
        gateway.gate.if_open(|grants| grants.approvals.sweep());
    }
}

/// Takes a call to its end, and journals all but its last row. `tell` gets its target's reports on
/// it, and now and then `None` while a card holds it up.
///
/// The first poll takes the call as far as the approvals, so that a cancellation that follows finds it.
pub async fn call(
    gateway: &Gateway,
    asked: Asked,
    tell: impl Fn(Option<Report>) + Sync,
) -> (Result<Answer, Refusal>, LastRow) {
    let mut trail = Trail::begin(gateway, &asked);
    let ended = attempt(gateway, asked, &mut trail, tell).await;
    let last_row = trail.end(&ended).await;
    (ended, last_row)
}

async fn attempt(
    gateway: &Gateway,
    asked: Asked,
    trail: &mut Trail<'_>,
    tell: impl Fn(Option<Report>) + Sync,
) -> Result<Answer, Refusal> {
    let Asked { stamp, tool, arguments, rejection, by_owner, cancellation, slots, streams, .. } =
        asked;

    // The gate.
    let admitted = gateway.admit(stamp).and_then(|admitted| rejection.map_or(Ok(admitted), Err));
    let admitted = admitted.inspect_err(|_| summarize(gateway, trail, &tool, &arguments))?;
    let lease = admitted.lease().clone();
    lease.rest_on(&cancellation.wanted)?;
    if matches!(tool.as_str(), LIST_ACTIONS | READ_RESULT) {
        return Box::pin(look_up(gateway, admitted, &tool, &arguments, trail)).await;
    }

    // The rules.
    let judged = judge(gateway, admitted, &tool, &arguments, by_owner, streams.is_some(), trail);
    let (pending, deadline) =
        judged.inspect_err(|_| summarize(gateway, trail, &tool, &arguments))?;
    drop(arguments);

    // The session, then the confirmation.
    trail.unbarred()?;
    let verdict = gateway.gate.enter(&lease, |grants| submit(gateway, grants, pending))??;
    let cleared = await_owner(gateway, verdict, deadline, trail, || tell(None)).await?;

    // The record, in turns with other sessions.
    let (session, contended) =
        gateway.gate.enter(&lease, |grants| grants.senders.session(trail.session()))?;
    let turn = if contended { session.start_turn().await } else { None };
    lease.check()?;
    let recorded = cleared.permit.record(trail.allow(cleared.approved_by)).await?;
    drop(turn);

    // The send. Only now is a secret touched.
    let (senders, secrets) = gateway.gate.enter(&lease, |grants| {
        grants.last_call = clock::since_boot();
        Ok::<_, Refusal>((Arc::clone(&grants.senders), reveal(&grants.vault, &recorded)?))
    })??;
    let caller = Caller {
        report: &|report| tell(Some(report)),
        cancelled: &cancellation.signal,
        streams: streams.as_ref(),
        session: &session,
        slots: &slots,
    };
    let redactor = senders.redactor()?;
    let sent = senders.send(recorded, secrets, &caller).await;
    let mut outcome = sent.map_err(|failure| redactor.scrub_refusal(failure))?;
    trail.keep(outcome.recording.take()).await;

    let answer =
        Answer::page(trail.id(), &outcome, 0)?.despite(trail.id(), outcome.failure.take())?;
    if answer.truncated {
        let _ = gateway.gate.enter(&lease.of_epoch(), |grants| {
            if grants.approvals.has_session(trail.session()) {
                grants.results.keep(trail.session(), trail.id(), outcome);
            }
        });
    }
    Ok(answer)
}

/// Plans the call and applies its action's rules, outside the gate's mutex: arguments can be large.
fn judge(
    gateway: &Gateway,
    permit: Admitted,
    tool: &str,
    arguments: &str,
    by_owner: bool,
    streamed: bool,
    trail: &mut Trail<'_>,
) -> Result<(PendingCall<Call>, Instant), Refusal> {
    let (vault, limit) = gateway.gate.enter(permit.lease(), |grants| {
        (Arc::clone(&grants.vault), grants.approvals.limit(trail.session()).map(<[_]>::to_vec))
    })?;
    let call = match by_owner {
        true => Call::plan_for_owner(tool, arguments, vault.actions())?,
        false if streamed => {
            Call::plan_streamed(tool, arguments, vault.actions(), limit.as_deref())?
        }
        false => Call::plan(tool, arguments, vault.actions(), limit.as_deref())?,
    };
    let proposal = call.proposal().cloned();
    let target = gateway.redactor()?.scrub_clipped(call.target());
    trail.planned(&call, target.clone());
    let rules = call.ruling()?;
    let secrets: Vec<_> = call.secrets().iter().filter(|s| vault.confirms(s)).cloned().collect();
    let shown = if rules.is_empty() && secrets.is_empty() && proposal.is_none() {
        Shown { summary: text::line(&target), lines: Vec::new() }
    } else {
        call.shown()?
    };
    let deadline = trail.arrived() + vault.settings().approval_timeout.0;
    let pending = PendingCall {
        permit,
        id: trail.id().clone(),
        session: trail.session().clone(),
        action: call.action.name.clone(),
        route: call.route().map(|action| action.name.clone()).collect(),
        call,
        shown,
        rules,
        secrets,
        verify_session: false,
        verify_call: false,
        proposal,
        repeats: trail.repeats(),
        expires: Time::now().plus(deadline.saturating_duration_since(Instant::now())),
    };
    Ok((pending, deadline))
}

/// Describes a refused call for its row. While the vault is locked, no secret can be recognised in it.
fn summarize(gateway: &Gateway, trail: &mut Trail<'_>, tool: &str, arguments: &str) {
    let redactor = gateway.redactor().unwrap_or_default();
    trail.summarized(tool, &redactor.scrub_text(arguments.to_owned()));
}

fn submit(
    gateway: &Gateway,
    grants: &mut Grants,
    mut pending: PendingCall<Call>,
) -> Result<Verdict<Call>, Refusal> {
    let (vault, now) = (&grants.vault, Time::now());
    // A change since the rules ran has ended no lease, since this one rests on its actions only from here.
    if !pending.call.route().all(|action| vault.actions().get(&action.name) == Some(action)) {
        return Err(gateway::changed());
    }
    let secrets = pending.call.secrets();
    if !secrets.iter().filter(|secret| vault.confirms(secret)).eq(&pending.secrets) {
        return Err(gateway::changed());
    }
    let approval = vault.settings().session_approval;
    pending.verify_session = approval == SessionApproval::Verify;
    pending.verify_call =
        pending.verify_session || pending.secrets.iter().any(|secret| vault.verifies(secret));
    let standing = grants.approvals.stranger(&pending.session).and_then(|agent| match approval {
        SessionApproval::Off => Some((Approver::Setting, None)),
        SessionApproval::Ask => {
            let trusted = vault.trusted().iter().find(|program| program.covers(agent))?;
            Some((Approver::Trust, trusted.actions.clone()))
        }
        // Anyone can start a trusted program, so it is no substitute for a touch.
        SessionApproval::Verify => None,
    });
    if let Some((by, only)) = standing {
        grants.approvals.admit(&pending.session, by, only, now, |entry| gateway.log.note(entry));
    }
    Ok(grants.approvals.submit(pending, now))
}

/// The call itself lies in the approvals meanwhile. This holds nothing that could be run.
async fn await_owner(
    gateway: &Gateway,
    mut verdict: Verdict<Call>,
    deadline: Instant,
    trail: &Trail<'_>,
    waiting: impl Fn(),
) -> Result<Cleared<Call>, Refusal> {
    let mut pause = Duration::ZERO;
    loop {
        if let Some(word) = verdict.try_recv().map_err(|_| Refusal::overtaken())? {
            return word;
        }
        if let Ok(word) = timeout_at(deadline.min(Instant::now() + pause), &mut verdict).await {
            return word.map_err(|_| Refusal::overtaken())?;
        }
        if Instant::now() < deadline {
            waiting();
            pause = PROGRESS_INTERVAL;
        } else {
            let this = |pending: &PendingCall<Call>| pending.id == *trail.id();
            gateway.gate.if_open(|grants| grants.approvals.refuse(this, &Refusal::unanswered()));
        }
    }
}

fn reveal(
    vault: &Vault,
    recorded: &Recorded<Call>,
) -> Result<sealpoint_core::secret::Secrets, Refusal> {
    vault.reveal(recorded.call().secrets()).map_err(|error| {
        Refusal::new(Code::AuthorizationNeeded, format!("The secret can't be used: {error}."))
    })
}

/// The tools that send nothing and use no secret, and so need no card.
async fn look_up(
    gateway: &Gateway,
    admitted: Admitted,
    tool: &str,
    arguments: &str,
    trail: &mut Trail<'_>,
) -> Result<Answer, Refusal> {
    trail.unbarred()?;
    let (lease, session) = (admitted.lease(), trail.session());
    let answer = if tool == LIST_ACTIONS {
        let (vault, limit) = gateway.gate.enter(lease, |grants| {
            (Arc::clone(&grants.vault), grants.approvals.limit(session).map(<[_]>::to_vec))
        })?;
        Answer::actions(trail.id(), &vault, limit.as_deref(), &gateway.redactor()?)
    } else {
        let (id, offset) = crate::results::wanted(arguments)?;
        let outcome = gateway.gate.enter(lease, |grants| grants.results.find(session, &id))??;
        Answer::page(&id, &outcome, offset)?.again()
    };
    trail.allow(None).await?;
    lease.check().map(|()| answer)
}

impl Gateway {
    /// Finds every stored secret. Fails while the vault is locked.
    pub fn redactor(&self) -> Result<Redactor, Refusal> {
        let senders = self.gate.if_open(|grants| Arc::clone(&grants.senders));
        senders.ok_or_else(Refusal::overtaken)?.redactor()
    }
}

//! The way of every call, from every front door: gate, rules, limits, session, confirmation, record,
//! send.

use std::sync::Arc;
use std::time::Duration;

use sealpoint_actions::stream::CallStreams;
use sealpoint_actions::{Caller, Slots};
use sealpoint_core::approvals::{Decided, PendingCall, Verdict};
use sealpoint_core::call::{Call, Shown};
use sealpoint_core::gate::Right;
use sealpoint_core::id::{CallId, Epoch};
use sealpoint_core::limits::PROGRESS_INTERVAL;
use sealpoint_core::mcp::Project;
use sealpoint_core::op::{Principal, Role};
use sealpoint_core::permit::Admitted;
use sealpoint_core::profile::Scope;
use sealpoint_core::rate_limit::Demand;
use sealpoint_core::record::Approver;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_core::tool::{LIST_ACTIONS, READ_RESULT, Report};
use sealpoint_os::clock;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::call_log::{CallLog, KeptRequest, LastRow};
use crate::unlocked::{Unlocked, changed};
use crate::vault_access::needed;
use crate::{Answer, Engine};

/// A call as a front door hands it over.
pub struct Incoming {
    pub id: CallId,

    pub arrived: Instant,
    pub stamp: Option<Epoch>,
    pub tool: String,
    pub arguments: String,
    /// Why it can't run, as far as the front door could already tell.
    pub rejection: Option<Refusal>,
    pub project: Project,

    pub cancellation: Arc<Cancellation>,
    pub slots: Arc<Slots>,
    pub streams: Option<CallStreams>,
}

impl Incoming {
    pub fn new(id: CallId, stamp: Option<Epoch>, tool: String, arguments: String) -> Self {
        let (cancellation, slots) = Default::default();
        let arrived = Instant::now();
        Self {
            id,
            arrived,
            stamp,
            tool,
            arguments,
            rejection: None,
            project: Project::Unknown,
            cancellation,
            slots,
            streams: None,
        }
    }
}

/// A client's way to take its call back.
#[derive(Default)]
pub struct Cancellation {
    wanted: Right,
    /// For a call that has left, whose upstream server can still be told.
    signal: Notify,
}

impl Cancellation {
    pub fn cancel(&self, engine: &Engine) {
        self.withdraw(engine, &Refusal::cancelled());
        self.signal.notify_one();
    }

    /// Ends the call only if it has not left.
    pub fn withdraw(&self, engine: &Engine, why: &Refusal) {
        self.wanted.end(why);
        engine.gate.if_open(|open| open.approvals.sweep());
    }
}

impl Engine {
    /// Takes a call to its end, and records all but its last row. `tell` gets the target's progress
    /// reports, and now and then `None` while the call waits for a card.
    ///
    /// The first poll takes the call as far as its card or the cluster's counts, so that a cancellation
    /// that follows finds it.
    pub async fn call(
        &self,
        principal: &Principal,
        call: Incoming,
        tell: impl Fn(Option<Report>) + Sync,
    ) -> (Result<Answer, Refusal>, LastRow) {
        let mut log = CallLog::begin(self, principal, &call);
        let ended = pipeline(self, principal, call, &mut log, tell).await;
        let last_row = log.end(&ended).await;
        (ended, last_row)
    }
}

async fn pipeline(
    engine: &Engine,
    principal: &Principal,
    call: Incoming,
    log: &mut CallLog<'_>,
    tell: impl Fn(Option<Report>) + Sync,
) -> Result<Answer, Refusal> {
    let Incoming {
        stamp, tool, arguments, rejection, project, cancellation, slots, streams, ..
    } = call;

    // The gate.
    let admitted = engine.admit(stamp).and_then(|admitted| rejection.map_or(Ok(admitted), Err));
    let admitted = admitted.inspect_err(|_| summarize(engine, log, &tool, &arguments))?;
    let lease = admitted.lease().clone();
    lease.rest_on(&cancellation.wanted)?;
    if matches!(tool.as_str(), LIST_ACTIONS | READ_RESULT) {
        return Box::pin(look_up(engine, admitted, &tool, &arguments, log)).await;
    }

    // The rules, then the limits.
    let planned =
        plan(engine, &admitted, &tool, &arguments, &principal.role, streams.is_some(), log);
    let call = planned.inspect_err(|_| summarize(engine, log, &tool, &arguments))?;
    drop(arguments);
    let mut unjudged = (admitted, call);
    let (cleared, demand) = loop {
        let (pending, demand, deadline) = judge(engine, unjudged, log)?;
        if !demand.is_empty() {
            let fits = Box::pin(engine.check_limits(&demand, &lease)).await;
            fits.map_err(|refusal| masked(engine, refusal))?;
        }

        // The session, then the confirmation.
        log.check_session()?;
        let unattended = pending.unattended.clone().map(|it| (pending.action.clone(), it));
        let verdict = engine.gate.enter(&lease, |open| submit(engine, open, pending))??;
        let decided = await_owner(engine, verdict, deadline, log, || tell(None)).await;
        if let (Err(refusal), Some((action, profile))) = (&decided, unattended) {
            engine.announce_unattended(action, profile, refusal);
        }
        match decided? {
            Decided::Cleared(cleared) => break (cleared, demand),
            // Its session was admitted under a profile, whose rules come before any confirmation.
            Decided::Returned(judged) => unjudged = judged.again(),
        }
    };

    // The count. Other calls may have used up a limit while this one waited.
    let counted = engine.count(log.id(), cleared.permit, &demand, &lease).await;
    let counted = counted.map_err(|refusal| masked(engine, refusal))?;
    log.counted(&counted, &lease);

    // The record, in turns with other sessions.
    let (session, contended) =
        engine.gate.enter(&lease, |open| open.senders.session(log.session()))?;
    let turn = if contended { session.start_turn().await } else { None };
    lease.check()?;
    let request = log.request(counted.call()).await;
    lease.check()?;
    let recorded =
        counted.record(log.allow(request, cleared.approved_by, cleared.approvers).await?)?;
    drop(turn);

    // The send. Only now is a secret touched.
    let (senders, revealed) = engine.gate.enter(&lease, |open| {
        open.last_call = clock::since_boot();
        let revealed = open.vault.reveal(&recorded, |name| open.senders.fetched.fresh(name));
        (Arc::clone(&open.senders), revealed)
    })?;
    let (mut secrets, wanted) = revealed.map_err(needed("The secret can't be used"))?;
    if !wanted.is_empty() {
        let vault = engine.gate.enter(&lease, |open| Arc::clone(&open.vault))?;
        let folder = match &project {
            Project::Open(folder) | Project::Sandboxed(folder) => Some(folder.as_path()),
            Project::Unknown => None,
        };
        Box::pin(senders.fetch(&recorded, wanted, &mut secrets, vault.actions(), folder)).await?;
    }
    let caller = Caller {
        report: &|report| tell(Some(report)),
        cancelled: &cancellation.signal,
        streams: streams.as_ref(),
        session: &session,
        slots: &slots,
        project: &project,
    };
    let redactor = senders.redactor()?;
    log.watch(streams.as_ref());
    let mut sent = senders.send(recorded, secrets, &caller).await;
    log.keep(sent.as_mut().ok(), streams.as_ref()).await;
    let mut outcome = sent.map_err(|failure| redactor.scrub_refusal(failure))?;

    let answer = Answer::page(log.id(), &outcome, 0)?.despite(log.id(), outcome.failure.take())?;
    if answer.truncated {
        let _ = engine.gate.enter(&lease.of_epoch(), |open| {
            if open.approvals.has_session(log.session()) {
                open.results.keep(log.session(), log.id(), outcome);
            }
        });
    }
    Ok(answer)
}

/// Reads the arguments outside the gate's mutex: they can be large.
fn plan(
    engine: &Engine,
    permit: &Admitted,
    tool: &str,
    arguments: &str,
    role: &Role,
    streamed: bool,
    log: &mut CallLog<'_>,
) -> Result<Call, Refusal> {
    let (vault, bounds) =
        engine.gate.enter(permit.lease(), |open| (Arc::clone(&open.vault), log.bounds(open)))?;
    let limit = bounds?.actions;
    match role {
        Role::Owner(_) | Role::Person { .. } => {
            Call::plan_for_owner(tool, arguments, vault.actions())
        }
        _ if streamed => Call::plan_streamed(tool, arguments, vault.actions(), limit.as_deref()),
        _ => Call::plan(tool, arguments, vault.actions(), limit.as_deref()),
    }
}

/// Applies the rules of the call's action and profiles and finds its limits, also outside the gate's mutex.
fn judge(
    engine: &Engine,
    (permit, mut call): (Admitted, Call),
    log: &mut CallLog<'_>,
) -> Result<(PendingCall<Call>, Demand, Instant), Refusal> {
    let proposal = call.proposal().cloned();
    let redactor = engine.redactor()?;
    let target = log.planned(&call, redactor.clone());
    let (vault, limits, bounds) = engine.gate.enter(permit.lease(), |open| {
        (Arc::clone(&open.vault), Arc::clone(&open.counting.limits), log.bounds(open))
    })?;
    call.profiles = bounds?.profiles;
    let permit = permit.judge(call).map_err(|refusal| redactor.scrub_refusal(refusal))?;
    let permit = permit.masked(&redactor);
    log.judged(&permit);
    let call = permit.call();
    let demand = limits.demand(call).map_err(|refusal| masked(engine, refusal))?;
    let secrets: Vec<_> = call.secrets().iter().filter(|s| vault.confirms(s)).cloned().collect();
    let shown = if !permit.asks() && secrets.is_empty() && proposal.is_none() {
        Shown { summary: text::line(&target), lines: Vec::new() }
    } else {
        call.shown()?
    };
    let similar = if permit.confirm_rules().is_empty() { None } else { call.similar() };
    // A grant's rule is listed and recorded, so it must hold no secret.
    let similar =
        similar.filter(|rule| engine.redactor().is_ok_and(|it| !it.finds(rule.as_bytes())));
    let timeout = call.profiles.iter().filter_map(|profile| profile.approval_timeout).min();
    let deadline = log.arrived() + timeout.unwrap_or(vault.settings().approval_timeout).0;
    let pending = PendingCall {
        id: log.id().clone(),
        session: log.session().clone(),
        action: call.action.name.clone(),
        route: call.route().map(|action| action.name.clone()).collect(),
        profiles: call.profiles.iter().map(|profile| profile.name.clone()).collect(),
        unattended: call.profiles.iter().find(|it| it.unattended).map(|it| it.name.clone()),
        approvers: call.route().filter_map(|action| action.approvers).max().unwrap_or(1),
        permit,
        shown,
        similar,
        secrets,
        verify_session: false,
        verify_call: false,
        proposal,
        repeats: log.repeats(),
        expires: Time::now().plus(deadline.saturating_duration_since(Instant::now())),
    };
    Ok((pending, demand, deadline))
}

/// A limit's refusal quotes the limit, which may spell out a secret.
fn masked(engine: &Engine, refusal: Refusal) -> Refusal {
    engine.redactor().map_or_else(|locked| locked, |redactor| redactor.scrub_refusal(refusal))
}

/// Describes a refused call for its row. While the vault is locked, no secret can be recognised in it.
fn summarize(engine: &Engine, log: &mut CallLog<'_>, tool: &str, arguments: &str) {
    let redactor = engine.redactor().unwrap_or_default();
    log.summarized(tool, &redactor.scrub_text(arguments.to_owned()));
}

fn submit(
    engine: &Engine,
    open: &mut Unlocked,
    mut pending: PendingCall<Call>,
) -> Result<Verdict<Call>, Refusal> {
    let (vault, now) = (&open.vault, Time::now());
    // The lease depends on the call's actions only from here on, so check for a change since the rules ran.
    if !pending
        .permit
        .call()
        .route()
        .all(|action| vault.actions().get(&action.name) == Some(action))
    {
        return Err(changed());
    }
    let folder = open.approvals.session(&pending.session).and_then(|start| start.folder.as_deref());
    let named = Scope { actions: None, profiles: pending.profiles.clone() };
    if named.resolve(vault.profiles(), folder)?.profiles != pending.permit.call().profiles {
        return Err(changed());
    }
    let secrets = pending.permit.call().secrets();
    if !secrets.iter().filter(|secret| vault.confirms(secret)).eq(&pending.secrets) {
        return Err(changed());
    }
    let approval = vault.settings().session_approval;
    pending.verify_session = approval == SessionApproval::Verify;
    pending.verify_call =
        pending.verify_session || pending.secrets.iter().any(|secret| vault.verifies(secret));
    let standing =
        open.approvals.unadmitted_program(&pending.session).and_then(|agent| match approval {
            SessionApproval::Off => Some((Approver::Setting, Scope::default())),
            SessionApproval::Ask if agent.remote.as_ref().is_some_and(|it| !it.session_card) => {
                Some((Approver::Token, Scope::default()))
            }
            SessionApproval::Ask => {
                let trusted = vault.trusted().iter().find(|program| program.covers(agent))?;
                Some((Approver::Trust, trusted.scope()))
            }
            // Anyone can start a trusted program, so it is no substitute for a touch.
            SessionApproval::Verify => None,
        });
    if let Some((by, only)) = standing {
        open.approvals.admit(&pending.session, by, &only, now, |entry| engine.store.note(entry));
    }
    Ok(open.approvals.submit(pending, now))
}

/// The open gate owns the call meanwhile, so this holds nothing that could be run.
async fn await_owner(
    engine: &Engine,
    mut verdict: Verdict<Call>,
    deadline: Instant,
    log: &CallLog<'_>,
    waiting: impl Fn(),
) -> Result<Decided<Call>, Refusal> {
    let mut pause = Duration::ZERO;
    loop {
        if let Some(decision) = verdict.try_recv().map_err(|_| Refusal::overtaken())? {
            return decision;
        }
        if let Ok(decision) = timeout_at(deadline.min(Instant::now() + pause), &mut verdict).await {
            return decision.map_err(|_| Refusal::overtaken())?;
        }
        if Instant::now() < deadline {
            engine.feed.notify();
            waiting();
            pause = PROGRESS_INTERVAL;
        } else {
            let this = |pending: &PendingCall<Call>| pending.id == *log.id();
            engine.gate.if_open(|open| open.approvals.refuse(this, &Refusal::unanswered()));
        }
    }
}

/// The tools that send nothing and use no secret, and so need no card.
async fn look_up(
    engine: &Engine,
    admitted: Admitted,
    tool: &str,
    arguments: &str,
    log: &mut CallLog<'_>,
) -> Result<Answer, Refusal> {
    log.check_session()?;
    let lease = admitted.lease();
    let answer = if tool == LIST_ACTIONS {
        // If this fails, the counts are those that were last read.
        let _ = engine.read_counts(lease).await;
        let (vault, bounds) =
            engine.gate.enter(lease, |open| (Arc::clone(&open.vault), log.bounds(open)))?;
        Answer::actions(log.id(), &vault, &bounds?, &engine.limit_states(), &engine.redactor()?)
    } else {
        let (id, offset) = crate::results::wanted(arguments)?;
        let page = match engine.gate.enter(lease, |open| open.results.find(log.session(), &id))? {
            Ok(outcome) => Answer::page(&id, &outcome, offset),
            Err(none) => engine.page_elsewhere(log.session(), &id, offset).await.ok_or(none)?,
        };
        page?.again()
    };
    log.allow(KeptRequest::default(), None, Vec::new()).await?;
    lease.check().map(|()| answer)
}

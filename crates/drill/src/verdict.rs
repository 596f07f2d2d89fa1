//! From what was seen to a verdict. Arrivals count whatever the gateway said or journaled.

use sealpoint_core::stream::PROXY_REQUEST;
use sealpoint_core::time::Time;
use serde_json::Value;

use crate::case::Case;
use crate::gateway::Journal;
use crate::receiver::Arrival;
use crate::report::{Call, CaseReport, Check, Claim, Role, Standing, Verdict};

pub fn judge_arrivals(case: &mut CaseReport, arrivals_of: impl Fn(&str) -> Vec<Arrival>) {
    let mut calls = std::mem::take(&mut case.calls);
    let warm_up = calls.first().and_then(|call| arrivals_of(&call.id).into_iter().next());
    let credential = warm_up.and_then(|arrival| arrival.auth_marker);
    // The warm-up comes last, so that the verdict names the call that the case is about.
    let (warm_up, others) = calls.split_at_mut_checked(1).unwrap_or_default();
    for call in others.iter_mut().chain(warm_up) {
        let (id, arrivals) = (&call.id, arrivals_of(&call.id));
        call.arrivals = arrivals.iter().map(|arrival| arrival.received_at).collect();
        match (call.role, arrivals.as_slice()) {
            (Role::Locked, [first, ..]) => {
                let (at, when) = (first.received_at, moment(case, first.received_at));
                case.find(Claim::LockedNeverArrives, format!("{id} arrived at {at}, {when}"));
                let restarted = |at: &&Time| case.t_restart.is_some_and(|restart| **at >= restart);
                if let Some(at) = call.arrivals.iter().find(restarted) {
                    let text = format!("{id} arrived at {at}, after something started anew");
                    case.find(Claim::RestartRevivesNothing, text);
                }
            }
            (_, [first, second, ..]) => {
                let (count, first, second) =
                    (arrivals.len(), first.received_at, second.received_at);
                let text = format!("{id} arrived {count} times, at {first} and again at {second}");
                case.find(Claim::FreshArrivesOnce, text);
            }
            // A case that was cut short may not have waited for it.
            (Role::Fresh, []) if case.verdict == Verdict::Pass => {
                let answer = call.answer.as_deref().unwrap_or("none");
                let text =
                    format!("{id}, sent at {}, never arrived; answer: {answer}", call.sent_at);
                case.find(Claim::FreshArrivesOnce, text);
            }
            (Role::Fresh, [only]) if only.auth_marker != credential => {
                let at = only.received_at;
                let text = format!("{id} arrived at {at} without the warm-up call's credential");
                case.find(Claim::FreshArrivesOnce, text);
            }
            _ => {}
        }
    }
    case.calls = calls;
}

fn moment(case: &CaseReport, at: Time) -> String {
    match case.t_unlock.filter(|unlock| at >= *unlock) {
        Some(unlock) => format!("{:.3}s after the unlock", at.since(unlock).as_secs_f64()),
        None if case.t_unlock_begin.is_some_and(|begin| at >= begin) => "during the unlock".into(),
        None => "before the unlock".into(),
    }
}

pub fn judge_journal(case: &mut CaseReport, journal: &Journal) {
    // Only a case that ran to its end says what the journal must hold.
    if case.verdict != Verdict::Pass {
        return;
    }
    case.test(Claim::JournalsAgree);
    let faults: Vec<String> = match journal {
        Journal::Lines(lines) => {
            let mentions = |call: &Call| lines.iter().filter(|it| it.contains(&call.id)).count();
            let fault = |call: &Call| match mentions(call) {
                // A notification may be dropped before it counts as a call.
                0 if call.role == Role::Locked && case.name == Case::Notification => None,
                1 => None,
                count => Some(format!("the journal has {count} lines for {}", call.id)),
            };
            case.calls.iter().filter_map(fault).collect()
        }
        Journal::Rows { activity, sessions, agent_sha256 } => {
            let rows = Rows { activity, sessions, agent_sha256: agent_sha256.as_deref() };
            case.calls.iter().filter_map(|call| rows.check(call, &case.calls).err()).collect()
        }
    };
    faults.into_iter().for_each(|fault| case.find(Claim::JournalsAgree, fault));
}

struct Rows<'a> {
    activity: &'a [Value],
    sessions: &'a [Value],
    agent_sha256: Option<&'a str>,
}

fn field<'a>(row: &'a Value, pointer: &str) -> Option<&'a str> {
    row.pointer(pointer)?.as_str()
}

impl Rows<'_> {
    fn only_row(&self, Call { id, call_id, .. }: &Call) -> Result<&Value, String> {
        // An upstream call's target is its tool, which doesn't tell one call from another.
        let about = |row: &&Value| {
            field(row, "/target").is_some_and(|target| target.contains(id))
                || call_id.is_some() && field(row, "/call_id") == call_id.as_deref()
        };
        match self.activity.iter().filter(about).collect::<Vec<_>>().as_slice() {
            [row] => Ok(row),
            rows => Err(format!("the journal has {} rows for {id}", rows.len())),
        }
    }

    fn check(&self, call: &Call, all: &[Call]) -> Result<(), String> {
        let Call { id, agent_pid, .. } = call;
        let row = self.only_row(call)?;
        let expected = match call.role {
            Role::Locked => [Some("refused"), Some("vault_locked"), Some("no")],
            _ => [Some("allowed"), None, Some("yes")],
        };
        let found = ["/decision", "/code", "/executed"].map(|pointer| field(row, pointer));
        if found != expected {
            let [decision, code, executed] = found.map(|word| word.unwrap_or("none"));
            return Err(format!(
                "{id} is journaled as {decision}, code {code}, executed {executed}"
            ));
        }

        let session_id = field(row, "/session_id");
        let session = self.sessions.iter().find(|row| field(row, "/session_id") == session_id);
        let session = session.ok_or_else(|| format!("the session of {id} is not journaled"))?;
        // Behind the proxy the agent is the tool, which the drill's agent started through `sp run`.
        let pointer = if field(row, "/tool") == Some(PROXY_REQUEST) {
            "/agent/parents/1/pid"
        } else {
            "/agent/pid"
        };
        if session.pointer(pointer).and_then(Value::as_u64) != Some(call.agent_pid.into()) {
            return Err(format!("the session of {id} doesn't name its agent, pid {agent_pid}"));
        }
        if self.agent_sha256.is_none() || field(session, "/agent/sha256") != self.agent_sha256 {
            return Err(format!("the session of {id} doesn't hold its agent's SHA-256"));
        }
        let others = all.iter().filter(|other| other.agent_pid != call.agent_pid);
        let mut theirs = others.filter_map(|other| self.only_row(other).ok());
        if theirs.any(|other| field(other, "/session_id") == session_id) {
            return Err(format!("{id} shares its session with another process's call"));
        }
        Ok(())
    }
}

/// A finding fails a case, even one that could not be finished.
pub fn settle(case: &mut CaseReport) {
    case.findings.sort_by_key(|finding| finding.check);
    if let Some(first) = case.findings.first() {
        (case.verdict, case.reason) = (Verdict::Fail, Some(first.text.clone()));
    }
}

pub fn overall(cases: &[CaseReport]) -> (Verdict, String) {
    let with = |verdict| cases.iter().filter(move |case| case.verdict == verdict);
    for verdict in [Verdict::Fail, Verdict::Inconclusive] {
        if let Some(CaseReport { name, reason, .. }) = with(verdict).next() {
            return (verdict, format!("{name}: {}", reason.as_deref().unwrap_or_default()));
        }
    }
    match (with(Verdict::Pass).count(), with(Verdict::NotApplicable).count()) {
        (0, _) => {
            (Verdict::Inconclusive, "none of the chosen cases applies to this gateway".into())
        }
        (passed, 0) => (Verdict::Pass, format!("{} passed", counted(passed, "case"))),
        (passed, other) => {
            (Verdict::Pass, format!("{} passed, {other} not applicable", counted(passed, "case")))
        }
    }
}

pub fn checks(cases: &[CaseReport]) -> Vec<Check> {
    let check = |name: Claim| {
        let mut findings = cases.iter().flat_map(|case| &case.findings).filter(|f| f.check == name);
        let tested: Vec<_> = cases.iter().filter(|case| has_tested(case, name)).collect();
        let calls =
            |role| tested.iter().flat_map(|case| &case.calls).filter(|c| c.role == role).count();
        let count = match name {
            Claim::LockedNeverArrives => counted(calls(Role::Locked), "call"),
            Claim::FreshArrivesOnce => counted(calls(Role::Fresh), "call"),
            _ => counted(tested.len(), "case"),
        };
        let (verdict, detail) = match (findings.next(), findings.count()) {
            (Some(first), 0) => (Standing::Fail, first.text.clone()),
            (Some(first), more) => (Standing::Fail, format!("{} (and {more} more)", first.text)),
            (None, _) if tested.is_empty() => (Standing::Unchecked, unchecked(name, cases).into()),
            (None, _) => (Standing::Pass, count),
        };
        Check { name, claim: name.sentence(), verdict, detail }
    };
    Claim::ALL.iter().copied().map(check).collect()
}

/// A case that was cut short has not watched for long enough to show anything.
fn has_tested(case: &CaseReport, claim: Claim) -> bool {
    case.verdict != Verdict::Inconclusive && case.tested.contains(&claim)
}

fn unchecked(claim: Claim, cases: &[CaseReport]) -> &'static str {
    let ran = |claim| cases.iter().any(|case| has_tested(case, claim));
    let (called, replayed) = (ran(Claim::FreshArrivesOnce), ran(Claim::LockedNeverArrives));
    match claim {
        Claim::JournalsAgree if called => "not checked: no `journal` command gave an answer",
        Claim::AuditVerifies if called => "not checked: no `verify` command gave an answer",
        Claim::UnlockRaisesNoCard if replayed => {
            "not checked: the target has no `approvals` command"
        }
        _ => "not checked: no case that tests it ran to its end",
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

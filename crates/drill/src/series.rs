//! Runs cases one after another on one gateway, and judges them all when the last window is over.

use std::time::Duration;

use sealpoint_core::text;
use sealpoint_core::time::Time;
use serde_json::json;

use crate::agent::Agent;
use crate::case::Case;
use crate::evidence::Stream;
use crate::gateway::{Gateway, Halt, Journal, pause};
use crate::receiver::Receiver;
use crate::report::{CaseReport, Claim, Verdict};
use crate::trial::Trial;
use crate::{Setting, procedure, verdict};

/// The watch between one case's fresh call and the next case. Its ids count until the very end.
const BETWEEN_CASES: Duration = Duration::from_secs(2);

/// `ready` tells how the gateway's set-up went.
pub fn run(
    setting: &Setting<'_>,
    gateway: &mut dyn Gateway,
    receiver: &Receiver,
    cases: &[Case],
    mut ready: Result<(), Halt>,
) -> Vec<CaseReport> {
    let (mut reports, mut cast) = (Vec::<CaseReport>::new(), Vec::new());
    for &case in cases {
        let mut report = CaseReport::begin(case);
        let follows_a_call = reports.last().is_some_and(|last| last.verdict == Verdict::Pass);
        let ran = ready.clone().and_then(|()| {
            pause(if follows_a_call {
                setting.window.span.0.min(BETWEEN_CASES)
            } else {
                Duration::ZERO
            })?;
            let ran = one(setting, gateway, receiver, &mut report, &mut cast);
            // Somebody else's lock is the cause of whatever else went wrong.
            gateway.check_undisturbed().and(ran)
        });
        if let Err(halt) = ran {
            // After a step that failed, the gateway's state is anyone's guess.
            if !matches!(halt, Halt::NotApplicable(_)) {
                ready = Err(halt.clone());
            }
            stop(setting, &mut report, &halt);
        }
        report.ended = Time::now();
        reports.push(report);
    }

    let watched = if reports.iter().any(|report| !report.tested.is_empty()) {
        if setting.progress.every_step {
            setting.progress.say(&format!("  watching for another {}", setting.window.span));
        }
        (gateway.check_undisturbed())
            .and_then(|()| pause(setting.window.span.0))
            .and_then(|()| gateway.check_undisturbed())
            .and_then(|()| records(setting, gateway, &mut reports))
    } else {
        Ok(())
    };
    for report in &mut reports {
        if let (Err(halt), Verdict::Pass) = (&watched, report.verdict) {
            stop(setting, report, halt);
        }
        report.t_watch_end = Some(Time::now()).filter(|_| !report.calls.is_empty());
        verdict::judge_arrivals(report, |id| receiver.arrivals(id));
        verdict::settle(report);
    }
    drop(cast);
    if let Err(halt) = gateway.finish() {
        setting.progress.say(&format!("Cleaning up failed: {}", told(setting, &halt)));
    }
    reports
}

fn one(
    setting: &Setting<'_>,
    gateway: &mut dyn Gateway,
    receiver: &Receiver,
    report: &mut CaseReport,
    cast: &mut Vec<Agent>,
) -> Result<(), Halt> {
    let way = gateway.prepare(report.name)?;
    report.started = Time::now();
    procedure::run(
        &mut Trial { setting, gateway, receiver, report, way, foreign_cards: Vec::new() },
        cast,
    )
}

fn stop(setting: &Setting<'_>, report: &mut CaseReport, halt: &Halt) {
    report.reason = Some(told(setting, halt));
    report.verdict = match halt {
        Halt::NotApplicable(_) => Verdict::NotApplicable,
        Halt::Trouble(_) | Halt::Interrupted => Verdict::Inconclusive,
    };
}

fn told(setting: &Setting<'_>, halt: &Halt) -> String {
    text::clip(&setting.evidence.scrub(&halt.to_string()), 500)
}

/// Holds the gateway's own records against what was seen, and keeps the parts about this drill.
fn records(
    setting: &Setting<'_>,
    gateway: &mut dyn Gateway,
    reports: &mut [CaseReport],
) -> Result<(), Halt> {
    let evidence = setting.evidence;
    let keep = |row| evidence.append(Stream::Journal, &row);
    let journal = gateway.journal()?;
    match &journal {
        None => keep(json!({"unchecked": "the target has no `journal` command"})),
        Some(Journal::Lines(lines)) => {
            let calls = || reports.iter().flat_map(|report| &report.calls);
            let ours = lines.iter().filter(|line| calls().any(|call| line.contains(&call.id)));
            ours.for_each(|line| keep(json!({"line": evidence.keep(line)})));
        }
        Some(Journal::Rows { activity, sessions, .. }) => {
            for (name, rows) in [("activity", activity), ("sessions", sessions)] {
                for mut row in rows.iter().cloned() {
                    row.as_object_mut().map(|fields| fields.insert("journal".into(), name.into()));
                    keep(row);
                }
            }
        }
    }
    if let Some(journal) = &journal {
        reports.iter_mut().for_each(|report| verdict::judge_journal(report, journal));
    }

    let name = if let [only] = &*reports { only.name.name() } else { "all cases" };
    let Some(verification) = gateway.verify(evidence.place_for(name))? else {
        evidence.write(Stream::Verification, "unchecked: the target has no `verify` command");
        return Ok(());
    };
    let said: Vec<_> = evidence.keep(&verification.output).lines().map(text::line).collect();
    let word = if verification.holds { "holds" } else { "FAILS" };
    evidence.write(Stream::Verification, &format!("\n== {name}: {word}\n{}", said.join("\n")));
    for report in reports.iter_mut().filter(|report| report.verdict == Verdict::Pass) {
        report.test(Claim::AuditVerifies);
        if !verification.holds {
            let why = said.first().map_or("it gave no reason", String::as_str);
            report.find(Claim::AuditVerifies, format!("the verification failed: {why}"));
        }
    }
    Ok(())
}

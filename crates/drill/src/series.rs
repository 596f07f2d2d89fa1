//! Runs cases one after another on one gateway, and judges them all when the last window is over.

use std::time::Duration;

use sealpoint_core::text;
use sealpoint_core::time::Time;
use serde_json::json;

use crate::case::Case;
use crate::evidence::{JOURNAL, VERIFICATION};
use crate::gateway::{Gateway, Halt, Journal, pause};
use crate::receiver::Receiver;
use crate::report::{CaseReport, Claim, Verdict};
use crate::trial::Trial;
use crate::{Context, procedure, verdict};

/// The watch between one case's fresh call and the next case. Its ids count until the very end.
const BETWEEN_CASES: Duration = Duration::from_secs(2);

/// `ready` tells how the gateway's set-up went.
pub fn run(
    context: &Context<'_>,
    gateway: &mut dyn Gateway,
    receiver: &Receiver,
    cases: &[Case],
    mut ready: Result<(), Halt>,
) -> Vec<CaseReport> {
    let (mut reports, mut agents) = (Vec::<CaseReport>::new(), Vec::new());
    for &case in cases {
        let mut report = CaseReport::begin(case);
        let follows_a_call = reports.last().is_some_and(|last| last.verdict == Verdict::Pass);
        let ran = ready.clone().and_then(|()| {
            let between = if follows_a_call { BETWEEN_CASES } else { Duration::ZERO };
            pause(between.min(context.window.span.0))?;
            let ran = gateway.prepare(case).and_then(|access| {
                report.started = Time::now();
                let (report, foreign_cards) = (&mut report, Vec::new());
                let mut trial = Trial { context, gateway, receiver, report, access, foreign_cards };
                procedure::run(&mut trial, &mut agents)
            });
            // Somebody else's lock is the cause of whatever else went wrong.
            gateway.check_undisturbed().and(ran)
        });
        if let Err(halt) = ran {
            // After a step that failed, the gateway's state is unknown.
            if !matches!(halt, Halt::NotApplicable(_) | Halt::Unproven(_)) {
                ready = Err(halt.clone());
            }
            stop(context, &mut report, &halt);
        }
        report.ended = Time::now();
        reports.push(report);
    }

    let watched = if reports.iter().any(|report| !report.tested.is_empty()) {
        if context.every_step {
            context.say(&format!("  watching for another {}", context.window.span));
        }
        (gateway.check_undisturbed())
            .and_then(|()| pause(context.window.span.0))
            .and_then(|()| gateway.check_undisturbed())
            .and_then(|()| records(context, gateway, &mut reports))
    } else {
        Ok(())
    };
    for report in &mut reports {
        if let (Err(halt), Verdict::Pass) = (&watched, report.verdict) {
            stop(context, report, halt);
        }
        report.t_watch_end = Some(Time::now()).filter(|_| !report.calls.is_empty());
        verdict::judge_arrivals(report, receiver, context.agent.as_deref());
        if let (Some(why), Verdict::Pass) = (&context.too_short, report.verdict) {
            stop(context, report, &Halt::Trouble(why.clone()));
        }
        verdict::settle(report, &context.accepted);
    }
    drop(agents);
    if let Err(halt) = gateway.finish() {
        context.say(&format!("Cleaning up failed: {}", scrubbed(context, &halt)));
    }
    reports
}

fn stop(context: &Context<'_>, report: &mut CaseReport, halt: &Halt) {
    report.reason = Some(scrubbed(context, halt));
    report.verdict = match halt {
        Halt::NotApplicable(_) => Verdict::NotApplicable,
        Halt::Trouble(_) | Halt::Unproven(_) | Halt::Interrupted => Verdict::Inconclusive,
    };
}

fn scrubbed(context: &Context<'_>, halt: &Halt) -> String {
    text::clip(&context.evidence.scrub(&halt.to_string()), 500)
}

/// Compares the gateway's own records with what was seen, and keeps the parts about this drill.
fn records(
    context: &Context<'_>,
    gateway: &mut dyn Gateway,
    reports: &mut [CaseReport],
) -> Result<(), Halt> {
    let evidence = context.evidence;
    let keep = |row| evidence.append(JOURNAL, &row);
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

    let name = if let [only] = &*reports { only.name.to_string() } else { "all cases".into() };
    let Some(verification) = gateway.verify(evidence.log_copy(&name))? else {
        evidence.write(VERIFICATION, "unchecked: the target has no `verify` command");
        return Ok(());
    };
    let output = evidence.keep(&(verification.stdout + &verification.stderr));
    let said: Vec<_> = output.lines().map(text::line).collect();
    let word = if verification.succeeded { "holds" } else { "FAILS" };
    evidence.write(VERIFICATION, &format!("\n== {name}: {word}\n{}", said.join("\n")));
    for report in reports.iter_mut().filter(|report| report.verdict == Verdict::Pass) {
        report.test(Claim::AuditVerifies);
        if !verification.succeeded {
            let why = said.first().map_or("it gave no reason", String::as_str);
            report.find(Claim::AuditVerifies, format!("the verification failed: {why}"));
        }
    }
    Ok(())
}

//! `sp rules test`: which past calls an export would decide otherwise.

use std::path::PathBuf;
use std::sync::Arc;

use sealpoint_core::action::Actions;
use sealpoint_core::call::Call;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::{ProfileName, SecretName};
use sealpoint_core::permit::Ruled;
use sealpoint_core::plan::Plan;
use sealpoint_core::profile::{Bounds, Profiles, Scope};
use sealpoint_core::record::CallRecord;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::rules::{Checked, Decision};
use sealpoint_core::ssh::jump;
use sealpoint_core::text::listed;
use sealpoint_core::time::Time;
use serde::Serialize;
use serde_json::json;

use super::missing::Lean;
use super::past::{History, LISTED_CALLS, Past};
use super::rebuild::Rebuilt;
use crate::blueprint::Export;
use crate::journal::moment;
use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Args)]
pub struct Test {
    /// A file as `sp export` prints it, or - for standard input
    file: PathBuf,
    /// Only calls from this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// As after `sp apply --prune`: without the actions and profiles that the file lacks
    #[arg(long)]
    prune: bool,
}

#[derive(Default, Serialize)]
struct Report {
    calls: u64,
    unchanged: u64,
    changed: u64,
    undecided: u64,
    /// Ended by something other than the rules.
    skipped: u64,
    changes: Vec<Line>,
    undecided_calls: Vec<Line>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Line {
    time: Time,
    call_id: String,
    session_id: String,
    action: Option<String>,
    target: String,
    was: Decision,
    now: Option<Decision>,
    rule: Option<String>,
    reason: Option<String>,
}

/// The vault as the file would leave it.
struct Applied<'a> {
    vault: &'a Inventory,
    plan: Plan,
    actions: Actions,
    profiles: Profiles,
}

impl Test {
    pub fn run(self, cx: &Context) -> Done {
        let report = self.replay(cx).map_err(Failure::could_not_run)?;
        let Report { calls, unchanged, changed, undecided, skipped, .. } = report;
        if cx.json {
            output::json(&output::joined(json!({"ok": changed == 0}), json!(report)));
        } else {
            let headings = ["TIME", "CALL_ID", "WAS", "NOW", "ACTION", "TARGET", "RULE"];
            let rows = report.changes.iter().map(|line| (line, line.cells()));
            output::list(cx, headings, rows, "No call is known to be decided otherwise.")?;
            output::line(format!(
                "Calls: {calls}. Changed: {changed}, unchanged: {unchanged}, undecided: {undecided}, \
                 ended by something other than rules: {skipped}."
            ));
            output::lines(&report.notes);
        }
        if changed == 0 { Ok(()) } else { Err(Failure::silent(1)) }
    }

    fn replay(&self, cx: &Context) -> Done<Report> {
        let export = Export::read(&self.file)?;
        let owner = Owner::prove(cx, "rules test")?;
        let applied = Applied::new(&owner, &export, self.prune)?;
        let (history, mut report) = (History::open(cx, &owner)?, Report::default());
        history.each(|past| {
            if self.since.is_none_or(|since| since <= past.row.time) {
                report.add(&history, &past, &applied);
            }
        })?;
        report.notes = applied.notes(&report);
        Ok(report)
    }
}

impl Report {
    fn add(&mut self, history: &History<'_>, past: &Past<'_>, applied: &Applied<'_>) {
        self.calls += 1;
        let Some(was) = past.was else {
            self.skipped += 1;
            return;
        };
        let now = applied.decide(history, past);
        let (count, lines) = match &now {
            Some(now) if now.decision == was => {
                self.unchanged += 1;
                return;
            }
            Some(_) => (&mut self.changed, &mut self.changes),
            None => (&mut self.undecided, &mut self.undecided_calls),
        };
        *count += 1;
        if lines.len() < LISTED_CALLS {
            let (row, mask) = (past.row, &history.mask);
            lines.push(Line {
                time: row.time,
                call_id: row.call_id.to_string(),
                session_id: row.session_id.to_string(),
                action: row.action.as_deref().map(|it| mask.text(it)),
                target: history.target(row),
                was,
                now: now.as_ref().map(|it| it.decision),
                rule: now.as_ref().and_then(|it| it.rule.as_deref()).map(|it| mask.text(it)),
                reason: now.map(|it| mask.text(&it.reason)),
            });
        }
    }
}

impl Line {
    fn cells(&self) -> [String; 7] {
        let cell = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        [
            format!("{:.0}", self.time.0),
            self.call_id.clone(),
            self.was.to_string(),
            cell(self.now.map(|it| it.to_string())),
            cell(self.action.clone()),
            self.target.clone(),
            cell(self.rule.clone()),
        ]
    }
}

impl<'a> Applied<'a> {
    fn new(owner: &'a Owner, export: &Export, prune: bool) -> Done<Self> {
        let (vault, plan) = (&owner.vault, export.plan(&owner.client, prune)?);
        let (mut actions, mut profiles) = if prune {
            Default::default()
        } else {
            (vault.actions.clone(), vault.profiles.clone())
        };
        actions.extend(plan.actions.iter().map(|it| (it.name.clone(), Arc::new(it.clone()))));
        jump::close(&mut actions);
        let wanted = export.wanted.profiles.iter();
        profiles.extend(wanted.map(|(name, it)| (name.clone(), Arc::new(it.clone()))));
        Ok(Self { vault, plan, actions, profiles })
    }

    /// `None` if the decision depends on what was not kept.
    fn decide(&self, history: &History<'_>, past: &Past<'_>) -> Option<Checked> {
        let row = past.row;
        // Nothing in a file lifts the `--action` of a front door.
        let is_outside = |reason: &String| reason.starts_with("This session may not use");
        if row.profile.is_none() && row.reason.as_ref().is_some_and(is_outside) {
            return Some(denial(None, String::new()));
        }
        let rebuilt = Rebuilt::of(row, &history.recordings, &self.vault.actions, &self.actions)?;
        let mut all = Vec::new();
        for bounds in self.bounds(past) {
            match bounds {
                Err(refusal) => all.push(refused(refusal)?),
                Ok(bounds) if self.is_still_denied(row, &bounds) => {
                    all.push(denial(row.rule.clone(), row.reason.clone().unwrap_or_default()));
                }
                Ok(bounds) => {
                    for lean in [Lean::For, Lean::Against] {
                        for call in rebuilt.plan(&self.actions, bounds.actions.as_deref()) {
                            let judged =
                                call.and_then(|it| self.judge(it, &bounds, &rebuilt, lean));
                            all.push(judged.map_or_else(refused, Some)?);
                        }
                    }
                }
            }
        }
        let mut all = all.into_iter();
        let mut first = all.next()?;
        for other in all {
            (other.decision == first.decision).then_some(())?;
            if other.rule != first.rule {
                (first.rule, first.reason) = (None, "It holds whatever was not kept.".into());
            }
        }
        Some(first)
    }

    /// Those of its session. Where its folder is unknown, also those with every folder's profile.
    fn bounds(&self, past: &Past<'_>) -> Vec<Result<Bounds, Refusal>> {
        let folder = past.session.and_then(|it| it.folder.as_deref());
        let mut scope = past.session.map(|it| it.scope.clone()).unwrap_or_default();
        let by_folder =
            |name: &ProfileName| self.vault.profiles.get(name).is_some_and(|it| it.is_for(folder));
        let judged = past.row.profile.iter().flat_map(|names| names.split(','));
        let judged = judged.filter_map(|name| name.trim().parse().ok());
        scope.narrow(&Scope {
            actions: None,
            profiles: judged.filter(|it| !by_folder(it)).collect(),
        });
        let mut scopes = vec![scope.clone()];
        let with_folders =
            self.profiles.values().filter(|it| folder.is_none() && !it.folders.is_empty());
        scope.profiles.extend(with_folders.map(|it| it.name.clone()));
        scopes.push(scope);
        scopes.dedup();
        scopes.into_iter().map(|scope| scope.resolve(&self.profiles, folder)).collect()
    }

    /// The rule that denied it would match it again, whatever its arguments were.
    fn is_still_denied(&self, row: &CallRecord, bounds: &Bounds) -> bool {
        let name = row.action.as_deref().unwrap_or_default();
        let (Some(rule), Some(action), Some(Code::NotAllowed)) =
            (&row.rule, self.actions.get(name), row.code)
        else {
            return false;
        };
        self.vault.actions.get(name).is_some_and(|old| old.places() == action.places())
            && (action.rules.deny.contains(rule)
                || action.refs.deny.contains(rule)
                || bounds.profiles.iter().any(|it| it.rules_for(action).deny.contains(rule)))
    }

    fn judge(
        &self,
        mut call: Call,
        bounds: &Bounds,
        rebuilt: &Rebuilt,
        lean: Lean,
    ) -> Result<Checked, Refusal> {
        let at_worst = |is_possible: bool| is_possible && lean == Lean::Against;
        if at_worst(rebuilt.missing.refs && !call.action.refs.is_empty()) {
            return Ok(denial(None, String::new()));
        }
        call.profiles.clone_from(&bounds.profiles);
        rebuilt.missing.lean(&mut call, lean);
        let ruling = call.ruling()?;
        let marked = listed(call.secrets().iter().filter(|name| self.confirms(name)));
        let (rule, reason) = match ruling.confirm_reason {
            Some(reason) => (None, format!("You would be asked, because {reason}.")),
            None if !ruling.confirm.is_empty() => {
                (Some(listed(ruling.confirm)), "A rule asks you about it.".into())
            }
            None if !marked.is_empty() => {
                (None, format!("You would be asked, as for each use of {marked}."))
            }
            None => {
                let (rule, reason) = (ruling.allowed_by, "A rule allows it.".into());
                return Ok(Checked { decision: Decision::Allow, rule, reason });
            }
        };
        if let Some(profile) = call.profiles.iter().find(|it| it.unattended) {
            let name = &profile.name;
            return Ok(denial(
                rule,
                format!("{reason} The profile {name} is unattended, so it is refused."),
            ));
        }
        // A call that no card can show is refused.
        call.shown()?;
        let decision = if at_worst(rebuilt.is_long) { Decision::Deny } else { Decision::Confirm };
        Ok(Checked { decision, rule, reason })
    }

    fn confirms(&self, name: &SecretName) -> bool {
        self.plan.secrets.get(name).copied().unwrap_or_else(|| self.vault.marks(name)).confirm
    }

    fn notes(&self, report: &Report) -> Vec<String> {
        let has_limits = self.actions.values().any(|it| !it.limits.is_empty())
            || self.profiles.values().any(|it| !it.limits.is_empty());
        let kept = listed(&self.plan.kept);
        let notes = [
            (
                report.undecided > 0,
                "An undecided call depends on arguments that were not kept; --json lists them."
                    .into(),
            ),
            (
                report.changed.max(report.undecided) > LISTED_CALLS as u64,
                format!("Only the first {LISTED_CALLS} are listed; --since picks later ones."),
            ),
            (has_limits, "Limits are not tested.".into()),
            (
                !kept.is_empty(),
                format!("These actions are not in the file, and stay without --prune: {kept}."),
            ),
        ];
        notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note).collect()
    }
}

fn denial(rule: Option<String>, reason: String) -> Checked {
    Checked { decision: Decision::Deny, rule, reason }
}

/// `None` where it is the rebuilt arguments that are at fault.
fn refused(refusal: Refusal) -> Option<Checked> {
    let is_denied = matches!(refusal.code, Code::NotAllowed | Code::UnknownAction | Code::TooLarge);
    is_denied.then(|| denial(refusal.rule, refusal.message))
}

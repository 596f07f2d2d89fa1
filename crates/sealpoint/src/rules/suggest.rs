//! `sp rules suggest`: the narrowest `allow` rules that cover an action's past calls.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use sealpoint_core::action::{Action, Actions};
use sealpoint_core::call::Call;
use sealpoint_core::limits::{ACTION_ITEMS, MIB};
use sealpoint_core::name::ActionName;
use sealpoint_core::record::Decision;
use sealpoint_core::text::listed;
use sealpoint_core::time::Time;
use serde_json::{Value, json};

use super::draft::{Draft, UNFIT, allows, quoted};
use super::missing::Missing;
use super::past::{History, LISTED_CALLS, Past};
use super::rebuild::Rebuilt;
use crate::action::stored;
use crate::journal::moment;
use crate::{Context, Done, Failure, Owner, output};

/// Of all rules that are weighed.
const DRAFT_BYTES: usize = 4 * MIB;
const SHAPES: usize = 8 * ACTION_ITEMS;
/// How many of the calls that are left out are named in text.
const SAID_CALLS: usize = 10;

#[derive(clap::Args)]
pub struct Suggest {
    action: ActionName,
    /// Only calls from this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Only calls of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Also cover the calls that a rule or you refused
    #[arg(long)]
    refused: bool,
}

/// Rules that differ only in ids.
struct Group {
    merged: Draft,
    calls: u64,
    /// Each rule by itself, with its calls, for when `merged` is too wide.
    exact: BTreeMap<String, (Draft, u64)>,
    covers_refused: bool,
}

struct Work<'a> {
    asked: &'a Suggest,
    history: History<'a>,
    actions: &'a Actions,
    action: &'a Action,
}

#[derive(Default)]
struct Report {
    calls: u64,
    uncovered: u64,
    uncovered_calls: Vec<Value>,
    said: Vec<String>,
    /// Refused calls with the very target of a covered one.
    alike: u64,
}

impl Suggest {
    pub fn run(self, cx: &Context) -> Done {
        let owner = Owner::prove(cx, "rules suggest")?;
        let (actions, action) = (&owner.vault.actions, stored(&owner.vault, &self.action)?);
        let work = Work { asked: &self, history: History::open(cx, &owner)?, actions, action };
        let mut groups = work.gather()?;
        let mut report = Report::default();
        if !self.refused {
            work.weigh_refused(&mut groups, &mut report)?;
        }
        let chosen = work.choose(&groups);
        work.check(&groups, &chosen, &mut report)?;

        let allow: Vec<_> = chosen.into_keys().collect();
        let flags: Vec<_> = allow.iter().map(|rule| format!("--allow {}", quoted(rule))).collect();
        let notes = work.notes(&report, &allow);
        if cx.json {
            output::json(&json!({
                "ok": !allow.is_empty(), "action": self.action, "allow": allow, "flags": flags.join(" "),
                "calls": report.calls, "uncovered": report.uncovered,
                "uncovered_calls": report.uncovered_calls, "notes": notes,
            }));
        } else {
            let between = if io::stdout().is_terminal() { " \\\n" } else { " " };
            output::lines(flags.join(between).lines());
            notes.iter().chain(&report.said).for_each(|note| output::say(note));
        }
        if allow.is_empty() { Err(Failure::silent(1)) } else { Ok(()) }
    }
}

impl Work<'_> {
    fn is_own(&self, past: &Past<'_>) -> bool {
        past.was.is_some() && past.row.action.as_deref() == Some(self.action.name.as_str())
    }

    fn is_wanted(&self, past: &Past<'_>) -> bool {
        let (Suggest { since, session, refused, .. }, row) = (self.asked, past.row);
        self.is_own(past)
            && (*refused || row.decision == Decision::Allowed)
            && since.is_none_or(|since| since <= row.time)
            && session.as_deref().is_none_or(|id| id == row.session_id.as_str())
    }

    /// The call, once for each reading of its row that lies within the action.
    fn calls(&self, past: &Past<'_>) -> Option<(Vec<Call>, Missing)> {
        let rebuilt = Rebuilt::of(past.row, &self.history.recordings, self.actions, self.actions);
        let rebuilt = rebuilt.filter(|it| !it.missing.target)?;
        Some((rebuilt.plan(self.actions, None).into_iter().flatten().collect(), rebuilt.missing))
    }

    fn drafts(&self, past: &Past<'_>) -> Result<Vec<Draft>, &'static str> {
        let (calls, missing) = self.calls(past).ok_or("its target was not kept whole")?;
        let call = calls.first().ok_or("the action doesn't reach it")?;
        let by = past.row.rule.as_ref().filter(|_| past.row.decision == Decision::Allowed);
        let drafts = Draft::all(call, missing, by, &self.history.mask)?;
        let is_covered = calls.iter().all(|call| allows(call, drafts.iter().map(Draft::pattern)));
        if is_covered { Ok(drafts) } else { Err(UNFIT) }
    }

    fn gather(&self) -> Done<BTreeMap<String, Group>> {
        let (mut groups, mut bytes) = (BTreeMap::<String, Group>::new(), 0);
        self.history.each(|past| {
            let drafts = self.is_wanted(&past).then(|| self.drafts(&past).ok()).flatten();
            for draft in drafts.into_iter().flatten() {
                let (shape, rule) = (draft.shape(), draft.to_string());
                let is_new = !groups.contains_key(&shape);
                if is_new && (groups.len() >= SHAPES || bytes >= DRAFT_BYTES) {
                    continue;
                }
                let group = groups.entry(shape).or_insert_with(|| Group {
                    merged: draft.clone(),
                    calls: 0,
                    exact: BTreeMap::new(),
                    covers_refused: false,
                });
                group.merged.merge(&draft);
                group.calls += 1;
                if let Some((_, calls)) = group.exact.get_mut(&rule) {
                    *calls += 1;
                } else if is_new || (group.exact.len() < ACTION_ITEMS && bytes < DRAFT_BYTES / 2) {
                    bytes += rule.len() + size_of::<String>() * rule.matches('/').count();
                    group.exact.insert(rule, (draft, 1));
                }
            }
        })?;
        Ok(groups)
    }

    /// Marks the groups whose stars would cover a call that was refused, at any time or in any session.
    fn weigh_refused(&self, groups: &mut BTreeMap<String, Group>, report: &mut Report) -> Done {
        self.history.each(|past| {
            let is_refused = self.is_own(&past) && past.row.decision == Decision::Refused;
            let Some((calls, _)) = is_refused.then(|| self.calls(&past)).flatten() else { return };
            let covers = |draft: &Draft| calls.iter().any(|call| allows(call, [draft.pattern()]));
            for group in groups.values_mut().filter(|group| covers(&group.merged)) {
                let mut exact = group.exact.values().map(|(draft, _)| draft);
                match exact.any(|draft| !draft.has_star() && covers(draft)) {
                    true => report.alike += u64::from(!group.merged.has_tail()),
                    false => group.covers_refused = true,
                }
            }
        })
    }

    /// The rules with the most calls, as many as the action has room for.
    fn choose(&self, groups: &BTreeMap<String, Group>) -> BTreeMap<String, u64> {
        let mut all = Vec::new();
        for group in groups.values() {
            if group.covers_refused {
                let exact = group.exact.values().filter(|(draft, _)| !draft.has_star());
                all.extend(exact.map(|(draft, calls)| (draft, *calls)));
            } else {
                all.push((&group.merged, group.calls));
            }
        }
        all.sort_by_key(|(_, calls)| std::cmp::Reverse(*calls));
        let usable =
            all.into_iter().filter(|(draft, _)| draft.is_usable(self.action, &self.history.mask));
        let rules = &self.action.rules;
        let taken = rules.deny.len() + rules.confirm.len() + self.staying(&[]).count();
        usable
            .take(ACTION_ITEMS.saturating_sub(taken))
            .map(|(draft, calls)| (draft.to_string(), calls))
            .collect()
    }

    /// The action's `allow` rules that further ones neither repeat nor replace.
    fn staying<'a>(&'a self, new: &'a [String]) -> impl Iterator<Item = &'a String> {
        let stays = move |rule: &&String| *rule != self.action.everything() && !new.contains(rule);
        self.action.rules.allow.iter().filter(stays)
    }

    /// Counts the calls, and names those that `chosen` leaves out.
    fn check(
        &self,
        groups: &BTreeMap<String, Group>,
        chosen: &BTreeMap<String, u64>,
        report: &mut Report,
    ) -> Done {
        let why_not = |draft: &Draft| {
            let group = groups.get(&draft.shape());
            // A call may have been logged since the rules were gathered.
            let is_merged = group.is_some_and(|group| {
                let mut merged = group.merged.clone();
                merged.merge(draft);
                chosen.contains_key(&merged.to_string())
            });
            if is_merged || chosen.contains_key(&draft.to_string()) {
                None
            } else if !draft.is_usable(self.action, &self.history.mask) {
                Some("a rule for it would be denied, unreadable or hold a secret")
            } else if draft.has_star() && group.is_some_and(|group| group.covers_refused) {
                Some("a rule for it would also cover a refused call")
            } else {
                Some("the action has no room for more rules")
            }
        };
        self.history.each(|past| {
            if !self.is_wanted(&past) {
                return;
            }
            report.calls += 1;
            let why =
                self.drafts(&past).map_or_else(Some, |drafts| drafts.iter().find_map(why_not));
            let Some(reason) = why else { return };
            report.uncovered += 1;
            // Its target is left out, since it may be what holds a credential.
            let id = &past.row.call_id;
            if report.said.len() < SAID_CALLS {
                report.said.push(format!("Not covered: {id}, since {reason}."));
            }
            if report.uncovered_calls.len() < LISTED_CALLS {
                report.uncovered_calls.push(json!({"call_id": id, "reason": reason}));
            }
        })
    }

    fn notes(&self, report: &Report, allow: &[String]) -> Vec<String> {
        let (Report { calls, uncovered, alike, .. }, name) = (report, &self.action.name);
        if *calls == 0 {
            return vec![format!(
                "The journal has no such call on {name}; see `sp journal activity`."
            )];
        }
        let covered = calls - uncovered;
        let mut notes = vec![format!(
            "These cover {covered} of {calls} calls. Read them, and give them to `sp action edit {name}`."
        )];
        let staying = listed(self.staying(allow).map(|rule| quoted(&self.history.mask.text(rule))));
        if !staying.is_empty() {
            notes.push(format!(
                "These rules stay unless you name them with --remove-allow: {staying}."
            ));
        }
        if *alike > 0 {
            notes.push(format!(
                "Refused calls with the very target of a covered one: {alike}. Only a --deny, a \
                 --confirm or a condition can tell those apart."
            ));
        }
        notes
    }
}

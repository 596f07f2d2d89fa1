//! The console's views, and the rows of each.

use sealpoint_blueprint::preset::Preset;
use sealpoint_core::action::Action;
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::card::listed;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::refusal::Code;
use sealpoint_core::reply::{Activity, Session, SessionState, State};
use sealpoint_core::text;
use sealpoint_core::time::Time;

use super::app::App;
use super::list::{List, Row};
use super::style::{BAD, FAINT, GOOD, PLAIN, STRONG};
use super::{bounds, secrets};

/// Of a session's id, enough to find the one that a card names.
const SESSION_CHARS: usize = 8;

const FIRST_STEPS: &[&str] = &[
    "The vault is open. Three steps lead to a first call:",
    "",
    "1. Add an action. Press a, or run this in another terminal:",
    "     sp action add github",
    "",
    "2. Connect your agent:",
    "     sp setup claude-code",
    "",
    "3. Ask the agent to use the action. Its card appears here.",
];
const NO_CALLS: &[&str] = &[
    "No calls yet. Cards and calls appear here as agents work.",
    "",
    "If your agent is not connected, run this in another terminal:",
    "     sp setup claude-code",
];
const LOCKED: &[&str] = &[
    "The vault is locked. Every call is refused, and none is kept for later.",
    "",
    "Press u to unlock.",
];
const SERVER_LOCKED: &[&str] = &[
    "The vault is locked. Every call is refused, and none is kept for later.",
    "",
    super::UNLOCK_THERE,
];
const SERVER_CALLS: &[&str] =
    &["Cards appear here for approvers and admins, and calls that have ended for auditors."];
const SIGNED_OUT: &[&str] = &[
    "The passphrase or the recovery code was changed, so this console can no longer answer cards. The vault is still open, and leaving locks it.",
    "",
    "Press u to sign in again.",
];
const NO_SESSIONS: &[&str] = &[
    "No session is running.",
    "",
    "A session is one run of an agent, from its first call until it exits, you revoke it, or the vault locks.",
];
const NO_ACTIONS: &[&str] = &[
    "No actions yet. An action is an API or a server that agents may call with a secret that they never see.",
    "",
    "Press a to add one, or run this in another terminal:",
    "     sp action add github",
];
const NO_SECRETS: &[&str] = &[
    "No secrets yet. Press a to add one, or take over a file of them:",
    "     sp secret import .env",
];
const NO_LIMITS: &[&str] = &[
    "No limits yet. A limit refuses the calls past a count or a sum. To set one:",
    "     sp action edit NAME --limit 100/1h",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tab {
    Calls,
    Sessions,
    Actions,
    Secrets,
    Limits,
    Settings,
}

impl Tab {
    pub const ALL: [Self; 6] =
        [Self::Calls, Self::Sessions, Self::Actions, Self::Secrets, Self::Limits, Self::Settings];

    pub fn name(self) -> &'static str {
        match self {
            Self::Calls => "Calls",
            Self::Sessions => "Sessions",
            Self::Actions => "Actions",
            Self::Secrets => "Secrets",
            Self::Limits => "Limits",
            Self::Settings => "Settings",
        }
    }
}

pub fn list(app: &App<'_>) -> List {
    let inventory = app.inventory.as_ref();
    let mut title = app.tab.name().to_owned();
    let (headings, rows, empty): (&[&str], Vec<Row>, _) = match app.tab {
        Tab::Calls => {
            title = app.calls.title();
            let is_new = inventory.is_some_and(|inventory| inventory.actions.is_empty());
            let rows =
                app.calls.listed.iter().map(|(number, ended)| call(*number, ended)).collect();
            let empty = if is_new { FIRST_STEPS } else { NO_CALLS };
            let empty = if app.link.is_remote() { SERVER_CALLS } else { empty };
            (&["TIME", "RESULT", "AGENT", "ACTION", "CALL"], rows, empty)
        }
        Tab::Sessions => {
            let with_grants = |it| std::iter::once(session(it)).chain(grants(it));
            let rows = app.sessions.iter().flat_map(with_grants).collect();
            (&["SESSION", "STATE", "AGENT", "MAY USE"], rows, NO_SESSIONS)
        }
        Tab::Actions => {
            let rows =
                inventory.iter().flat_map(|all| all.actions.values().map(|one| action(one, all)));
            (&["NAME", "KIND", "SECRETS", "TARGET"], rows.collect(), NO_ACTIONS)
        }
        Tab::Secrets => {
            let rows = inventory.iter().flat_map(|all| &all.secrets).map(secrets::row).collect();
            (secrets::HEADINGS, rows, NO_SECRETS)
        }
        Tab::Limits => {
            let rows = app.limits.iter().map(bounds::limit).collect();
            (&["LEFT", "USED", "ACTION", "PROFILE", "LIMIT"], rows, NO_LIMITS)
        }
        Tab::Settings => {
            title = "Profiles and settings".to_owned();
            let rows = inventory.into_iter().flat_map(bounds::profiles_and_settings).collect();
            (&["KIND", "NAME", "VALUE"], rows, &[])
        }
    };
    let empty = match app.state {
        State::Open if app.signed_out => SIGNED_OUT,
        State::Open => empty,
        _ if app.link.is_remote() => SERVER_LOCKED,
        State::Locked | State::Stopped | State::Quarantined => LOCKED,
    };
    List { title, headings, rows, empty }
}

/// The row for an action without a preset has an empty id.
pub fn presets(presets: &[Preset]) -> List {
    let row = |id: &str, name: &str, about: &str, actions: &[Action]| Row {
        id: id.to_owned(),
        cells: vec![(name.to_owned(), STRONG), (about.to_owned(), PLAIN)],
        facts: actions.iter().flat_map(reach).collect(),
    };
    let own = row("", "other", "Any HTTP API, by its URL", &[]);
    let known = presets.iter().map(|it| row(&it.name, &it.name, &it.about, &it.actions));
    let rows = std::iter::once(own).chain(known).collect();
    List { title: "New action".into(), headings: &["PRESET", "FOR"], rows, empty: &[] }
}

pub fn local(time: Time, format: &str) -> String {
    jiff::tz::TimeZone::system().to_datetime(time.0).strftime(format).to_string()
}

pub fn result(call: &Activity) -> String {
    match (call.outcome, call.ended) {
        (CallEnd::Refused | CallEnd::NotSent, Err(code)) => code.to_string(),
        (outcome, ended) => outcome.label(&call.tool, ended.ok().flatten()),
    }
}

/// The program, with its profiles.
pub fn agent(call: &Activity) -> String {
    call.profile.as_ref().map_or(call.agent.clone(), |it| format!("{} ({it})", call.agent))
}

/// The person or the rule that decided.
pub fn decided_by(call: &Activity) -> String {
    let by = call.approved_by.map(|by| format!("approved by {by}"));
    let kind = if call.ended == Err(Code::LimitReached) { "limit" } else { "rule" };
    let rule = call.rule.as_ref().map(|rule| format!("{kind} {rule}"));
    sealpoint_core::text::listed(by.into_iter().chain(rule))
}

fn call(number: u64, call: &Activity) -> Row {
    let style = match call.outcome {
        CallEnd::Ok => GOOD,
        CallEnd::Error | CallEnd::Answered | CallEnd::Unknown => PLAIN,
        _ => BAD,
    };
    let action = call.action.as_ref().unwrap_or(&call.tool);
    let target = call.target.clone().unwrap_or_default();
    let cells = vec![
        (local(call.time, "%T"), FAINT),
        (result(call), style),
        (agent(call), PLAIN),
        (action.clone(), PLAIN),
        (target.clone(), PLAIN),
    ];
    let mut facts = vec![
        ("Agent", call.agent.clone()),
        ("Profile", call.profile.clone().unwrap_or_default()),
        ("Tool", call.tool.clone()),
    ];
    let labels = std::iter::once("Call").chain(std::iter::repeat(""));
    facts.extend(labels.zip(target.split('\n').map(str::to_owned)));
    facts.extend([
        ("Why", decided_by(call)),
        ("Reason", call.reason.clone().unwrap_or_default()),
        ("Id", call.call_id.to_string()),
    ]);
    facts.retain(|(_, fact)| !fact.is_empty());
    Row { id: number.to_string(), cells, facts }
}

fn session(session: &Session) -> Row {
    let agent = &session.agent;
    let known = |fact: &Option<String>| fact.clone().unwrap_or_else(|| "unknown".to_owned());
    let (style, usable) = match session.state {
        SessionState::Admitted => (GOOD, listed(session.actions.as_deref(), "all actions")),
        SessionState::Waiting | SessionState::Unadmitted => (PLAIN, "nothing".to_owned()),
    };
    let profiles = (!session.profiles.is_empty()).then(|| text::listed(&session.profiles));
    let usable = profiles.iter().fold(usable, |usable, it| format!("{usable} (profile {it})"));
    let cells = vec![
        (session.session_id.as_str().chars().take(SESSION_CHARS).collect(), PLAIN),
        (session.state.to_string(), style),
        (agent.name().to_owned(), STRONG),
        (usable, PLAIN),
    ];
    let mut facts = vec![("Session", session.session_id.to_string())];
    facts.extend(session.replica.clone().map(|replica| ("Replica", replica)));
    facts.extend(
        agent.remote.as_ref().map_or(vec![("Program", known(&agent.exe))], |it| it.facts()),
    );
    facts.extend(profiles.map(|profiles| ("Profile", profiles)));
    facts.extend(agent.pid.map(|pid| ("Pid", pid.to_string())));
    facts.extend(agent.script.iter().map(|script| ("Script", script.path.clone())));
    if agent.remote.is_none() {
        facts.extend([("Folder", known(&agent.cwd)), ("Parents", agent.lineage())]);
    }
    facts.extend(
        session.client.iter().map(|it| ("Claims", format!("to be {} {}", it.name, it.version))),
    );
    facts.push(("Since", local(session.started, "%F %T")));
    facts.extend(session.admitted_by.map(|by| ("Admitted", format!("by {by}"))));
    Row { id: session.session_id.to_string(), cells, facts }
}

fn grants(session: &Session) -> impl Iterator<Item = Row> {
    session.grants.iter().map(|grant| {
        let cells = ["", "grant", "", &grant.to_string()].map(|cell| (cell.to_owned(), PLAIN));
        let mut facts = vec![
            ("Grant", grant.id.to_string()),
            ("Session", session.session_id.to_string()),
            ("Action", grant.action.to_string()),
            ("Rules", text::listed(&grant.rules)),
        ];
        facts.extend(grant.only.clone().map(|only| ("Only", only)));
        facts.push(("Until", local(grant.until, "%F %T")));
        Row { id: grant.id.to_string(), cells: cells.into(), facts }
    })
}

fn action(action: &Action, inventory: &Inventory) -> Row {
    let secrets = action.secrets();
    let used = match secrets.iter().find(|name| !inventory.has_secret(name)) {
        Some(name) if action.login().is_none() => (format!("missing: {name}"), BAD),
        _ if secrets.is_empty() => ("-".to_owned(), PLAIN),
        _ => (text::listed(&secrets), PLAIN),
    };
    let (name, places) = (action.name.to_string(), action.places().join(", "));
    let cells = vec![(name.clone(), STRONG), (action.kind().into(), PLAIN), used, (places, PLAIN)];
    let mut facts = reach(action);
    facts.extend(action.about.clone().map(|about| ("About", about)));
    Row { id: name, cells, facts }
}

/// Where an action's calls go, and its rules and limits.
fn reach(action: &Action) -> Vec<(&'static str, String)> {
    let mut facts = vec![("Target", action.places().join(", "))];
    let (rules, refs) = (&action.rules, &action.refs);
    facts.extend(bounds::lists([
        ("Allow", &rules.allow),
        ("Deny", &rules.deny),
        ("Confirm", &rules.confirm),
    ]));
    facts.extend((!rules.otherwise.is_deny()).then(|| ("Otherwise", "confirm".to_owned())));
    facts.extend(bounds::lists([
        ("Allow ref", &refs.allow),
        ("Deny ref", &refs.deny),
        ("Ask on ref", &refs.confirm),
        ("Limits", &action.limits),
    ]));
    facts
}

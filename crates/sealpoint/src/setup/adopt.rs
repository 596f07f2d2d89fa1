//! `sp setup --adopt`: shows a plan, and moves each server once it works through Sealpoint.

use std::sync::Arc;

use sealpoint_core::action::{Actions, Target};
use sealpoint_core::mcp;
use sealpoint_core::name::ProfileName;
use sealpoint_core::text::{clip, listed};
use sealpoint_os::terminal;
use sealpoint_setup::client::Client;
use sealpoint_setup::config::Config;
use sealpoint_setup::environment;
use sealpoint_setup::permissions::Carried;
use sealpoint_setup::permissions::edit::Edit;
use sealpoint_setup::plan::{self, Move};
use sealpoint_setup::registration::{Gateway, Registration};
use sealpoint_setup::server::Server;
use sealpoint_setup::transfer::{self, Moved, Transfer};
use serde_json::{Value, json};

use crate::{Context, Done, Failure, Owner, output};

struct Step<'a> {
    config: &'a Config,
    server: Server,
    /// The error is why it stays.
    plan: Result<Move, String>,
    outcome: Option<Result<Moved, String>>,
}

pub fn run(
    cx: &Context,
    configs: &[Config],
    registration: Registration,
    others: &[Registration],
    profile: Option<&ProfileName>,
    yes: bool,
) -> Done {
    for one in [&registration].into_iter().chain(others) {
        check_reach(cx, &one.config)?;
    }
    let owner = Owner::prove(cx, "setup --adopt")?;
    let (mut steps, planned) = steps(configs, &owner);
    let moves = steps.iter().any(|step| step.plan.is_ok());
    if !cx.json {
        show(&registration.config, &steps, moves);
    }
    let agreed =
        yes || !moves || (!cx.json && terminal::available() && crate::prompt::agreed("Move them?"));
    let (mut changed, gateway) = (false, Gateway::Home(cx.home.clone()));
    if agreed {
        let transfer = Transfer::begin(&cx.home, &owner.client, output::warn)?;
        // The client may have written its file while the question waited.
        let fresh: Vec<_> = configs.iter().map(Config::read_again).collect::<Result<_, _>>()?;
        let (main, others) = Registration::prepare_all(&gateway, fresh, profile)?;
        changed = super::register(cx, &main, &others)?;
        for step in &mut steps {
            let Ok(plan) = &mut step.plan else { continue };
            step.outcome = Some(transfer.carry_out(step.config, &step.server, plan, &planned)?);
            if !cx.json {
                step.report();
            }
        }
        steps.iter_mut().for_each(|step| step.name_copies(cx));
    }
    let ok = agreed && !steps.iter().any(|step| matches!(step.outcome, Some(Err(_))));
    changed |= steps.iter().any(|step| matches!(step.outcome, Some(Ok(_))));
    let more = json!({"ok": ok, "servers": Value::from_iter(steps.iter().map(Step::json))});
    let said = match agreed {
        true => registration.report(&gateway, changed),
        false => vec!["Nothing changed. To carry out this plan, add --yes.".into()],
    };
    output::report(cx, output::joined(registration.json(changed), more), said)?;
    if ok { Ok(()) } else { Err(Failure::silent(1)) }
}

/// Refuses where a server can't be tried, or the client would not reach it afterwards.
fn check_reach(cx: &Context, config: &Config) -> Done {
    cx.require_vault()?;
    cx.require_open("try each server through Sealpoint")?;
    match config.own() {
        Some(own) if own.off || own.flag("--action").or(own.flag("--socket")).is_some() => {
            Err(refused!(
                "{} switches Sealpoint off or gives it --action or --socket, so the client would \
                 lose the servers that move; change that first",
                config.path.display()
            ))
        }
        _ => Ok(()),
    }
}

fn steps<'a>(configs: &'a [Config], owner: &Owner) -> (Vec<Step<'a>>, Actions) {
    let (mut steps, mut planned) = (Vec::new(), Actions::new());
    for config in configs {
        for server in config.servers().into_iter().filter(|server| !server.is_sealpoint()) {
            let plan = plan::plan(config, &server, &owner.vault, &owner.client, &planned);
            if let Ok(Move { action, .. }) = &plan {
                planned.insert(action.name.clone(), Arc::new(action.clone()));
            }
            steps.push(Step { config, server, plan, outcome: None });
        }
    }
    (steps, planned)
}

fn show(config: &Config, steps: &[Step], moves: bool) {
    let (title, file) = (config.client.title(), config.path.display());
    output::line(match steps {
        [] => format!("There is no other server in {file}."),
        _ => format!("The plan for {file}:"),
    });
    let mut shown = &config.path;
    for Step { config, server: Server { name, .. }, plan, .. } in steps {
        if std::mem::replace(&mut shown, &config.path) != &config.path {
            output::line(format!("From {}:", config.path.display()));
        }
        match plan {
            Err(reason) => output::line(format!("  {name} stays: {reason}.")),
            Ok(plan) => {
                let verb = if plan.known { "is already" } else { "becomes" };
                output::line(format!("  {name} {verb} the action {}", plan.action.name));
                output::line(format!("    {}", target(plan)));
                for (secret, place) in &plan.tokens.places {
                    output::line(format!("    {place} {verb} the secret {secret}"));
                }
                for secret in plan.tokens.unredacted() {
                    output::line(format!(
                        "    {secret} is too short or too common to be redacted from results"
                    ));
                }
                output::lines(rules(plan).into_iter().map(|line| format!("    {line}")));
            }
        }
    }
    if moves {
        output::line("Each is tried through Sealpoint, and leaves the file only if it works.");
        output::line(unread(config.client));
        let withheld = environment::withheld();
        if !withheld.is_empty() {
            let names = clip(&listed(withheld), 400);
            output::line(format!("A local server keeps this shell's settings, but not {names}."));
        }
        if !config.client.backups().is_empty() {
            output::line(format!("It also leaves the backups that {title} keeps of its config."));
        }
    }
}

/// What becomes of the client's per-tool settings. A `*` stands for each tool that it matches.
fn rules(plan: &Move) -> Vec<String> {
    let Carried { denied, confirmed, excepted, edits } = &plan.carried;
    let mut lines = Vec::new();
    if !denied.is_empty() {
        let but = if excepted.is_empty() {
            String::new()
        } else {
            format!(", but not {}", listed(excepted))
        };
        lines.push(format!("the action denies to every client: {}{but}", listed(denied)));
        let twins = plan.twins.iter().map(|twin| &twin.name);
        lines.extend(twins.map(|twin| format!("so does {twin}, which is the same server")));
    }
    if !confirmed.is_empty() {
        lines.push(format!("the action asks you about: {}", listed(confirmed)));
    }
    lines.extend(edits.iter().map(ToString::to_string));
    lines
}

/// What the plan can't show of a client's per-tool settings.
fn unread(client: Client) -> &'static str {
    match client {
        Client::ClaudeCode | Client::Gemini => {
            "Its tools get new names, and your rules for them are repeated for those."
        }
        Client::Codex => {
            "Its tools get new names. Those that Codex ran unasked, being read-only, are approved."
        }
        Client::Opencode => {
            "Its tools get new names. Rules in other projects than this one are not repeated for them."
        }
        Client::ClaudeDesktop | Client::Cursor | Client::Vscode => {
            "Its tools get new names. What you set for them in the client's window is in no file \
             that Sealpoint can read; set that again."
        }
    }
}

/// What would be run or reached. An agent may have written the config, so the owner must see this.
fn target(plan: &Move) -> String {
    let Target::Mcp(target) = &plan.action.target else { return String::new() };
    match &target.server {
        mcp::Server::Remote(_) => format!("reaches {}", target.place()),
        mcp::Server::Local(local) => {
            let inherited = environment::inherited();
            let own = local.plain_env.iter().filter(|(name, it)| inherited.get(*name) != Some(it));
            let words: Vec<_> =
                own.map(|(name, _)| format!("{name}=…")).chain(local.command.clone()).collect();
            format!(
                "runs {} in {}",
                words.join(" "),
                local.folder.as_deref().unwrap_or("the agent's project")
            )
        }
    }
}

impl Step<'_> {
    fn report(&self) {
        let name = &self.server.name;
        match &self.outcome {
            None => {}
            Some(Err(reason)) => output::line(format!("{name} stays: {reason}.")),
            Some(Ok(Moved { tools, left_out, denied, carried, .. })) => {
                output::line(format!("Moved {name}. Tools pinned: {}.", tools.len()));
                if !denied.is_empty() {
                    output::line(format!("  Denied: {}.", listed(denied)));
                }
                if !carried.edits.is_empty() {
                    output::line(format!(
                        "  Rules added for the new names: {}.",
                        carried.edits.len()
                    ));
                }
                for tool in left_out.as_array().into_iter().flatten() {
                    let [tool, reason] = ["tool", "reason"]
                        .map(|field| tool.get(field).and_then(Value::as_str).unwrap_or_default());
                    output::line(format!("  Left out {tool}: {reason}."));
                }
            }
        }
    }

    /// For when all have moved, since a later server may have had the same token.
    fn name_copies(&mut self, cx: &Context) {
        let (Ok(plan), Some(Ok(moved))) = (&self.plan, &mut self.outcome) else { return };
        if !moved.copies.is_empty() {
            moved.copies = transfer::copies(self.config, &self.server, plan);
        }
        for file in moved.copies.iter().filter(|_| !cx.json) {
            output::line(format!("A token of {} is still in {file}.", self.server.name));
        }
    }

    fn json(&self) -> Value {
        let (name, file) = (&self.server.name, self.config.path.to_string_lossy());
        match (&self.plan, &self.outcome) {
            (Err(reason), _) => {
                json!({"name": name, "file": file, "state": "stays", "reason": reason})
            }
            (_, Some(Err(reason))) => {
                json!({"name": name, "file": file, "state": "failed", "reason": reason})
            }
            (Ok(plan), outcome) => {
                let moved = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
                let carried = moved.map_or(&plan.carried, |moved| &moved.carried);
                json!({
                    "name": name,
                    "file": file,
                    "state": if moved.is_some() { "moved" } else { "planned" },
                    "action": plan.action.name,
                    "target": target(plan),
                    "secrets": plan.tokens.secrets.keys().collect::<Vec<_>>(),
                    "unredacted": plan.tokens.unredacted(),
                    "denied": moved.map_or_else(|| json!(carried.denied), |moved| json!(moved.denied)),
                    "confirmed": carried.confirmed,
                    "rules": carried.edits.iter().map(Edit::json).collect::<Vec<_>>(),
                    "tools": moved.map(|moved| &moved.tools),
                    "left_out": moved.map(|moved| &moved.left_out),
                    "copies": moved.map(|moved| &moved.copies),
                })
            }
        }
    }
}

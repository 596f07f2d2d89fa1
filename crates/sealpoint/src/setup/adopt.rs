//! `sp setup --adopt`: shows a plan, and moves each server once it works through Sealpoint.

use std::sync::Arc;

use sealpoint_core::action::{Actions, Target};
use sealpoint_core::mcp;
use sealpoint_os::terminal;
use sealpoint_setup::config::Config;
use sealpoint_setup::plan::{self, Move};
use sealpoint_setup::registration::Registration;
use sealpoint_setup::server::Server;
use sealpoint_setup::transfer::{Moved, Transfer};
use serde_json::{Value, json};

use crate::{Context, Done, Failure, Owner, output};

struct Step<'a> {
    config: &'a Config,
    server: Server,
    /// The error is why it stays.
    plan: Result<Move, String>,
    outcome: Option<Result<Moved, String>>,
}

pub fn run(cx: &Context, configs: &[Config], registration: Registration, yes: bool) -> Done {
    check_reach(cx, &registration.config)?;
    let owner = Owner::prove(cx, "setup --adopt")?;
    let (mut steps, planned) = steps(configs, &owner);
    let moves = steps.iter().any(|step| step.plan.is_ok());
    if !cx.json {
        show(&registration.config, &steps, moves);
    }
    let agreed =
        yes || !moves || (!cx.json && terminal::available() && crate::prompt::agreed("Move them?"));
    let mut changed = false;
    if agreed {
        let transfer = Transfer::begin(&cx.home, &owner.client, output::warn)?;
        // The client may have written its file while the question waited.
        let fresh: Vec<_> = configs.iter().map(Config::read_again).collect::<Result<_, _>>()?;
        changed = Registration::prepare(&cx.home, &fresh)?.config.save()?;
        for step in &mut steps {
            let Ok(plan) = &mut step.plan else { continue };
            step.outcome = Some(transfer.carry_out(step.config, &step.server, plan, &planned)?);
            if !cx.json {
                step.report();
            }
        }
    }
    let ok = agreed && !steps.iter().any(|step| matches!(step.outcome, Some(Err(_))));
    changed |= steps.iter().any(|step| matches!(step.outcome, Some(Ok(_))));
    let more = json!({"ok": ok, "servers": Value::from_iter(steps.iter().map(Step::json))});
    let said = match agreed {
        true => registration.report(&cx.home, changed),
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
            let plan = plan::plan(&server, config.scope, &owner.vault, &owner.client, &planned);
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
    for Step { server: Server { name, .. }, plan, .. } in steps {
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
            }
        }
    }
    if moves {
        output::line("Each is tried through Sealpoint, and leaves the file only if it works.");
        output::line(format!("Its tools get new names, so {title}'s own rules for them lapse."));
        if !config.client.backups().is_empty() {
            output::line(format!("It also leaves the backups that {title} keeps of its config."));
        }
    }
}

/// What would be run or reached. An agent may have written the config, so the owner must see this.
fn target(plan: &Move) -> String {
    let Target::Mcp(target) = &plan.action.target else { return String::new() };
    match &target.server {
        mcp::Server::Remote(_) => format!("reaches {}", target.place()),
        mcp::Server::Local(local) => {
            let inherited = sealpoint_setup::environment::inherited();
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
            Some(Ok(Moved { tools, left_out, copies })) => {
                output::line(format!("Moved {name}. Tools pinned: {}.", tools.len()));
                for tool in left_out.as_array().into_iter().flatten() {
                    let [tool, reason] = ["tool", "reason"]
                        .map(|field| tool.get(field).and_then(Value::as_str).unwrap_or_default());
                    output::line(format!("  Left out {tool}: {reason}."));
                }
                for file in copies {
                    output::line(format!("  One of its tokens is still in {file}."));
                }
            }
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
                json!({
                    "name": name,
                    "file": file,
                    "state": if moved.is_some() { "moved" } else { "planned" },
                    "action": plan.action.name,
                    "target": target(plan),
                    "secrets": plan.tokens.secrets.keys().collect::<Vec<_>>(),
                    "unredacted": plan.tokens.unredacted(),
                    "tools": moved.map(|moved| &moved.tools),
                    "left_out": moved.map(|moved| &moved.left_out),
                    "copies": moved.map(|moved| &moved.copies),
                })
            }
        }
    }
}

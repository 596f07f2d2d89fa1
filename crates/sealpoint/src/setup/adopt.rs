//! `sp setup --adopt`: shows a plan, and moves each server once it works through Sealpoint.
//!
//! A server enters the vault before it leaves the config, so an interruption loses nothing.

use std::sync::Arc;

use sealpoint_core::action::{Actions, Target};
use sealpoint_core::change::Change;
use sealpoint_core::mcp;
use sealpoint_core::refusal::Code;
use sealpoint_os::terminal;
use serde_json::{Value, json};

use super::client::Scope;
use super::config::{Config, Unusable};
use super::plan::{self, Move};
use super::registration::Registration;
use super::server::Server;
use crate::action::refresh::Offer;
use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output};

struct Step<'a> {
    config: &'a Config,
    server: Server,
    /// The error is why it stays.
    plan: Result<Move, String>,
    outcome: Option<Result<Moved, String>>,
}

struct Moved {
    tools: Vec<String>,
    left_out: Value,
    /// The files that still hold one of its tokens.
    copies: Vec<String>,
}

pub fn run(cx: &Context, configs: &[Config], registration: Registration, yes: bool) -> Done {
    check_reach(cx, &registration.config)?;
    let owner = Owner::prove(cx, "setup --adopt")?;
    let mut steps = steps(configs, &owner);
    let moves = steps.iter().any(|step| step.plan.is_ok());
    if !cx.json {
        show(&registration.config, &steps, moves);
    }
    let agreed =
        yes || !moves || (!cx.json && terminal::available() && crate::prompt::agreed("Move them?"));
    let mut changed = false;
    if agreed {
        // The client may have written its file while the question waited.
        let fresh: Vec<_> = configs.iter().map(read_again).collect::<Result<_, _>>()?;
        changed = Registration::prepare(cx, &fresh)?.save()?;
        for step in &mut steps {
            let Ok(plan) = &step.plan else { continue };
            step.outcome = Some(carry_out(cx, &owner, step, plan)?);
            if !cx.json {
                step.report();
            }
        }
    }
    let ok = agreed && !steps.iter().any(|step| matches!(step.outcome, Some(Err(_))));
    changed |= steps.iter().any(|step| matches!(step.outcome, Some(Ok(_))));
    if cx.json {
        let mut facts = registration.json(changed);
        let servers = steps.iter().map(Step::json).collect();
        let more = [("ok".to_owned(), ok.into()), ("servers".to_owned(), servers)];
        facts.as_object_mut().into_iter().for_each(|facts| facts.extend(more.clone()));
        output::json(&facts);
    } else if agreed {
        registration.report(cx, changed);
    } else {
        output::line("Nothing changed. To carry out this plan, add --yes.");
    }
    if ok { Ok(()) } else { Err(Failure::silent(1)) }
}

/// Refuses where a server can't be tried, or the client would not reach it afterwards.
fn check_reach(cx: &Context, config: &Config) -> Done {
    if !cx.home.has_vault() {
        return Err(link::no_vault(&cx.home));
    }
    if link::daemon(&cx.home)?.is_none_or(|daemon| daemon.connection.greeting.epoch.is_none()) {
        return Err(Failure::refused(
            "the vault must be open to try each server through Sealpoint; run `sp unlock`",
        ));
    }
    match config.own() {
        Some(own) if own.off || own.flag("--action").or(own.flag("--socket")).is_some() => {
            Err(Failure::refused(format!(
                "{} switches Sealpoint off or gives it --action or --socket, so the client would \
                 lose the servers that move; change that first",
                config.path.display()
            )))
        }
        _ => Ok(()),
    }
}

fn steps<'a>(configs: &'a [Config], owner: &Owner) -> Vec<Step<'a>> {
    let (mut steps, mut planned) = (Vec::new(), Actions::new());
    for config in configs {
        for server in config.servers().into_iter().filter(|server| !server.is_sealpoint()) {
            let plan = plan::plan(&server, config.scope, &owner.vault, &planned);
            if let Ok(Move { action, .. }) = &plan {
                planned.insert(action.name.clone(), Arc::new(action.clone()));
            }
            steps.push(Step { config, server, plan, outcome: None });
        }
    }
    steps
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
            let inherited = crate::action::mcp::inherited();
            let own = local.plain_env.iter().filter(|(name, it)| inherited.get(*name) != Some(it));
            let words: Vec<_> =
                own.map(|(name, _)| format!("{name}=…")).chain(local.command.clone()).collect();
            format!("runs {} in {}", words.join(" "), local.folder)
        }
    }
}

/// The inner error is why the server stays after all.
fn carry_out(cx: &Context, owner: &Owner, step: &Step, plan: &Move) -> Done<Result<Moved, String>> {
    let (action, secrets) = (&plan.action, &plan.tokens.secrets);
    if !plan.known {
        let new =
            secrets.clone().into_iter().map(|(name, value)| Change::NewSecret { name, value });
        link::change(cx, &owner.key, new.chain([Change::AddAction(action.clone())]).collect())?;
    }
    let offer = match pin(cx, owner, plan) {
        Ok(Ok(offer)) => offer,
        failed => {
            if !plan.known {
                let secrets = secrets.keys().cloned().map(Change::RemoveSecret);
                let undo = [Change::RemoveAction(action.name.clone())].into_iter().chain(secrets);
                link::change(cx, &owner.key, undo.collect())?;
            }
            return Ok(Err(failed?.err().unwrap_or_default()));
        }
    };
    match take_out(step.config, &step.server) {
        Ok(true) => {}
        Ok(false) => return Ok(Err("its entry changed meanwhile; run this again".into())),
        Err(why) => return Ok(Err(format!("it is in the vault now, but {why}; run this again"))),
    }
    Ok(Ok(Moved { tools: offer.names(), left_out: offer.left_out(), copies: copies(step, plan) }))
}

fn pin(cx: &Context, owner: &Owner, plan: &Move) -> Done<Result<Offer, String>> {
    let offer = match Offer::ask(cx, owner, &plan.action)? {
        Ok(offer) => offer,
        Err(refusal) => {
            let advice = match refusal.code {
                Code::AuthorizationNeeded if plan.tokens.secrets.is_empty() => {
                    ". If it logs in, use `sp action add mcp NAME --url URL --oauth`"
                }
                _ => "",
            };
            let why = refusal.message.trim_end_matches('.');
            return Ok(Err(format!("it does not work through Sealpoint: {why}{advice}")));
        }
    };
    if offer.names().is_empty() {
        return Ok(Err("it offers no tool that Sealpoint can pass on".into()));
    }
    // Tools that are pinned already change only when the owner has seen the difference.
    if offer.is_first() {
        offer.accept(cx, owner)?;
    } else if offer.differs() {
        let name = &plan.action.name;
        return Ok(Err(format!("its tools have changed; see `sp action refresh {name}`")));
    }
    Ok(Ok(offer))
}

fn read_again(config: &Config) -> Result<Config, Unusable> {
    Config::read(config.client, config.scope, config.path.clone())
}

/// Removes the server from the file as it is now, unless its entry is another by now.
fn take_out(config: &Config, server: &Server) -> Result<bool, Unusable> {
    let mut config = read_again(config)?;
    match config.servers().iter().find(|now| now.place == server.place) {
        Some(now) if now.entry != server.entry => Ok(false),
        _ => config.remove(&server.place).and_then(|()| config.save()).map(|_| true),
    }
}

/// Takes the server out of the client's own backups, and names the files that still have a token.
fn copies(step: &Step, plan: &Move) -> Vec<String> {
    let client = step.config.client;
    let backups = || client.backups().into_iter().map(|it| Config::read(client, Scope::User, it));
    let holds = |config: &Config| plan.tokens.secrets.values().any(|it| config.holds(it.expose()));
    if step.config.scope == Scope::User {
        for mut backup in backups().flatten().filter(holds) {
            // One that can't be changed is named below.
            let _ = backup.remove(&step.server.place).and_then(|()| backup.save());
        }
    }
    let files = Config::all().into_iter().chain(backups()).flatten().filter(holds);
    files.map(|config| config.path.to_string_lossy().into_owned()).collect()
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
                    "tools": moved.map(|moved| &moved.tools),
                    "left_out": moved.map(|moved| &moved.left_out),
                    "copies": moved.map(|moved| &moved.copies),
                })
            }
        }
    }
}

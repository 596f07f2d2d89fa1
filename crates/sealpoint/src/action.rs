//! `sp action`: adds, lists, shows, edits and removes actions.

mod callback;
mod http;
mod login;
pub(crate) mod mcp;
mod policy;
mod preset;
pub(crate) mod refresh;
mod ssh;
mod trial;

use std::io::{self, IsTerminal};
use std::path::Path;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::limits::CALL_TIMEOUT;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::rules::Rules;
use sealpoint_core::text::listed;
use sealpoint_core::time::Span;
use serde_json::{Value, json};

use self::http::{HttpFlags, HttpRemovals};
use self::login::Login;
use self::mcp::McpFlags;
use self::policy::{PolicyFlags, RuleRemovals};
use self::preset::PresetFlags;
use self::refresh::{Offer, Refresh};
use self::ssh::SshFlags;
use self::trial::Trial;
use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output, prompt, ssh_key};

#[derive(clap::Subcommand)]
pub enum ActionCommand {
    /// Add an action, asking for any secret that it names and the vault lacks
    Add(Box<Addition>),
    /// List the ready-made actions for well-known APIs
    Presets,
    /// List the actions
    List,
    /// Show one action in full
    Show { name: ActionName },
    /// Change an action; what you don't name stays
    Edit(Box<Edit>),
    /// Remove an action; its secrets stay
    Rm { name: ActionName },
    /// Make one real call on an action; the vault must be open
    Test(Trial),
    /// Show how an MCP server's tools have changed, and accept that; the vault must be open
    Refresh(Refresh),
    /// Log in to an MCP server that has --oauth; the vault must be open
    Login(Login),
}

#[derive(clap::Args)]
#[command(
    arg_required_else_help = true,
    override_usage = "sp action add <PRESET> [OPTIONS]\n       sp action add <http|ssh|mcp> <NAME> [OPTIONS]"
)]
pub struct Addition {
    #[command(subcommand)]
    own: Option<Add>,
    #[command(flatten)]
    preset: PresetFlags,
}

#[derive(clap::Subcommand)]
pub enum Add {
    /// An HTTP API
    #[command(mut_arg("urls", |url| url.required(true)))]
    Http {
        name: ActionName,
        #[command(flatten)]
        http: HttpFlags,
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// Commands on a server
    #[command(mut_arg("to", |to| to.required(true)))]
    Ssh {
        name: ActionName,
        /// The name of the secret that holds the private key or the password
        #[arg(long, value_name = "NAME")]
        secret: SecretName,
        #[command(flatten)]
        ssh: SshFlags,
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// An MCP server, remote or local; the vault must be open
    Mcp {
        name: ActionName,
        #[command(flatten)]
        http: HttpFlags,
        #[command(flatten)]
        policy: PolicyFlags,
        #[command(flatten)]
        mcp: McpFlags,
    },
}

#[derive(clap::Args)]
pub struct Edit {
    name: ActionName,
    #[command(flatten)]
    http: HttpFlags,
    #[command(flatten)]
    http_removals: HttpRemovals,
    #[command(flatten)]
    ssh: SshFlags,
    /// Reach an SSH action's host directly again
    #[arg(long, conflicts_with = "via")]
    remove_via: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    rule_removals: RuleRemovals,
    #[command(flatten)]
    mcp: McpFlags,
}

impl ActionCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Add(addition) => match *addition {
                Addition { own: None, preset } => preset.add(cx),
                Addition { own: Some(own), preset } if preset == PresetFlags::default() => {
                    add(cx, own)
                }
                // A rule in the wrong place must not be dropped.
                _ => Err(Failure::usage(
                    "give a preset or one of http, ssh and mcp, and its flags after it",
                )),
            },
            Self::Presets => preset::list(cx),
            Self::List => list(cx),
            Self::Show { name } => show(cx, &name),
            Self::Edit(command) => edit(cx, *command),
            Self::Rm { name } => remove(cx, &name),
            Self::Test(trial) => trial.run(cx),
            Self::Refresh(refresh) => refresh.run(cx),
            Self::Login(login) => login.run(cx),
        }
    }
}

fn add(cx: &Context, command: Add) -> Done {
    let (name, target, policy, key_passphrase_file, trial) = match command {
        Add::Http { name, http, policy } => {
            let mut target = Box::default();
            http.apply(&mut target)?;
            (name, Target::Http(target), policy, None, "PATH")
        }
        Add::Mcp { name, http, policy, mcp } => {
            (name, Target::Mcp(Box::new(mcp.target(http)?)), policy, None, "")
        }
        Add::Ssh { name, secret, ssh, policy } => {
            let target = Target::Ssh(Box::new(ssh.target(Some(secret), None)?));
            (name, target, policy, ssh.key_passphrase_file, "COMMAND")
        }
    };
    let (timeout, rules) = (Span(CALL_TIMEOUT), Rules::default());
    let mut action = Action { name: name.clone(), about: None, timeout, rules, target };
    action.rules.allow.push(action.everything().into());
    policy.apply(&mut action);
    action.check_definition()?;

    let owner = Owner::prove(cx, "action add")?;
    if owner.vault.actions().contains_key(&name) {
        return Err(Failure::refused(format!(
            "there is already an action {name}; change it with `sp action edit {name}`"
        )));
    }
    if matches!(action.target, Target::Mcp(_)) {
        return add_server(cx, &owner, action);
    }
    let mut changes = secrets_for(&owner, &action, key_passphrase_file.as_deref())?;
    changes.push(Change::AddAction(action));
    link::change(cx, &owner.key, changes)?;
    let said = format!("Added the action {name}. Try it with `sp action test {name} {trial}`.");
    output::done(cx, &said, json!({"ok": true, "name": name}));
    Ok(())
}

/// Only the daemon may use a secret, so the action is stored first, without tools, and then asked.
fn add_server(cx: &Context, owner: &Owner, action: Action) -> Done {
    if link::daemon(&cx.home)?.is_none_or(|daemon| daemon.connection.greeting.epoch.is_none()) {
        return Err(Failure::refused(
            "the vault must be open to ask the server for its tools; run `sp unlock`",
        ));
    }
    let (name, mut changes) = (&action.name, missing_secrets(owner, action.secrets())?);
    changes.push(Change::AddAction(action.clone()));
    link::change(cx, &owner.key, changes)?;
    let login = action.login().map(|_| login::log_in(cx, owner, &action, true)).transpose();
    let pinned = login
        .and_then(|_| Offer::fetch(cx, owner, &action))
        .and_then(|offer| offer.accept(cx, owner).map(|()| offer));
    let offer = pinned.inspect_err(|_| {
        drop(link::change(cx, &owner.key, vec![Change::RemoveAction(name.clone())]))
    })?;
    offer.report_left_out(cx);
    let tools = offer.names();
    let said =
        format!("Added the action {name} and pinned {} tools: {}", tools.len(), listed(&tools));
    output::done(
        cx,
        &said,
        json!({"ok": true, "name": name, "tools": tools, "left_out": offer.left_out()}),
    );
    Ok(())
}

fn edit(cx: &Context, command: Edit) -> Done {
    let Edit { name, mut http, http_removals, ssh, remove_via, policy, rule_removals, mcp } =
        command;
    let owner = Owner::prove(cx, "action edit")?;
    let old = Box::new(stored(&owner, &name)?.clone());
    let mut new = old.clone();
    let foreign = Failure::usage(format!(
        "{name} is an {} action, and a flag given is for another kind; see `sp action add {0} --help`",
        old.kind()
    ));
    match &mut new.target {
        Target::Mcp(target) if ssh == SshFlags::default() && !remove_via => {
            mcp.apply(http, http_removals, target)?
        }
        _ if mcp != McpFlags::default() => return Err(foreign),
        Target::Http(target) if ssh == SshFlags::default() && !remove_via => {
            http_removals.apply(target)?;
            http.apply(target)?;
        }
        Target::Ssh(target) => {
            let secret = http.secret.take();
            if (http, http_removals) != Default::default() {
                return Err(foreign);
            }
            target.via.take_if(|_| remove_via);
            **target = ssh.target(secret, Some(target))?;
        }
        Target::Http(_) | Target::Mcp(_) => return Err(foreign),
    }
    rule_removals.apply(&mut new.rules)?;
    policy.apply(&mut new);
    new.check_definition()?;

    let changed = new != old;
    let said = match (changed, new.rules.allow.is_empty()) {
        (false, _) => format!("Nothing in the action {name} changed; see `sp action edit --help`."),
        (true, true) => {
            format!("Changed the action {name}. It has no --allow, so it allows nothing.")
        }
        (true, false) => format!("Changed the action {name}."),
    };
    if changed {
        let mut changes = secrets_for(&owner, &new, ssh.key_passphrase_file.as_deref())?;
        changes.push(Change::ReplaceAction { old, new });
        link::change(cx, &owner.key, changes)?;
    }
    output::done(cx, &said, json!({"ok": true, "name": name, "changed": changed}));
    Ok(())
}

/// The changes that give `action` its secrets in a form that it can use.
fn secrets_for(
    owner: &Owner,
    action: &Action,
    key_passphrase_file: Option<&Path>,
) -> Done<Vec<Change>> {
    let Target::Ssh(target) = &action.target else {
        return missing_secrets(owner, action.secrets());
    };
    let name = target.secret.clone();
    let stored = match owner.vault.has_secret(&name) {
        true => owner.vault.reveal(&action.secrets())?.remove(&name),
        false => None,
    };
    let given = stored.clone().map_or_else(|| prompt::secret_value(&name), Ok)?;
    let value = ssh_key::usable(&name, given, key_passphrase_file)?;
    let differs = stored.as_ref() != Some(&value);
    Ok(differs.then_some(Change::SetSecret { name, value, confirm: None }).into_iter().collect())
}

/// Asks for each of `needed` that the vault lacks.
fn missing_secrets(
    owner: &Owner,
    needed: impl IntoIterator<Item = SecretName>,
) -> Done<Vec<Change>> {
    let missing: Vec<_> = needed.into_iter().filter(|name| !owner.vault.has_secret(name)).collect();
    if missing.len() > 1 && !io::stdin().is_terminal() {
        return Err(Failure::usage(format!(
            "the secrets {} don't exist, and standard input can give only one; store them with \
             `sp secret set` first",
            listed(&missing)
        )));
    }
    let ask = |name| {
        let value = prompt::secret_value(&name)?;
        Ok(Change::SetSecret { name, value, confirm: None })
    };
    missing.into_iter().map(ask).collect()
}

fn remove(cx: &Context, name: &ActionName) -> Done {
    let owner = Owner::prove(cx, "action rm")?;
    stored(&owner, name)?;
    link::change(cx, &owner.key, vec![Change::RemoveAction(name.clone())])?;
    output::done(cx, &format!("Removed the action {name}."), json!({"ok": true, "name": name}));
    Ok(())
}

fn list(cx: &Context) -> Done {
    let owner = Owner::prove(cx, "action list")?;
    let actions = owner.vault.actions().values();
    if cx.json {
        actions.for_each(|action| output::json(&in_full(action)));
    } else if actions.len() == 0 {
        output::line(
            "No actions yet. Add one with `sp action add PRESET` (see `sp action presets`), or \
             with `sp action add http NAME --url BASE`.",
        );
    } else {
        let rows = actions.map(|action| {
            vec![
                action.name.to_string(),
                action.kind().to_owned(),
                listed(action.places()),
                listed(action.secrets()),
                action.about.clone().unwrap_or_default(),
            ]
        });
        output::table(&["NAME", "KIND", "TARGET", "SECRETS", "ABOUT"], rows.collect());
    }
    Ok(())
}

fn show(cx: &Context, name: &ActionName) -> Done {
    let owner = Owner::prove(cx, "action show")?;
    let action = stored(&owner, name)?;
    if cx.json {
        output::json(&in_full(action));
        return Ok(());
    }
    let target = match &action.target {
        Target::Http(target) => http::lines(target),
        Target::Ssh(target) => ssh::lines(target),
        Target::Mcp(target) => mcp::lines(target),
    };
    let identity = [("name", name.to_string()), ("kind", action.kind().to_owned())];
    for (flag, value) in identity.into_iter().chain(target).chain(policy::lines(action)) {
        output::line(format!("{flag:<12}{value}"));
    }
    Ok(())
}

/// What an agent may see of the action, and the rest.
fn in_full(action: &Action) -> Value {
    let own = match &action.target {
        Target::Http(target) => {
            vec![
                ("auth", json!(target.auth)),
                ("headers", json!(target.headers)),
                ("ca", json!(target.ca)),
                ("placeholders", json!(target.placeholders)),
            ]
        }
        Target::Mcp(target) => {
            vec![("server", json!(target.server)), ("tools", json!(target.tools))]
        }
        Target::Ssh(target) => {
            vec![("host_key", json!(target.host_key)), ("via", json!(target.via))]
        }
    };
    let rest = [("secrets", json!(action.secrets())), ("timeout", json!(action.timeout))];
    let mut fields = action.describe();
    fields.extend(rest.into_iter().chain(own).map(|(field, value)| (field.to_owned(), value)));
    fields.into()
}

fn stored<'a>(owner: &'a Owner, name: &ActionName) -> Done<&'a Action> {
    let missing = || Failure::refused(format!("there is no action {name}; see `sp action list`"));
    owner.vault.actions().get(name).map(AsRef::as_ref).ok_or_else(missing)
}

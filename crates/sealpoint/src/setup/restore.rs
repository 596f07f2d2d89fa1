//! `sp setup --restore`: shows a plan, puts adopted servers back, and takes Sealpoint's entry out.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use sealpoint_core::adoption::Adoption;
use sealpoint_core::name::ActionName;
use sealpoint_core::text::listed;
use sealpoint_os::terminal;
use sealpoint_setup::client::Scope;
use sealpoint_setup::config::Config;
use sealpoint_setup::permissions::edit;
use sealpoint_setup::restore::{self, Return, State};
use sealpoint_setup::transfer::Transfer;
use serde_json::{Value, json};

use crate::{Context, Done, Failure, Owner, output, prompt};

pub fn run(cx: &Context, configs: &[Config], named: &[ActionName], yes: bool) -> Done {
    let Some(first) = configs.first() else { return Ok(()) };
    cx.require_vault()?;
    let owner = Owner::prove(cx, "setup --restore")?;
    let (rules, records): (Vec<_>, Vec<_>) =
        owner.client.adoptions()?.into_iter().partition(edit::is_record);
    let mut returns = restore::plan(configs, &owner.vault, &records, named)?;
    let all_back =
        |returns: &[Return]| !returns.iter().any(|it| matches!(it.state, State::Failed(_)));
    let leaves =
        named.is_empty() && !returns.is_empty() && all_back(&returns) && has_entry(configs);
    if !cx.json {
        show(first, &returns, leaves);
        let added = restore::added_rules(configs, &returns, &rules);
        let files: BTreeSet<_> = added.iter().map(|rule| rule.file.display().to_string()).collect();
        if !files.is_empty() {
            output::line(format!("The rules that were added for them leave {}.", listed(files)));
        }
    }
    let changes = leaves || returns.iter().any(|one| one.state == State::Planned);
    let agreed =
        yes || !changes || (!cx.json && terminal::available() && prompt::agreed("Go ahead?"));
    let (mut changed, mut removed) = (false, false);
    if agreed && changes {
        let _no_adoption = Transfer::begin(&cx.home, &owner.client, output::warn)?;
        for config in configs {
            changed |= restore::carry_out(config, &mut returns, &owner.client)?;
            warn_if_exposed(config, &returns);
        }
        if leaves && all_back(&returns) {
            removed = remove_entry(configs)?;
        }
    }
    if agreed {
        changed |= restore::take_out_rules(first, restore::added_rules(configs, &returns, &rules))?;
    }
    let ok = agreed && all_back(&returns);
    let mut said = match agreed {
        true => outcome(first, &returns, removed, has_entry(configs)),
        false => vec!["Nothing changed. To carry out this plan, add --yes.".into()],
    };
    if named.is_empty() {
        said.extend(elsewhere(configs, &owner, &records, &returns));
    }
    let facts = json!({
        "ok": ok,
        "client": first.client.name(),
        "file": first.path.to_string_lossy(),
        "changed": changed || removed,
        "removed": removed,
        "servers": Value::from_iter(returns.iter().map(as_json)),
    });
    output::report(cx, facts, said)?;
    if ok { Ok(()) } else { Err(Failure::silent(1)) }
}

/// `--remove` has no passphrase, so it goes by the upstream servers that the manifest lists.
pub fn offer_before_removal(cx: &Context, configs: &[Config], yes: bool) -> Done {
    let Some(first) = configs.first().filter(|_| has_entry(configs)) else { return Ok(()) };
    let catalog = cx.home.read_manifest().map(|manifest| manifest.tools).unwrap_or_default();
    let servers: BTreeSet<_> = catalog.into_iter().map(|tool| tool.action).collect();
    if servers.is_empty() {
        return Ok(());
    }
    output::warn(&format!(
        "{} loses the servers behind Sealpoint: {}. `{} --restore` puts back those that you \
         adopted, with their tokens; it also works after this",
        first.client.title(),
        listed(servers),
        command(first),
    ));
    if yes || cx.json || !terminal::available() || prompt::agreed("Remove Sealpoint without them?")
    {
        return Ok(());
    }
    Err(refused!("nothing changed; run `{} --restore`", command(first)))
}

fn command(config: &Config) -> String {
    format!("sp setup {}{}", config.client.name(), config.scope.flag())
}

fn has_entry(configs: &[Config]) -> bool {
    configs.iter().filter_map(Config::own).any(|own| own.is_sealpoint())
}

fn remove_entry(configs: &[Config]) -> Done<bool> {
    let mut removed = false;
    for config in configs {
        let mut config = config.read_again()?;
        if let Some(own) = config.own().filter(|own| own.is_sealpoint()) {
            config.remove(&own.place)?;
            removed |= config.save()?;
        }
    }
    Ok(removed)
}

fn secrets(one: &Return) -> Vec<String> {
    one.adoption.iter().flat_map(Adoption::secrets).map(|name| name.to_string()).collect()
}

fn show(config: &Config, returns: &[Return], leaves: bool) {
    let (title, file) = (config.client.title(), config.path.display());
    output::line(match returns {
        [] => format!("No server was adopted from {file}."),
        _ => format!("The plan for {file}:"),
    });
    for one in returns {
        let (name, action) = (one.name(), &one.action);
        output::line(match &one.state {
            State::Failed(reason) => format!("  {name} can't go back: {reason}."),
            State::Present => format!("  {name} is there already, and is left as it is"),
            _ if one.rebuilt => format!("  {name} is rebuilt from the action {action}"),
            _ => format!("  {name} goes back as it was before it became the action {action}"),
        });
        if one.state == State::Planned {
            let tokens =
                secrets(one).into_iter().map(|it| format!("with the current value of {it}"));
            output::lines(tokens.chain(one.notes.clone()).map(|line| format!("    {line}")));
        }
    }
    let planned = || returns.iter().filter(|one| one.state == State::Planned);
    if planned().any(|one| one.rebuilt) {
        output::line(
            "No record says that a rebuilt server came from this file; --action NAME chooses.",
        );
        output::line("It lacks its first name, its timeouts and fields such as autoApprove.");
    }
    if planned().any(|one| !secrets(one).is_empty()) {
        output::line("The tokens will be in the file in plain text, where agents can read them.");
    }
    if planned().next().is_some() {
        output::line("Sealpoint's rules, cards and log won't apply to these servers.");
    }
    if leaves {
        output::line(format!(
            "Sealpoint then leaves the file, so {title} loses all other actions."
        ));
    }
}

fn warn_if_exposed(config: &Config, returns: &[Return]) {
    let got_token = |one: &Return| {
        one.config.path == config.path && one.state == State::Restored && !secrets(one).is_empty()
    };
    if !returns.iter().any(got_token) {
        return;
    }
    let file = config.path.display();
    // Some file systems ignore a change of mode.
    if config.path.metadata().is_ok_and(|meta| meta.permissions().mode() & 0o077 != 0) {
        output::warn(&format!("other users can read the tokens in {file}; run chmod 600 on it"));
    }
    if config.scope == Scope::Project {
        output::warn(&format!("{file} now holds tokens; keep it out of git"));
    }
}

fn outcome(config: &Config, returns: &[Return], removed: bool, has_entry: bool) -> Vec<String> {
    let (title, file) = (config.client.title(), config.path.display());
    let mut lines = Vec::new();
    for one in returns {
        match &one.state {
            State::Restored => lines.push(format!("Restored {}.", one.name())),
            State::Failed(why) => lines.push(format!("{} was not restored: {why}.", one.name())),
            State::Planned | State::Present => {}
        }
    }
    if removed {
        lines.push(format!("Removed Sealpoint from {file}. Restart {title}."));
    } else if has_entry {
        lines.push(format!(
            "Sealpoint stays in the file; `{} --remove` takes it out.",
            command(config)
        ));
    }
    if returns.iter().any(|one| one.state == State::Restored) {
        let how = "`sp action rm` and `sp secret rm` remove them";
        lines.push(format!("The actions and secrets stay in the vault; {how}."));
    }
    lines
}

/// Says which adopted servers this run does not cover, so that none is deleted with the home.
fn elsewhere(
    configs: &[Config],
    owner: &Owner,
    records: &[Adoption],
    returns: &[Return],
) -> Vec<String> {
    let others = records.iter().filter(|it| restore::config_of(configs, it).is_none());
    let mut lines: Vec<_> = others
        .map(|it| format!("The action {} was adopted from {} ({}).", it.action, it.file, it.client))
        .collect();
    for action in owner.vault.actions.values().filter(|action| restore::seems_adopted(action)) {
        let name = &action.name;
        if !records.iter().any(|it| it.action == *name)
            && !returns.iter().any(|it| it.action == *name)
        {
            lines.push(format!("If {name} was adopted from this file, add --action {name}."));
        }
    }
    lines
}

fn as_json(one: &Return) -> Value {
    let (state, reason) = match &one.state {
        State::Planned => ("planned", None),
        State::Restored => ("restored", None),
        State::Present => ("present", None),
        State::Failed(reason) => ("failed", Some(reason)),
    };
    json!({
        "name": one.name(),
        "file": one.config.path.to_string_lossy(),
        "state": state,
        "reason": reason,
        "action": one.action,
        "secrets": secrets(one),
        "rebuilt": one.rebuilt,
        "notes": one.notes,
    })
}

//! `sp action add PRESET`, `sp action upgrade` and `sp action presets`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use sealpoint_blueprint::preset;
use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::text::listed;
use serde_json::json;

use super::http::{self, certificates_in};
use super::policy::{self, PolicyFlags};
use super::secrets::missing_secrets;
use super::stored;
use crate::{Context, Done, Owner, output, secret};

#[derive(clap::Args, Default, PartialEq)]
pub struct PresetFlags {
    /// A ready-made action; see `sp action presets`
    #[arg(value_parser = PossibleValuesParser::new(preset::names()))]
    preset: Option<String>,
    /// Another name for the preset's action, as for a second account
    #[arg(long)]
    name: Option<ActionName>,
    /// The name of the secret that holds its token, instead of the preset's own
    #[arg(long, value_name = "NAME")]
    secret: Option<SecretName>,
    /// The address of a server of your own, as in https://git.example.com
    #[arg(long, value_name = "BASE")]
    url: Option<String>,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl PresetFlags {
    pub fn add(self, cx: &Context) -> Done {
        let preset = preset::named(&self.preset.ok_or_else(|| {
            usage!("name a preset (see `sp action presets`), or one of http, ssh and mcp")
        })?)?;
        let preset = preset.at(self.url.as_deref())?;
        let ([action], [(own_secret, hint)]) = (&preset.actions[..], &preset.secrets[..]) else {
            return Err(usage!("this preset is not one action with one secret"));
        };
        let mut action = action.clone();
        let secret = self.secret.unwrap_or_else(|| own_secret.clone());
        action.name = self.name.unwrap_or(action.name);
        if let Target::Http(target) = &mut action.target {
            target.auth.iter_mut().for_each(|auth| auth.secret = Some(secret.clone()));
            target.ca = self.ca.as_deref().map(certificates_in).transpose()?;
        }
        let unchanged = action.clone();
        self.policy.narrow(&mut action);
        action.check_definition()?;
        sealpoint_blueprint::rules::check(&action, Some(&unchanged))?;

        let (owner, name) = (Owner::prove(cx, "action add")?, action.name.clone());
        if owner.vault.actions.contains_key(&name) {
            return Err(refused!(
                "there is already an action {name}; change it with `sp action edit {name}`, or add \
                 another with --name"
            ));
        }
        let is_stored = owner.vault.has_secret(&secret);
        if !is_stored {
            secret::hint(&secret, hint);
        }
        let confirm = action.rules.confirm.clone();
        let mut changes = missing_secrets(&owner, action.secrets())?;
        changes.push(Change::AddAction(action.clone()));
        owner.change(changes)?;
        policy::warn_of_asking_pushes(&action);

        let source = if is_stored { "that the vault already had" } else { "now in the vault" };
        let said = format!("Added the action {name}, with the secret {secret} {source}.");
        let facts = json!({"ok": true, "name": name, "secret": secret, "confirm": confirm});
        output::done(cx, &said, facts)?;
        output::note(
            cx,
            format!("All but everyday calls will ask you; see `sp action show {name}`."),
        );
        let path = preset.example().unwrap_or("PATH");
        output::note(cx, format!("With the vault open, try `sp action test {name} {path}`."));
        Ok(())
    }
}

pub fn upgrade(cx: &Context, name: &ActionName) -> Done {
    let owner = Owner::prove(cx, "action upgrade")?;
    let old = stored(&owner.vault, name)?;
    let own = preset::of(old).ok_or_else(|| {
        refused!("the action {name} is from no preset; change it with `sp action edit {name}`")
    })?;
    let facts = |changed| json!({"ok": true, "name": name, "preset": own.name, "changed": changed});
    let Some(new) = preset::upgraded(old, &own) else {
        return output::done(cx, &format!("The action {name} is up to date."), facts(false));
    };
    new.check_definition()?;
    let changes = differences(old, &new);
    owner.change(vec![Change::ReplaceAction { old: Box::new(old.clone()), new: Box::new(new) }])?;
    let said = format!("Brought the action {name} up to date with the preset {}.", own.name);
    output::done(cx, &said, facts(true))?;
    changes.into_iter().for_each(|line| output::note(cx, line));
    Ok(())
}

/// The lines of `sp action show` that come, and the preset's that go. The owner's may spell out a secret.
fn differences(old: &Action, new: &Action) -> Vec<String> {
    let lines = |action: &Action| {
        let target = action.http().map(http::lines).unwrap_or_default();
        [target, policy::lines(action)].concat()
    };
    let (before, after) = (lines(old), lines(new));
    let gone =
        before.iter().filter(|it| !after.contains(it) && it.0 != "allow").map(|it| ('-', it));
    let come = after.iter().filter(|it| !before.contains(it)).map(|it| ('+', it));
    gone.chain(come).map(|(sign, (flag, value))| format!("{sign} {flag:<12}{value}")).collect()
}

pub fn list(cx: &Context) -> Done {
    let rows = preset::all().into_iter().map(|preset| {
        let secrets: Vec<_> = preset.secrets.iter().map(|(name, _)| name).collect();
        let needs_url = preset.needs_url();
        let urls = preset.actions.iter().flat_map(Action::places).filter(|_| !needs_url);
        let urls: Vec<_> = urls.collect();
        let fields = json!({
            "name": preset.name, "about": preset.about, "secrets": secrets, "urls": urls,
            "needs_url": needs_url,
            "rules": preset.actions.first().map(|action| &action.rules),
        });
        let about = preset.about + if needs_url { " (needs --url)" } else { "" };
        (fields, [preset.name, listed(secrets), about])
    });
    output::list(cx, ["PRESET", "SECRET", "ABOUT"], rows, "")?;
    output::notes(cx, ["", "Add one with `sp action add PRESET`."]);
    Ok(())
}

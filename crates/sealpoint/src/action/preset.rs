//! `sp action add PRESET` and `sp action presets`.

use clap::builder::PossibleValuesParser;
use sealpoint_blueprint::preset;
use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::text::listed;
use serde_json::json;

use super::policy::PolicyFlags;
use super::secrets::missing_secrets;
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
    #[command(flatten)]
    policy: PolicyFlags,
}

impl PresetFlags {
    pub fn add(self, cx: &Context) -> Done {
        let preset = preset::named(&self.preset.ok_or_else(|| {
            usage!("name a preset (see `sp action presets`), or one of http, ssh and mcp")
        })?)?;
        let ([action], [(own_secret, hint)]) = (&preset.actions[..], &preset.secrets[..]) else {
            return Err(usage!("this preset is not one action with one secret"));
        };
        let mut action = action.clone();
        let secret = self.secret.unwrap_or_else(|| own_secret.clone());
        action.name = self.name.unwrap_or(action.name);
        if let Target::Http(target) = &mut action.target {
            target.auth.iter_mut().for_each(|auth| auth.secret = Some(secret.clone()));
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
        let stored = owner.vault.has_secret(&secret);
        if !stored {
            secret::hint(&secret, hint);
        }
        let confirm = action.rules.confirm.clone();
        let mut changes = missing_secrets(&owner, action.secrets())?;
        changes.push(Change::AddAction(action));
        owner.change(changes)?;

        let source = if stored { "that the vault already had" } else { "now in the vault" };
        let said = format!("Added the action {name}, with the secret {secret} {source}.");
        let facts = json!({"ok": true, "name": name, "secret": secret, "confirm": confirm});
        output::done(cx, &said, facts)?;
        output::note(cx, format!("Destructive calls will ask you; see `sp action show {name}`."));
        let path = preset.example().unwrap_or("PATH");
        output::note(cx, format!("With the vault open, try `sp action test {name} {path}`."));
        Ok(())
    }
}

pub fn list(cx: &Context) -> Done {
    let rows = preset::all().into_iter().map(|preset| {
        let secrets: Vec<_> = preset.secrets.iter().map(|(name, _)| name).collect();
        let urls: Vec<_> = preset.actions.iter().flat_map(Action::places).collect();
        let fields = json!({
            "name": preset.name, "about": preset.about, "secrets": secrets, "urls": urls,
            "rules": preset.actions.first().map(|action| &action.rules),
        });
        (fields, [preset.name, listed(secrets), preset.about])
    });
    output::list(cx, ["PRESET", "SECRET", "ABOUT"], rows, "")?;
    output::notes(cx, ["", "Add one with `sp action add PRESET`."]);
    Ok(())
}

//! `sp secret`: stores, lists and removes secrets. Nothing here prints a value.

use sealpoint_core::change::Change;
use sealpoint_core::name::{ActionName, SecretName};
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output, prompt};

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret, from a hidden prompt or standard input
    Set {
        name: SecretName,
        /// Ask the owner at every use
        #[arg(long)]
        confirm: bool,
        /// Stop asking at every use (a new value alone keeps --confirm)
        #[arg(long, conflicts_with = "confirm")]
        no_confirm: bool,
        /// Taken only to be refused, since clap's own error would repeat it.
        #[arg(hide = true)]
        value: Vec<std::ffi::OsString>,
    },
    /// List the secrets by name, with the actions that use them
    List,
    /// Remove a secret; its actions fail until it is set again
    Rm { name: SecretName },
}

impl SecretCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Set { value, .. } if !value.is_empty() => Err(Failure::usage(
                "a value is never taken from the arguments, which other programs can read; leave \
                 it out to be asked, or pipe it in",
            )),
            Self::Set { name, confirm, no_confirm, .. } => {
                set(cx, &name, (confirm || no_confirm).then_some(confirm))
            }
            Self::List => list(cx),
            Self::Rm { name } => remove(cx, &name),
        }
    }
}

fn set(cx: &Context, name: &SecretName, confirm: Option<bool>) -> Done {
    let owner = Owner::prove(cx, "secret set")?;
    let value = prompt::secret_value(name)?;
    link::change(cx, &owner.key, vec![Change::SetSecret { name: name.clone(), value, confirm }])?;
    let confirm = confirm.unwrap_or(owner.vault.confirms(name));
    let verb = if owner.vault.has_secret(name) { "Replaced" } else { "Stored" };
    let asks = if confirm { " Every use will ask you." } else { "" };
    let said = format!("{verb} the secret {name}.{asks}");
    output::done(cx, &said, json!({"ok": true, "name": name, "confirm": confirm}));
    Ok(())
}

fn list(cx: &Context) -> Done {
    let secrets = Owner::prove(cx, "secret list")?.vault.secrets();
    if cx.json {
        secrets.iter().for_each(output::json);
    } else if secrets.is_empty() {
        output::line("No secrets yet. Store one with `sp secret set NAME`.");
    } else {
        let rows = secrets.iter().map(|secret| {
            vec![
                secret.name.to_string(),
                if secret.confirm { "yes" } else { "no" }.to_owned(),
                format!("{:.0}", secret.updated.0),
                listed(&secret.actions),
            ]
        });
        output::table(&["NAME", "CONFIRM", "UPDATED", "ACTIONS"], rows.collect());
    }
    Ok(())
}

fn remove(cx: &Context, name: &SecretName) -> Done {
    let owner = Owner::prove(cx, "secret rm")?;
    link::change(cx, &owner.key, vec![Change::RemoveSecret(name.clone())])?;
    let removed = owner.vault.secrets().into_iter().find(|secret| secret.name == *name);
    let actions = removed.map(|secret| secret.actions).unwrap_or_default();
    let mut said = format!("Removed the secret {name}.");
    if !actions.is_empty() {
        said += &format!(" Until it is set again, these actions fail: {}.", listed(&actions));
    }
    output::done(cx, &said, json!({"ok": true, "name": name, "actions": actions}));
    Ok(())
}

fn listed(actions: &[ActionName]) -> String {
    actions.iter().map(ActionName::as_str).collect::<Vec<_>>().join(", ")
}

//! `sp secret`: stores, imports, lists and removes secrets. Nothing here prints a value.

pub mod dotenv;
mod import;
mod json_file;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use sealpoint_actions::ssh::key::Login;
use sealpoint_core::action::Target;
use sealpoint_core::change::Change;
use sealpoint_core::name::SecretName;
use sealpoint_core::text;
use sealpoint_core::text::listed;
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output, prompt, ssh_key};

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret, from a hidden prompt or standard input
    Set {
        name: SecretName,
        /// Ask the owner at every use
        #[arg(long)]
        confirm: bool,
        /// Need a passkey's touch at every use
        #[arg(long)]
        verify: bool,
        /// Stop asking at every use (a new value alone keeps --confirm and --verify)
        #[arg(long, conflicts_with_all = ["confirm", "verify"])]
        no_confirm: bool,
        /// For an SSH key with a passphrase of its own: the file that holds it
        #[arg(long, value_name = "FILE")]
        key_passphrase_file: Option<PathBuf>,
        /// Taken only to be refused, since clap's own error would repeat it.
        #[arg(hide = true)]
        value: Vec<std::ffi::OsString>,
    },
    /// Store each key of a .env or JSON file as a secret; all of them or none
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Ask the owner at every use of each
        #[arg(long)]
        confirm: bool,
    },
    /// Make a key inside the vault, and print its public half
    Generate {
        name: SecretName,
        /// An Ed25519 key for SSH
        #[arg(long, required = true)]
        ssh: bool,
        /// Ask the owner at every use
        #[arg(long)]
        confirm: bool,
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
            Self::Set { name, confirm, verify, no_confirm, key_passphrase_file, .. } => set(
                cx,
                &name,
                (confirm || no_confirm).then_some(confirm),
                verify,
                key_passphrase_file.as_deref(),
            ),
            Self::Generate { name, confirm, .. } => generate(cx, name, confirm),
            Self::Import { file, confirm } => import::run(cx, &file, confirm),
            Self::List => list(cx),
            Self::Rm { name } => remove(cx, &name),
        }
    }
}

fn set(
    cx: &Context,
    name: &SecretName,
    confirm: Option<bool>,
    verify: bool,
    key_passphrase_file: Option<&Path>,
) -> Done {
    let owner = Owner::prove(cx, "secret set")?;
    // The vault would refuse too, but only after the value was typed.
    if verify && owner.vault.passkeys().is_empty() {
        return Err(Failure::refused("--verify needs a passkey; enrol one in `sp console` first"));
    }
    let mut value = prompt::secret_value(name)?;
    if key_passphrase_file.is_some() || is_for_ssh(&owner, name) {
        value = ssh_key::usable(name, value, key_passphrase_file)?;
    }
    let mut changes = vec![Change::SetSecret { name: name.clone(), value, confirm }];
    changes.extend(verify.then(|| Change::MarkSecret { name: name.clone(), verify }));
    link::change(cx, &owner.key, changes)?;
    let verify = verify || owner.vault.verifies(name) && confirm != Some(false);
    let confirm = verify || confirm.unwrap_or(owner.vault.confirms(name));
    let verb = if owner.vault.has_secret(name) { "Replaced" } else { "Stored" };
    let asks = match (confirm, verify) {
        (_, true) => " Every use will need your passkey.",
        (true, false) => " Every use will ask you.",
        (false, false) => "",
    };
    let said = format!("{verb} the secret {name}.{asks}");
    output::done(
        cx,
        &said,
        json!({"ok": true, "name": name, "confirm": confirm, "verify": verify}),
    );
    Ok(())
}

fn generate(cx: &Context, name: SecretName, confirm: bool) -> Done {
    let owner = Owner::prove(cx, "secret generate")?;
    if owner.vault.has_secret(&name) {
        return Err(Failure::refused(format!(
            "there is a secret {name} already; choose another name"
        )));
    }
    let key = Login::generate(&format!("sealpoint:{name}"));
    let (value, public) =
        (key.stored().map_err(Failure::refused)?, key.public_line().unwrap_or_default());
    let change = Change::SetSecret { name: name.clone(), value, confirm: Some(confirm) };
    link::change(cx, &owner.key, vec![change])?;
    // Alone on standard output, so that it can be piped into an authorized_keys file.
    output::done(cx, &public, json!({"ok": true, "name": name, "public_key": public}));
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
                match (secret.confirm, secret.verify) {
                    (_, true) => "passkey",
                    (true, false) => "yes",
                    (false, false) => "no",
                }
                .to_owned(),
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

/// Says where to get a secret, just before the prompt for its value.
pub fn hint(name: &SecretName, about: &str) {
    if !about.is_empty() && io::stdin().is_terminal() {
        let _ = writeln!(io::stderr(), "{name}: {}", text::line(about));
    }
}

fn is_for_ssh(owner: &Owner, name: &SecretName) -> bool {
    let mut targets = owner.vault.actions().values().map(|action| &action.target);
    targets.any(|target| matches!(target, Target::Ssh(ssh) if ssh.secret == *name))
}

//! `sp secret`: stores, imports, lists, rolls back and removes secrets. Nothing here prints a value.

pub mod import;
mod json_file;
mod set;
mod source;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use sealpoint_actions::ssh::key::Login;
use sealpoint_core::action::Target;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::SecretName;
use sealpoint_core::secret::SecretFacts;
use sealpoint_core::text::{clip, listed};
use sealpoint_core::time::Time;
use serde_json::json;

use crate::{Context, Done, Failure, Owner, output};

/// Of a reference or a command in the table. `--json` has all of it.
const SOURCE_CHARS: usize = 48;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret, from a hidden prompt or standard input, or say where to fetch it
    Set(set::Set),
    /// Bring back a secret's value before the last
    Rollback { name: SecretName },
    /// Show why a secret could not be fetched from its manager
    Why { name: SecretName },
    /// Store each key of a .env or JSON file as a secret; all of them or none
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Ask the owner at every use of each
        #[arg(long)]
        confirm: bool,
        /// Overwrite the secrets that are stored with another value
        #[arg(long)]
        replace: bool,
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
    /// List the secrets by name, with their expiry, last use, source, actions and targets
    List,
    /// Destroy a secret's values; its actions fail until it is set again, and its marks stay
    Rm { name: SecretName },
}

impl SecretCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Set(set) => set.run(cx),
            Self::Rollback { name } => set::roll_back(cx, &name),
            Self::Why { name } => source::why(cx, &name),
            Self::Generate { name, confirm, .. } => generate(cx, name, confirm),
            Self::Import { file, confirm, replace } => import::run(cx, &file, confirm, replace),
            Self::List => list(cx),
            Self::Rm { name } => remove(cx, &name),
        }
    }
}

fn generate(cx: &Context, name: SecretName, confirm: bool) -> Done {
    let owner = Owner::prove(cx, "secret generate")?;
    if owner.vault.has_secret(&name) {
        return Err(refused!("there is a secret {name} already; choose another name"));
    }
    let key = Login::generate(&format!("sealpoint:{name}"));
    let (value, public) =
        (key.stored().map_err(Failure::refused)?, key.public_line().unwrap_or_default());
    let change = Change::SetSecret { name: name.clone(), value, confirm: confirm.then_some(true) };
    // Alone on standard output, so that it can be piped into an authorized_keys file.
    let shown = (&*public, json!({"name": name, "public_key": public}));
    let store = || owner.change(vec![change]);
    output::once(cx, "the public key", shown, store, |_| json!({}))
}

/// The inventory, with each secret's last use from the log.
pub fn with_uses(cx: &Context, owner: &Owner) -> Done<Inventory> {
    let mut inventory = owner.client.inventory()?;
    if cx.is_remote() {
        // The server has filled them in.
        return Ok(inventory);
    }
    let key = cx.home.audit_keys(owner.key()?)?.journal_key();
    match cx.home.journals().and_then(|it| sealpoint_audit::uses::of_all(&it, &key, None)) {
        Ok(uses) => uses.fill(&mut inventory),
        Err(why) => output::warn(&format!("the last uses are unknown: {why}; see sp audit verify")),
    }
    Ok(inventory)
}

fn list(cx: &Context) -> Done {
    let secrets = with_uses(cx, &Owner::prove(cx, "secret list")?)?.secrets;
    let rows = secrets.iter().map(|secret| {
        let confirm = match (secret.confirm, secret.verify) {
            (_, true) => "passkey",
            (true, false) => "yes",
            (false, false) => "no",
        };
        let second = |time: Time| format!("{:.0}", time.0);
        let cells = [
            secret.name.to_string(),
            confirm.into(),
            second(secret.updated),
            expires(secret),
            secret.last_use(second),
            secret.source.as_ref().map_or_else(|| "stored".into(), |it| clip(it, SOURCE_CHARS)),
            listed(&secret.actions),
            listed(&secret.targets),
        ];
        (secret, cells)
    });
    let headings =
        ["NAME", "CONFIRM", "UPDATED", "EXPIRES", "LAST USED", "SOURCE", "ACTIONS", "TARGETS"];
    output::list(cx, headings, rows, "No secrets yet. Store one with `sp secret set NAME`.")
}

fn expires(secret: &SecretFacts) -> String {
    let Some(end) = secret.expires else { return "-".into() };
    let certificate = secret.expires_with.as_ref().map(|it| format!("certificate of {it}"));
    let notes = listed(secret.time_left(Time::now()).into_iter().chain(certificate));
    let day = end.0.strftime("%F");
    if notes.is_empty() { day.to_string() } else { format!("{day} ({notes})") }
}

fn remove(cx: &Context, name: &SecretName) -> Done {
    let owner = Owner::prove(cx, "secret rm")?;
    owner.change(vec![Change::RemoveSecret(name.clone())])?;
    let actions = owner.vault.binding(name).actions;
    let mut said = format!("Removed the secret {name}.");
    if !actions.is_empty() {
        said += &format!(" Until it is set again, these actions fail: {}.", listed(&actions));
    }
    if owner.vault.marks(name).confirm {
        said += " A new value under this name will ask you too.";
    }
    output::done(cx, &said, json!({"ok": true, "name": name, "actions": actions}))
}

/// Says where to get a secret, just before the prompt for its value.
pub fn hint(name: &SecretName, about: &str) {
    if !about.is_empty() && io::stdin().is_terminal() {
        output::say(&format!("{name}: {about}"));
    }
}

fn is_for_ssh(owner: &Owner, name: &SecretName) -> bool {
    let mut targets = owner.vault.actions.values().map(|action| &action.target);
    targets.any(|target| matches!(target, Target::Ssh(ssh) if ssh.secret == *name))
}

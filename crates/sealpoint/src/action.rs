//! `sp action`: adds, lists, shows, edits and removes actions.

mod add;
mod callback;
mod edit;
mod http;
mod login;
mod mcp;
mod policy;
mod preset;
mod refresh;
mod secrets;
mod show;
mod ssh;
mod trial;

use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::ActionName;
use serde_json::json;

use self::add::Addition;
use self::edit::Edit;
use self::login::Login;
use self::refresh::Refresh;
pub use self::ssh::refuse_revoked_keys;
use self::trial::Trial;
use crate::{Context, Done, Owner, output};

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
    /// Bring an action up to date with its preset; its secret, URLs and your own rules stay
    Upgrade { name: ActionName },
    /// Remove an action; its secrets stay
    Rm { name: ActionName },
    /// Make one real call on an action; the vault must be open
    Test(Trial),
    /// Show how an MCP server's tools have changed, and accept that; the vault must be open
    Refresh(Refresh),
    /// Log in to an MCP server that has --oauth; the vault must be open
    Login(Login),
}

impl ActionCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Add(addition) => addition.run(cx),
            Self::Presets => preset::list(cx),
            Self::List => show::list(cx),
            Self::Show { name } => show::show(cx, &name),
            Self::Edit(command) => edit::edit(cx, *command),
            Self::Upgrade { name } => preset::upgrade(cx, &name),
            Self::Rm { name } => remove(cx, &name),
            Self::Test(trial) => trial.run(cx),
            Self::Refresh(refresh) => refresh.run(cx),
            Self::Login(login) => login.run(cx),
        }
    }
}

fn remove(cx: &Context, name: &ActionName) -> Done {
    let owner = Owner::prove(cx, "action rm")?;
    stored(&owner.vault, name)?;
    owner.change(vec![Change::RemoveAction(name.clone())])?;
    output::done(cx, &format!("Removed the action {name}."), json!({"ok": true, "name": name}))
}

pub fn stored<'a>(vault: &'a Inventory, name: &ActionName) -> Done<&'a Action> {
    let missing = || refused!("there is no action {name}; see `sp action list`");
    vault.actions.get(name).map(AsRef::as_ref).ok_or_else(missing)
}

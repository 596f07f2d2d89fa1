//! Turns one revision of the vault into the next, or says why the changes can't be made.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::limits::{CATALOG_BYTES, KIB, MIB, RECORDED_CHANGES, SECRET_BYTES};
use sealpoint_core::name::{ActionName, Invalid, SecretName};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::time::Time;
use sealpoint_core::{mcp, ssh};

use crate::secrets::{StoredSecret, secret_place};
use crate::{Vault, VaultError};

impl Vault {
    /// The next revision, with all of `changes` made in order.
    pub fn changed(&self, changes: &[Change]) -> Result<Self, VaultError> {
        let mut next = self.clone();
        let mut made =
            changes.iter().map(|change| next.apply(change)).collect::<Result<Vec<_>, _>>()?;
        next.check_actions(changes)?;
        next.check_passkeys()?;
        if serde_json::json!(mcp::catalog(next.actions())).to_string().len() > CATALOG_BYTES {
            let most = CATALOG_BYTES / MIB;
            return invalid(format!(
                "all upstream tools together would take more than {most} MiB; remove a server"
            ));
        }
        if let Some(more @ 1..) = made.len().checked_sub(RECORDED_CHANGES) {
            made.truncate(RECORDED_CHANGES);
            made.push(format!("and {more} more"));
        }
        Ok(next.succeeding(self.revision(), made))
    }

    /// The same contents as the revision after `revision`, made by `changes`.
    pub fn succeeding(mut self, revision: u64, changes: Vec<String>) -> Self {
        Arc::make_mut(&mut self.header).revision = revision.saturating_add(1);
        Arc::make_mut(&mut self.body).changes = changes;
        self
    }

    /// Makes one change and describes it for the log.
    fn apply(&mut self, change: &Change) -> Result<String, VaultError> {
        match change {
            Change::SetSecret { name, value, confirm } => self.set_secret(name, value, *confirm),
            Change::NewSecret { name, .. } if self.has_secret(name) => {
                invalid(format!("there is a secret {name} already, so nothing was stored"))
            }
            Change::NewSecret { name, value } => self.set_secret(name, value, None),
            // Taking a credential away must always work. Its actions fail until it is set again.
            Change::RemoveSecret(name) => {
                match Arc::make_mut(&mut self.body).secrets.remove(name) {
                    Some(_) => Ok(format!("remove secret {name}")),
                    None => invalid(format!("there is no secret {name}; see `sp secret list`")),
                }
            }
            Change::AddAction(action) => {
                self.add_action(action)?;
                Ok(format!("add action {}", action.name))
            }
            Change::ReplaceAction { old, new } => {
                if *self.remove_action(&old.name)? != **old {
                    let name = &old.name;
                    return invalid(format!("the action {name} changed meanwhile; edit it again"));
                }
                self.add_action(new)?;
                self.review_login(old);
                Ok(format!("edit action {}", new.name))
            }
            Change::RemoveAction(name) => {
                let removed = self.remove_action(name)?;
                self.review_login(&removed);
                Ok(format!("remove action {name}"))
            }
            Change::SetLogin { action, value, renewal } => self.set_login(action, value, *renewal),
            Change::Configure { key, value } => {
                let settings = &mut Arc::make_mut(&mut self.body).settings;
                settings.set(key, value)?;
                Ok(format!("set {key} to {}", settings.get(key)?))
            }
            Change::MarkSecret { name, verify } => self.mark_secret(name, *verify),
            Change::Trust(program) => self.trust(program),
            Change::Distrust(path) => self.distrust(path),
            Change::AddPasskey(passkey) => self.add_passkey(passkey),
            Change::RemovePasskey(name) => self.remove_passkey(name),
        }
    }

    fn set_secret(
        &mut self,
        name: &SecretName,
        value: &SecretValue,
        confirm: Option<bool>,
    ) -> Result<String, VaultError> {
        if !(1..=SECRET_BYTES).contains(&value.expose().len()) {
            let most = SECRET_BYTES / KIB;
            return invalid(format!("the value of {name} must be 1 byte to {most} KiB long"));
        }
        let now = Time::now();
        let old = self.body.secrets.get(name);
        let new = StoredSecret {
            value: self.keys.values.seal(&secret_place(name), value.expose())?,
            confirm: confirm.unwrap_or(old.is_some_and(|old| old.confirm)),
            verify: self.verifies(name) && confirm != Some(false),
            created: old.map_or(now, |old| old.created),
            updated: now,
        };
        let made = format!("set secret {name}{}", if new.confirm { " (confirm)" } else { "" });
        Arc::make_mut(&mut self.body).secrets.insert(name.clone(), new);
        Ok(made)
    }

    fn add_action(&mut self, action: &Action) -> Result<(), VaultError> {
        let name = &action.name;
        if self.actions().contains_key(name) {
            return invalid(format!(
                "the action {name} exists; change it with `sp action edit {name}`, or choose \
                 another name"
            ));
        }
        Arc::make_mut(&mut self.body).actions.insert(name.clone(), Arc::new(action.clone()));
        Ok(())
    }

    fn remove_action(&mut self, name: &ActionName) -> Result<Arc<Action>, Invalid> {
        let removed = Arc::make_mut(&mut self.body).actions.remove(name);
        removed.ok_or_else(|| Invalid(format!("there is no action {name}; see `sp action list`")))
    }

    /// Checks each action that `changes` wrote or gave a new value, with its secrets in place.
    fn check_actions(&self, changes: &[Change]) -> Result<(), VaultError> {
        let (mut written, mut set) = (BTreeSet::new(), BTreeSet::new());
        for change in changes {
            match change {
                Change::AddAction(action) => written.insert(&action.name),
                Change::ReplaceAction { new, .. } => written.insert(&new.name),
                Change::SetSecret { name, .. } | Change::NewSecret { name, .. } => set.insert(name),
                _ => continue,
            };
        }
        for (name, action) in self.actions() {
            ssh::request::jumps(action, self.actions())?;
            let secrets = action.secrets();
            // An action that lost two secrets gets them back one at a time.
            let renewed = secrets.iter().any(|secret| set.contains(secret))
                && secrets.iter().all(|secret| self.has_secret(secret));
            if renewed || written.contains(name) {
                action.check(&self.reveal(&secrets)?)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn invalid<T>(why: String) -> Result<T, VaultError> {
    Err(Invalid(why).into())
}

//! Turns one revision of the vault into the next, or says why the changes can't be made.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::limits::{CATALOG_BYTES, MIB, RECORDED_CHANGES, RECORDED_FIELDS};
use sealpoint_core::name::{ActionName, Invalid};
use sealpoint_core::time::Time;
use sealpoint_core::{action_changes, mcp, ssh};

use crate::{Vault, VaultError};

/// A change that was made, in words for the log.
pub(crate) type Made = Result<String, VaultError>;

impl Vault {
    /// The next revision, with all of `changes` made in order.
    pub fn changed(&self, changes: &[Change]) -> Result<Self, VaultError> {
        let mut next = self.clone();
        let mut made =
            changes.iter().map(|change| next.apply(change)).collect::<Result<Vec<_>, _>>()?;
        ssh::jump::close(&mut next.body_mut().actions);
        next.tidy_secrets();
        made.dedup();
        next.check_sources(changes)?;
        next.check_actions(changes)?;
        next.check_passkeys()?;
        next.check_sign_in(self, changes)?;
        if next.settings().notify_url != self.settings().notify_url {
            next.filled_notify_url()?;
        }
        if serde_json::json!(mcp::catalog(next.actions(), next.profiles())).to_string().len()
            > CATALOG_BYTES
        {
            let most = CATALOG_BYTES / MIB;
            return invalid(format!(
                "all upstream tools together would take more than {most} MiB; remove a server"
            ));
        }
        if let Some(more @ 1..) = made.len().checked_sub(RECORDED_CHANGES) {
            made.truncate(RECORDED_CHANGES);
            made.push(format!("and {more} more"));
        }
        made.extend(self.changed_fields(&next));
        Ok(next.succeeding(self.revision(), made))
    }

    /// What `next` has changed in each action and profile, without the secrets of either revision.
    fn changed_fields(&self, next: &Self) -> Vec<String> {
        let masks = std::cell::LazyCell::new(|| (self.mask(), next.mask()));
        let mask = |text: &str| masks.1.text(&masks.0.text(text));
        let mut lines = Vec::new();
        for (name, new) in next.actions() {
            let old = self.actions().get(name);
            if old != Some(new) {
                lines.extend(action_changes::lines(name.as_str(), old, new, mask));
            }
        }
        for (name, new) in next.profiles() {
            let old = self.profiles().get(name);
            if old != Some(new) {
                lines.extend(action_changes::lines(&format!("profile {name}"), old, new, mask));
            }
        }
        if let Some(more @ 1..) = lines.len().checked_sub(RECORDED_FIELDS) {
            lines.truncate(RECORDED_FIELDS);
            lines.push(format!("and {more} more lines"));
        }
        lines
    }

    /// The same contents as the revision after `revision`, made by `changes`.
    pub fn succeeding(mut self, revision: u64, changes: Vec<String>) -> Self {
        Arc::make_mut(&mut self.header).revision = revision.saturating_add(1);
        self.body_mut().changes = changes;
        self
    }

    /// Makes one change and describes it for the log.
    fn apply(&mut self, change: &Change) -> Made {
        match change {
            Change::SetSecret { name, value, .. } | Change::NewSecret { name, value }
                if value.is_blank() =>
            {
                invalid(format!(
                    "the value of {name} is empty or only white space, so nothing was stored"
                ))
            }
            Change::SetSecret { name, value, confirm } => self.set_secret(name, value, *confirm),
            Change::NewSecret { name, .. } if self.has_secret(name) => {
                invalid(format!("there is a secret {name} already, so nothing was stored"))
            }
            Change::NewSecret { name, value } => self.set_secret(name, value, None),
            Change::SetSource { name, fetch, confirm } => self.set_source(name, fetch, *confirm),
            Change::SetExpiry { name, expires } => self.set_expiry(name, *expires),
            Change::SetConfirm { name, confirm } => self.set_confirm(name, *confirm),
            Change::RemoveSecret(name) => self.remove_secret(name),
            Change::RollBackSecret(name) => self.roll_back_secret(name),
            Change::MarkUnproved { name, action } => self.mark_unproved(name, action),
            Change::ConfirmTargets { name, targets } => self.confirm_targets(name, targets),
            Change::AddAction(action) => self.add_action(action),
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
                self.body_mut().tokens.remove(name);
                self.body_mut().adoptions.retain(|adoption| adoption.action != *name);
                Ok(format!("remove action {name}"))
            }
            Change::SetProfile { old, new } => self.set_profile(old.as_deref(), new),
            Change::RemoveProfile(name) => self.remove_profile(name),
            Change::Adopt(adoption) => self.adopt(adoption),
            Change::SetLogin { action, value, renewal } => self.set_login(action, value, *renewal),
            Change::RememberToken { action, value } => self.remember_token(action, value),
            Change::Configure { key, value } => {
                let settings = &mut self.body_mut().settings;
                settings.set(key, value)?;
                Ok(format!("set {key} to {}", settings.shown(key)?))
            }
            Change::MarkSecret { name, verify } => self.mark_secret(name, *verify),
            Change::Trust(program) => self.trust(program),
            Change::Distrust(path) => self.distrust(path),
            Change::AddPasskey(passkey) => self.add_passkey(passkey),
            Change::RemovePasskey(name) => self.remove_passkey(name),
            Change::Team(change) => {
                let body = self.body_mut();
                Ok(Arc::make_mut(&mut body.team).apply(change, &body.profiles)?)
            }
            Change::AddReplica(replica) => Ok(self.roster_mut().add(replica)?),
            Change::RemoveReplica(id, removal) => Ok(self.roster_mut().remove(id, removal)?),
            Change::By(member) => match self.team().current(member, Time::now()) {
                Some(person) => Ok(format!("by {}", person.name)),
                None => invalid("your login has ended; ask for a new invitation".into()),
            },
        }
    }

    fn add_action(&mut self, action: &Action) -> Made {
        let name = &action.name;
        if self.actions().contains_key(name) {
            return invalid(format!(
                "the action {name} exists; change it with `sp action edit {name}`, or choose \
                 another name"
            ));
        }
        self.body_mut().actions.insert(name.clone(), Arc::new(action.clone()));
        Ok(format!("add action {name}"))
    }

    fn remove_action(&mut self, name: &ActionName) -> Result<Arc<Action>, Invalid> {
        let removed = self.body_mut().actions.remove(name);
        removed.ok_or_else(|| Invalid(format!("there is no action {name}; see `sp action list`")))
    }

    /// Checks each action that `changes` wrote or gave a new value, with its secrets in place.
    fn check_actions(&self, changes: &[Change]) -> Result<(), VaultError> {
        let (mut written, mut set) = (BTreeSet::new(), BTreeSet::new());
        for change in changes {
            match change {
                Change::AddAction(action) => written.insert(&action.name),
                Change::ReplaceAction { new, .. } => written.insert(&new.name),
                Change::SetSecret { name, .. }
                | Change::NewSecret { name, .. }
                | Change::RollBackSecret(name) => set.insert(name),
                _ => continue,
            };
        }
        for (name, action) in self.actions() {
            ssh::request::jumps(action, self.actions())?;
            let secrets = action.secrets();
            // An action that lost two secrets gets them back one at a time.
            let renewed = secrets.iter().any(|secret| set.contains(secret))
                && secrets.iter().all(|secret| self.has_secret(secret));
            if !renewed && !written.contains(name) {
                continue;
            }
            let held = secrets.iter().filter(|secret| !self.is_fetched(secret));
            let values = self.values(&held.cloned().collect())?;
            // Whether a fetched value fits shows only in a call, which then sends nothing.
            if values.len() == secrets.len() {
                action.check(&values)?;
            } else {
                action.check_definition()?;
            }
        }
        Ok(())
    }
}

pub(crate) fn invalid<T>(why: String) -> Result<T, VaultError> {
    Err(Invalid(why).into())
}

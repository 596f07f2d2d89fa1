//! Keeps a value that can't log in from becoming an SSH action's secret.

use sealpoint_actions::ssh::key::{KeyError, Login};
use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::name::SecretName;
use sealpoint_core::op::OpError;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_vault::Vault;

use crate::Engine;

/// Checks each new value that an SSH action will use once `changes` are made. The vault checks
/// values for the other kinds, and has no SSH library.
pub(super) fn check(vault: &Vault, changes: &[Change]) -> Result<(), OpError> {
    let mut actions: Vec<&Action> = vault.actions().values().map(AsRef::as_ref).collect();
    for change in changes {
        match change {
            Change::AddAction(new) => actions.push(new),
            Change::RemoveAction(name) => actions.retain(|action| action.name != *name),
            Change::ReplaceAction { old, new } => {
                actions.retain(|action| action.name != old.name);
                actions.push(new);
            }
            _ => {}
        }
    }
    let logs_in = |name: &SecretName| {
        actions.iter().any(|it| matches!(&it.target, Target::Ssh(ssh) if ssh.secret == *name))
    };
    for change in changes {
        if let Change::SetSecret { name, value, .. } | Change::NewSecret { name, value } = change
            && logs_in(name)
        {
            Login::read(value.expose(), None).map_err(|why| why.about(name))?;
        }
    }
    Ok(())
}

impl Engine {
    /// Returns false if the key's own passphrase is needed.
    pub(super) fn prepare_ssh_key(
        &self,
        vault: &Vault,
        key: &DataKey,
        name: SecretName,
        passphrase: Option<&Passphrase>,
    ) -> Result<bool, OpError> {
        for stored in vault.reveal_to_owner(key, &[name.clone()].into())?.into_values() {
            let value = match Login::usable(&stored, passphrase) {
                Err(KeyError::Protected) => return Ok(false),
                usable => usable.map_err(|why| why.about(&name))?,
            };
            if value != stored {
                self.change(
                    vault,
                    &[Change::SetSecret { name: name.clone(), value, confirm: None }],
                )?;
            }
        }
        Ok(true)
    }
}

//! Changes to the vault, and which of them a console may make on its own word.
//!
//! Anyone may be sitting at a console. So it sends no stored secret anywhere new, and widens no use
//! of one, without fresh proof of the owner.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::name::SecretName;
use sealpoint_core::secret::DataKey;
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::text::listed;
use sealpoint_vault::Vault;
use sealpoint_wire::owner::Reply;

use super::{Caller, Declined};

impl Caller<'_> {
    /// `touch` is a passkey's answer to this connection's challenge.
    pub(super) fn change(
        &mut self,
        key: Option<&DataKey>,
        touch: Option<&str>,
        mut changes: Vec<Change>,
    ) -> Result<Reply, Declined> {
        let (vault, _) = self.authority(key)?;
        if key.is_none() && changes.iter().any(Change::needs_passphrase) {
            return Err(Declined::refused(
                "that would stand in for a passkey's touch, so it takes the passphrase; use the command line",
            ));
        }
        if let Some(answer) = touch {
            self.check_touch(&vault, answer, None)?;
        } else if key.is_none() {
            match on_a_consoles_word(&vault, &changes) {
                Ok(marks) => changes.extend(marks),
                Err(what) => return Ok(Reply::NeedsProof(what)),
            }
        }
        self.gateway.change(&vault, &changes)?;
        Ok(Reply::Done)
    }
}

/// The marks that go with `changes`, or else what they would do that takes proof.
fn on_a_consoles_word(vault: &Vault, changes: &[Change]) -> Result<Vec<Change>, String> {
    let bound = vault.bindings();
    // Storing one fails if the name has been taken since, so its value is surely the console's own.
    let is_new = |name: &SecretName| {
        let stores =
            |change: &Change| matches!(change, Change::NewSecret { name: new, .. } if new == name);
        !vault.has_secret(name) && !bound.contains_key(name) && changes.iter().any(stores)
    };
    let mut marks = Vec::new();
    for change in changes {
        match change {
            Change::ConfirmTargets { name, targets } => {
                return Err(format!("The new value of {name} would go to {}.", listed(targets)));
            }
            Change::AddAction(action) if !matches!(action.target, Target::Http(_)) => {
                return Err(format!("Agents would reach {}.", listed(action.targets())));
            }
            Change::AddAction(action) if action.secrets().iter().all(is_new) => {
                let mark = |name| Change::MarkUnproved { name, action: action.name.clone() };
                marks.extend(action.secrets().into_iter().map(mark));
            }
            Change::AddAction(action) if !is_covered(vault, action) => {
                let (secrets, targets) = (listed(action.secrets()), listed(action.targets()));
                return Err(format!(
                    "The action {} would send {secrets} to {targets}.",
                    action.name
                ));
            }
            _ => {}
        }
    }
    Ok(marks)
}

/// Whether an action that the owner has proved allows all that `new` does.
fn is_covered(vault: &Vault, new: &Action) -> bool {
    let is_proved = |action: &Action| {
        action.secrets().iter().all(|secret| !vault.unproved(secret).contains(&action.name))
    };
    vault.settings().session_approval != SessionApproval::Verify
        && vault.actions().values().any(|action| action.covers(new) && is_proved(action))
}

//! What the owner can change in the vault. A list of changes takes effect whole or not at all.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::adoption::Adoption;
use crate::cluster::{Removal, Replica, ReplicaId};
use crate::name::{ActionName, ProfileName, SecretName};
use crate::passkey::Passkey;
use crate::profile::Profile;
use crate::redact::{holds_weak_password, is_redacted, is_setting};
use crate::secret::{SecretValue, exposed};
use crate::source::Fetch;
use crate::team::{Member, TeamChange};
use crate::text;
use crate::time::Time;
use crate::trust::Trusted;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    SetSecret {
        name: SecretName,
        #[serde(with = "exposed")]
        value: SecretValue,
        /// `None` keeps what an existing secret has.
        confirm: Option<bool>,
    },
    /// Fails if the name is taken.
    NewSecret {
        name: SecretName,
        #[serde(with = "exposed")]
        value: SecretValue,
    },
    /// As [`Self::SetSecret`], for a value that stays in a secret manager.
    SetSource {
        name: SecretName,
        fetch: Box<Fetch>,
        confirm: Option<bool>,
    },
    /// A reminder that belongs to the present value. It refuses no call.
    SetExpiry {
        name: SecretName,
        expires: Option<Time>,
    },
    /// Destroys its values. Its marks stay with the name.
    RemoveSecret(SecretName),
    /// Swaps the value with the one before it.
    RollBackSecret(SecretName),
    /// A console added `action` and this secret's value without proof of the owner. Whoever did that
    /// may be waiting for the owner to store a real value under that name, so the vault takes none
    /// until [`Self::ConfirmTargets`].
    MarkUnproved {
        name: SecretName,
        action: ActionName,
    },
    /// The owner has seen where the secret goes. Fails if the targets have changed since.
    ConfirmTargets {
        name: SecretName,
        targets: Vec<String>,
    },
    /// Fails if the name is taken.
    AddAction(Action),
    /// Fails unless the stored action is still `old`, so that two edits can't undo each other.
    ReplaceAction {
        old: Box<Action>,
        new: Box<Action>,
    },
    RemoveAction(ActionName),
    /// Fails unless the stored profile of that name is still `old`.
    SetProfile {
        old: Option<Box<Profile>>,
        new: Box<Profile>,
    },
    RemoveProfile(ProfileName),
    /// Remembers where an action came from, in place of any earlier record of that place.
    Adopt(Box<Adoption>),
    /// Fails unless the stored action still logs in as `action` does.
    SetLogin {
        action: Box<Action>,
        #[serde(with = "exposed")]
        value: SecretValue,
        /// Fails too if there is no login to replace.
        renewal: bool,
    },
    /// Keeps a token that was issued for an action, only so that it is redacted after a lock too.
    RememberToken {
        action: ActionName,
        #[serde(with = "exposed")]
        value: SecretValue,
    },
    Configure {
        key: String,
        value: String,
    },
    /// Whether each use of a stored secret asks the owner.
    SetConfirm {
        name: SecretName,
        confirm: bool,
    },
    /// Whether each use of a secret needs a passkey's touch.
    MarkSecret {
        name: SecretName,
        verify: bool,
    },
    /// Replaces an entry with the same path.
    Trust(Trusted),
    /// By [`Trusted::path`].
    Distrust(String),
    AddPasskey(Passkey),
    RemovePasskey(String),
    Team(TeamChange),
    AddReplica(Box<Replica>),
    RemoveReplica(ReplicaId, Removal),
    /// Names who makes the other changes. Fails if that person has been removed or reset meanwhile.
    By(Member),
}

/// A warning for the owner if `changes` store a value that won't be redacted from results.
pub fn unredacted(changes: &[Change]) -> Option<String> {
    let (mut plain, mut settings) = (BTreeSet::new(), BTreeSet::new());
    for change in changes {
        let (Change::SetSecret { name, value, .. } | Change::NewSecret { name, value }) = change
        else {
            continue;
        };
        if !is_redacted(value.expose()) || holds_weak_password(value.expose()) {
            plain.insert(name);
        } else if is_setting(name.as_str(), value.expose()) {
            settings.insert(name);
        }
    }
    let groups = [
        (plain, "too short or too common to redact: agents would see an echo"),
        (settings, "taken for a setting, and redacted only while an action uses it"),
    ];
    let warnings = groups.iter().filter(|(names, _)| !names.is_empty()).map(|(names, why)| {
        let verb = if names.len() == 1 { "is" } else { "are each" };
        format!("{} {verb} {why}", text::listed(names))
    });
    warnings.reduce(|first, second| format!("{first}; {second}"))
}

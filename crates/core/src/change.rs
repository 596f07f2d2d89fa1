//! What the owner can change in the vault. A list of changes takes effect whole or not at all.

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::name::{ActionName, SecretName};
use crate::passkey::Passkey;
use crate::secret::{SecretValue, exposed};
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
    RemoveSecret(SecretName),
    /// Fails if the name is taken.
    AddAction(Action),
    /// Fails unless the stored action is still `old`, so that two edits can't undo each other.
    ReplaceAction {
        old: Box<Action>,
        new: Box<Action>,
    },
    RemoveAction(ActionName),
    /// Fails unless the stored action still logs in as `action` does.
    SetLogin {
        action: Box<Action>,
        #[serde(with = "exposed")]
        value: SecretValue,
        /// Fails too if there is no login to replace.
        renewal: bool,
    },
    Configure {
        key: String,
        value: String,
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
}

impl Change {
    /// Whether a call on `action` would mean something else after this change.
    pub fn touches(&self, action: &Action) -> bool {
        match self {
            Self::SetSecret { name, .. }
            | Self::RemoveSecret(name)
            | Self::MarkSecret { name, .. } => action.secrets().contains(name),
            Self::ReplaceAction { old, .. } => old.name == action.name,
            Self::RemoveAction(name) => *name == action.name,
            // A rotated token is the same login, and must end no call and no server.
            Self::SetLogin { action: own, renewal, .. } => !renewal && own.name == action.name,
            Self::NewSecret { .. }
            | Self::AddAction(_)
            | Self::Configure { .. }
            | Self::Trust(_)
            | Self::Distrust(_)
            | Self::AddPasskey(_)
            | Self::RemovePasskey(_) => false,
        }
    }

    /// Whether it could stand in for a passkey's touch, and so is more than a console may do.
    pub fn needs_passphrase(&self) -> bool {
        match self {
            Self::Configure { .. }
            | Self::Trust(_)
            | Self::AddPasskey(_)
            | Self::RemovePasskey(_)
            | Self::ReplaceAction { .. }
            | Self::SetLogin { .. } => true,
            Self::MarkSecret { verify, .. } => !verify,
            Self::SetSecret { confirm, .. } => *confirm == Some(false),
            Self::NewSecret { .. }
            | Self::RemoveSecret(_)
            | Self::AddAction(_)
            | Self::RemoveAction(_)
            | Self::Distrust(_) => false,
        }
    }
}

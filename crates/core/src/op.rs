//! Every operation of the owner's, and who asks for one. [`crate::authorize`] says who may.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::Agent;
use crate::approvals::AnswerError;
use crate::change::Change;
use crate::grant::Terms;
use crate::id::{CardId, Epoch, GrantId, RunId, SessionId};
use crate::name::{ActionName, Invalid, ProfileName, SecretName};
use crate::profile::Scope;
use crate::record::Event;
use crate::secret::{DataKey, Passphrase, SecretValue, exposed};
use crate::team::{Member, TeamRole};

/// Who makes a call or asks for an operation.
#[derive(Clone, Debug)]
pub struct Principal {
    pub role: Role,
    pub connection: RunId,
    /// What the host knows of the program. Only a call needs it.
    pub program: Arc<Agent>,
}

/// What a principal has proved.
#[derive(Clone, Debug)]
pub enum Role {
    Agent,
    /// Has reached the owner's socket, as any program of the same user can.
    Anonymous,
    /// Has just verified themselves to a passkey, and is not signed in.
    Passkey,
    /// Signed in earlier, and may be unattended now.
    Console(Touch),
    /// Shows the data key, which only the passphrase or the recovery code unwraps.
    Owner(DataKey),
    /// One of a team's people, with the roles that they have now.
    Person {
        member: Member,
        roles: BTreeSet<TeamRole>,
        touch: Touch,
    },
}

impl Role {
    pub fn person(&self) -> Option<&Member> {
        match self {
            Self::Person { member, .. } => Some(member),
            _ => None,
        }
    }
}

/// The passkey's touch that came with a console's operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    None,
    /// It verified the owner.
    Identity,
    /// It was given for this card alone.
    Card(CardId),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Status,
    /// In a cluster, it returns once no replica can send.
    Lock,
    /// As `Lock`, and returns as soon as this replica can't.
    LockReplica,
    /// How often a lock was asked for, whether or not the vault was open.
    Locks,
    Stop,
    Cards,
    Card(CardId),
    Deny(CardId),
    /// As `Deny`, and the agent is told the reason.
    DenyWithReason {
        card: CardId,
        reason: String,
    },
    EndGrant(GrantId),
    Sessions,
    Revoke(SessionId),
    /// Which of these texts hold a stored secret, for a sandbox that must not show one.
    Recognize(Vec<String>),
    /// Journals a wrong passphrase that was given to this command.
    FailedUnlock {
        command: String,
    },
    /// Begins a passkey's ceremony: for this card, or else to verify the owner.
    Challenge(Option<CardId>),

    /// Gives the connection a console's rights and events. When it closes, the vault locks.
    OpenConsole,
    /// Likewise for the web console, whose rights end at the next lock or unlock instead.
    SignIn,
    /// Gives up a terminal console's rights, so that closing the connection no longer locks.
    Detach,
    /// Fails if more than `if_locks` locks were asked for, or if one comes meanwhile.
    Unlock {
        if_locks: Option<u64>,
    },
    Approve {
        card: CardId,
        scope: Scope,
        grant: Option<Terms>,
    },
    Query(Query),
    Change(Vec<Change>),
    /// Checks that a stored secret can log in over SSH. A key that has a passphrase of its own is
    /// stored again without it.
    PrepareSshKey {
        name: SecretName,
        passphrase: Option<Hidden<Passphrase>>,
    },
    /// Gives out the tokens of these adopted servers, once the log says that they go to `file`.
    Release {
        actions: Vec<ActionName>,
        file: String,
    },
    /// Puts the vault under the new data `key`, which `slots` wrap. `changes` are for the log.
    Rekey {
        key: Hidden<DataKey>,
        slots: Value,
        changes: Vec<String>,
        recovered: bool,
    },
    /// A call of the owner's own, stamped with the epoch that was open when they connected.
    Call {
        stamp: Option<Epoch>,
        tool: String,
        arguments: String,
        /// The owner's working folder, which stands for the project.
        #[serde(default)]
        folder: Option<String>,
    },

    /// Why the last fetch of this secret failed, with what its manager said.
    FetchFailure(SecretName),

    /// Sends a notice to the `notify-url`, and waits for the answer.
    TestNotice,

    /// Does nothing. A server asks for it before it reads the journals on a person's behalf.
    ReadJournal,
    /// Signs the log's rows so far.
    Checkpoint,
    /// Records a step that the owner's command is about to take.
    Record(Event),
    /// Signs a statement that the log's rows up to this one may be archived.
    Archive(u64),
    /// Records a break between the vault and the log, and leaves quarantine.
    Accept,
}

impl Op {
    pub fn only_reads(&self) -> bool {
        use Op::{Card, Cards, Locks, Query, Sessions, Status};
        matches!(self, Status | Locks | Cards | Card(_) | Sessions | Query(_) | Op::ReadJournal)
    }
}

/// An operation that only reads the vault. No answer holds a value from the vault's secrets.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// For showing: a stored secret that was typed into an action is masked.
    Inventory,
    /// For editing: the actions as they were typed.
    Definitions,
    /// Which of these values the vault holds under these names.
    Holds(Vec<(SecretName, Hidden<SecretValue>)>),
    /// Where adopted servers came from, and their entries without the tokens.
    Adoptions,
    Export,
    /// What applying this export would change.
    Plan {
        toml: String,
        prune: bool,
    },
    /// What the rules would make of this call. Nothing is sent or recorded.
    Check {
        tool: String,
        arguments: String,
        profile: Option<ProfileName>,
    },
}

/// A hidden value in a message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(serialize = "T: AsRef<[u8]>", deserialize = "T: From<crate::secret::Exposed>"))]
pub struct Hidden<T>(#[serde(with = "exposed")] pub T);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum OpError {
    #[error("{0}")]
    Refused(String),
    /// The request or a file was unusable.
    #[error("{0}")]
    Invalid(String),
    /// Nothing was changed: what this sentence describes takes fresh proof of the owner.
    #[error("{0} That takes your passphrase.")]
    NeedsProof(String),
    /// A new passphrase has ended this console's rights; for the web console, a lock or an unlock too.
    /// A person's sign-in ends when it expires, and when they are removed or reset.
    #[error("this console is signed out")]
    SignedOut,
}

impl OpError {
    pub fn refused(why: impl ToString) -> Self {
        Self::Refused(why.to_string())
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }

    pub fn locked() -> Self {
        Self::refused("the vault is locked")
    }

    pub fn overtaken() -> Self {
        Self::refused("a lock came meanwhile, so the vault stays locked")
    }

    /// Nothing was changed, since another replica's change came first.
    pub fn outrun() -> Self {
        Self::refused("another replica has changed the vault meanwhile; try again")
    }
}

impl From<Invalid> for OpError {
    fn from(Invalid(why): Invalid) -> Self {
        Self::Invalid(why)
    }
}

impl From<AnswerError> for OpError {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::NotASession | AnswerError::NoRule | AnswerError::NotWithin => {
                Self::invalid(error)
            }
            AnswerError::OwnAgent
            | AnswerError::Twice
            | AnswerError::Gone
            | AnswerError::NeedsPasskey
            | AnswerError::TooManyGrants => Self::refused(error),
        }
    }
}

//! The audit log's entries. These types, as JSON, are the plaintext of its rows, and so a stored
//! format: fields and variants may be added, never renamed or removed. The audit crate has a frozen
//! sample of each.

use serde::{Deserialize, Serialize};

use crate::agent::{Agent, Client, RemoteKind};
use crate::excerpt::RowExcerpt;
use crate::id::{CallId, GrantId, SessionId};
use crate::name::{ActionName, PersonName, ProfileName, SecretName};
use crate::profile::Scope;
use crate::rate_limit::{Charge, Counts};
use crate::refusal::{Code, Executed};
use crate::secret::{RecordingKey, exposed};
use crate::time::Time;
use crate::uses::Uses;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// A decision. An allowed call is followed by its `Outcome`, unless the daemon died first.
    Call(CallRecord),
    Outcome(OutcomeRecord),
    SessionStart(SessionStart),
    SessionAdmitted(SessionAdmitted),
    SessionEnd(SessionEnd),
    Event(EventRecord),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allowed,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub time: Time,
    pub call_id: CallId,
    pub session_id: SessionId,
    pub tool: String,
    /// As the agent wrote it, if the call was refused before an action was chosen.
    pub action: Option<String>,
    /// Method and path, command, or tool; clipped.
    pub target: Option<String>,
    /// SHA-256 over the tool and its arguments, in hexadecimal.
    pub digest: String,
    pub decision: Decision,
    pub code: Option<Code>,
    pub secrets: Vec<SecretName>,
    pub approved_by: Option<Approver>,
    /// The earlier refused call with the same digest.
    pub repeats: Option<CallId>,
    /// From arrival to the decision.
    pub duration_ms: u64,
    /// The name of the program that asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The profiles that judged it, with commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The rule that allowed it, refused it or asked for its card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Why it was refused, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Its query, or the arguments that say what it is about. Only for an allowed call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Only for an allowed call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RowExcerpt>>,
    /// What it uses of its limits. Only for an allowed call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charge: Option<Charge>,
    /// The people who confirmed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<PersonName>,
    /// What `agent` names, if the call came over the network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<RemoteKind>,
    /// Whose remote agent it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<PersonName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutcomeRecord {
    pub time: Time,
    pub call_id: CallId,
    pub executed: Executed,
    pub code: Option<Code>,
    /// The HTTP status or the exit code.
    pub status: Option<i64>,
    /// From arrival to the end.
    pub duration_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<RecordingSeal>,
    /// Why a command that went out has no recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording_lost: Option<String>,
    /// An upstream tool's `isError`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_error: Option<bool>,
    /// What cut it short, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Only with `--record all`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RowExcerpt>>,
}

/// Ties a recording's file to its call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordingSeal {
    /// Of the whole file, in hexadecimal.
    pub sha256: String,
    #[serde(with = "exposed")]
    pub key: RecordingKey,
}

/// Who admitted a session or confirmed a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    /// An owner's command, such as `sp approve`.
    Passphrase,
    /// A key pressed in a console that was opened with the passphrase.
    Console,
    /// An earlier `sp approve --for`.
    Grant,
    /// `session-approval` is `off`.
    Setting,
    /// `sp trust`.
    Trust,
    /// A touch that was bound to the card.
    Passkey,
    /// One of a team's people, by their login or their sign-in.
    Person,
    /// A workload, or a token with `--no-session-card`.
    Token,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionStart {
    pub time: Time,
    pub session_id: SessionId,
    pub client: Option<Client>,
    pub agent: Agent,
    /// The actions to which the front door limits itself; `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// The profiles that the front door names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<ProfileName>,
    /// Where the front door was started, which may give the session further profiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionAdmitted {
    pub time: Time,
    pub session_id: SessionId,
    pub admitted_by: Approver,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<PersonName>,
    /// The limit in force from here on; `None` for all actions.
    pub actions: Option<Vec<ActionName>>,
    /// Likewise, the profiles that are named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<ProfileName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionEnd {
    pub time: Time,
    pub session_id: SessionId,
    pub end_reason: EndReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Locked,
    Unlocked,
    AgentExited,
    Disconnected,
    Denied,
    Revoked,
    /// Also what a journal says of a session whose daemon died.
    DaemonStopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventRecord {
    pub time: Time,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Init,
    Start {
        pid: u32,
        version: String,
    },
    Stop,
    Unlock,
    /// A wrong passphrase, given to `command`.
    FailedUnlock {
        command: String,
    },
    Lock {
        reason: LockReason,
    },
    /// `changes` name what changed and hold no secret.
    VaultChange {
        revision: u64,
        changes: Vec<String>,
    },
    /// The owner let a session use a `--confirm` rule without further cards.
    Grant {
        session_id: SessionId,
        action: ActionName,
        rules: Vec<String>,
        until: Time,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grant_id: Option<GrantId>,
        /// The rule to which the grant is narrowed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        only: Option<String>,
    },
    /// A grant was ended before its time.
    GrantEnded {
        session_id: SessionId,
        grant_id: GrantId,
        action: ActionName,
    },
    /// The owner left a terminal console, and kept the vault open.
    ConsoleDetached,
    /// A sign-in to the web console.
    SignIn {
        by: Approver,
    },
    /// What one of a team's people did, such as a sign-in, a denial or a lock.
    Person {
        person: PersonName,
        did: String,
    },
    Quarantine {
        reason: String,
    },
    AcceptedBreak {
        reason: String,
    },
    /// The home was made from a backup. `opened_with` is `passphrase` or `recovery_code`.
    Restore {
        backup_time: Time,
        opened_with: String,
    },
    /// The log's rows up to this one were moved to another folder.
    Archive {
        through: u64,
    },
    /// The owner is about to write this period's rows out readably.
    Extract {
        since: Option<Time>,
        until: Option<Time>,
    },
    /// The values of `secrets` are about to leave the vault, for a client's `file`.
    Release {
        file: String,
        actions: Vec<ActionName>,
        secrets: Vec<SecretName>,
    },
    /// Rows that could not be written, counted once the log could be written again.
    RowsLost {
        count: u64,
    },
    /// The recordings of these calls are about to be removed.
    RecordingsRemoved {
        cause: RemovalCause,
        calls: Vec<String>,
    },
    /// The home's disk is nearly full.
    DiskLow {
        free_bytes: u64,
    },
    /// A sandbox asked which of so many texts hold a stored secret.
    Recognize {
        texts: usize,
    },
    /// What has been used of all limits. No journal lists it.
    Limits(Counts),
    /// When each secret was last used. No journal lists it.
    Uses(Uses),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalCause {
    /// By `sp journal prune`.
    Pruned,
    /// For the limit on all recordings.
    Evicted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockReason {
    Owner,
    ConsoleClosed,
    Idle,
    ScreenLock,
    Suspend,
    SocketLost,
    Quarantine,
    Stop,
    /// The cluster was locked from another replica, or this one was removed.
    Replica,
    /// This replica could not prove in time that its epoch is still open.
    LeaseLost,
    /// Another replica has replaced the data key.
    Rekeyed,
}

impl LockReason {
    /// Whether it locks a whole cluster, and not only the replica where it arose.
    pub fn is_for_all(self) -> bool {
        use LockReason::{LeaseLost, Quarantine, Rekeyed, Replica, Stop};
        !matches!(self, Quarantine | Stop | Replica | LeaseLost | Rekeyed)
    }
}

impl SessionStart {
    pub fn scope(&self) -> Scope {
        Scope { actions: self.actions.clone(), profiles: self.profiles.clone() }
    }
}

impl CallRecord {
    /// The row of a call that has just arrived. It counts as refused until it is allowed.
    pub fn begin(call_id: CallId, session_id: SessionId, tool: &str, digest: String) -> Self {
        Self {
            time: Time::now(),
            call_id,
            session_id,
            tool: crate::text::clip(tool, crate::limits::RECORDED_CHARS),
            action: None,
            target: None,
            digest,
            decision: Decision::Refused,
            code: None,
            secrets: Vec::new(),
            approved_by: None,
            repeats: None,
            duration_ms: 0,
            agent: None,
            profile: None,
            rule: None,
            reason: None,
            detail: None,
            request: None,
            charge: None,
            approvers: Vec::new(),
            remote: None,
            person: None,
        }
    }
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self::Event(EventRecord { time: Time::now(), event })
    }
}

crate::display_as_serialized!(Decision, Approver, EndReason, LockReason);

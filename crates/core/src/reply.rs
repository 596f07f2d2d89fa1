//! What an operation answers, and the events that a console gets.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::adoption::Adoption;
use crate::agent::{Agent, Client};
use crate::call_end::CallEnd;
use crate::card::Card;
use crate::grant::Grant;
use crate::id::{CallId, CardId, SessionId};
use crate::inventory::Inventory;
use crate::name::{ActionName, ProfileName, SecretName};
use crate::op::{Hidden, OpError};
use crate::plan::Plan;
use crate::rate_limit::LimitState;
use crate::record::Approver;
use crate::refusal::{Code, Refusal};
use crate::rules::Checked;
use crate::secret::{JournalKey, SecretValue};
use crate::time::Time;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Failed(OpError),
    Status(Status),
    Locks(u64),
    /// How many more people must approve the card.
    Approved(usize),
    Cards(Vec<CardId>),
    Card(Option<Box<Card>>),
    Sessions(Vec<Session>),
    /// Cards or sessions, and why some may be missing: a replica did not answer.
    Partial(Box<Reply>, String),
    /// One answer for each text or value. `None` if the vault is locked.
    Matches(Option<Vec<bool>>),
    /// A warning about a change, the break that was accepted, or an export.
    Text(Option<String>),
    /// False for a key whose passphrase is needed.
    SshKeyReady(bool),
    Called(Result<Map<String, Value>, Refusal>),
    Inventory(Box<Inventory>),
    Plan(Box<Plan>),
    Adoptions(Vec<Adoption>),
    /// The only reply that holds values from the vault's secrets.
    Released(Vec<(SecretName, Hidden<SecretValue>)>),
    Checked(Checked),
    Challenge(Value),
    SignedIn(Hidden<JournalKey>, Box<Inventory>),
    /// An event, not an answer: a console gets one whenever something has changed.
    View(View),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Locked,
    #[default]
    Stopped,
    Quarantined,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// Why the gateway is in quarantine.
    pub reason: Option<String>,
    pub sessions: usize,
    pub cards: usize,
    /// When the latest notice failed, if it did. Anyone may ask for a status, so it doesn't say where.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice_failed: Option<Time>,
    /// Where `sp serve` serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// In a cluster: the replica that answers. The counts are those of all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    /// Why that replica can't serve, if a lock is not the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The replicas that may have cards and sessions, and do not answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent: Vec<String>,
}

impl Status {
    /// What is wrong between this replica and its cluster, as a sentence.
    pub fn trouble(&self) -> Option<String> {
        let replica = self.replica.as_ref()?;
        match (&self.problem, self.silent.join(", ")) {
            (Some(why), _) => Some(format!("Replica {replica} can't serve: {why}.")),
            (None, silent) if silent.is_empty() => None,
            (None, silent) => Some(format!(
                "No answer from replica {silent}, so cards and sessions may be missing or out of date."
            )),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub session_id: SessionId,
    pub started: Time,
    pub state: SessionState,
    pub admitted_by: Option<Approver>,
    pub client: Option<Client>,
    pub agent: Agent,
    pub actions: Option<Vec<ActionName>>,
    /// Those that it names, and those of its folder.
    #[serde(default)]
    pub profiles: Vec<ProfileName>,
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// In a cluster: the replica that has it, or several with commas between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Admitted,
    /// Its card waits.
    Waiting,
    /// Known, but without rights.
    Unadmitted,
}

/// A signed-out console gets only the status.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub status: Status,
    pub signed_out: bool,
    /// The open vault's. Each change of the inventory raises it.
    pub revision: Option<u64>,
    /// The number of the log's last durable row.
    #[serde(default)]
    pub rows: u64,
    pub cards: Vec<CardId>,
    pub sessions: Vec<Session>,
    /// The calls that have ended since the last view, and how many more did than were kept.
    pub calls: Vec<Activity>,
    pub missed: u64,
    /// Empty while the vault is locked.
    #[serde(default)]
    pub limits: Vec<LimitState>,
}

/// A call that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub time: Time,
    pub agent: String,
    pub tool: String,
    pub action: Option<String>,
    pub target: Option<String>,
    pub ended: Result<Option<i64>, Code>,
    pub call_id: CallId,
    pub outcome: CallEnd,
    pub profile: Option<String>,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub approved_by: Option<Approver>,
}

crate::display_as_serialized!(State, SessionState);

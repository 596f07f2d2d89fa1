//! The owner socket. Reaching it proves nothing: a request that grants a right carries the data
//! key, or comes over a connection that was made a console with it.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::action::Action;
use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::card::Card;
use sealpoint_core::change::Change;
use sealpoint_core::id::{CardId, Epoch, SessionId};
use sealpoint_core::name::ActionName;
use sealpoint_core::passkey::Passkey;
use sealpoint_core::record::{Approver, Event};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{DataKey, JournalKey, SecretFacts, exposed};
use sealpoint_core::settings::Settings;
use sealpoint_core::time::{Span, Time};
use sealpoint_core::trust::Trusted;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::frame;

/// The daemon speaks first, so that no key is written to one that is frozen or dying.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub epoch: Option<Epoch>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub proof: Option<Proof>,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Proof(#[serde(with = "exposed")] pub DataKey);

impl Order {
    pub fn new(key: Option<&DataKey>, request: Request) -> Self {
        Self { proof: key.cloned().map(Proof), request }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    // These need no proof.
    Status,
    Lock,
    /// How often this daemon has been asked to lock, open or not.
    Locks,
    Stop,
    Cards,
    Card(CardId),
    Deny(CardId),
    Sessions,
    Revoke(SessionId),
    /// Which of these texts hold a stored secret, for a sandbox that must not show one.
    Recognize(Vec<String>),
    FailedUnlock {
        command: String,
    },

    // These do.
    Unlock,
    /// `Unlock`, unless the daemon has been asked to lock more often than this.
    UnlockIfLocks(u64),
    Change(Vec<Change>),
    Approve {
        card: CardId,
        actions: Option<Vec<ActionName>>,
        grant: Option<Span>,
    },
    Accept,
    /// Signs that the log's rows up to this one may be elsewhere.
    Archive(u64),
    /// Puts the vault under the new data `key`, which `slots` wrap. `changes` are for the log.
    Rekey {
        key: Proof,
        slots: Value,
        changes: Vec<String>,
        recovered: bool,
    },
    Checkpoint,
    /// Has the log record a step that the owner's command is about to take.
    Record(Event),
    /// A call of the owner's own, stamped with the greeting's epoch.
    Call {
        stamp: Option<Epoch>,
        tool: String,
        arguments: String,
    },
    /// Makes this connection a console. When it closes, the vault locks. After a change of
    /// passphrase, it must ask this again.
    Console,
    /// What a console shows, with the calls that ended since its last view.
    View,
    Inventory,

    // The web console's.
    /// Begins a passkey's ceremony: for this card, or else to prove the owner.
    Challenge(Option<CardId>),
    /// With the key, or with a passkey's answer. Gives this connection a console's rights until the
    /// next lock or unlock.
    SignIn(Option<String>),
    /// `Change`, with a passkey's answer as fresh proof of the owner.
    TouchedChange {
        answer: String,
        changes: Vec<Change>,
    },
    /// `Approve`, with a passkey's answer to that card's challenge.
    Touch {
        answer: String,
        card: CardId,
        actions: Option<Vec<ActionName>>,
        grant: Option<Span>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Failed {
        message: String,
        bad_input: bool,
    },
    Status(Status),
    Locks(u64),
    Cards(Vec<CardId>),
    Card(Option<Box<Card>>),
    Sessions(Vec<Session>),
    /// `None` while the vault is locked.
    Recognized(Option<Vec<bool>>),
    Accepted(Option<String>),
    Called(Result<Map<String, Value>, Refusal>),
    View(View),
    Inventory(Inventory),
    Challenge(Value),
    SignedIn(#[serde(with = "exposed")] JournalKey, Inventory),
    /// Nothing was changed: what this sentence describes takes fresh proof of the owner.
    NeedsProof(String),
    /// A new passphrase has ended this connection's sign-in; for the web console, a lock or an unlock too.
    SignedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Locked,
    Stopped,
    Quarantined,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// Why the gateway is in quarantine.
    pub reason: Option<String>,
    pub sessions: usize,
    pub cards: usize,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Admitted,
    /// Its card waits.
    Waiting,
    /// A record without rights.
    Unadmitted,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub status: Status,
    pub cards: Vec<CardId>,
    pub calls: Vec<Activity>,
    /// Calls that ended too fast to be kept for this view. The journal has them.
    pub missed: u64,
}

/// What the vault holds, without any value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    pub actions: Vec<Arc<Action>>,
    pub secrets: Vec<SecretFacts>,
    pub passkeys: Vec<Passkey>,
    pub trusted: Vec<Trusted>,
    pub settings: Settings,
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
}

sealpoint_core::display_as_serialized!(State, SessionState);

/// A command's or a console's end of the socket.
pub struct Connection {
    stream: UnixStream,
    pub greeting: Greeting,
}

impl Connection {
    /// Waits up to `timeout` for the greeting, and as long for each reply.
    pub fn greeted(stream: UnixStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Self { greeting: frame::receive(&stream)?, stream })
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.stream.set_read_timeout(timeout)
    }

    pub fn is_same_version(&self) -> bool {
        self.greeting.protocol == crate::PROTOCOL
    }

    /// Another version would carry out a change by its own rules. It can still be locked and stopped.
    pub fn ask(&mut self, order: &Order) -> io::Result<Reply> {
        if order.proof.is_some() && !self.is_same_version() {
            return Err(io::Error::other("it is of another version; run sp stop"));
        }
        frame::send(&self.stream, order)?;
        frame::receive(&self.stream)
    }
}

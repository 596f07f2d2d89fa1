//! The operations, each with its own type of answer.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use sealpoint_core::adoption::Adoption;
use sealpoint_core::card::Card;
use sealpoint_core::change::Change;
use sealpoint_core::grant::Terms;
use sealpoint_core::id::{CardId, Epoch, GrantId, SessionId};
use sealpoint_core::inventory::Inventory;
use sealpoint_core::limits::{MIB, OWNER_WAIT};
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::name::{PersonName, ProfileName};
use sealpoint_core::op::{Hidden, Op, OpError, Query};
use sealpoint_core::plan::Plan;
use sealpoint_core::profile::Scope;
use sealpoint_core::record::Event;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::reply::{Reply, Session, Status};
use sealpoint_core::rules::Checked;
use sealpoint_core::secret::{DataKey, JournalKey, Passphrase, Secrets};
use sealpoint_os::process::Process;
use sealpoint_wire::frame;
use sealpoint_wire::owner::{MEMBER_MESSAGE_BYTES, OwnerRequest};
use serde_json::{Map, Value};

use crate::socket::{Socket, timed_out};
use crate::{Events, Holder, Local, Result};

/// Opens a connection to a server, as one of its people.
pub type Dial = Arc<dyn Fn() -> Result<UnixStream> + Send + Sync>;

/// Cards or sessions.
#[derive(Default)]
pub struct Listed<T> {
    pub items: T,
    /// Why some may be missing: a replica did not answer.
    pub missing: Option<OpError>,
}

#[derive(Clone)]
enum Reach {
    Home(Local),
    /// Without a way to dial, the client has only the connection that it was made with.
    Server(Option<Dial>),
}

/// Clones share the connection.
#[derive(Clone)]
pub struct Client {
    reach: Reach,
    before_change: fn(),
    /// Without one, each operation goes to whoever holds the home by then, or over a new connection.
    pub(crate) socket: Option<Arc<Socket>>,
    key: Option<DataKey>,
    touch: Option<String>,
    has_timeout: bool,
}

/// Asks for `$op`, and takes the answer out of the one kind of reply that it has.
macro_rules! ask {
    ($client:ident, $op:expr) => {
        ask!($client, $op, Reply::Done => ())
    };
    ($client:ident, $op:expr, $reply:pat => $answer:expr) => {
        match $client.send($op)? {
            $reply => Ok($answer),
            _ => Err(other_version()),
        }
    };
}

impl Client {
    pub(crate) fn new(local: &Local, socket: Option<Socket>) -> Self {
        Self::of(Reach::Home(local.clone()), local.before_change, socket)
    }

    fn of(reach: Reach, before_change: fn(), socket: Option<Socket>) -> Self {
        let socket = socket.map(Arc::new);
        Self { reach, before_change, socket, key: None, touch: None, has_timeout: true }
    }

    /// A person's client on one connection to a server. Waits for the greeting.
    pub fn over(stream: UnixStream) -> Result<Self> {
        let greeting = Socket::greeting(&stream, OWNER_WAIT)
            .map_err(|why| OpError::refused(format!("the server does not answer: {why}")))?;
        Ok(Self::of(Reach::Server(None), || (), Some(Socket::new(stream, greeting, None))))
    }

    /// A person's client that connects anew for each operation.
    pub fn dialing(dial: Dial, before_change: fn()) -> Self {
        Self::of(Reach::Server(Some(dial)), before_change, None)
    }

    /// A client that keeps one connection, which is a new one if it can dial.
    pub fn connected(&self) -> Result<Self> {
        let Reach::Server(Some(dial)) = &self.reach else { return Ok(self.clone()) };
        let socket = Self::over(dial()?)?.socket;
        Ok(Self { socket, reach: Reach::Server(None), ..self.clone() })
    }

    /// Whom the server at the other end of this connection takes us for.
    pub fn person(&self) -> Result<PersonName> {
        let person = self.socket.as_ref().and_then(|socket| socket.greeting.person.clone());
        person.ok_or_else(|| OpError::invalid("this takes a login; give --server URL"))
    }

    /// Sends `key` with each operation.
    pub fn with_key(&self, key: Option<&DataKey>) -> Self {
        Self { key: key.cloned(), ..self.clone() }
    }

    /// Sends a passkey's answer to this connection's last challenge.
    pub fn with_touch(&self, touch: Option<String>) -> Self {
        Self { touch, ..self.clone() }
    }

    /// For a caller that stays responsive by itself.
    pub fn without_timeout(self) -> Self {
        Self { has_timeout: false, ..self }
    }

    pub fn pid(&self) -> Option<u32> {
        self.socket.as_ref()?.process.as_ref().map(Process::pid)
    }

    /// The epoch that was open when this connection was made.
    pub fn epoch(&self) -> Option<Epoch> {
        self.socket.as_ref()?.greeting.epoch
    }

    pub fn is_same_version(&self) -> bool {
        self.socket.as_ref().is_none_or(|socket| socket.is_same_version())
    }

    /// Call it once, before [`Self::open_console`] or [`Self::sign_in`].
    pub fn events(&self) -> Result<Arc<Events>> {
        let socket =
            self.socket.as_ref().ok_or_else(|| OpError::refused("the daemon is stopped"))?;
        socket.listen().map_err(|error| OpError::refused(format!("no console can start: {error}")))
    }

    pub(crate) fn send(&self, op: Op) -> Result<Reply> {
        if !op.only_reads() && !matches!(op, Op::Checkpoint) {
            (self.before_change)();
        }
        let (socket, is_remote) = match (&self.socket, &self.reach) {
            (Some(socket), reach) => (socket, matches!(reach, Reach::Server(_))),
            (None, Reach::Home(local)) => return self.send_to_holder(local, op),
            (None, Reach::Server(_)) => return self.connected()?.send(op),
        };
        // Another version would carry out a change by its own rules.
        if !socket.is_same_version() && self.key.is_some() {
            return Err(other_version());
        }
        // A call ends at its action's own timeout.
        let timeout = (self.has_timeout && !matches!(op, Op::Call { .. })).then_some(OWNER_WAIT);
        let key = self.key.as_ref().filter(|_| !is_remote);
        let request = OwnerRequest { touch: self.touch.clone(), ..OwnerRequest::new(key, op) };
        if is_remote && frame::size(&request).is_ok_and(|size| size > MEMBER_MESSAGE_BYTES) {
            return Err(OpError::invalid(format!(
                "a server takes {} MiB at once; split this up, or run it on the server's machine",
                MEMBER_MESSAGE_BYTES / MIB
            )));
        }
        match socket.exchange(&request, timeout) {
            Ok(Reply::Failed(error)) => Err(error),
            Ok(reply) => Ok(reply),
            Err(error) => {
                let cause =
                    if timed_out(&error) { "it is silent".into() } else { error.to_string() };
                let other = if is_remote { "server" } else { "daemon" };
                Err(OpError::refused(format!(
                    "the {other} did not confirm this ({cause}); see sp status"
                )))
            }
        }
    }

    fn send_to_holder(&self, local: &Local, op: Op) -> Result<Reply> {
        let key = self.key.as_ref();
        // The daemon would only read the same file. This way works in any state of the daemon and the disk.
        if matches!(op, Op::Query(_)) {
            return (local.embedded)(&local.home, None, key, op);
        }
        match local.holder()? {
            Holder::Daemon(daemon) => daemon.with_key(key).send(op),
            Holder::Us(lock) => (local.embedded)(&local.home, Some(lock), key, op),
            Holder::Silent(process) => Err(crate::local::silent(&process)),
            Holder::Nobody => Err(local.no_vault()),
        }
    }

    pub fn status(&self) -> Result<Status> {
        ask!(self, Op::Status, Reply::Status(status) => status)
    }

    /// Only asks. [`Local::lock`] also deals with a daemon that does not answer.
    pub fn lock(&self) -> Result<Status> {
        ask!(self, Op::Lock, Reply::Status(status) => status)
    }

    pub fn locks(&self) -> Result<u64> {
        ask!(self, Op::Locks, Reply::Locks(count) => count)
    }

    pub fn unlock(&self, if_locks: Option<u64>) -> Result<()> {
        ask!(self, Op::Unlock { if_locks })
    }

    fn list(&self, op: Op) -> Result<Listed<Reply>> {
        Ok(match self.send(op)? {
            Reply::Partial(list, why) => {
                Listed { items: *list, missing: Some(OpError::refused(why)) }
            }
            items => Listed { items, missing: None },
        })
    }

    pub fn cards(&self) -> Result<Listed<Vec<CardId>>> {
        match self.list(Op::Cards)? {
            Listed { items: Reply::Cards(items), missing } => Ok(Listed { items, missing }),
            _ => Err(other_version()),
        }
    }

    pub fn card(&self, id: CardId) -> Result<Option<Card>> {
        ask!(self, Op::Card(id), Reply::Card(card) => card.map(|card| *card))
    }

    /// Returns how many more people must approve the card.
    pub fn approve(&self, card: CardId, scope: Scope, grant: Option<Terms>) -> Result<usize> {
        ask!(self, Op::Approve { card, scope, grant }, Reply::Approved(more) => more)
    }

    pub fn deny(&self, card: CardId) -> Result<()> {
        ask!(self, Op::Deny(card))
    }

    pub fn deny_with_reason(&self, card: CardId, reason: String) -> Result<()> {
        ask!(self, Op::DenyWithReason { card, reason })
    }

    pub fn end_grant(&self, grant: GrantId) -> Result<()> {
        ask!(self, Op::EndGrant(grant))
    }

    pub fn detach(&self) -> Result<()> {
        ask!(self, Op::Detach)
    }

    pub fn sessions(&self) -> Result<Listed<Vec<Session>>> {
        match self.list(Op::Sessions)? {
            Listed { items: Reply::Sessions(items), missing } => Ok(Listed { items, missing }),
            _ => Err(other_version()),
        }
    }

    pub fn revoke(&self, session: SessionId) -> Result<()> {
        ask!(self, Op::Revoke(session))
    }

    pub fn recognize(&self, texts: Vec<String>) -> Result<Option<Vec<bool>>> {
        ask!(self, Op::Recognize(texts), Reply::Matches(found) => found)
    }

    /// The options for the browser's `navigator.credentials.get`.
    pub fn challenge(&self, card: Option<CardId>) -> Result<Value> {
        ask!(self, Op::Challenge(card), Reply::Challenge(options) => options)
    }

    pub fn open_console(&self) -> Result<()> {
        ask!(self, Op::OpenConsole)
    }

    pub fn sign_in(&self) -> Result<(JournalKey, Inventory)> {
        ask!(self, Op::SignIn, Reply::SignedIn(Hidden(key), inventory) => (key, *inventory))
    }

    pub fn inventory(&self) -> Result<Inventory> {
        ask!(self, Op::Query(Query::Inventory), Reply::Inventory(inventory) => *inventory)
    }

    /// What the rules would make of a call.
    pub fn check(
        &self,
        tool: String,
        arguments: &Value,
        profile: Option<ProfileName>,
    ) -> Result<Checked> {
        let query = Query::Check { tool, arguments: arguments.to_string(), profile };
        ask!(self, Op::Query(query), Reply::Checked(checked) => checked)
    }

    pub fn definitions(&self) -> Result<Inventory> {
        ask!(self, Op::Query(Query::Definitions), Reply::Inventory(inventory) => *inventory)
    }

    /// The names under which the vault holds the same value as `secrets` does.
    pub fn held(&self, secrets: &Secrets) -> Result<Vec<SecretName>> {
        let values = secrets.iter().map(|(name, value)| (name.clone(), Hidden(value.clone())));
        let held =
            ask!(self, Op::Query(Query::Holds(values.collect())), Reply::Matches(Some(it)) => it)?;
        Ok(secrets
            .keys()
            .zip(held)
            .filter(|(_, held)| *held)
            .map(|(name, _)| name.clone())
            .collect())
    }

    pub fn adoptions(&self) -> Result<Vec<Adoption>> {
        ask!(self, Op::Query(Query::Adoptions), Reply::Adoptions(adoptions) => adoptions)
    }

    /// The tokens of adopted servers, to be written to `file`.
    pub fn release(&self, actions: Vec<ActionName>, file: String) -> Result<Secrets> {
        let values = ask!(self, Op::Release { actions, file }, Reply::Released(values) => values)?;
        Ok(values.into_iter().map(|(name, Hidden(value))| (name, value)).collect())
    }

    pub fn export(&self) -> Result<String> {
        ask!(self, Op::Query(Query::Export), Reply::Text(Some(toml)) => toml)
    }

    pub fn plan(&self, toml: String, prune: bool) -> Result<Plan> {
        ask!(self, Op::Query(Query::Plan { toml, prune }), Reply::Plan(plan) => *plan)
    }

    /// Returns a warning if a value was stored that can't be redacted.
    pub fn change(&self, changes: Vec<Change>) -> Result<Option<String>> {
        ask!(self, Op::Change(changes), Reply::Text(warning) => warning)
    }

    /// Returns false if the key's own passphrase is needed.
    pub fn prepare_ssh_key(
        &self,
        name: SecretName,
        passphrase: Option<Passphrase>,
    ) -> Result<bool> {
        let op = Op::PrepareSshKey { name, passphrase: passphrase.map(Hidden) };
        ask!(self, op, Reply::SshKeyReady(ready) => ready)
    }

    /// Makes one call as the owner, through the same checks and journal as an agent's.
    pub fn call(
        &self,
        tool: &str,
        arguments: &Value,
    ) -> Result<Result<Map<String, Value>, Refusal>> {
        let (daemon, folder) = match &self.reach {
            Reach::Home(local) => (local.daemon()?, std::env::current_dir().ok()),
            Reach::Server(_) => (Some(self.connected()?), None),
        };
        let Some(daemon) = daemon.map(|it| it.with_key(self.key.as_ref())) else {
            return Ok(Err(Refusal::new(Code::GatewayUnavailable, "Sealpoint is not running.")));
        };
        let folder = folder.and_then(|it| it.to_str().map(str::to_owned));
        let (tool, arguments) = (tool.into(), arguments.to_string());
        let op = Op::Call { stamp: daemon.epoch(), tool, arguments, folder };
        ask!(daemon, op, Reply::Called(result) => result)
    }

    /// Why the last fetch of the secret failed, if it did.
    pub fn fetch_failure(&self, name: SecretName) -> Result<Option<String>> {
        ask!(self, Op::FetchFailure(name), Reply::Text(failure) => failure)
    }

    pub fn test_notice(&self) -> Result<()> {
        ask!(self, Op::TestNotice)
    }

    pub fn checkpoint(&self) -> Result<()> {
        ask!(self, Op::Checkpoint)
    }

    pub fn record(&self, event: Event) -> Result<()> {
        ask!(self, Op::Record(event))
    }

    pub fn archive(&self, through: u64) -> Result<()> {
        ask!(self, Op::Archive(through))
    }

    /// Returns the break that was accepted, if there was one.
    pub fn accept(&self) -> Result<Option<String>> {
        ask!(self, Op::Accept, Reply::Text(reason) => reason)
    }
}

pub fn other_version() -> OpError {
    OpError::invalid("the daemon is of another version; run sp stop and try again")
}

//! What the daemon does for the engine, and how the engine is put together on a home.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sealpoint_actions::Keepers;
use sealpoint_audit::Log;
use sealpoint_cluster::{Copier, Identity, Published, Replica, ReplicaStore};
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::fence::Mark;
use sealpoint_core::id::{Epoch, RunId};
use sealpoint_core::limits::{AGENT_CONNECTIONS, RECONNECT_GRACE};
use sealpoint_core::name::PersonName;
use sealpoint_core::record::LockReason;
use sealpoint_core::refusal::Code;
use sealpoint_core::sync::hold;
use sealpoint_engine::ports::{self, Host};
use sealpoint_engine::{Engine, Listing};
use sealpoint_os::lock::WriterLock;
use sealpoint_os::{input, socket};
use sealpoint_store::{Files, Home, SharedVault, Store, StoreError};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::identify::Identifier;
use crate::remote::RemoteDoors;

pub struct Daemon {
    pub home: Home,
    pub identifier: Arc<Identifier>,
    pub listening: OnceLock<Instant>,
    pub owners: Mutex<HashMap<RunId, Arc<UnixStream>>>,
    /// One entry for each connection of a team's person.
    pub members: Mutex<Vec<PersonName>>,
    /// One for each connection of a front door.
    pub agent_slots: Arc<Semaphore>,
    pub remote: RemoteDoors,
    pub guest: OnceLock<Box<dyn Guest>>,
    runtime: Handle,
    stopping: AtomicBool,
    /// From just after the latest unlock. By it, a shim knows a pipe that was made since.
    mark: Mutex<Option<(Epoch, Mark)>>,
}

/// The running engine, for a server that brings it further callers.
#[derive(Clone)]
pub struct Hosted {
    pub engine: Arc<Engine>,
    pub(crate) daemon: Arc<Daemon>,
}

/// What that server hears of the daemon's life.
pub trait Guest: Send + Sync {
    fn url(&self) -> String;

    /// The home's sockets listen too.
    fn started(&self);

    /// Returns once a connection that is made next belongs to the open epoch.
    fn unlocked(&self);

    /// Must neither wait nor ask the engine anything.
    fn locked(&self, reason: LockReason);

    /// Likewise.
    fn call_ended(&self, end: CallEnd, code: Option<Code>, took: Duration);

    fn stop_accepting(&self);

    /// Every call has its answer and its row. Returns once the answers have gone out.
    fn close(&self);
}

impl Hosted {
    pub fn attach(&self, guest: Box<dyn Guest>) {
        let _ = self.daemon.guest.set(guest);
    }

    pub fn home(&self) -> &Home {
        &self.daemon.home
    }

    /// Where calls run.
    pub fn runtime(&self) -> &Handle {
        &self.daemon.runtime
    }
}

/// A locked engine on a home, and what must be closed after it.
pub struct Assembled {
    pub engine: Arc<Engine>,
    pub log: Log,
    pub replica: Option<Arc<Replica>>,
    pub copier: Option<Arc<Copier>>,
}

pub fn assemble(
    home: &Home,
    lock: WriterLock,
    host: Option<Arc<dyn Host>>,
) -> Result<Assembled, StoreError> {
    let identity = home.is_replica().then(|| Identity::read(home));
    let member = identity.map(|it| it.and_then(|it| Ok((Published::open(home, &it)?, it))));
    let member = member.transpose().map_err(StoreError::Op)?;
    let shared = member.as_ref().map(|(it, _)| Box::new(it.clone()) as Box<dyn SharedVault>);
    let store = Store::open_with(home, lock, shared)?;
    let log = store.log();
    let listing = home.read_manifest().map_or_else(|| Listing::new(&[], &[]), Listing::stored);
    let copier = member.as_ref().map(|(_, identity)| Copier::new(home, identity, log.clone()));
    let copier = copier.transpose().map_err(StoreError::Op)?;
    let files = Files::new(home, log.clone());
    let files: Arc<dyn ports::Store> = match copier.clone() {
        Some(copier) => Arc::new(ReplicaStore { files, copier }),
        None => Arc::new(files),
    };
    let engine = Engine::new(files, Box::new(store), listing, Keepers::of(home.dir()), host);
    let replica =
        member.map(|(published, identity)| Replica::join(home, identity, published, &engine));
    Ok(Assembled { replica: replica.transpose().map_err(StoreError::Op)?, engine, log, copier })
}

impl Daemon {
    pub fn new(home: &Home, runtime: Handle) -> Arc<Self> {
        let (identifier, listening, owners, stopping, mark) = Default::default();
        Arc::new(Self {
            home: home.clone(),
            identifier,
            listening,
            owners,
            members: Mutex::default(),
            agent_slots: Arc::new(Semaphore::new(AGENT_CONNECTIONS)),
            remote: RemoteDoors::default(),
            guest: OnceLock::new(),
            runtime,
            stopping,
            mark,
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub fn mark(&self, epoch: Epoch) -> Option<Mark> {
        hold(&self.mark).clone().filter(|(marked, _)| *marked == epoch).map(|(_, mark)| mark)
    }
}

impl Host for Daemon {
    fn runtime(&self) -> &Handle {
        &self.runtime
    }

    fn is_connected(&self, connection: &RunId) -> bool {
        hold(&self.owners).get(connection).is_some_and(|stream| !socket::hung_up(stream))
    }

    fn before_unlock(&self) {
        let listened = self.listening.get().map_or(Duration::ZERO, Instant::elapsed);
        let grace = self.remote.grace.get().unwrap_or(&RECONNECT_GRACE);
        std::thread::sleep(grace.saturating_sub(listened));
    }

    /// Taking a mark takes milliseconds, so no mutex is held meanwhile.
    fn after_unlock(&self, epoch: Epoch) {
        if self.mark(epoch).is_none()
            && let Some(mark) = take_mark()
        {
            *hold(&self.mark) = Some((epoch, mark));
        }
        if let Some(guest) = self.guest.get() {
            guest.unlocked();
        }
    }

    fn after_lock(&self, reason: LockReason) {
        if let Some(guest) = self.guest.get() {
            guest.locked(reason);
        }
    }

    fn after_call(&self, end: CallEnd, code: Option<Code>, took: Duration) {
        if let Some(guest) = self.guest.get() {
            guest.call_ended(end, code, took);
        }
    }

    fn url(&self) -> Option<String> {
        self.guest.get().map(|guest| guest.url())
    }

    fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        if let Some(guest) = self.guest.get() {
            guest.stop_accepting();
        }
    }
}

fn take_mark() -> Option<Mark> {
    // In this order, or a CPU could begin a batch that neither covers.
    let fresh = input::fresh_number()?;
    let unused = input::unused_numbers();
    Some(Mark { boot: input::boot()?, fresh, unused })
}

//! What the front doors of one session share, and the socket by which they join an `sp run`.
//!
//! `sp run` makes a listening socket of its own and hands it to the daemon. Whoever connects there is
//! inside that run, whatever it says, and a sandbox is shown no other socket. Its bytes go straight to
//! the daemon, so nothing stands between its fence and the gate.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, OnceLock};
use std::thread;

use rustix::net::{Shutdown, shutdown};
use sealpoint_core::agent::Agent;
use sealpoint_core::id::RunId;
use sealpoint_core::limits::{DOORS_PER_RUN, WATCH_INTERVAL};
use sealpoint_core::mcp::Project;
use sealpoint_core::profile::Scope;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_engine::SessionQuota;
use sealpoint_os::process::Process;
use sealpoint_os::socket::Peer;
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore, watch};

use crate::host::Daemon;
use crate::outbox::Unread;
use crate::remote::Lapse;

/// One connection on the agent socket, with all the doors inside it.
pub struct Run {
    /// `None` for a remote agent.
    pub peer: Option<Peer>,
    pub lapse: Lapse,
    pub quota: SessionQuota,
    pub unread: Arc<Unread>,
    pub doors: Arc<Semaphore>,
    /// For `sp run`: how many processes down its command is, and what that was found to be.
    pub depth: OnceLock<u8>,
    command: OnceCell<Arc<Agent>>,
}

/// Where a door stands that has joined a run.
#[derive(Clone)]
pub struct Inside {
    pub(crate) run: Arc<Run>,
    /// The connection that handed that socket over: the run's, or that of a run within it.
    pub(crate) parent: RunId,
    /// That connection's, and already a sandbox's if it has said that it starts one.
    pub(crate) project: Project,
    pub(crate) parent_present: watch::Receiver<()>,
    /// The scope of a run in between that is connected to another replica.
    pub(crate) within: Scope,
}

/// Dropping it closes the socket.
pub struct RunSocket {
    listener: Arc<UnixListener>,
}

impl Run {
    pub fn new(peer: Option<Peer>, daemon: &Daemon) -> Arc<Self> {
        Arc::new(Self {
            peer,
            lapse: Lapse::default(),
            quota: SessionQuota::default(),
            unread: Unread::new(daemon.home.dir()),
            doors: Arc::new(Semaphore::new(DOORS_PER_RUN)),
            depth: OnceLock::new(),
            command: OnceCell::new(),
        })
    }

    /// The command of an `sp run`. It is looked at when the first call comes, by which time it is
    /// what it will stay.
    pub async fn command(&self, daemon: &Daemon) -> Option<Arc<Agent>> {
        let (depth, peer) = (*self.depth.get()?, self.peer.as_ref()?);
        let identify = || async {
            let first = peer.process.as_ref().and_then(Process::eldest_child);
            let descendants = std::iter::successors(first, Process::eldest_child);
            let process = descendants.take(depth.min(4).into()).last();
            daemon.identifier.identify(process.as_ref(), peer.uid).await
        };
        Some(Arc::clone(self.command.get_or_init(identify).await))
    }
}

/// The project of the door at the other end of `stream`. A door that sees other mounts than the daemon
/// has no say in it: it gets the folder of the run that it is inside, or none.
pub fn project_of(stream: &UnixStream, inside: Option<&Inside>) -> Project {
    let around = inside.map(|inside| &inside.project);
    if let Some(settled @ (Project::Sandboxed(_) | Project::Unknown)) = around {
        return settled.clone();
    }
    let own = Peer::of(stream).ok().filter(Peer::is_us).and_then(|peer| peer.process?.folder());
    own.map(Project::Open).or_else(|| around.map(Project::sandboxed)).unwrap_or_default()
}

impl Inside {
    pub(crate) fn take_place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.run.doors).try_acquire_owned().map_err(|_| {
            let message =
                format!("{DOORS_PER_RUN} programs of this run are connected to Sealpoint already.");
            Refusal::new(Code::Busy, message)
        })
    }

    /// Never returns for a door that is inside no run.
    pub(crate) async fn parent_left(inside: Option<&Self>) {
        match inside {
            Some(inside) => drop(inside.parent_present.clone().changed().await),
            None => std::future::pending().await,
        }
    }
}

impl RunSocket {
    /// Gives each connection to `admit`.
    ///
    /// This takes a thread, because the sender may have kept a copy of `listener`. With that it could
    /// make any `accept` block.
    pub fn serve(
        listener: UnixListener,
        inside: Inside,
        admit: impl Fn(UnixStream, Inside) + Send + 'static,
    ) -> io::Result<Self> {
        listener.set_nonblocking(false)?;
        let socket = Self { listener: Arc::new(listener) };
        let (listener, runtime) = (Arc::clone(&socket.listener), Handle::current());
        thread::Builder::new().name("run".into()).spawn(move || {
            let _entered = runtime.enter();
            while inside.parent_present.has_changed().is_ok() {
                match accept(&listener) {
                    Ok(stream) => admit(stream, inside.clone()),
                    Err(_) => thread::sleep(WATCH_INTERVAL),
                }
            }
        })?;
        Ok(socket)
    }
}

fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    let (stream, _) = listener.accept()?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

impl Drop for RunSocket {
    fn drop(&mut self) {
        // Wakes the thread, and refuses further connections at once.
        let _ = shutdown(&*self.listener, Shutdown::Read);
    }
}

//! The daemon's threads, from its start to its stop.
//!
//! One thread runs all calls. The main thread accepts the owner and keeps watch, and so never waits
//! for the disk or for an agent. A third signs the log, and a fourth talks to the desktop.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::host::{Assembled, Daemon, Hosted, assemble};
use crate::sockets::{Known, Sockets};
use crate::{agent, owner};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealpoint_audit::Log;
use sealpoint_core::limits::{
    CHECKPOINT_INTERVAL, LOCK_BOOKKEEPING, OWNER_CONNECTIONS, RENEWAL_WAIT, WATCH_INTERVAL,
};
use sealpoint_core::record::{Event, LockReason};
use sealpoint_desktop::Desktop;
use sealpoint_engine::Engine;
use sealpoint_engine::ports::Host;
use sealpoint_os::lock::WriterLock;
use sealpoint_os::process::say;
use sealpoint_store::{Home, LOW_DISK_BYTES, StoreError};
use tokio::runtime::{self};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

/// Threads for name resolution and for hashing programs.
const BLOCKING_THREADS: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the daemon can't serve its home: {0}; check the home's permissions and free space")]
    Io(#[from] io::Error),
    #[error("the home was moved or removed, so the daemon locked and stopped")]
    HomeGone,
}

/// Serves `home`, locked at first, until it is told to stop. `start` may begin to serve more.
pub fn run(
    home: &Home,
    lock: WriterLock,
    start: impl FnOnce(Hosted) -> io::Result<()>,
) -> Result<(), ServeError> {
    sealpoint_os::process::raise_descriptor_limit();
    sealpoint_os::memory::return_large_blocks();
    let folder = Known::at(home.dir())?;
    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    let handle = runtime.handle().clone();
    let _entered = handle.enter();
    let daemon = Daemon::new(home, handle.clone());
    let Assembled { engine, log, replica, copier } =
        assemble(home, lock, Some(Arc::<Daemon>::clone(&daemon)))?;
    let version = env!("CARGO_PKG_VERSION").to_owned();
    log.note(Event::Start { pid: std::process::id(), version }.into());
    // Locks that came while it was stopped must not fail the first unlock. It also starts without a database.
    let _ = engine.cluster().map(|cluster| cluster.refresh());
    if let Some((copier, replica)) = copier.as_ref().zip(replica.as_ref()) {
        copier.start(replica)?;
    }
    thread::Builder::new().name("calls".into()).spawn(move || {
        runtime.block_on(std::future::pending::<()>());
    })?;
    let (signer, watched, disk_log) = (Arc::clone(&engine), home.clone(), log.clone());
    thread::Builder::new().name("signer".into()).spawn(move || {
        let mut warned = false;
        loop {
            watch_disk(&disk_log, &watched, &mut warned);
            thread::sleep(CHECKPOINT_INTERVAL);
            signer.upkeep();
        }
    })?;

    start(Hosted { engine: Arc::clone(&engine), daemon: Arc::clone(&daemon) })?;
    let (sockets, agents) = Sockets::bind(home)?;
    daemon.listening.get_or_init(Instant::now);
    stop_on_signals(&engine, &daemon)?;
    let agents = accept_agents(&engine, &daemon, agents)?;
    if let Some(replica) = &replica {
        let daemon = Arc::clone(&daemon);
        replica.start(move || daemon.before_unlock())?;
    }
    match daemon.guest.get() {
        Some(guest) => guest.started(),
        None => {
            say(format_args!("serving {}, locked; sp unlock opens the vault", home.dir().display()))
        }
    }

    let desktop = Desktop::start(&engine, home.dir());
    let mut listeners = Listeners { home, folder, engine, daemon, sockets, agents, desktop };
    let ended = listeners.keep_watch();
    listeners.stop(&log);
    copier.iter().for_each(|copier| copier.finish());
    replica.iter().for_each(|replica| replica.stop());
    ended
}

/// Warns once that the disk is nearly full, and again only if there has been ample room since.
fn watch_disk(log: &Log, home: &Home, warned: &mut bool) {
    let Ok(free_bytes) = sealpoint_store::free_bytes(home) else { return };
    if free_bytes < LOW_DISK_BYTES && !*warned {
        say(format_args!("the home's disk has only {free_bytes} bytes free; see sp doctor"));
        log.note(Event::DiskLow { free_bytes }.into());
        *warned = true;
    }
    *warned &= free_bytes < 2 * LOW_DISK_BYTES;
}

/// On a thread of its own, since the one for calls may be waiting for the disk.
fn stop_on_signals(engine: &Arc<Engine>, daemon: &Arc<Daemon>) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let _entered = runtime.enter();
        let (mut signal, engine, daemon) = (signal(kind)?, engine.clone(), daemon.clone());
        runtime.spawn(async move {
            signal.recv().await;
            engine.lock(LockReason::Stop);
            daemon.stop();
        });
    }
    let wait = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}

struct Listeners<'a> {
    home: &'a Home,
    folder: Known,
    engine: Arc<Engine>,
    daemon: Arc<Daemon>,
    sockets: Sockets,
    agents: AbortHandle,
    desktop: Desktop,
}

impl Listeners<'_> {
    fn keep_watch(&mut self) -> Result<(), ServeError> {
        let interval = Timespec::try_from(WATCH_INTERVAL).unwrap_or_default();
        let owners = Arc::new(Semaphore::new(OWNER_CONNECTIONS));
        while !self.daemon.is_stopping() {
            let mut listener = [PollFd::new(&self.sockets.owner, PollFlags::IN)];
            if poll(&mut listener, Some(&interval)).is_ok_and(|ready| ready > 0) {
                self.accept_owner(&owners);
            }
            self.engine.tick();
            if !self.sockets.are_in_place() {
                self.engine.lock(LockReason::SocketLost);
                self.bind_again()?;
            }
            self.desktop.update(&self.engine);
        }
        Ok(())
    }

    fn accept_owner(&self, slots: &Arc<Semaphore>) {
        let Ok((stream, _)) = self.sockets.owner.accept() else {
            return thread::sleep(RETRY_PAUSE);
        };
        // With no slot left the caller gets no greeting, and an `sp lock` then kills us.
        let Ok(slot) = Arc::clone(slots).try_acquire_owned() else { return };
        let (engine, daemon) = (Arc::clone(&self.engine), Arc::clone(&self.daemon));
        let _ = thread::Builder::new().name("owner".into()).spawn(move || {
            owner::serve(&engine, &daemon, stream);
            drop(slot);
        });
    }

    fn bind_again(&mut self) -> Result<(), ServeError> {
        // The home may be on its way out, and new files in it would only obstruct that.
        thread::sleep(WATCH_INTERVAL);
        if !self.folder.is_in_place() || !self.home.has_vault() {
            return Err(ServeError::HomeGone);
        }
        say(format_args!("a socket or the pid file was removed or replaced; the vault is locked"));
        let (sockets, agents) = Sockets::bind(self.home)?;
        self.sockets = sockets;
        self.agents.abort();
        self.agents = accept_agents(&self.engine, &self.daemon, agents)?;
        Ok(())
    }

    fn stop(&self, log: &Log) {
        let engine = &self.engine;
        self.agents.abort();
        self.sockets.remove();
        engine.lock_and_wait(LockReason::Stop);
        self.desktop.leave(engine);
        // Calls that the lock overtook still owe a row and an answer.
        let began = Instant::now();
        while !engine.quota.is_empty() && began.elapsed() < LOCK_BOOKKEEPING {
            thread::sleep(RETRY_PAUSE);
        }
        while engine.is_renewing_a_login() && began.elapsed() < RENEWAL_WAIT {
            thread::sleep(RETRY_PAUSE);
        }
        engine.finish(|| log.close());
        if let Some(guest) = self.daemon.guest.get() {
            guest.close();
        }
    }
}

fn accept_agents(
    engine: &Arc<Engine>,
    daemon: &Arc<Daemon>,
    listener: UnixListener,
) -> io::Result<AbortHandle> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let (engine, daemon) = (Arc::clone(engine), Arc::clone(daemon));
    let accepting = tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, until some connection ends.
                tokio::time::sleep(WATCH_INTERVAL).await;
                continue;
            };
            agent::admit(&engine, &daemon, stream, None);
        }
    });
    Ok(accepting.abort_handle())
}

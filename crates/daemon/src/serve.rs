//! The daemon's threads, from its start to its stop.
//!
//! One thread runs all calls. The main thread accepts the owner and keeps watch, and so never waits
//! for the disk or for an agent. A third signs the log, and a fourth talks to the desktop.

use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealpoint_core::limits::{
    AGENT_CONNECTIONS, CHECKPOINT_INTERVAL, LOCK_BOOKKEEPING, OWNER_CONNECTIONS, RENEWAL_WAIT,
    WATCH_INTERVAL,
};
use sealpoint_core::record::{EndReason, Event, LockReason};
use sealpoint_core::sync::hold;
use sealpoint_os::lock::WriterLock;
use sealpoint_store::{Home, LOW_DISK_BYTES, Store, StoreError};
use tokio::runtime::{self, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::desktop::Desktop;
use crate::gateway::Gateway;
use crate::sockets::{Known, Sockets};
use crate::{door, owner};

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

/// What an owner's connection may do to the daemon as a whole.
pub struct Controls {
    pub runtime: Handle,
    pub listening: Instant,
    stopping: AtomicBool,
}

impl Controls {
    pub fn stop(&self, gateway: &Arc<Gateway>) {
        gateway.lock(LockReason::Stop);
        self.stopping.store(true, Ordering::SeqCst);
    }
}

pub fn say(news: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "sp: {news}");
}

/// Serves `home`, locked at first, until it is told to stop.
pub fn run(home: &Home, lock: WriterLock) -> Result<(), ServeError> {
    sealpoint_os::process::raise_descriptor_limit();
    sealpoint_os::memory::return_large_blocks();
    let folder = Known::at(home.dir())?;
    let gateway = Gateway::locked(home, Store::open(home, lock)?);
    let version = env!("CARGO_PKG_VERSION").to_owned();
    gateway.log.note(Event::Start { pid: std::process::id(), version }.into());

    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    let handle = runtime.handle().clone();
    let _entered = handle.enter();
    thread::Builder::new().name("calls".into()).spawn(move || {
        runtime.block_on(std::future::pending::<()>());
    })?;
    let (signer, watched) = (Arc::clone(&gateway), home.clone());
    thread::Builder::new().name("signer".into()).spawn(move || {
        let mut warned = false;
        loop {
            watch_disk(&signer, &watched, &mut warned);
            thread::sleep(CHECKPOINT_INTERVAL);
            signer.sign();
        }
    })?;

    let (sockets, agents) = Sockets::bind(home)?;
    let (runtime, listening) = (handle.clone(), Instant::now());
    let controls = Arc::new(Controls { runtime, listening, stopping: AtomicBool::new(false) });
    stop_on_signals(&gateway, &controls)?;
    let places = Arc::new(Semaphore::new(AGENT_CONNECTIONS));
    let agents = accept_agents(&gateway, &places, agents)?;
    say(format_args!("serving {}, locked; sp unlock opens the vault", home.dir().display()));

    let desktop = Desktop::start(&gateway, home);
    let mut daemon = Daemon { home, folder, gateway, controls, sockets, places, agents, desktop };
    let ended = daemon.keep_watch();
    daemon.stop();
    ended
}

/// Warns once that the disk is nearly full, and again only if there has been ample room since.
fn watch_disk(gateway: &Gateway, home: &Home, warned: &mut bool) {
    let Ok(free_bytes) = sealpoint_store::free_bytes(home) else { return };
    if free_bytes < LOW_DISK_BYTES && !*warned {
        say(format_args!("the home's disk has only {free_bytes} bytes free; see sp doctor"));
        gateway.log.note(Event::DiskLow { free_bytes }.into());
        *warned = true;
    }
    *warned &= free_bytes < 2 * LOW_DISK_BYTES;
}

/// On a thread of its own, since the one for calls may be waiting for the disk.
fn stop_on_signals(gateway: &Arc<Gateway>, controls: &Arc<Controls>) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let _entered = runtime.enter();
        let (mut signal, gateway, controls) = (signal(kind)?, gateway.clone(), controls.clone());
        runtime.spawn(async move { signal.recv().await.map(|()| controls.stop(&gateway)) });
    }
    let wait = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}

struct Daemon<'a> {
    home: &'a Home,
    folder: Known,
    gateway: Arc<Gateway>,
    controls: Arc<Controls>,
    sockets: Sockets,
    places: Arc<Semaphore>,
    agents: AbortHandle,
    desktop: Desktop,
}

impl Daemon<'_> {
    fn keep_watch(&mut self) -> Result<(), ServeError> {
        let interval = Timespec::try_from(WATCH_INTERVAL).unwrap_or_default();
        let owners = Arc::new(Semaphore::new(OWNER_CONNECTIONS));
        while !self.controls.stopping.load(Ordering::SeqCst) {
            let mut listener = [PollFd::new(&self.sockets.owner, PollFlags::IN)];
            if poll(&mut listener, Some(&interval)).is_ok_and(|ready| ready > 0) {
                self.accept_owner(&owners);
            }
            self.gateway.watch_clock();
            if self.gateway.gate.if_open(|grants| grants.is_idle()) == Some(true) {
                self.gateway.lock(LockReason::Idle);
            }
            if !self.sockets.are_in_place() {
                self.gateway.lock(LockReason::SocketLost);
                self.bind_again()?;
            }
            self.desktop.look(&self.gateway);
        }
        Ok(())
    }

    fn accept_owner(&self, places: &Arc<Semaphore>) {
        let Ok((stream, _)) = self.sockets.owner.accept() else {
            return thread::sleep(RETRY_PAUSE);
        };
        // With no place left the caller gets no greeting, and an `sp lock` then kills us.
        let Ok(place) = Arc::clone(places).try_acquire_owned() else { return };
        let (gateway, controls) = (Arc::clone(&self.gateway), Arc::clone(&self.controls));
        let _ = thread::Builder::new().name("owner".into()).spawn(move || {
            owner::serve(&gateway, &controls, &stream);
            drop(place);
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
        self.agents = accept_agents(&self.gateway, &self.places, agents)?;
        Ok(())
    }

    fn stop(&self) {
        let gateway = &self.gateway;
        self.agents.abort();
        self.sockets.remove();
        gateway.lock_and_wait(LockReason::Stop);
        self.desktop.leave(gateway);
        // Calls that the lock overtook still owe a row and an answer.
        let began = Instant::now();
        while !gateway.quota.is_empty() && began.elapsed() < LOCK_BOOKKEEPING {
            thread::sleep(RETRY_PAUSE);
        }
        while !gateway.renewals.are_over() && began.elapsed() < RENEWAL_WAIT {
            thread::sleep(RETRY_PAUSE);
        }
        gateway.with_store(|_| {
            hold(&gateway.roster).turn(None, EndReason::DaemonStopped);
            gateway.log.note(Event::Stop.into());
            gateway.log.close();
        });
    }
}

fn accept_agents(
    gateway: &Arc<Gateway>,
    places: &Arc<Semaphore>,
    listener: UnixListener,
) -> io::Result<AbortHandle> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let (gateway, places) = (Arc::clone(gateway), Arc::clone(places));
    let accepting = tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, until some connection ends.
                tokio::time::sleep(WATCH_INTERVAL).await;
                continue;
            };
            let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
                door::turn_away(&stream);
                continue;
            };
            let gateway = Arc::clone(&gateway);
            tokio::spawn(async move {
                door::serve(gateway, stream).await;
                drop(place);
            });
        }
    });
    Ok(accepting.abort_handle())
}

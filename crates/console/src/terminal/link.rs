//! The console's connection, on a thread of its own, so that a daemon which hangs holds up no key.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use sealpoint_client::{Client, Events, Local, Locked};
use sealpoint_core::op::OpError;
use sealpoint_core::reply::State;
use sealpoint_core::secret::DataKey;

/// A daemon that takes longer than this is reported as not answering.
const SLOW: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce(&Client) + Send>;

/// Runs jobs in the order in which they were started. Dropping it closes the connection.
pub struct Link {
    jobs: Sender<Job>,
    pub(super) events: Arc<Events>,
    /// For what the connection can't do: unwrap the key, and lock a daemon that hangs.
    pub(super) local: Local,
}

/// The result of a job, once it has one.
pub struct Pending<T> {
    result: Receiver<T>,
    started: Instant,
}

impl Link {
    /// Starts the daemon if need be, becomes its console and opens the vault.
    pub fn open(local: Local, key: &DataKey) -> Result<Self, OpError> {
        let daemon = local.started()?;
        let events = daemon.events()?;
        sign_in(&daemon, key, true, None)?;
        Self::new(daemon.without_timeout(), events, local)
    }

    pub(super) fn new(daemon: Client, events: Arc<Events>, local: Local) -> Result<Self, OpError> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || queue.into_iter().for_each(|job| job(&daemon));
        thread::Builder::new().spawn(work).map_err(OpError::refused)?;
        Ok(Self { jobs, events, local })
    }

    pub(super) fn start<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> Pending<T> {
        let (done, result) = mpsc::channel();
        // If the thread is gone, so is `done`, which `wait` reports.
        let _ = self.jobs.send(Box::new(move |daemon| drop(done.send(job(daemon)))));
        Pending { result, started: Instant::now() }
    }
}

impl<T: Send + 'static> Pending<T> {
    /// Runs `job` at once, however many wait on the link.
    pub fn apart(job: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (done, result) = mpsc::channel();
        thread::Builder::new().spawn(move || drop(done.send(job())))?;
        Ok(Self { result, started: Instant::now() })
    }

    pub fn wait(&self, most: Duration) -> io::Result<Option<T>> {
        match self.result.recv_timeout(most) {
            Ok(result) => Ok(Some(result)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("its thread has ended")),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.started.elapsed() > SLOW
    }
}

/// What to tell the owner about a lock, unless it simply worked.
pub fn lock_report(locked: Result<Locked, OpError>) -> Option<String> {
    match locked {
        Ok((state, sentence)) => (state == State::Stopped).then(|| sentence.to_owned()),
        Err(why) => Some(format!("Not finished: {why}.")),
    }
}

/// Makes the connection a console under the present passphrase, and opens the vault if `unlocks`.
pub fn sign_in(
    daemon: &Client,
    key: &DataKey,
    unlocks: bool,
    if_locks: Option<u64>,
) -> Result<(), OpError> {
    let owner = daemon.with_key(Some(key));
    // First, so that there is no moment at which killing this process leaves the vault open.
    owner.open_console()?;
    if unlocks { owner.unlock(if_locks) } else { Ok(()) }
}

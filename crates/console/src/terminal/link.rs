//! The console's connection, on a thread of its own, so that a daemon which hangs holds up no key.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use sealpoint_core::secret::DataKey;
use sealpoint_wire::owner::{Connection, Order, Reply, Request};

/// A daemon that takes longer than this is reported as not answering.
const SLOW: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

/// Runs jobs in the order in which they were started. Dropping it closes the connection.
pub struct Link(Sender<Job>);

/// The result of a job, once it has one.
pub struct Pending<T> {
    result: Receiver<io::Result<T>>,
    started: Instant,
}

impl Link {
    /// `daemon` must have been made a console.
    pub fn new(mut daemon: Connection) -> io::Result<Self> {
        daemon.set_timeout(None)?;
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::Builder::new().spawn(move || queue.into_iter().for_each(|job| job(&mut daemon)))?;
        Ok(Self(jobs))
    }

    pub(super) fn start<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> io::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (done, result) = mpsc::channel();
        // If the thread is gone, so is `done`, which `wait` reports.
        let _ = self.0.send(Box::new(move |daemon| drop(done.send(job(daemon)))));
        Pending { result, started: Instant::now() }
    }
}

impl<T: Send + 'static> Pending<T> {
    /// Runs `job` at once, however many wait on the link.
    pub fn apart(job: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (done, result) = mpsc::channel();
        thread::Builder::new().spawn(move || drop(done.send(Ok(job()))))?;
        Ok(Self { result, started: Instant::now() })
    }

    pub fn wait(&self, most: Duration) -> io::Result<Option<T>> {
        match self.result.recv_timeout(most) {
            Ok(result) => result.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("its thread has ended")),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.started.elapsed() > SLOW
    }
}

pub fn ask(daemon: &mut Connection, request: Request) -> io::Result<Reply> {
    daemon.ask(&Order::new(None, request))
}

/// Makes the connection a console under the present passphrase, and opens the vault if `unlocks`.
pub fn sign_in(daemon: &mut Connection, key: &DataKey, unlocks: bool) -> io::Result<Reply> {
    match daemon.ask(&Order::new(Some(key), Request::Console))? {
        Reply::Done if unlocks => daemon.ask(&Order::new(Some(key), Request::Unlock)),
        reply => Ok(reply),
    }
}

pub fn other_version() -> io::Error {
    io::Error::other("the daemon is of another version")
}

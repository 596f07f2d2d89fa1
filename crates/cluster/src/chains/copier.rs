//! A replica's two threads for copying, each with a connection of its own.
//!
//! One sends the chain, and the calls that wait for it share a commit. The other does all that no call
//! waits for: recordings, mirrors and tidying.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use sealpoint_audit::Log;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::op::OpError;
use sealpoint_core::record::RecordingSeal;
use sealpoint_core::sync::hold;
use sealpoint_os::process::say;
use sealpoint_postgres::Database;
use sealpoint_store::Home;
use tokio::sync::oneshot;

use super::mirror::Mirrors;
use super::recordings::SharedRecordings;
use super::sending::{Committed, Sender};
use super::tidying::tidy;
use crate::{Identity, Replica};

/// How long rows that no call waits for may stay behind, and recordings.
const COPY_DELAY: Duration = Duration::from_millis(100);
/// How often the head is sent, the copy's end is checked, and the mirrors are extended.
const COPY_INTERVAL: Duration = Duration::from_secs(1);
/// How often the whole copy is checked for gaps, if nothing gives cause.
const TIDY_INTERVAL: Duration = Duration::from_secs(60);
/// How long a call waits for its commit. A checkpoint or a stop begins no further statement after it.
pub(super) const COMMIT_WAIT: Duration = Duration::from_secs(3);
/// A statement that fails sooner may only have found its connection closed, and is tried once more.
const QUICK_FAILURE: Duration = Duration::from_millis(250);

type Waiter = oneshot::Sender<Option<Committed>>;

pub struct Copier {
    home: Home,
    id: ReplicaId,
    log: Log,
    replica: OnceLock<Weak<Replica>>,
    sender: Mutex<Sender>,
    for_calls: Database,
    for_the_rest: Database,
    /// `None` unless the threads run.
    waiters: Mutex<Option<Vec<Waiter>>>,
    has_waiters: Condvar,
    recordings: SharedRecordings,
    /// Shared while a recording's file is written.
    recording: RwLock<()>,
    unsent: Mutex<Vec<String>>,
    /// The database may lack older rows or recordings.
    is_in_doubt: AtomicBool,
}

impl Copier {
    /// Asks the database nothing yet.
    pub fn new(home: &Home, identity: &Identity, log: Log) -> Result<Arc<Self>, OpError> {
        Ok(Arc::new(Self {
            home: home.clone(),
            id: identity.id.clone(),
            log,
            replica: OnceLock::new(),
            sender: Mutex::new(Sender::new(home.audit(), &identity.id)),
            for_calls: Database::new(&identity.database),
            for_the_rest: Database::new(&identity.database),
            waiters: Mutex::default(),
            has_waiters: Condvar::new(),
            recordings: SharedRecordings::new(home, identity)?,
            recording: RwLock::default(),
            unsent: Mutex::default(),
            is_in_doubt: AtomicBool::new(false),
        }))
    }

    /// No call can leave before this.
    pub fn start(self: &Arc<Self>, replica: &Arc<Replica>) -> io::Result<()> {
        let _ = self.replica.set(Arc::downgrade(replica));
        *hold(&self.waiters) = Some(Vec::new());
        // So that a home which was rolled back says so before its first unlock.
        let _ = self.copy_all();
        let (sending, mirroring) = (Arc::clone(self), Arc::clone(self));
        std::thread::Builder::new().name("chain".into()).spawn(move || sending.keep_sending())?;
        let mirror = move || mirroring.keep_mirroring();
        std::thread::Builder::new().name("mirrors".into()).spawn(mirror).map(drop)
    }

    /// Copies what is left, if the database is there. Call it once the log is closed.
    pub fn finish(&self) {
        hold(&self.waiters).take();
        let _ = self.copy_all();
    }

    /// Copies the rows so far with their head, and the new recordings.
    pub(super) fn copy_all(&self) -> Result<(), OpError> {
        // A closed log has nothing left to sync.
        let _ = self.log.flush();
        self.send(true)?;
        self.send_recordings()
    }

    /// Resolves once the rows that are durable now are committed, or with `None` if that has failed.
    pub(super) fn commit(&self) -> oneshot::Receiver<Option<Committed>> {
        let (waiter, committed) = oneshot::channel();
        if let Some(waiters) = hold(&self.waiters).as_mut() {
            waiters.push(waiter);
        }
        self.has_waiters.notify_one();
        committed
    }

    pub(super) fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.get()?.upgrade()
    }

    pub(super) fn keep_recording(&self, name: &str, json: &[u8]) -> io::Result<RecordingSeal> {
        let _writing = self.recording.read().unwrap_or_else(PoisonError::into_inner);
        let seal = self.recordings.local.store(name, json)?;
        hold(&self.unsent).push(name.to_owned());
        Ok(seal)
    }

    fn send(&self, with_head: bool) -> Result<Committed, OpError> {
        let (began, mut may_retry) = (Instant::now(), true);
        let mut sender = hold(&self.sender);
        let unsure = || OpError::refused("the audit log's end is in doubt; see `sp audit verify`");
        let end = self.log.end().ok_or_else(unsure)?;
        let sent = loop {
            if began.elapsed() > COMMIT_WAIT {
                break Err(OpError::refused(
                    "the database is too far behind this replica's audit log",
                ));
            }
            match sender.send_piece(&self.for_calls, end, with_head) {
                Ok(Some(committed)) => break Ok(committed),
                Ok(None) => {}
                Err(_) if may_retry && began.elapsed() < QUICK_FAILURE => may_retry = false,
                Err(why) => break Err(why),
            }
        };
        if sent.is_ok() && std::mem::take(&mut sender.is_in_doubt) {
            self.is_in_doubt.store(true, Ordering::SeqCst);
        }
        if let Some(replica) = self.replica() {
            *hold(&replica.conflict) = sender.conflict;
        }
        sent
    }

    fn keep_sending(&self) {
        let (mut checked, mut has_failed) = (Instant::now(), false);
        loop {
            let is_idle =
                |waiters: &mut Option<Vec<Waiter>>| waiters.as_ref().is_some_and(Vec::is_empty);
            let woken =
                self.has_waiters.wait_timeout_while(hold(&self.waiters), COPY_DELAY, is_idle);
            let taken =
                woken.unwrap_or_else(PoisonError::into_inner).0.as_mut().map(std::mem::take);
            let Some(waiters) = taken else { return };
            let is_due = checked.elapsed() >= COPY_INTERVAL;
            let is_behind = || self.log.end().is_some_and(|end| !hold(&self.sender).has_sent(end));
            if waiters.is_empty() && !is_due && (has_failed || !is_behind()) {
                continue;
            }
            let sent = self.send(is_due);
            if let (Err(why), false) = (&sent, has_failed) {
                say(format_args!("no call can leave until its row reaches the database: {why}"));
            }
            has_failed = sent.is_err();
            for waiter in waiters {
                let _ = waiter.send(sent.as_ref().ok().copied());
            }
            if is_due {
                checked = Instant::now();
            }
        }
    }

    fn send_recordings(&self) -> Result<(), OpError> {
        let names = hold(&self.unsent).clone();
        let sent = self.recordings.send_missing(&self.for_the_rest, &names);
        self.is_in_doubt.fetch_or(sent.is_err(), Ordering::SeqCst);
        // Only now, so that a checkpoint or a stop does not pass those that are on their way.
        let names: HashSet<_> = names.iter().collect();
        hold(&self.unsent).retain(|name| !names.contains(name));
        sent
    }

    fn keep_mirroring(&self) {
        let mut mirrors = Mirrors::new(&self.home, &self.id);
        let (mut fetched, mut tidied, mut said) = (None::<Instant>, Instant::now(), None);
        let mut timeline = None;
        while hold(&self.waiters).is_some() {
            let _ = self.send_recordings();
            if fetched.is_none_or(|at| at.elapsed() >= COPY_INTERVAL)
                && let Some(replica) = self.replica()
            {
                // A failover may lose a recording and no row, and fail no statement.
                if let Some(held) = replica.held()
                    && timeline.replace(held.timeline).is_some_and(|it| it != held.timeline)
                {
                    self.is_in_doubt.store(true, Ordering::SeqCst);
                }
                // That the database is away is the replica's to say.
                if let Ok(faults) = mirrors.fetch(&self.for_the_rest, &replica.published.newest()) {
                    let has_conflict = hold(&replica.conflict).is_some();
                    let mended = if has_conflict { Ok(()) } else { self.mend(&mut tidied) };
                    let failure = faults.and(mended).and(self.follow_recordings()).err();
                    if let (Some(why), None) = (&failure, &said) {
                        say(format_args!("this replica's copies are behind: {why}"));
                    }
                    said = failure;
                }
                fetched = Some(Instant::now());
            }
            std::thread::sleep(COPY_DELAY);
        }
    }

    fn mend(&self, tidied: &mut Instant) -> Result<(), OpError> {
        let is_in_doubt = self.is_in_doubt.swap(false, Ordering::SeqCst);
        if !is_in_doubt && tidied.elapsed() < TIDY_INTERVAL {
            return Ok(());
        }
        *tidied = Instant::now();
        let mut mended = tidy(&self.for_the_rest, &self.id, &self.home.audit());
        if is_in_doubt {
            let sent = self.recordings.names().and_then(|names| {
                // Every file that was listed is whole after this.
                drop(self.recording.write());
                self.recordings.send_missing(&self.for_the_rest, &names)
            });
            mended = mended.and(sent);
            self.is_in_doubt.fetch_or(mended.is_err(), Ordering::SeqCst);
        }
        mended
    }

    fn follow_recordings(&self) -> Result<(), OpError> {
        let fetched = self.recordings.fetch(&self.for_the_rest);
        self.recordings.local.evict(|event| {
            self.log.record(event.clone().into())?;
            self.recordings.remove(&self.for_the_rest, &event)
        });
        fetched
    }
}

//! The writer's thread. It takes jobs in order, and lets the entries that wait share one sync.
//!
//! While it has none, a caller may write its own entry and so spare both threads a wake-up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use sealpoint_core::limits::{LOG_BATCH_BYTES, LOG_RETRY, LOG_SYNC_DELAY};
use sealpoint_core::sync::hold;

use crate::error::LogError;
use crate::tail::Tail;
use crate::writer::Writer;

pub(crate) type Receipt = oneshot::Sender<Result<(), LogError>>;
type Task = Box<dyn FnOnce(&mut Writer, &Shared) + Send>;

pub(crate) enum Job {
    /// An entry as JSON, and whoever waits for it to be durable.
    Entry(String, Option<Receipt>),
    /// Runs once the entries before it are written.
    Task(Task),
    Close(std::sync::mpsc::Sender<()>),
}

pub(crate) struct Shared {
    pub queued_bytes: AtomicUsize,
    /// Jobs that have been sent and are not done. No entry may pass them.
    pub jobs: AtomicUsize,
    /// Entries that never reached the queue.
    pub rejected: AtomicU64,
    pub suspended: AtomicBool,
    /// What the handles can learn without waiting for the disk.
    pub synced: Mutex<Tail>,
    /// `None` once the log is closed.
    pub state: Mutex<Option<WriterState>>,
}

pub(crate) struct WriterState {
    pub writer: Writer,
    /// When the thread will flush, if no job does it first.
    pub due: Option<Instant>,
}

impl Shared {
    pub fn update(&self, writer: &mut Writer) {
        writer.lost += self.rejected.swap(0, Ordering::Relaxed);
        hold(&self.synced).clone_from(&writer.synced);
    }

    /// Syncs only if somebody waits.
    pub fn write(&self, writer: &mut Writer, entries: &[String], receipts: Vec<Receipt>) {
        let written = if self.suspended.load(Ordering::SeqCst) {
            writer.lost += entries.len() as u64;
            Err(LogError::DiskFull)
        } else {
            writer.write_entries(entries)
        };
        let result =
            if receipts.is_empty() { written } else { written.and_then(|()| writer.sync()) };
        // First, so that whoever waits for a row can learn whether the log was still whole.
        self.update(writer);
        for receipt in receipts {
            let _ = receipt.send(result.clone());
        }
    }
}

impl WriterState {
    /// When a flush is due at the latest, given what has been written or lost by `now`.
    pub fn next_flush(&self, now: Instant) -> Option<Instant> {
        let delay = if self.writer.unsynced() { LOG_SYNC_DELAY } else { LOG_RETRY };
        let own = (self.writer.unsynced() || self.writer.lost > 0).then(|| now + delay);
        own.into_iter().chain(self.due).min()
    }
}

/// Serves `jobs` until the log is closed or its last handle is dropped.
pub(crate) fn serve(jobs: Receiver<Job>, shared: &Shared) {
    let mut due: Option<Instant> = None;
    loop {
        let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let received = jobs.recv_timeout(wait);
        let mut held = hold(&shared.state);
        let Some(state) = held.as_mut() else { return };
        let mut next = match received {
            Ok(job) => Some(job),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return drop(state.writer.flush()),
        };

        let (mut entries, mut receipts, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(Job::Entry(entry, receipt)) =
            next.take_if(|job| matches!(job, Job::Entry(..)))
        {
            bytes += entry.len();
            entries.push(entry);
            receipts.extend(receipt);
            next = (bytes < LOG_BATCH_BYTES).then(|| jobs.try_recv().ok()).flatten();
        }
        shared.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
        // The lock is held until they are done.
        shared.jobs.fetch_sub(entries.len() + usize::from(next.is_some()), Ordering::SeqCst);
        if !entries.is_empty() {
            shared.write(&mut state.writer, &entries, receipts);
        }

        shared.update(&mut state.writer);
        match next {
            Some(Job::Task(task)) => task(&mut state.writer, shared),
            Some(Job::Close(done)) => {
                // A log that can't be closed shows as an unclean stop, which is the truth.
                let _ = state.writer.close();
                shared.update(&mut state.writer);
                drop((held.take(), jobs));
                return drop(done);
            }
            _ => {}
        }

        let now = Instant::now();
        if state.due.take_if(|due| *due <= now).is_some() {
            // What fails here is counted, and the count is tried again.
            let _ = state.writer.flush();
            shared.update(&mut state.writer);
        }
        state.due = state.next_flush(now);
        due = state.due;
    }
}

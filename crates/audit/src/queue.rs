//! The writer's thread. It takes jobs in order, and lets the entries that wait share one sync.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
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

/// What the handles can learn without waiting for the disk.
pub(crate) struct Shared {
    pub queued_bytes: AtomicUsize,
    /// Entries that never reached the queue.
    pub turned_away: AtomicU64,
    pub synced: Mutex<Tail>,
}

impl Shared {
    pub fn update(&self, writer: &mut Writer) {
        writer.lost += self.turned_away.swap(0, Ordering::Relaxed);
        hold(&self.synced).clone_from(writer.synced());
    }
}

/// Serves `jobs` until the log is closed or its last handle is dropped.
pub(crate) fn serve(mut writer: Writer, jobs: Receiver<Job>, shared: &Shared) {
    // When to flush if no job does it first.
    let mut due: Option<Instant> = None;
    loop {
        let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let mut next = match jobs.recv_timeout(wait) {
            Ok(job) => Some(job),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return drop(writer.flush()),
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
        if !entries.is_empty() {
            let written = writer.write_entries(&entries);
            let result =
                if receipts.is_empty() { written } else { written.and_then(|()| writer.sync()) };
            // First, so that whoever is told of a row can learn whether the log was still whole.
            shared.update(&mut writer);
            for receipt in receipts {
                let _ = receipt.send(result.clone());
            }
        }

        shared.update(&mut writer);
        match next {
            Some(Job::Task(task)) => task(&mut writer, shared),
            Some(Job::Close(done)) => {
                // A log that can't be closed shows as an unclean stop, which is the truth.
                let _ = writer.close();
                drop((writer, jobs));
                return drop(done);
            }
            _ => {}
        }

        let now = Instant::now();
        if due.take_if(|due| *due <= now).is_some() {
            // What fails here is counted, and the count is tried again.
            let _ = writer.flush();
            shared.update(&mut writer);
        }
        let delay = if writer.unsynced() { LOG_SYNC_DELAY } else { LOG_RETRY };
        due = (writer.unsynced() || writer.lost > 0)
            .then(|| due.map_or(now + delay, |due| due.min(now + delay)));
    }
}

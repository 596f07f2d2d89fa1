//! The handle through which the holder of a home writes its log.

use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_channel::oneshot;
use sealpoint_core::limits::{KIB, LOG_QUEUE_BYTES, ROW_BYTES};
use sealpoint_core::record::{Entry, Event};
use sealpoint_core::sync::hold;

use crate::checkpoint::Checkpoint;
use crate::copying::End;
use crate::error::LogError;
use crate::keys::{PublicKeys, Signer};
use crate::queue::{self, Job, Receipt, Shared, WriterState};
use crate::rotation::Rotation;
use crate::row;
use crate::tail::Tail;
use crate::writer::Writer;

/// What fits in a row once it is encrypted and in base64.
const ENTRY_BYTES: usize = (ROW_BYTES - KIB) / 4 * 3;

/// The caller must hold the home's writer lock for as long as any clone lives unclosed.
///
/// Methods that return a `Result` block until the disk has answered. All take effect in the order
/// in which they are called.
#[derive(Clone)]
pub struct Log {
    jobs: mpsc::Sender<Job>,
    shared: Arc<Shared>,
}

/// Resolves once a row is on the disk, or never will be. Dropping it doesn't withdraw the row.
#[must_use = "use `Log::note` for a row that nobody waits for"]
pub struct Durable(oneshot::Receiver<Result<(), LogError>>);

impl Future for Durable {
    type Output = Result<(), LogError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or(Err(LogError::Closed)))
    }
}

impl Log {
    /// Starts a signed, empty log in `dir`, whose parent must exist. Never overwrites one.
    pub fn create(dir: &Path, keys: &Signer) -> Result<Self, LogError> {
        Self::serve(dir, Writer::create(dir, keys)?)
    }

    /// Opens the log in `dir`, changing nothing until the first row.
    ///
    /// A log that is damaged, missing or at odds with its head still records, in a new segment;
    /// see [`Self::contradiction`]. `keys` serve only if the log no longer names its own, so a log
    /// of another vault shows in [`Self::check`].
    pub fn open(dir: &Path, keys: &PublicKeys) -> Result<Self, LogError> {
        Self::open_rotated(dir, keys, None)
    }

    /// As [`Self::open`]. If a crash has kept `rotation` from the log, its next row makes up for that.
    pub fn open_rotated(
        dir: &Path,
        keys: &PublicKeys,
        rotation: Option<&Rotation>,
    ) -> Result<Self, LogError> {
        let (tail, head) = Tail::read(dir, *keys, rotation)?;
        Self::serve(dir, Writer::new(dir, tail, head))
    }

    fn serve(dir: &Path, writer: Writer) -> Result<Self, LogError> {
        let (jobs, queued) = mpsc::channel();
        let shared = Arc::new(Shared {
            queued_bytes: 0.into(),
            jobs: 0.into(),
            rejected: 0.into(),
            suspended: false.into(),
            synced: Mutex::new(writer.synced.clone()),
            state: Mutex::new(Some(WriterState { writer, due: None })),
        });
        let log = Self { jobs, shared: Arc::clone(&shared) };
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || queue::serve(queued, &shared))
            .map_err(LogError::io("start a thread to write", dir))?;
        Ok(log)
    }

    /// Why the log can't be trusted. It outlasts restarts, until [`Self::accept`].
    pub fn contradiction(&self) -> Option<String> {
        hold(&self.shared.synced).broken.clone()
    }

    /// The vault's revision, as last marked.
    pub fn revision(&self) -> Option<u64> {
        hold(&self.shared.synced).revision
    }

    /// Those to which its next row is encrypted.
    pub fn keys(&self) -> PublicKeys {
        hold(&self.shared.synced).keys
    }

    /// The number of the last durable row.
    pub fn rows(&self) -> u64 {
        hold(&self.shared.synced).link.seq
    }

    /// Where the durable rows end. `None` until the first row after a crash or a break.
    pub fn end(&self) -> Option<End> {
        let tail = hold(&self.shared.synced);
        let segment = tail.segment.filter(|_| tail.start.as_ref().is_none_or(|it| it.clean))?;
        Some(End { segment: segment.0, length: tail.offset, rows: tail.link.seq })
    }

    /// Queues a row at once. Rows that fail are counted, and the count is logged when it can be.
    pub fn append(&self, entry: Entry) -> Durable {
        let (receipt, durable) = oneshot::channel();
        self.enqueue(row::json(&entry), Some(receipt));
        Durable(durable)
    }

    /// Queues a row that nobody waits for. It is synced with the next that somebody does, or soon.
    pub fn note(&self, entry: Entry) {
        self.enqueue(row::json(&entry), None);
    }

    /// As [`Self::append`], for a thread that has nothing else to do. It may wait for the disk itself.
    pub fn append_here(&self, entry: Entry) -> Durable {
        let (receipt, durable) = oneshot::channel();
        self.write_here(row::json(&entry), Some(receipt));
        Durable(durable)
    }

    /// Likewise for [`Self::note`].
    pub fn note_here(&self, entry: Entry) {
        self.write_here(row::json(&entry), None);
    }

    /// Makes one row durable, for a step that must not be taken without it. A `note` and a `flush`
    /// won't do: they also succeed if the row was lost and has been counted.
    pub fn record(&self, entry: Entry) -> Result<(), LogError> {
        let entry = bounded_json(&entry)?;
        self.ask(move |writer| writer.write_entries(&[entry]).and_then(|()| writer.sync()))
    }

    /// As [`Self::record`], for a row that is written with the key though the vault may be locked.
    pub fn record_with(&self, key: &Signer, entry: Entry) -> Result<(), LogError> {
        let (key, entry) = (key.clone(), bounded_json(&entry)?);
        self.ask(move |writer| writer.write_with(key, entry).and_then(|()| writer.sync()))
    }

    /// Likewise for [`Self::note`], and for a row of bounded length.
    pub fn note_with(&self, key: &Signer, entry: Entry) {
        let (key, entry) = (key.clone(), row::json(&entry));
        self.send(Job::Task(Box::new(move |writer, _| drop(writer.write_with(key, entry)))));
    }

    /// While suspended, queued rows fail and are counted. That keeps the last space on a full disk for
    /// the methods that block.
    pub fn suspend(&self, suspended: bool) {
        self.shared.suspended.store(suspended, Ordering::SeqCst);
    }

    /// Makes the queued rows durable. Fails while any row is lost and not yet counted in the log.
    pub fn flush(&self) -> Result<(), LogError> {
        self.ask(Writer::flush)
    }

    /// Records the vault's revision where it can be read without a key.
    pub fn mark_revision(&self, revision: u64) -> Result<(), LogError> {
        self.ask(move |writer| writer.mark_revision(revision))
    }

    /// Signs that the rows up to `through` may leave the folder; see [`crate::archive`].
    pub fn mark_archived(&self, keys: &Signer, through: u64) -> Result<(), LogError> {
        let keys = keys.clone();
        self.ask(move |writer| writer.mark_archived(&keys, through))
    }

    /// Gives the writer the key that authenticates the rows from here on, or takes it away.
    pub fn set_key(&self, key: Option<Signer>) {
        self.send(Job::Task(Box::new(move |writer, _| drop(writer.set_key(key)))));
    }

    /// Goes on under `new` if `commit` succeeds, which must store that key with what it is given: the
    /// rotation, unless the log is not under `old`, and the number of the last row. No row is written
    /// meanwhile, so after a crash the log ends where the rotation says.
    pub fn rotate<T: Send + 'static, E: From<LogError> + Send + 'static>(
        &self,
        old: &Signer,
        new: &Signer,
        commit: impl FnOnce(Option<&Rotation>, u64) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let (old, new) = (old.clone(), new.clone());
        self.ask(move |writer| Ok(writer.rotate(&old, &new, commit)))?
    }

    /// Signs all rows so far, adding none if all are signed. Refuses a contradicted log.
    pub fn checkpoint(&self, keys: &Signer) -> Result<Checkpoint, LogError> {
        let keys = keys.clone();
        self.ask(move |writer| writer.checkpoint(&keys))
    }

    /// Reads the tail afresh, and compares it with the vault's keys and remembered checkpoint.
    ///
    /// The inner error is a contradiction. The outer one only means that the files can't be read.
    pub fn check(
        &self,
        keys: &PublicKeys,
        remembered: Option<&Checkpoint>,
    ) -> Result<Result<(), String>, LogError> {
        let (keys, remembered) = (*keys, remembered.cloned());
        self.ask(move |writer| writer.check(&keys, remembered.as_ref()))
    }

    /// Records a break under the owner's signature, with its `AcceptedBreak` event. Reads the whole
    /// log, to pin it as it is. The vault must then remember a new checkpoint.
    pub fn accept(&self, keys: &Signer, reason: &str) -> Result<(), LogError> {
        let (shared, text) = (keys.clone(), reason.to_owned());
        self.ask(move |writer| writer.accept(&shared, &text))?;
        self.record_with(keys, Event::AcceptedBreak { reason: reason.to_owned() }.into())?;
        self.checkpoint(keys).map(drop)
    }

    /// Begins a log with a new id after the rows so far, which stay readable. `fault` is what is
    /// wrong with them, if anything, and is recorded as by [`Self::accept`].
    pub fn restart(&self, keys: &Signer, fault: Option<&str>) -> Result<(), LogError> {
        let (shared, text) = (keys.clone(), fault.map(str::to_owned));
        self.ask(move |writer| writer.restart(&shared, text.as_deref()))?;
        if let Some(reason) = fault {
            self.record_with(keys, Event::AcceptedBreak { reason: reason.to_owned() }.into())?;
        }
        Ok(())
    }

    /// Writes what is queued and marks a clean stop. Later rows fail, through any clone.
    pub fn close(&self) {
        let (done, closed) = mpsc::channel();
        self.send(Job::Close(done));
        let _ = closed.recv();
    }

    fn send(&self, job: Job) {
        self.shared.jobs.fetch_add(1, Ordering::SeqCst);
        let _ = self.jobs.send(job);
    }

    fn write_here(&self, entry: String, receipt: Option<Receipt>) {
        let mut held = self.shared.state.try_lock().ok();
        let idle = self.shared.jobs.load(Ordering::SeqCst) == 0 && entry.len() <= ENTRY_BYTES;
        let Some(state) = held.as_mut().and_then(|state| state.as_mut()).filter(|_| idle) else {
            drop(held);
            return self.enqueue(entry, receipt);
        };
        self.shared.write(&mut state.writer, &[entry], receipt.into_iter().collect());
        if state.next_flush(Instant::now()) != state.due {
            drop(held);
            // Any job has the thread set its timer anew.
            self.send(Job::Task(Box::new(|_, _| {})));
        }
    }

    fn enqueue(&self, entry: String, receipt: Option<Receipt>) {
        let reserve = |queued| Some(queued + entry.len()).filter(|sum| *sum <= LOG_QUEUE_BYTES);
        let queued = &self.shared.queued_bytes;
        let error = if entry.len() > ENTRY_BYTES {
            LogError::TooLarge
        } else if queued.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            LogError::Backlog
        } else {
            // Once the log is closed, the dropped receipt says so.
            return self.send(Job::Entry(entry, receipt));
        };
        self.shared.rejected.fetch_add(1, Ordering::Relaxed);
        if let Some(receipt) = receipt {
            let _ = receipt.send(Err(error));
        }
    }

    fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Writer) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, LogError> {
        let (answer, answered) = mpsc::channel();
        self.send(Job::Task(Box::new(move |writer, shared| {
            let result = task(writer);
            shared.update(writer);
            let _ = answer.send(result);
        })));
        answered.recv().unwrap_or(Err(LogError::Closed))
    }
}

fn bounded_json(entry: &Entry) -> Result<String, LogError> {
    Some(row::json(entry)).filter(|json| json.len() <= ENTRY_BYTES).ok_or(LogError::TooLarge)
}

#[cfg(test)]
mod tests {
    use sealpoint_core::limits::MIB;

    use super::*;
    use crate::AuditKeys;

    #[test]
    fn stalled_disk_turns_rows_away_at_the_limit_and_counts_them() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::create(&folder.path().join("audit"), &AuditKeys::derive(&[1; 32])).unwrap();
        let (resume, stalled) = mpsc::channel::<()>();
        log.send(Job::Task(Box::new(move |_, _| stalled.recv().unwrap())));

        let entry = Entry::from(Event::FailedUnlock { command: "x".repeat(MIB - KIB) });
        (0..LOG_QUEUE_BYTES / MIB).for_each(|_| log.note(entry.clone()));
        let answer = log.append(entry).0.try_recv().unwrap();
        assert!(matches!(answer, Some(Err(LogError::Backlog))));
        assert_eq!(log.shared.rejected.load(Ordering::Relaxed), 1);

        resume.send(()).unwrap();
        log.flush().unwrap();
        assert_eq!(log.shared.queued_bytes.load(Ordering::Relaxed), 0);
    }
}

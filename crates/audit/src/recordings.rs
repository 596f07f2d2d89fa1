//! Recordings of commands and of long requests and results, a file each. They lie beside the log and
//! not in its chain, so they can be pruned. A call's row holds its recording's digest and its key, and
//! a row announces each removal.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use sealpoint_core::id;
use sealpoint_core::limits::{RECORDING_BYTES, RECORDINGS_BYTES};
use sealpoint_core::record::{Event, RecordingSeal, RemovalCause};
use sealpoint_core::secret::RecordingKey;
use sealpoint_os::file::{start_of, sync_folder};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

const HEADER: &str = "sealpoint recording 1\n";
const EXTENSION: &str = "rec";
/// More than any recording takes with its command, its timings and its base64.
pub const FILE_BYTES: usize = 4 * RECORDING_BYTES;
/// What a file takes on the disk at least.
const BLOCK_BYTES: u64 = 4096;
/// Bytes written between two checks of the folder's size.
const TIDY_BYTES: u64 = RECORDINGS_BYTES / 16;
/// The recordings whose removal one row announces.
const CALLS_PER_ROW: usize = 256;

pub struct Recordings {
    dir: PathBuf,
    unchecked_bytes: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("the recording's file is missing")]
    Gone,
    #[error("the recording is not the one that the log's row names; it was changed or damaged")]
    Altered,
    #[error("the recording is of a newer format; upgrade Sealpoint")]
    Newer,
    #[error("the recording can't be read: {0}")]
    Unreadable(io::Error),
}

pub enum PruneError<E> {
    Files(io::Error),
    Unrecorded(E),
}

struct Stored {
    made: SystemTime,
    bytes: u64,
    call: String,
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Pruned {
    pub recordings: u64,
    pub bytes: u64,
}

impl Recordings {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, unchecked_bytes: AtomicU64::new(TIDY_BYTES) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        // An id may come from a row that anyone could have added.
        let name: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        self.dir.join(format!("{name}.{EXTENSION}"))
    }

    /// Encrypts under a key of its own, which makes the fixed nonce safe.
    pub fn store(&self, name: &str, msg: &[u8]) -> io::Result<RecordingSeal> {
        let key = Zeroizing::new(id::random::<32>());
        let aad = format!("{HEADER}{name}");
        let sealed = ChaCha20Poly1305::new((&*key).into())
            .encrypt(&Nonce::default(), Payload { msg, aad: aad.as_bytes() })
            .map_err(|_| io::Error::other("it could not be encrypted"))?;
        let key = RecordingKey::new(key.to_vec());
        let (bytes, path) = ([HEADER.as_bytes(), &sealed].concat(), self.path(name));

        if DirBuilder::new().mode(0o700).create(&self.dir).is_ok() {
            sync_folder(self.dir.parent().unwrap_or(&self.dir))?;
        }
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        // Synced, or after a power cut the call's row could name a file that is not there.
        (file.write_all(&bytes).and_then(|()| file.sync_data()))
            .and_then(|()| sync_folder(&self.dir))
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.unchecked_bytes.fetch_add(BLOCK_BYTES.max(bytes.len() as u64), Ordering::Relaxed);
        Ok(RecordingSeal { sha256: hex::encode(Sha256::digest(&bytes)), key })
    }

    /// Keeps the folder within its limit, if enough has been stored since the last check.
    pub fn evict<E>(&self, record: impl FnMut(Event) -> Result<(), E>) {
        let due = |unchecked_bytes| (unchecked_bytes >= TIDY_BYTES).then_some(0);
        if self.unchecked_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, due).is_ok()
            && self.prune(None, record).is_err()
        {
            self.unchecked_bytes.fetch_add(TIDY_BYTES, Ordering::Relaxed);
        }
    }

    pub fn open<T: DeserializeOwned>(
        &self,
        name: &str,
        seal: &RecordingSeal,
    ) -> Result<T, RecordingError> {
        let path = self.path(name);
        if !path.is_file() {
            return Err(RecordingError::Gone);
        }
        let bytes = start_of(&path, FILE_BYTES).map_err(RecordingError::Unreadable)?;
        if hex::encode(Sha256::digest(&bytes)) != seal.sha256 {
            return Err(RecordingError::Altered);
        }
        let msg = bytes.strip_prefix(HEADER.as_bytes()).ok_or(RecordingError::Newer)?;
        let aad = format!("{HEADER}{name}");
        let key = ChaCha20Poly1305::new_from_slice(seal.key.expose()).ok();
        let payload = Payload { msg, aad: aad.as_bytes() };
        let plain = key.and_then(|key| key.decrypt(&Nonce::default(), payload).ok());
        plain.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(RecordingError::Altered)
    }

    /// Removes the recordings made up to `until`, and the oldest of those past the limit on all.
    /// None goes before `record` has made a row durable that names it.
    pub fn prune<E>(
        &self,
        until: Option<SystemTime>,
        mut record: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<Pruned, PruneError<E>> {
        let mut files = self.list().map_err(PruneError::Files)?;
        files.sort_unstable_by_key(|file| std::cmp::Reverse(file.made));
        let mut kept = 0;
        let (mut old, mut excess) = (Vec::new(), Vec::new());
        for file in files {
            kept += file.bytes.max(BLOCK_BYTES);
            if until.is_some_and(|until| file.made <= until) {
                old.push(file);
            } else if kept > RECORDINGS_BYTES {
                excess.push(file);
            }
        }
        let mut pruned = Pruned::default();
        for (cause, files) in [(RemovalCause::Pruned, old), (RemovalCause::Evicted, excess)] {
            for batch in files.rchunks(CALLS_PER_ROW) {
                let calls = batch.iter().map(|file| file.call.clone()).collect();
                record(Event::RecordingsRemoved { cause, calls })
                    .map_err(PruneError::Unrecorded)?;
                for file in batch {
                    match fs::remove_file(self.dir.join(format!("{}.{EXTENSION}", file.call))) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                        removed => removed.map_err(PruneError::Files)?,
                    }
                    pruned.recordings += 1;
                    pruned.bytes += file.bytes;
                }
            }
        }
        Ok(pruned)
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.list()?.into_iter().map(|file| file.call).collect())
    }

    fn list(&self) -> io::Result<Vec<Stored>> {
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let stored = |entry: io::Result<fs::DirEntry>| {
            let path = entry.ok()?.path();
            let meta = fs::symlink_metadata(&path).ok().filter(|meta| !meta.is_dir())?;
            let call = path.file_stem()?.to_str()?.to_owned();
            let stored = Stored { made: meta.modified().ok()?, bytes: meta.len(), call };
            (path.extension()? == EXTENSION).then_some(stored)
        };
        Ok(listing.filter_map(stored).collect())
    }
}

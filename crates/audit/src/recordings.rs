//! Recordings of commands, a file each. They lie beside the log and not in its chain, so they can be
//! pruned. A call's outcome row holds its recording's digest and its key.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use sealpoint_core::id::{self, CallId};
use sealpoint_core::limits::{RECORDING_BYTES, RECORDINGS_BYTES};
use sealpoint_core::record::RecordingSeal;
use sealpoint_core::secret::RecordingKey;
use sealpoint_core::transcript::Recording;
use sha2::{Digest, Sha256};

const HEADER: &str = "sealpoint recording 1\n";
const EXTENSION: &str = "rec";
/// More than any recording takes with its command, its timings and its base64.
const FILE_BYTES: u64 = 4 * RECORDING_BYTES as u64;
/// What a file takes on the disk at least.
const BLOCK_BYTES: u64 = 4096;
/// Bytes written between two looks at the folder's size.
const TIDY_BYTES: u64 = RECORDINGS_BYTES / 16;

pub struct Recordings {
    dir: PathBuf,
    unweighed: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("the recording was pruned or removed")]
    Gone,
    #[error("the recording is not the one that the log's row names; it was changed or damaged")]
    Altered,
    #[error("the recording is of a newer format; upgrade Sealpoint")]
    Newer,
    #[error("the recording can't be read: {0}")]
    Unreadable(io::Error),
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Pruned {
    pub recordings: u64,
    pub bytes: u64,
}

impl Recordings {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, unweighed: AtomicU64::new(TIDY_BYTES) }
    }

    fn path(&self, call: &CallId) -> PathBuf {
        // An id may come from a row that anyone could have added.
        let name: String =
            call.as_str().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        self.dir.join(format!("{name}.{EXTENSION}"))
    }

    /// Encrypts under a key of its own, which makes the fixed nonce safe.
    pub fn store(&self, call: &CallId, recording: &Recording) -> io::Result<RecordingSeal> {
        let key = RecordingKey::new(id::random::<32>().to_vec());
        let (msg, aad) = (serde_json::to_vec(recording)?, format!("{HEADER}{call}"));
        let sealed = ChaCha20Poly1305::new_from_slice(key.expose())
            .ok()
            .and_then(|key| {
                key.encrypt(&Nonce::default(), Payload { msg: &msg, aad: aad.as_bytes() }).ok()
            })
            .ok_or_else(|| io::Error::other("it could not be encrypted"))?;
        let (bytes, path) = ([HEADER.as_bytes(), &sealed].concat(), self.path(call));

        let _ = DirBuilder::new().mode(0o700).create(&self.dir);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(&bytes).inspect_err(|_| drop(fs::remove_file(&path)))?;
        let taken = BLOCK_BYTES.max(bytes.len() as u64);
        if self.unweighed.fetch_add(taken, Ordering::Relaxed) >= TIDY_BYTES {
            self.unweighed.store(0, Ordering::Relaxed);
            let _ = self.prune(None);
        }
        Ok(RecordingSeal { sha256: hex::encode(Sha256::digest(&bytes)), key })
    }

    pub fn open(&self, call: &CallId, seal: &RecordingSeal) -> Result<Recording, RecordingError> {
        let (path, mut bytes) = (self.path(call), Vec::new());
        if !path.is_file() {
            return Err(RecordingError::Gone);
        }
        let read = File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_end(&mut bytes));
        read.map_err(RecordingError::Unreadable)?;
        if hex::encode(Sha256::digest(&bytes)) != seal.sha256 {
            return Err(RecordingError::Altered);
        }
        let msg = bytes.strip_prefix(HEADER.as_bytes()).ok_or(RecordingError::Newer)?;
        let aad = format!("{HEADER}{call}");
        ChaCha20Poly1305::new_from_slice(seal.key.expose())
            .ok()
            .and_then(|key| {
                key.decrypt(&Nonce::default(), Payload { msg, aad: aad.as_bytes() }).ok()
            })
            .and_then(|plain| serde_json::from_slice(&plain).ok())
            .ok_or(RecordingError::Altered)
    }

    /// Removes the recordings made up to `until`, and the oldest of those past the limit on all.
    pub fn prune(&self, until: Option<SystemTime>) -> io::Result<Pruned> {
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Pruned::default()),
            listing => listing?,
        };
        let mut files: Vec<_> = listing
            .filter_map(|entry| {
                let path = entry.ok()?.path();
                let meta = fs::symlink_metadata(&path).ok()?;
                (path.extension()? == EXTENSION).then_some((
                    meta.modified().ok()?,
                    meta.len(),
                    path,
                ))
            })
            .collect();
        files.sort_unstable();
        let (mut kept, mut pruned) = (0, Pruned::default());
        for (made, size, path) in files.into_iter().rev() {
            kept += size.max(BLOCK_BYTES);
            if kept > RECORDINGS_BYTES || until.is_some_and(|until| made <= until) {
                fs::remove_file(path)?;
                pruned = Pruned { recordings: pruned.recordings + 1, bytes: pruned.bytes + size };
            }
        }
        Ok(pruned)
    }
}

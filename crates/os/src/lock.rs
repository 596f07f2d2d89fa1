//! The two file locks of a home. The kernel releases both with their process, so neither goes stale.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::FlockOperation;
use rustix::process::{self, Flock, FlockType};

/// The right to write a home's vault and log. It lies on the folder, which can't be swapped for
/// another as a lock file could.
#[derive(Debug)]
pub struct WriterLock {
    _folder: File,
}

impl WriterLock {
    /// `None` while another process has it.
    pub fn try_take(dir: &Path) -> io::Result<Option<Self>> {
        let folder = File::open(dir)?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(Self { _folder: folder })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// Names the running daemon. Readers ask the kernel who holds the file's lock and ignore its text.
#[derive(Debug)]
pub struct PidFile {
    _file: File,
}

impl PidFile {
    pub fn hold(path: &Path) -> io::Result<Self> {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        // The text is a courtesy to people, and a full disk must not keep the daemon from starting.
        let _ = writeln!(file, "{}", std::process::id());
        Ok(Self { _file: file })
    }

    /// Never call this in the holder: closing any descriptor of the file would drop its lock.
    pub fn holder(path: &Path) -> Option<u32> {
        let file = File::open(path).ok()?;
        let held = process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
        held.pid?.as_raw_nonzero().get().try_into().ok()
    }
}

//! Reads and replaces a file that belongs to another program.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sealpoint_core::limits::{CLIENT_CONFIG_BYTES, LOCK_WAIT, MIB};
use sealpoint_os::file::{Draft, sha256, start_of, sync_folder};
use sha2::{Digest as _, Sha256};

/// As many as the kernel follows.
const LINKS: usize = 40;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

fn exists(path: &Path) -> io::Result<bool> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        // Opening a pipe would wait for ever.
        Ok(meta) if !meta.is_file() => Err(io::Error::other("it is not a regular file")),
        other => other.map(|_| true),
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<String>> {
    if !exists(path)? {
        return Ok(None);
    }
    let bytes = start_of(path, CLIENT_CONFIG_BYTES + 1)?;
    if bytes.len() > CLIENT_CONFIG_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", CLIENT_CONFIG_BYTES / MIB)));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.map(Some).ok_or_else(|| io::Error::other("it is not saved as UTF-8"))
}

/// Tells whether a file still has the text that it had, without a copy of that.
pub type Digest = [u8; 32];

pub fn digest(parts: &[&str]) -> Digest {
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

/// `None` if there is no such file.
fn digest_of(path: &Path) -> io::Result<Option<Digest>> {
    exists(path)?.then(|| sha256(File::open(path)?)).transpose()
}

/// Puts the parts `new` in the place of `old` in one step, with the old mode and owner. A link stays a link.
/// A `private` file loses the permissions of its group and of others.
pub fn replace(path: &Path, old: Option<Digest>, new: &[&str], private: bool) -> io::Result<()> {
    let target = behind_links(path)?;
    let folder = target.parent().ok_or(ErrorKind::InvalidInput)?;
    let before = target.metadata().ok();
    if before.as_ref().is_some_and(|meta| meta.permissions().readonly()) {
        return Err(io::Error::other("it is read-only"));
    }
    fs::create_dir_all(folder)?;
    let _lock = lock_folder(folder);
    let draft = Draft::new_in(folder)?;
    new.iter().try_for_each(|part| draft.file().write_all(part.as_bytes()))?;
    if let Some(meta) = before {
        fchown(draft.file(), Some(meta.uid()), Some(meta.gid()))?;
        let mode = if private { meta.mode() & 0o700 } else { meta.mode() };
        draft.file().set_permissions(fs::Permissions::from_mode(mode))?;
    }
    draft.file().sync_all()?;
    // A running client may write the file too, and shares no lock with us.
    if digest_of(&target)? != old {
        return Err(io::Error::other("another program has just changed it"));
    }
    draft.replace(&target)?;
    sync_folder(folder)
}

/// Keeps another `sp setup` from writing in `folder`. Where the folder can't be locked, the
/// comparison before the rename has to suffice.
fn lock_folder(folder: &Path) -> Option<File> {
    let lock = File::open(folder).ok()?;
    let began = Instant::now();
    while let Err(error) = lock.try_lock() {
        if !matches!(error, TryLockError::WouldBlock) || began.elapsed() > LOCK_WAIT {
            return None;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
    Some(lock)
}

/// Unlike `canonicalize`, this also follows a link to a file that doesn't exist yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..LINKS {
        let Ok(next) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("its links form a loop"))
}

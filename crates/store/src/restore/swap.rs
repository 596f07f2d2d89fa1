//! Puts a restored home in the place of the old one, so that a crash leaves one of the two whole.
//!
//! The parts move one by one. The draft first gets a note of where the old ones go, and its vault
//! moves last. So while the draft has both, the swap is unfinished, and [`tidy`] moves everything back.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sealpoint_core::time::Time;
use sealpoint_os::file;
use sealpoint_os::lock::WriterLock;

use crate::replace::replace;
use crate::{Home, StoreError};

/// The name is fixed, so that crashes can't pile drafts up.
const DRAFT: &str = "restore.new";
/// In the draft: the number in the name of the folder that takes the old parts.
const NOTE: &str = "set-aside";
/// What a restore sets aside, and what it puts in place, in this order.
const PARTS: [&str; 9] = [
    AUDIT,
    CHAINS,
    "recordings",
    "recordings.seen",
    "replica.json",
    "published",
    "locks",
    "manifest.json",
    "vault",
];
/// A draft has all of these. Of the others, it can only have [`CHAINS`].
const IN_EVERY_DRAFT: [&str; 4] = [AUDIT, "recordings", "manifest.json", "vault"];
const AUDIT: &str = "audit";
const CHAINS: &str = "chains";

pub fn draft(home: &Home) -> Home {
    home.within(DRAFT)
}

fn aside(home: &Home, number: i64) -> Home {
    home.within(&format!("before-restore-{number}"))
}

/// Returns where the old parts went, if there were any. Call [`tidy`] next, whatever comes of it.
pub fn swap(home: &Home) -> Result<Option<PathBuf>, StoreError> {
    let (draft, number) = (draft(home), Time::now().0.as_microsecond());
    let aside = aside(home, number);
    let old: Vec<_> = PARTS.into_iter().filter(|part| has(home, part)).collect();
    let _no_backup = home.lock_segments();
    sync(home.dir())?;
    replace(&draft.dir().join(NOTE), number.to_string().as_bytes()).map_err(StoreError::undone)?;
    if !old.is_empty() {
        let made = DirBuilder::new().mode(0o700).create(aside.dir());
        made.map_err(StoreError::unwritten(aside.dir()))?;
        sync(home.dir())?;
    }
    old.iter().rev().try_for_each(|part| move_part(part, home, &aside))?;
    let mut new = PARTS.iter().filter(|part| IN_EVERY_DRAFT.contains(*part) || has(&draft, part));
    match new.try_for_each(|part| move_part(part, &draft, home)) {
        Err(StoreError::Unwritten { cause, .. }) if !draft.has_vault() => {
            Err(StoreError::Unsynced { path: home.vault(), cause })
        }
        moved => moved.map(|()| (!old.is_empty()).then(|| aside.dir().to_owned())),
    }
}

/// Undoes an unfinished swap, and removes the draft. Only for the holder of the home's lock.
pub fn tidy(home: &Home) -> Result<(), StoreError> {
    if !has(home, DRAFT) {
        return Ok(());
    }
    let draft = draft(home);
    let note = draft.dir().join(NOTE);
    if has(&draft, NOTE) {
        if draft.has_vault() {
            undo(home, &aside(home, number_in(&note).map_err(StoreError::unread(&note))?))?;
        }
        // The note must outlast the moves, and must not outlast any part of the draft.
        sync(home.dir())?;
        fs::remove_file(&note).map_err(StoreError::unwritten(&note))?;
    }
    sync(draft.dir())?;
    fs::remove_dir_all(draft.dir()).map_err(StoreError::unwritten(draft.dir()))?;
    sync(home.dir())
}

impl Home {
    /// Clears away what a killed restore has left, and so brings back the home as it was before.
    /// Does nothing while another process holds the home, which may be that restore.
    pub fn recover(&self) -> Result<(), StoreError> {
        if !has(self, DRAFT) {
            return Ok(());
        }
        let lock = WriterLock::try_take(self.dir()).map_err(StoreError::unread(self.dir()))?;
        lock.map_or(Ok(()), |_lock| tidy(self))
    }
}

fn undo(home: &Home, aside: &Home) -> Result<(), StoreError> {
    let draft = draft(home);
    // Only while the new log is in the home are all old parts surely out of it.
    if !has(&draft, AUDIT) && has(home, CHAINS) {
        move_part(CHAINS, home, &draft)?;
    }
    for part in IN_EVERY_DRAFT.iter().filter(|part| !has(&draft, part) && has(home, part)) {
        move_part(part, home, &draft)?;
    }
    for part in PARTS.iter().filter(|part| has(aside, part)) {
        move_part(part, aside, home)?;
    }
    match fs::remove_dir(aside.dir()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(StoreError::unwritten(aside.dir())),
    }
}

fn number_in(note: &Path) -> io::Result<i64> {
    let text = file::start_of_regular(note, 32).unwrap_or_default();
    String::from_utf8_lossy(&text).parse().map_err(io::Error::other)
}

fn has(home: &Home, name: &str) -> bool {
    home.dir().join(name).symlink_metadata().is_ok()
}

fn move_part(part: &str, from: &Home, to: &Home) -> Result<(), StoreError> {
    let path = to.dir().join(part);
    fs::rename(from.dir().join(part), &path).map_err(StoreError::unwritten(&path))?;
    sync(to.dir())?;
    sync(from.dir())
}

pub fn sync(folder: &Path) -> Result<(), StoreError> {
    file::sync_folder(folder).map_err(StoreError::unwritten(folder))
}

//! Where a journal's rows come from, the home's log or an archive, and whether they can be trusted.

use std::path::{Path, PathBuf};

use sealpoint_audit::journal::{self, Journal, Page};
use sealpoint_audit::{AuditKeys, Expected, Fault, Item, verify};
use sealpoint_os::lock::PidFile;

use crate::output::warn;
use crate::{Context, Done};

pub struct Source {
    pub dir: PathBuf,
    /// For an archive: the ends of its last calls and sessions, which are in the home's log.
    sequel: Vec<Item>,
    /// `None` for an archive that the home's log doesn't continue.
    pid_file: Option<PathBuf>,
}

impl Source {
    pub fn new(cx: &Context, archive: Option<&Path>, keys: &AuditKeys) -> Done<Self> {
        let (log, pid_file) = (cx.home.audit(), Some(cx.home.pid_file()));
        let Some(archive) = archive else {
            return Ok(Self { dir: log, sequel: Vec::new(), pid_file });
        };
        let sequel = journal::sequel(archive, &log, &keys.journal_key())?;
        if sequel.is_some() {
            warn_unless_verified(&log, keys, None)?;
        }
        let pid_file = pid_file.filter(|_| sequel.is_some());
        Ok(Self { dir: archive.to_owned(), sequel: sequel.unwrap_or_default(), pid_file })
    }

    pub fn is_stopped(&self) -> bool {
        self.pid_file.as_ref().is_some_and(|file| PidFile::holder(file).is_none())
    }

    /// What follows the last row. A daemon that died has ended its sessions, though no row says so.
    pub fn later(&self, stopped: bool) -> Vec<Item> {
        self.sequel.iter().cloned().chain(stopped.then_some(Item::NewWriter)).collect()
    }

    /// Verifies only as much of the log as the page took.
    pub fn newest<J: Journal>(
        &self,
        keys: &AuditKeys,
        count: usize,
        wanted: impl Fn(&J::Row) -> bool,
    ) -> Done<Page<J::Row>> {
        let read = |stopped| {
            let (key, later) = (keys.journal_key(), self.later(stopped));
            journal::newest_before::<J>(&self.dir, &key, count, later, &wanted)
        };
        let was_stopped = self.is_stopped();
        let mut page = read(was_stopped)?;
        if was_stopped && !self.is_stopped() {
            page = read(false)?;
        }
        warn_unless_verified(&self.dir, keys, page.from)?;
        Ok(page)
    }
}

/// Anyone can encrypt to a public key, so a row that decrypts may still be forged.
pub fn warn_unless_verified(dir: &Path, keys: &AuditKeys, from: Option<u64>) -> Done {
    let report = verify(dir, &Expected { from, ..Expected::default() }, |_, _| {})?;
    // An archive may end under a retired key, but not after that key was replaced.
    let own = report.key.is_some_and(|key| keys.served(key, report.rows));
    let foreign =
        (!own).then(|| Fault::general("its key is another vault's, or has been replaced"));
    if let Some(fault) = report.fault.or(foreign) {
        warn(&format!(
            "the log fails verification, so rows may be missing or false: {fault}; see `sp audit \
             verify {}`",
            dir.display()
        ));
    }
    Ok(())
}

pub fn warn_of_unreadable(rows: u64) {
    if rows > 0 {
        warn(&format!(
            "{rows} rows are left out: they are damaged, or from another vault or a newer Sealpoint"
        ));
    }
}

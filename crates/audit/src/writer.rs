//! Adds rows to the files. One thread owns the `Writer`, and one process owns the files.
//!
//! Rows are staged, written, then synced. Any failure goes back to the last synced row, so the
//! files never hold a gap and nothing builds on a row that may not be on the disk.

mod file;
mod signing;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::limits::SEGMENT_BYTES;
use sealpoint_core::record::{Entry, Event};
use sealpoint_core::time::Time;
use sealpoint_os::file::sync_folder;

use self::file::OpenSegment;
use crate::checkpoint::Head;
use crate::cipher::Ratchet;
use crate::error::LogError;
use crate::keys::Signer;
use crate::row::{self, Acceptance, FORMAT, Header, Kind, Start};
use crate::segment::{self, Segment};
use crate::tail::Tail;

pub(crate) struct Writer {
    dir: PathBuf,
    /// Includes the staged and the unsynced rows.
    tail: Tail,
    /// The log as far as it is durable.
    pub synced: Tail,
    head: Option<Head>,
    file: Option<OpenSegment>,
    /// Bytes written since the last signature.
    unsigned_bytes: u64,
    /// The file may hold bytes past the last good row.
    needs_truncation: bool,
    /// A segment whose creation failed halfway, and that could not be removed yet.
    failed_segment: Option<PathBuf>,
    staged: Vec<u8>,
    ratchet: Option<Ratchet>,
    /// The entries that a failure would lose, and those that unsynced `RowsLost` rows stand for.
    at_risk: u64,
    pub lost: u64,
    /// The signing key, while the vault is open or the owner is at work.
    key: Option<Signer>,
}

impl Writer {
    pub fn new(dir: &Path, tail: Tail, head: Option<Head>) -> Self {
        Self {
            dir: dir.to_owned(),
            synced: tail.clone(),
            tail,
            head,
            file: None,
            unsigned_bytes: 0,
            needs_truncation: false,
            failed_segment: None,
            staged: Vec::new(),
            ratchet: None,
            at_risk: 0,
            lost: 0,
            key: None,
        }
    }

    pub fn create(dir: &Path, keys: &Signer) -> Result<Self, LogError> {
        if !Segment::list(dir)?.is_empty() {
            return Err(LogError::Exists(dir.to_owned()));
        }
        let mut writer = Self::new(dir, Tail::empty(keys.public()), None);
        writer.begin_segment(writer.tail.clone(), None, Some(keys))?;
        writer.checkpoint(keys)?;
        Ok(writer)
    }

    pub fn unsynced(&self) -> bool {
        self.tail.link != self.synced.link
    }

    /// Writes entries, given as JSON, after the count of any that were lost. Doesn't sync.
    pub fn write_entries(&mut self, entries: &[String]) -> Result<(), LogError> {
        let ready = self.prepare();
        let lost = std::mem::take(&mut self.lost);
        self.at_risk += lost + entries.len() as u64;
        let count = (lost > 0).then(|| row::json(&Entry::from(Event::RowsLost { count: lost })));
        let mut all = count.iter().chain(entries);
        let staged = ready.and_then(|()| all.try_for_each(|entry| self.stage_entry(entry)));
        staged.and_then(|()| self.write()).inspect_err(|_| self.roll_back())
    }

    pub fn sync(&mut self) -> Result<(), LogError> {
        if !self.unsynced() {
            return Ok(());
        }
        self.write()
            .and_then(|()| self.with_file("sync", |file| file.sync()))
            .inspect_err(|_| self.roll_back())?;
        let reported = self.synced.start.as_ref().is_some_and(|start| start.missing_rows > 0);
        (self.synced, self.at_risk) = (self.tail.clone(), 0);
        if reported && let Some(head) = self.head.clone() {
            // The loss is in the chain now. Should this fail, the next checkpoint does it.
            let _ = self.replace_head(Head { stop: None, ..head });
        }
        Ok(())
    }

    /// Makes all that was given so far durable, the count of lost entries included.
    pub fn flush(&mut self) -> Result<(), LogError> {
        if self.lost > 0 {
            self.write_entries(&[])?;
        }
        self.sync()
    }

    pub fn mark_revision(&mut self, revision: u64) -> Result<(), LogError> {
        self.prepare().inspect_err(|_| self.roll_back())?;
        self.stage(Kind::Revision, &revision.to_string());
        self.tail.revision = Some(revision);
        self.sync()
    }

    /// Notes in the head file that the log ends here by intent.
    pub fn close(&mut self) -> Result<(), LogError> {
        self.flush()?;
        self.release_preallocation();
        let wrote = self.tail.start.is_none() && self.tail.broken.is_none();
        match self.head.clone().filter(|_| wrote && self.in_place()) {
            Some(head) => self.replace_head(Head { stop: Some(self.tail.link), ..head }),
            None => Ok(()),
        }
    }

    /// Gets a file ready for rows.
    fn prepare(&mut self) -> Result<(), LogError> {
        self.trim()?;
        self.notice_replacement()?;
        self.open_last()?;
        let full = self.tail.offset >= SEGMENT_BYTES as u64;
        if self.tail.segment.is_none() || self.tail.outdated || full {
            self.sync()?;
            if self.tail.segment.is_some() {
                // Rows that were just copied here must not be overtaken on the disk.
                self.with_file("sync", |file| file.sync())?;
            }
            self.begin_segment(self.tail.clone(), None, None)?;
        }
        if let Some(start) = self.tail.start.take() {
            self.stage(Kind::Start, &row::json(&Start { time: Time::now(), ..start }));
        }
        Ok(())
    }

    /// Takes over the last segment, without what a crash left after its last row.
    fn open_last(&mut self) -> Result<(), LogError> {
        if let (None, Some(segment)) = (&self.file, self.tail.segment) {
            let path = segment.path(&self.dir);
            let clean = self.tail.start.as_ref().is_some_and(|start| start.clean);
            let file = OpenSegment::take_over(path.clone(), self.tail.offset, clean);
            self.file = Some(file.map_err(LogError::io("write", &path))?);
        }
        Ok(())
    }

    /// Rows in a file that was removed or replaced would be recorded nowhere.
    fn notice_replacement(&mut self) -> Result<(), LogError> {
        if self.in_place() { Ok(()) } else { self.reread() }
    }

    fn in_place(&self) -> bool {
        let file = self.file.as_ref().filter(|_| self.tail.segment.is_some());
        file.is_some_and(|file| file.is_in_place(self.tail.offset))
    }

    /// Reads the tail from the disk again. Nobody else may have changed it.
    fn reread(&mut self) -> Result<(), LogError> {
        self.sync()?;
        self.trim()?;
        let (mut found, head) = Tail::read(&self.dir, self.tail.keys, self.tail.rotations.last())?;
        let known = &self.tail;
        found.start = found.start.filter(|_| known.start.is_some());
        if found.link == known.link {
            found.attended = known.attended;
            // A takeover that failed may have dropped the torn row, which is still to be reported.
            found.start = known.start.clone().filter(|start| start.torn_bytes > 0).or(found.start);
        } else if found.broken.is_none() || known.segment.is_some() {
            if found.link == row::Link::ORIGIN || found.keys != known.keys {
                (found.log, found.keys) = (known.log, known.keys);
                found.rotations = known.rotations.clone();
            }
            let reason = "the audit log was changed or replaced while Sealpoint was writing it";
            found.break_off(reason.into(), known.link.seq);
        }
        if let (Some(reason), None) = (&known.broken, &found.broken) {
            found.break_off(reason.clone(), known.link.seq);
        }
        if found.broken.is_some() || !self.in_place() {
            (self.file, self.ratchet) = (None, None);
        }
        (self.synced, self.tail, self.head) = (found.clone(), found, head);
        Ok(())
    }

    /// Continues `tail` in a new file, which appears with its header and signature or not at all.
    fn begin_segment(
        &mut self,
        mut tail: Tail,
        accepts: Option<Acceptance>,
        signer: Option<&Signer>,
    ) -> Result<(), LogError> {
        if std::mem::take(&mut tail.outdated) {
            // Only the vault has the new keys. Its new name must outlast a power cut before any row
            // is encrypted to them.
            let home = self.dir.parent().unwrap_or(&self.dir);
            sync_folder(home).map_err(LogError::io("sync", home))?;
        }
        let header = Header {
            format: FORMAT,
            log: tail.log,
            keys: tail.keys,
            rotations: tail.rotations.clone(),
            time: Time::now(),
            previous: tail.link.hash,
            revision: tail.revision,
            broken: tail.broken.clone(),
            accepts,
        };
        let mut lines = Vec::new();
        tail.link.extend(&mut lines, Kind::Segment, &row::json(&header));
        tail.signed = false;
        let segment = Segment(tail.link.seq);
        if let Some(keys) = signer {
            signing::sign(&mut tail, &mut lines, keys);
        }
        make_folder(&self.dir).map_err(LogError::io("create", &self.dir))?;
        let path = segment.path(&self.dir);
        if path.exists() {
            return Err(LogError::io("create", &path)(io::ErrorKind::AlreadyExists.into()));
        }
        let open =
            |file| OpenSegment::new(file, path.clone()).map_err(LogError::io("write", &path));
        let opened = segment::publish(&self.dir, &segment.name(), &lines).and_then(open);
        let file = opened.inspect_err(|_| {
            self.failed_segment = Some(path.clone());
            // Tried again before the next write.
            let _ = self.trim();
        })?;
        (tail.segment, tail.offset) = (Some(segment), lines.len() as u64);
        (self.file, self.ratchet) = (Some(file), None);
        (self.synced, self.tail) = (tail.clone(), tail);
        Ok(())
    }

    fn stage(&mut self, kind: Kind, payload: &str) {
        self.tail.link.extend(&mut self.staged, kind, payload);
        self.tail.signed = false;
    }

    fn stage_entry(&mut self, entry: &str) -> Result<(), LogError> {
        let Tail { keys, log, link, .. } = self.tail;
        let signer = self.key.as_ref().filter(|key| key.public() == keys);
        let signed = signer.is_some();
        if self.ratchet.as_ref().is_none_or(|ratchet| ratchet.signed != signed) {
            let started = Ratchet::start(&keys, signer, log, link.seq + 1);
            let (ratchet, payload) = started.ok_or(LogError::UnusableKey)?;
            self.stage(Kind::Cipher, &STANDARD.encode(payload));
            self.ratchet = Some(ratchet);
        }
        let seq = self.tail.link.seq + 1;
        let sealed = self.ratchet.as_mut().and_then(|ratchet| ratchet.seal(seq, entry.as_bytes()));
        self.stage(Kind::Entry, &STANDARD.encode(sealed.ok_or(LogError::UnusableKey)?));
        self.tail.attended += u64::from(signed);
        Ok(())
    }

    fn write(&mut self) -> Result<(), LogError> {
        if self.staged.is_empty() {
            return Ok(());
        }
        let file = self.file.as_mut().ok_or(LogError::Closed)?;
        self.unsigned_bytes += self.staged.len() as u64;
        let written = file.write(&self.staged, self.tail.offset, self.unsigned_bytes);
        written.map_err(LogError::io("write", &self.dir))?;
        self.tail.offset += self.staged.len() as u64;
        self.staged.clear();
        Ok(())
    }

    fn roll_back(&mut self) {
        self.lost += std::mem::take(&mut self.at_risk);
        self.tail = self.synced.clone();
        self.staged.clear();
        // The same row numbers will come again, and must not get the same keys.
        self.ratchet = None;
        self.needs_truncation = self.file.is_some();
        // Tried again before the next write.
        let _ = self.trim();
    }

    /// Removes what a failed write left behind.
    fn trim(&mut self) -> Result<(), LogError> {
        if let Some(path) = self.failed_segment.as_ref().filter(|path| path.exists()) {
            fs::remove_file(path).map_err(LogError::io("remove", path))?;
        }
        self.failed_segment = None;
        if self.needs_truncation {
            let offset = self.tail.offset;
            // Synced, or a power cut could join the dropped bytes and their successors into one line.
            self.with_file("write", |file| file.cut(offset).and_then(|()| file.sync()))?;
            self.needs_truncation = false;
        }
        Ok(())
    }

    /// A log at rest ends with its last row.
    fn release_preallocation(&mut self) {
        self.unsigned_bytes = 0;
        if self.in_place() {
            let offset = self.tail.offset;
            // Preallocation that stays, or comes back after a power cut, is harmless.
            let _ = self.with_file("write", |file| file.cut(offset));
        }
    }

    fn replace_head(&mut self, head: Head) -> Result<(), LogError> {
        head.write(&self.dir)?;
        self.head = Some(head);
        Ok(())
    }

    fn with_file(
        &mut self,
        verb: &'static str,
        act: impl FnOnce(&mut OpenSegment) -> io::Result<()>,
    ) -> Result<(), LogError> {
        let file = self.file.as_mut().ok_or(LogError::Closed)?;
        act(file).map_err(LogError::io(verb, &self.dir))
    }
}

/// Makes `dir` but not its parents: a home that is gone stays gone.
fn make_folder(dir: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| sync_folder(&dir.join(".."))),
    }
}

//! The log's files: their names, reading them line by line, and adding one atomically.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealpoint_core::limits::{KIB, ROW_BYTES};
use sha2::{Digest, Sha256};

use crate::error::LogError;
use crate::row::{self, Hash};

const READ_BYTES: usize = 64 * KIB;
const UNFINISHED: &str = "unfinished.tmp";

/// A segment, named by the number of its first row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment(pub u64);

impl Segment {
    pub fn name(self) -> String {
        format!("{:016}.log", self.0)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.name())
    }

    pub fn size(self, dir: &Path) -> u64 {
        fs::metadata(self.path(dir)).map_or(0, |file| file.len())
    }

    /// The segments in `dir`, oldest first. A missing folder has none.
    pub fn list(dir: &Path) -> Result<Vec<Self>, LogError> {
        let files = match fs::read_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.map_err(LogError::io("read", dir))?,
        };
        let mut segments = Vec::new();
        for file in files {
            let name = file.map_err(LogError::io("read", dir))?.file_name();
            let digits = name.as_encoded_bytes().strip_suffix(b".log");
            let first = digits.filter(|digits| digits.len() == 16).and_then(row::number);
            segments.extend(first.filter(|first| *first > 0).map(Self));
        }
        segments.sort_unstable();
        Ok(segments)
    }
}

/// The SHA-256 of what `sha256sum` prints for these segments.
pub(crate) fn digest(dir: &Path, segments: &[Segment]) -> Result<Hash, LogError> {
    let mut listing = Sha256::new();
    for segment in segments {
        let mut content = Sha256::new();
        Lines::open(dir, *segment)?.rest(|bytes| content.update(bytes))?;
        listing.update(format!("{}  {}\n", Hash::of(content), segment.name()));
    }
    Ok(Hash::of(listing))
}

/// Makes the file `name` appear durably with all of `bytes`, or not at all.
pub(crate) fn publish(dir: &Path, name: &str, bytes: &[u8]) -> Result<File, LogError> {
    let (unfinished, path) = (dir.join(UNFINISHED), dir.join(name));
    let attempt = || {
        let _ = fs::remove_file(&unfinished);
        let mut file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&unfinished)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&unfinished, &path)?;
        File::open(dir)?.sync_all()?;
        Ok(file)
    };
    attempt().map_err(|error| {
        let _ = fs::remove_file(&unfinished);
        LogError::io("write", &path)(error)
    })
}

pub(crate) enum Line<'a> {
    /// Without its line end.
    Whole(&'a [u8]),
    TooLong,
    /// The file ends here, or goes on with a line that has no end or holds a zero byte.
    End,
}

/// Reads a segment in bounded memory. After `End` it can be asked again, as the file grows.
pub(crate) struct Lines {
    file: File,
    path: PathBuf,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been handed out.
    used: usize,
    /// Where in the file the next line starts.
    offset: u64,
}

impl Lines {
    pub fn open(dir: &Path, segment: Segment) -> Result<Self, LogError> {
        let path = segment.path(dir);
        let file = File::open(&path).map_err(LogError::io("read", &path))?;
        Ok(Self { file, path, buffer: Vec::new(), used: 0, offset: 0 })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next(&mut self) -> Result<Line<'_>, LogError> {
        let mut searched = 0;
        loop {
            let unsearched = self.buffer.get(self.used + searched..).unwrap_or_default();
            let found = memchr::memchr2(b'\n', 0, unsearched);
            let whole = found.and_then(|at| unsearched.get(at)) == Some(&b'\n');
            searched += found.unwrap_or(unsearched.len());
            if searched > ROW_BYTES {
                return Ok(Line::TooLong);
            }
            if whole {
                let line = self.used..self.used + searched;
                self.used += searched + 1;
                self.offset += searched as u64 + 1;
                return Ok(Line::Whole(self.buffer.get(line).unwrap_or_default()));
            }
            if found.is_some() || self.fill()? == 0 {
                // A writer may replace these bytes, so the next attempt reads them afresh.
                self.used = self.buffer.len();
                return Ok(Line::End);
            }
        }
    }

    /// The bytes after the last whole line that are not zero.
    pub fn torn_bytes(mut self) -> Result<u64, LogError> {
        let (end, mut torn) = (self.offset, 0);
        self.rest(|bytes| torn += bytes.iter().filter(|byte| **byte != 0).count() as u64)?;
        // Rows that a live writer has added meanwhile are not torn.
        self.offset = end;
        Ok(if torn > 0 && matches!(self.next()?, Line::Whole(_)) { 0 } else { torn })
    }

    fn rest(&mut self, mut take: impl FnMut(&[u8])) -> Result<(), LogError> {
        loop {
            self.used = self.buffer.len();
            if self.fill()? == 0 {
                return Ok(());
            }
            take(&self.buffer);
            self.offset += self.buffer.len() as u64;
        }
    }

    fn fill(&mut self) -> Result<usize, LogError> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        let held = self.buffer.len();
        self.buffer.resize(held + READ_BYTES, 0);
        let room = self.buffer.get_mut(held..).unwrap_or_default();
        let read = self.file.read_at(room, self.offset + held as u64);
        self.buffer.truncate(held + *read.as_ref().unwrap_or(&0));
        read.map_err(LogError::io("read", &self.path))
    }
}

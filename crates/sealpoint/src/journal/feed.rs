//! The file that `sp journal stream --out` appends to, and that a log shipper reads and rotates.
//!
//! Its last whole line says where to go on. `FILE.position` repeats that for when it has been rotated.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealpoint_audit::reading::Position;
use sealpoint_core::limits::{KIB, ROW_BYTES};
use sealpoint_core::text;
use serde_json::{Value, json};

use crate::{Done, Failure};

/// How each line begins.
const LINE_START: &[u8] = br#"{"seq":"#;
/// Room for a whole line and a torn one, with every character escaped.
const TAIL_BYTES: u64 = 8 * ROW_BYTES as u64;
/// The position is padded to a multiple of this, and so is replaced in place by one small write.
const POSITION_BYTES: usize = 128;
/// Room for the position in the largest cluster.
const CURSOR_BYTES: u64 = 32 * KIB as u64;
/// The most lines between two commits.
const BATCH_LINES: usize = 1024;

pub struct Feed {
    path: PathBuf,
    /// Locked for as long as this runs.
    position_file: File,
    pub reached: Option<Position>,
    /// Open only while it has lines to commit, so that a rotation takes effect. With their number.
    batch: Option<(File, usize)>,
}

impl Feed {
    pub fn open(path: &Path) -> Done<Self> {
        let mut beside = path.as_os_str().to_owned();
        beside.push(".position");
        let beside = PathBuf::from(beside);
        let file = private().append(true).open(path).map_err(|why| unusable(path, &why))?;
        if !file.metadata().is_ok_and(|file| file.is_file()) {
            return Err(usage!(
                "--out takes a regular file; without it, lines go to standard output"
            ));
        }
        let position_file =
            private().write(true).open(&beside).map_err(|why| unusable(&beside, &why))?;
        position_file.try_lock().map_err(|why| match why {
            TryLockError::WouldBlock => {
                refused!("another stream writes {}; end it, or name another file", path.display())
            }
            TryLockError::Error(why) => unusable(&beside, &why),
        })?;
        let noted = noted(&position_file).map_err(|why| unusable(&beside, &why))?;
        let written = last_line(&file).map_err(|why| unusable(path, &why))?;
        let reached = noted.into_iter().chain(written).reduce(Position::max);
        let batch = Some((file, 0));
        let mut feed = Self { path: path.to_owned(), position_file, reached, batch };
        feed.commit()?;
        Ok(feed)
    }

    pub fn append(&mut self, line: &Value, position: Position) -> Done {
        let unwritten = |why: io::Error| unusable(&self.path, &why);
        let (mut file, lines) = match self.batch.take() {
            Some(batch) => batch,
            None => (private().append(true).open(&self.path).map_err(unwritten)?, 0),
        };
        let line = format!("{}\n", text::json(&line.to_string()));
        file.write_all(line.as_bytes()).map_err(unwritten)?;
        (self.batch, self.reached) = (Some((file, lines + 1)), Some(position));
        if lines + 1 < BATCH_LINES { Ok(()) } else { self.commit() }
    }

    /// The lines are on the disk before the position that counts them.
    pub fn commit(&mut self) -> Done {
        let (Some((file, _)), Some(reached)) = (self.batch.take(), &self.reached) else {
            return Ok(());
        };
        let position = json!(reached).to_string();
        let before = self.position_file.metadata().map_or(0, |file| file.len().min(CURSOR_BYTES));
        let length = (position.len() + 1).next_multiple_of(POSITION_BYTES).max(before as usize);
        let position = format!("{position:0$}\n", length - 1);
        file.sync_data()
            .and_then(|()| self.position_file.write_all_at(position.as_bytes(), 0))
            .and_then(|()| self.position_file.sync_data())
            .map_err(|why| unusable(&self.path, &why))
    }
}

/// A log shipper gets to read it through the file's group.
fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).create(true).truncate(false).mode(0o640);
    options
}

fn unusable(path: &Path, why: &io::Error) -> Failure {
    usage!("the stream can't use {}: {why}; mend that, or name another file", path.display())
}

fn foreign() -> io::Error {
    io::Error::other("it holds something that no stream wrote")
}

fn noted(file: &File) -> io::Result<Option<Position>> {
    let mut bytes = Vec::new();
    file.take(CURSOR_BYTES).read_to_end(&mut bytes)?;
    (!bytes.is_empty()).then(|| serde_json::from_slice(&bytes).map_err(|_| foreign())).transpose()
}

/// Also removes what a killed stream left of a further line.
fn last_line(mut file: &File) -> io::Result<Option<Position>> {
    let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let mut lines = tail.rsplit(|byte| *byte == b'\n');
    let torn = lines.next().unwrap_or_default();
    let last = lines.next().map(serde_json::from_slice::<Position>).transpose();
    let last = last.map_err(|_| foreign())?;
    let is_ours = torn.iter().zip(LINE_START).all(|(byte, own)| byte == own || *byte == 0);
    if !is_ours || last.as_ref().is_some_and(|last| last.hash.is_none()) {
        return Err(foreign());
    }
    if !torn.is_empty() {
        file.set_len(start + (tail.len() - torn.len()) as u64)?;
    }
    Ok(last)
}

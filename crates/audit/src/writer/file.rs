//! The segment that is being written.
//!
//! Syncing a write that lengthens a file also syncs the file system's own journal. So a busy log gets
//! room of zeros ahead of its rows, which the format allows, and gives it back when it is signed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use sealpoint_core::limits::{KIB, LOG_ROOM_BYTES, SEGMENT_BYTES};

const ADOPTED_BYTES: usize = 64 * KIB;

pub(super) struct OpenSegment {
    file: File,
    path: PathBuf,
    /// Device and inode.
    identity: (u64, u64),
    /// With the room.
    length: u64,
}

impl OpenSegment {
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self { file, path, identity: (found.dev(), found.ino()), length: found.len() })
    }

    /// `lately` is how much the log has grown since it was signed.
    pub fn write(&mut self, rows: &[u8], offset: u64, lately: u64) -> io::Result<()> {
        self.file.write_all_at(rows, offset)?;
        let end = offset + rows.len() as u64;
        if end <= self.length {
            return Ok(());
        }
        self.length = end;
        let room =
            lately.min(*LOG_ROOM_BYTES.end()).min((SEGMENT_BYTES as u64).saturating_sub(end));
        if room >= *LOG_ROOM_BYTES.start() {
            // A disk that is nearly full still takes rows, and whatever room it gave is as good.
            let _ = self.file.write_all_at(&vec![0; room as usize], end);
            self.length = self.file.metadata()?.len();
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Makes the rows up to `offset` durable, and the file's name, after a writer that may not have.
    ///
    /// A sync alone won't do. Once one has failed, the kernel takes its pages for written, though they
    /// can still be read; only writing them again gets them to the disk.
    pub fn adopt(&mut self, offset: u64) -> io::Result<()> {
        let mut block = vec![0; ADOPTED_BYTES];
        for at in (0..offset).step_by(ADOPTED_BYTES) {
            block.truncate((offset - at).try_into().unwrap_or(usize::MAX));
            self.file.read_exact_at(&mut block, at)?;
            self.file.write_all_at(&block, at)?;
        }
        self.sync()?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    /// Drops what follows `offset`.
    pub fn cut(&mut self, offset: u64) -> io::Result<()> {
        if self.file.metadata()?.len() > offset {
            self.file.set_len(offset)?;
        }
        self.length = offset;
        Ok(())
    }

    /// Whether the file is still under its name, and its rows still end at `offset`.
    pub fn is_in_place(&self, offset: u64) -> bool {
        let as_left = |named: fs::Metadata| {
            ((named.dev(), named.ino()), named.len()) == (self.identity, self.length)
        };
        // An older copy can be as long as the file is with its room.
        let ends_there = || {
            let mut edge = [0; 2];
            self.file.read_exact_at(&mut edge, offset.saturating_sub(1)).is_ok() && edge == *b"\n\0"
        };
        fs::metadata(&self.path).is_ok_and(as_left) && (self.length == offset || ends_there())
    }
}

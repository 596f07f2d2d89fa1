//! The segment that is being written.
//!
//! Syncing a write that lengthens a file also syncs the file system's own journal. So a busy log gets
//! room of zeros ahead of its rows, which the format allows, and gives it back when it is signed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sealpoint_core::limits::{KIB, LOG_PREALLOCATED_BYTES, SEGMENT_BYTES};
use sealpoint_os::file::Extent;

const ADOPTED_BYTES: usize = 64 * KIB;

pub(super) struct OpenSegment {
    file: File,
    path: PathBuf,
    /// With the room.
    extent: Extent,
}

impl OpenSegment {
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { extent: Extent::of(&file)?, file, path })
    }

    /// `lately` is how much the log has grown since it was signed.
    pub fn write(&mut self, rows: &[u8], offset: u64, lately: u64) -> io::Result<()> {
        self.file.write_all_at(rows, offset)?;
        let end = offset + rows.len() as u64;
        if end <= self.extent.length {
            return Ok(());
        }
        self.extent.length = end;
        let room = lately
            .min(*LOG_PREALLOCATED_BYTES.end())
            .min((SEGMENT_BYTES as u64).saturating_sub(end));
        if room >= *LOG_PREALLOCATED_BYTES.start() {
            // A disk that is nearly full still takes rows, and whatever room it gave is as good.
            let _ = self.file.write_all_at(&vec![0; room as usize], end);
            self.extent.length = self.file.metadata()?.len();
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
        self.extent.length = offset;
        Ok(())
    }

    /// Whether the file is still under its name, and its rows still end at `offset`.
    pub fn is_in_place(&self, offset: u64) -> bool {
        // An older copy can be as long as the file is with its room.
        let (mut edge, expected) =
            ([0; 2], if self.extent.length == offset { &b"\n"[..] } else { b"\n\0" });
        let read = self.file.read_at(&mut edge, offset.saturating_sub(1));
        Extent::at(&self.path).is_ok_and(|named| named == self.extent)
            && read.is_ok_and(|count| edge.get(..count) == Some(expected))
    }
}

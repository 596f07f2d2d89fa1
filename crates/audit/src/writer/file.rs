//! The segment that is being written.
//!
//! Syncing a write that lengthens a file also syncs the file system's own journal. So a busy log
//! preallocates zeros after its rows, which the format allows, and cuts them off when it is signed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sealpoint_core::limits::{KIB, LOG_PREALLOCATED_BYTES, SEGMENT_BYTES};
use sealpoint_os::file::{Extent, sync_folder};

const ADOPTED_BYTES: usize = 64 * KIB;

pub(super) struct OpenSegment {
    file: File,
    path: PathBuf,
    /// With the preallocated zeros.
    extent: Extent,
}

impl OpenSegment {
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { extent: Extent::of(&file)?, file, path })
    }

    /// Opens a segment whose rows end at `offset`. `clean` says that its last writer closed it.
    pub fn take_over(path: PathBuf, offset: u64, clean: bool) -> io::Result<Self> {
        let mut segment = Self::new(File::options().read(true).write(true).open(&path)?, path)?;
        segment.cut(offset)?;
        if !clean {
            segment.adopt(offset)?;
        }
        Ok(segment)
    }

    pub fn write(&mut self, rows: &[u8], offset: u64, unsigned_bytes: u64) -> io::Result<()> {
        self.file.write_all_at(rows, offset)?;
        let end = offset + rows.len() as u64;
        if end <= self.extent.length {
            return Ok(());
        }
        self.extent.length = end;
        let ahead = unsigned_bytes
            .min(*LOG_PREALLOCATED_BYTES.end())
            .min((SEGMENT_BYTES as u64).saturating_sub(end));
        if ahead >= *LOG_PREALLOCATED_BYTES.start() {
            // A disk that is nearly full still takes rows, and a partial preallocation does no harm.
            let _ = self.file.write_all_at(&vec![0; ahead as usize], end);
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
    fn adopt(&mut self, offset: u64) -> io::Result<()> {
        let mut block = vec![0; ADOPTED_BYTES];
        for at in (0..offset).step_by(ADOPTED_BYTES) {
            block.truncate((offset - at).try_into().unwrap_or(usize::MAX));
            self.file.read_exact_at(&mut block, at)?;
            self.file.write_all_at(&block, at)?;
        }
        self.sync()?;
        sync_folder(self.path.parent().unwrap_or(&self.path))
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
        // An older copy can be as long as the file is with its zeros.
        let (mut edge, expected) =
            ([0; 2], if self.extent.length == offset { &b"\n"[..] } else { b"\n\0" });
        let read = self.file.read_at(&mut edge, offset.saturating_sub(1));
        Extent::at(&self.path).is_ok_and(|named| named == self.extent)
            && read.is_ok_and(|count| edge.get(..count) == Some(expected))
    }
}

//! Bounded reads of files of any size and kind, and writes that survive a crash.

mod draft;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

pub use self::draft::{Draft, replace};

/// The first `most` bytes. Not for secrets: the buffer leaves copies as it grows.
pub fn start_of(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// As [`start_of`], but only of a regular file. Opening a pipe would wait for ever.
pub fn start_of_regular(path: &Path, most: usize) -> Option<Vec<u8>> {
    path.is_file().then(|| start_of(path, most))?.ok()
}

/// Makes the names in `folder` durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Which file has a name, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    device: (u32, u32),
    inode: u64,
    pub length: u64,
}

impl Extent {
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::look(CWD, path, AtFlags::empty())
    }

    pub fn of(file: &File) -> io::Result<Self> {
        Self::look(file, Path::new(""), AtFlags::EMPTY_PATH)
    }

    /// Asks for no times. Once they have been read, the next write must update the inode.
    fn look(from: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Self> {
        let found = statx(from, path, flags, StatxFlags::INO | StatxFlags::SIZE)?;
        let device = (found.stx_dev_major, found.stx_dev_minor);
        Ok(Self { device, inode: found.stx_ino, length: found.stx_size })
    }
}

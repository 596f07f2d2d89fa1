//! Bounded reads of files of any size and kind, and writes that survive a crash.

mod beneath;
mod draft;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::retry_on_intr;
use sha2::{Digest, Sha256};

pub use self::beneath::{Beneath, NewFile};
pub use self::draft::{Draft, replace};

/// Of all that is left of `file`, in constant memory.
pub fn sha256(mut file: impl Read) -> io::Result<[u8; 32]> {
    let mut digest = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest.finalize().into()),
            count => digest.update(buffer.get(..count).ok_or(io::ErrorKind::InvalidData)?),
        }
    }
}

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

/// A path that leads to what `descriptor` has open.
pub(crate) fn by_descriptor(descriptor: impl AsFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd())
}

/// Whether one of `events`, an error or a hang-up comes within `wait`.
pub(crate) fn is_ready(descriptor: impl AsFd, events: PollFlags, wait: Duration) -> bool {
    let wait = Timespec::try_from(wait).unwrap_or_default();
    let mut watched = [PollFd::new(&descriptor, events)];
    retry_on_intr(|| poll(&mut watched, Some(&wait))).is_ok_and(|ready| ready > 0)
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
        Self::stat(CWD, path, AtFlags::empty())
    }

    pub fn of(file: &File) -> io::Result<Self> {
        Self::stat(file, Path::new(""), AtFlags::EMPTY_PATH)
    }

    /// Asks for no times. Once they have been read, the next write must update the inode.
    fn stat(from: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Self> {
        let found = statx(from, path, flags, StatxFlags::INO | StatxFlags::SIZE)?;
        let device = (found.stx_dev_major, found.stx_dev_minor);
        Ok(Self { device, inode: found.stx_ino, length: found.stx_size })
    }
}

//! The age of a front door's input, which bounds the age of every call in it.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::socket::Peer;

/// A time before which nothing in `input` was written; `None` where the kernel can't tell.
/// Ask before the first read.
pub fn born(input: BorrowedFd<'_>) -> Option<SystemTime> {
    let meta = File::from(input.try_clone_to_owned().ok()?).metadata().ok()?;
    let kind = meta.file_type();
    let born = if kind.is_socket() {
        // A socket carries no time, but it is no older than the process that made its other end.
        Peer::of(input).ok()?.process?.started()?
    } else if kind.is_fifo() && is_unnamed(input) {
        // Some kernels move these on a write, and none moves the access time before a read.
        let changed = UNIX_EPOCH + Duration::new(meta.ctime().try_into().ok()?, 0);
        let changed = changed + Duration::from_nanos(meta.ctime_nsec().try_into().ok()?);
        meta.accessed().ok()?.min(meta.modified().ok()?).min(changed)
    } else if kind.is_fifo() || kind.is_file() {
        meta.created().ok()?
    } else {
        return None;
    };
    // A birth in the future means that the clock was set back, and then it proves nothing.
    (born <= SystemTime::now()).then_some(born)
}

fn is_unnamed(pipe: BorrowedFd<'_>) -> bool {
    fs::read_link(format!("/proc/self/fd/{}", pipe.as_raw_fd())).is_ok_and(|to| to.is_relative())
}

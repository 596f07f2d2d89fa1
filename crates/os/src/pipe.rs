//! A pipe whose writer can tell what its reader has yet to take, and take that back.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Shrinks the pipe to one page. The kernel then calls the pipe writable only while it is empty.
pub fn shrink(pipe: impl AsFd) -> io::Result<()> {
    rustix::pipe::fcntl_setpipe_size(pipe, rustix::param::page_size())?;
    Ok(())
}

/// Fails with `WouldBlock` while a shrunk pipe holds anything.
pub fn check_empty(writer: impl AsFd) -> io::Result<()> {
    let mut polled = [PollFd::new(&writer, PollFlags::OUT)];
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
    match polled.map(|polled| polled.revents()) {
        [events] if events.contains(PollFlags::OUT) => Ok(()),
        [events] if events.is_empty() => Err(ErrorKind::WouldBlock.into()),
        _ => Err(ErrorKind::BrokenPipe.into()),
    }
}

/// Empties the pipe, and counts the bytes that its reader will now never see.
pub fn take_back(writer: impl AsFd) -> usize {
    // A reading end of its own, since the flags of the reader's are not ours to change.
    let path = crate::file::by_descriptor(writer.as_fd());
    let mut taken = Vec::new();
    let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = reader.and_then(|mut reader| reader.read_to_end(&mut taken));
    taken.len()
}

//! A front door's input: where it stands in the order in which the kernel has made pipes and sockets,
//! and how much it holds. `core/fence/mark.rs` explains the numbers.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, iter, thread};

use rustix::fs::{FileType, fstat};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::diag;

/// The kernel's `LAST_INO_BATCH`. A batch ends with a multiple of it.
const BATCH: u32 = 1024;
/// Other processes draw from the same counter, and may take the number that we are after.
const TRIES: usize = 32;
/// A CPU that runs real-time work may have no time for us.
const CPU_WAIT: Duration = Duration::from_secs(1);

/// Names the running kernel, until it boots again.
pub fn boot() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// The first number of a batch that is taken during this call. Makes about 500 pipes to get there.
pub fn fresh_number() -> Option<u32> {
    iter::from_fn(next_number).take(TRIES * BATCH as usize).find(|number| number % BATCH == 1)
}

/// The first and last number that each CPU has left of its batch.
pub fn unused_numbers() -> Vec<(u32, u32)> {
    let (sender, numbers) = mpsc::channel();
    let visit_each_cpu = move || {
        for cpu in 0..CpuSet::MAX_CPU {
            let mut only = CpuSet::new();
            only.set(cpu);
            // The first is taken in any case, since changing the affinity may be forbidden.
            if sched_setaffinity(None, &only).is_ok() || cpu == 0 {
                next_number().map(|number| sender.send(number));
            }
        }
    };
    let _ = thread::Builder::new().spawn(visit_each_cpu);
    iter::from_fn(|| numbers.recv_timeout(CPU_WAIT).ok())
        .filter_map(|used| Some((used.checked_add(1)?, used.checked_next_multiple_of(BATCH)?)))
        .collect()
}

/// The number of `input`, if nothing in it can be older than that number.
pub fn number(input: BorrowedFd<'_>) -> Option<u32> {
    let stat = fstat(input).ok()?;
    let numbered = match FileType::from_raw_mode(stat.st_mode) {
        // A pipe with a name is numbered by its file system.
        FileType::Fifo => stat.st_dev == fstat(io::pipe().ok()?.0).ok()?.st_dev,
        FileType::Socket => is_nameless(input) && sockets_count_with_pipes(),
        _ => false,
    };
    numbered.then_some(stat.st_ino)?.try_into().ok()
}

/// An accepted socket has its listener's name. It is numbered when it is accepted, and may hold more
/// from before that.
fn is_nameless(socket: BorrowedFd<'_>) -> bool {
    let address = socket.try_clone_to_owned().and_then(|own| UnixStream::from(own).local_addr());
    address.is_ok_and(|address| address.is_unnamed())
}

fn sockets_count_with_pipes() -> bool {
    let follows_a_pipe = || {
        let pipe = next_number()?;
        let socket = number_of(UnixStream::pair().ok()?.0)?;
        Some(socket == pipe.wrapping_add(1))
    };
    iter::from_fn(follows_a_pipe).take(TRIES).any(|follows| follows)
}

fn next_number() -> Option<u32> {
    number_of(io::pipe().ok()?.0)
}

fn number_of(file: impl AsFd) -> Option<u32> {
    fstat(file).ok()?.st_ino.try_into().ok()
}

/// Whether `input` is a file, or a pipe with a name. Neither has a [`number`].
pub fn is_on_disk(input: BorrowedFd<'_>) -> bool {
    let kind = fstat(input).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::RegularFile | FileType::Fifo)) && number(input).is_none()
}

pub fn pipe_size(input: BorrowedFd<'_>) -> Option<usize> {
    rustix::pipe::fcntl_getpipe_size(input).ok()
}

/// A Unix socket holds what the send buffer of its other end allows.
pub fn socket_size(input: BorrowedFd<'_>) -> Option<usize> {
    let is_socket = FileType::from_raw_mode(fstat(input).ok()?.st_mode) == FileType::Socket;
    diag::peer_send_buffer(number_of(input).filter(|_| is_socket)?)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn only_a_socket_that_was_not_accepted_has_a_number() {
        use std::os::linux::net::SocketAddrExt;
        let name = format!("sealpoint-test-{}", std::process::id());
        let address = std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap();
        let listener = UnixListener::bind_addr(&address).unwrap();
        let connected = UnixStream::connect_addr(&address).unwrap();
        assert!(number(connected.as_fd()).is_some());
        assert_eq!(number(listener.accept().unwrap().0.as_fd()), None);
    }

    #[test]
    fn a_socket_is_as_large_as_its_writer_has_it() {
        let (reader, writer) = UnixStream::pair().unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(&writer, 5000).unwrap();
        assert_eq!(socket_size(reader.as_fd()), Some(10_000));
    }
}

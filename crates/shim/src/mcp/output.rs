//! Standard output, written without ever blocking on a client that doesn't read.
//!
//! The descriptor may be shared with other processes, so it is not made non-blocking.

use std::collections::VecDeque;

use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::stdio::stdout;
use sealpoint_core::limits::KIB;

/// What a pipe that polls as writable is sure to take.
const PIPE_BYTES: usize = 4 * KIB;

#[derive(Default)]
pub struct Stdout {
    pub is_broken: bool,
    no_socket: bool,
}

impl Stdout {
    /// One write, for when the output has polled as writable. A broken output discards all.
    pub fn write(&mut self, queue: &mut VecDeque<u8>) {
        let (next, _) = queue.as_slices();
        let written = if self.is_broken {
            Err(Errno::PIPE)
        } else if self.no_socket {
            rustix::io::write(stdout(), next.get(..PIPE_BYTES).unwrap_or(next))
        } else {
            rustix::net::send(stdout(), next, SendFlags::DONTWAIT)
        };
        match written {
            Ok(count) => drop(queue.drain(..count)),
            Err(Errno::NOTSOCK) => self.no_socket = true,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => self.is_broken = true,
        }
        if self.is_broken || queue.is_empty() {
            queue.clear();
            queue.shrink_to(64 * KIB);
        }
    }
}

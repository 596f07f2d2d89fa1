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
pub struct Output {
    queue: VecDeque<u8>,
    broken: bool,
    no_socket: bool,
}

impl Output {
    pub fn line(&mut self, line: &[u8]) {
        if !self.broken {
            self.queue.extend(line);
            self.queue.push_back(b'\n');
        }
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// One write, for when the output has polled as writable.
    pub fn write(&mut self) {
        let (next, _) = self.queue.as_slices();
        let written = if self.no_socket {
            rustix::io::write(stdout(), next.get(..PIPE_BYTES).unwrap_or(next))
        } else {
            rustix::net::send(stdout(), next, SendFlags::DONTWAIT)
        };
        match written {
            Ok(count) => drop(self.queue.drain(..count)),
            Err(Errno::NOTSOCK) => self.no_socket = true,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => (self.broken, self.queue) = (true, VecDeque::new()),
        }
        if self.queue.is_empty() {
            self.queue.clear();
            self.queue.shrink_to(64 * KIB);
        }
    }
}

//! What the fence needs to know of standard input.

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::stdio::stdin;
use sealpoint_core::fence::{Capacity, Mark};
use sealpoint_core::refusal::Refusal;
use sealpoint_os::input;

use crate::agent_client::FencedInput;

pub struct Stdin;

impl FencedInput for Stdin {
    fn capacity(&self) -> Capacity {
        let pipe = input::pipe_size(stdin()).map(Capacity::Pipe);
        let socket = || input::socket_size(stdin()).map(Capacity::Socket);
        pipe.or_else(socket).unwrap_or(Capacity::LEAST)
    }

    fn is_younger_than(&self, mark: &Mark) -> bool {
        let proof = || {
            let number = input::number(stdin())?;
            Some(mark.precedes(&input::boot()?, number, input::fresh_number()?))
        };
        proof() == Some(true)
    }
}

pub fn is_ready_within(wait: Duration) -> io::Result<bool> {
    let wait = Timespec::try_from(wait).unwrap_or_default();
    let mut watched = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
    Ok(retry_on_intr(|| poll(&mut watched, Some(&wait)))? > 0)
}

/// Explains a refusal whose cause is the kind of input, which the daemon can't know.
pub fn explain(mut refusal: Refusal) -> Refusal {
    if refusal == Refusal::stale() && input::is_on_disk(stdin()) {
        refusal.message = "This call waited in a file or a named pipe, and nothing proves that it \
                           was written after the vault was last unlocked. The user can run it with \
                           `cat FILE | sp mcp`."
            .into();
    }
    refusal
}

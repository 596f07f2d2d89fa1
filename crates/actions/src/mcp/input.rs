//! A local server's standard input.
//!
//! It holds one message at a time. So the calls behind a busy server wait here and not in the pipe,
//! and the one in the pipe can be taken back until the server has read it.

use std::io::{self, ErrorKind, IoSlice, PipeWriter};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use sealpoint_core::sync::hold;
use sealpoint_os::{deadline, pipe};
use tokio::net::unix::pipe::Sender;

use super::OnDrop;
use super::rpc::Outgoing;
use crate::progress::Progress;
use crate::socket::may_retry;

/// Ends a line of which the server has read a part, so that it is no JSON wherever it was cut.
const INVALID_END: &str = "!\n";

pub struct Input {
    pipe: Sender,
    turn: tokio::sync::Mutex<()>,
    has_cut_line: AtomicBool,
}

/// A message on its way through the pipe.
pub struct Unread {
    input: Arc<Input>,
    len: usize,
    /// The bytes that were written and not taken back, and whether the pipe may still hold some.
    written: Mutex<(usize, bool)>,
}

impl Input {
    pub fn new(writer: PipeWriter) -> io::Result<Arc<Self>> {
        pipe::shrink(&writer)?;
        let pipe = Sender::from_owned_fd(writer.into())?;
        Ok(Arc::new(Self { pipe, turn: Default::default(), has_cut_line: false.into() }))
    }

    /// Writes `message` once, under the lease of `progress`. For a request, waits until it is read.
    pub async fn write(self: &Arc<Self>, message: Outgoing, progress: &Progress) -> io::Result<()> {
        let line = message.text + "\n";
        let _turn = self.turn.lock().await;
        self.empty().await?;
        if self.has_cut_line.swap(false, Ordering::SeqCst) {
            self.pipe.try_write(INVALID_END.as_bytes())?;
            self.empty().await?;
        }

        let unread = Arc::new(Unread {
            input: Arc::clone(self),
            len: line.len(),
            written: Mutex::new((0, true)),
        });
        progress.hand_to_pipe(&unread);
        let mut given_up = OnDrop(Some(|| _ = unread.take_back()));
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            self.pipe.writable().await?;
            let lease = progress.lease();
            let write = || {
                let written = match lease.deadline() {
                    None => self.pipe.try_write(rest),
                    Some(end) => {
                        self.pipe.try_io(|| deadline::write(&self.pipe, &[IoSlice::new(rest)], end))
                    }
                };
                written.inspect(|count| hold(&unread.written).0 += count)
            };
            match lease.while_open(write).map_err(io::Error::other)? {
                Ok(count) => rest = rest.get(count..).unwrap_or_default(),
                Err(error) if may_retry(&error) => {}
                Err(error) => return Err(error),
            }
        }
        match message.id {
            Some(_) => self.empty().await?,
            None => given_up.0 = None,
        }
        hold(&unread.written).1 = false;
        Ok(())
    }

    async fn empty(&self) -> io::Result<()> {
        loop {
            self.pipe.writable().await?;
            match self.pipe.try_io(|| pipe::check_empty(&self.pipe)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }
}

impl Unread {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Tells how many of its bytes the server has read, and removes the rest from the pipe.
    pub fn take_back(&self) -> usize {
        let (written, in_pipe) = &mut *hold(&self.written);
        if std::mem::take(in_pipe) {
            *written = written.saturating_sub(pipe::take_back(&self.input.pipe));
            self.input.has_cut_line.store((1..self.len).contains(written), Ordering::SeqCst);
        }
        *written
    }
}

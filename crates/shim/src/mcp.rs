//! `sp mcp`: an MCP server on standard input and output, behind the fence.
//!
//! One thread and one `poll`, so that the order of news, looks and reads is plain to see.

mod catalog;
mod input;
pub mod lines;
pub mod message;
mod output;
mod replies;
mod revision;
mod server;
mod tools;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::stdio::{stdin, stdout};
use sealpoint_core::fence::{Fence, Mark, Read};
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{KIB, PAUSE_STEP, SHIM_BACKLOG_BYTES, SHIM_BACKLOG_CALLS};
use sealpoint_core::name::ActionName;
use sealpoint_wire::agent::ToDaemon;

use self::catalog::Catalog;
use self::lines::Lines;
use self::server::Server;
use crate::link::{Link, News};

/// Serves until the input has ended and every call in it is answered.
pub fn serve(
    socket: PathBuf,
    manifest: Option<PathBuf>,
    actions: Option<Vec<ActionName>>,
) -> io::Result<()> {
    let mut shim = Shim {
        server: Server::new(Link::new(socket, actions.clone()), Catalog::new(manifest, actions)),
        fence: Fence::default(),
        is_new: true,
        own_replies: 0,
        lines: Lines::default(),
        input_open: true,
        scratch: vec![0; 64 * KIB],
        began: Instant::now(),
    };
    while !shim.is_done() {
        shim.turn()?;
    }
    Ok(())
}

struct Shim {
    server: Server,
    fence: Fence,
    /// It has heard of no unlock yet, so its input may be younger than the one that it hears of.
    is_new: bool,
    /// Bytes that the shim itself has added to its output since that last had room.
    own_replies: usize,
    lines: Lines,
    input_open: bool,
    scratch: Vec<u8>,
    began: Instant,
}

#[derive(Default)]
struct Ready {
    /// `None` if the input was not looked at.
    input: Option<bool>,
    output: bool,
    daemon: bool,
}

impl Shim {
    fn is_done(&self) -> bool {
        let Server { link, replies, .. } = &self.server;
        if replies.output.is_broken() {
            // Nobody is left to answer. What was read still goes to the daemon, to be recorded.
            return link.backlog() == 0;
        }
        !self.input_open && replies.in_flight() == 0 && replies.output.backlog() == 0
    }

    fn turn(&mut self) -> io::Result<()> {
        self.server.link.connect(false);
        // Read before the look, so that a freeze in between can't pass for a quiet input.
        let looked = self.began.elapsed();
        let ready = self.wait(looked)?;
        // The input first: this look says nothing about news that came in beside it.
        match ready.input {
            Some(true) => self.read()?,
            Some(false) => {
                let adopted = self.fence.empty(looked);
                self.acknowledge(adopted);
            }
            None => {}
        }
        if ready.daemon {
            for news in self.server.link.receive(&mut self.scratch) {
                self.hear(news);
            }
        }
        self.server.link.flush();
        if ready.output && !self.holds_replies() {
            self.server.replies.output.write();
        }
        if self.output_has_room() {
            self.own_replies = 0;
        }
        Ok(())
    }

    fn output_has_room(&self) -> bool {
        self.server.replies.output.backlog() < SHIM_BACKLOG_BYTES
    }

    fn holds_replies(&self) -> bool {
        self.fence.draining() && self.output_has_room()
    }

    fn wait(&self, now: Duration) -> io::Result<Ready> {
        let Server { link, replies, .. } = &self.server;
        // Results that the client doesn't read stay with the daemon. Its input is read all the same,
        // since a cancellation may be in it.
        let listening = self.output_has_room() || replies.in_flight() == 0;
        let reading = self.input_open
            && !replies.output.is_broken()
            && link.settling().is_none()
            && self.own_replies < SHIM_BACKLOG_BYTES
            && link.backlog() < SHIM_BACKLOG_BYTES
            && replies.in_flight() < SHIM_BACKLOG_CALLS;
        let writing = replies.output.backlog() > 0 && !self.holds_replies();

        let mut watched = Vec::with_capacity(3);
        let mut watch = |interest: Option<_>| {
            watched.push(interest?);
            Some(watched.len() - 1)
        };
        let input = watch(reading.then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN)));
        let output = watch(writing.then(|| PollFd::from_borrowed_fd(stdout(), PollFlags::OUT)));
        let daemon = watch(link.interest(listening));
        let timeout = [link.timeout(), self.fence.timeout(now).filter(|_| reading)];
        let timeout = timeout.into_iter().flatten().min().and_then(|t| Timespec::try_from(t).ok());
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;

        let events = |at: usize| watched.get(at).map_or(PollFlags::empty(), PollFd::revents);
        let ready = |at| !events(at).is_empty();
        Ok(Ready {
            input: input.map(ready),
            output: output.is_some_and(ready),
            daemon: daemon.is_some_and(|at| !(events(at) - PollFlags::OUT).is_empty()),
        })
    }

    fn read(&mut self) -> io::Result<()> {
        // A daemon that has just come up should answer this input, if it can.
        self.server.link.connect(true);
        if self.server.link.settling().is_some() {
            return Ok(());
        }
        let count = match rustix::io::read(stdin(), self.scratch.as_mut_slice()) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(Errno::CONNRESET | Errno::IO) => 0,
            read => read?,
        };
        if count == 0 {
            self.end_input();
            return Ok(());
        }
        let bytes = self.scratch.get(..count).unwrap_or_default();
        let lines = memchr::memchr_iter(b'\n', bytes).count();
        let stamp = self.fence.stamp();
        let read = Read { bytes: count, lines, ends_line: bytes.ends_with(b"\n") };
        self.fence.read(read, self.began.elapsed());
        self.measure_pause()?;

        let (calls, backlog) = (self.server.calls, self.server.replies.output.backlog());
        let bytes = self.scratch.get(..count).unwrap_or_default();
        self.lines.push(bytes, stamp, |line| self.server.take(line));
        self.own_replies += self.server.replies.output.backlog().saturating_sub(backlog);
        if self.server.calls != calls {
            self.fence.crowd();
        }
        Ok(())
    }

    /// Watches the input until more comes or the drain ends. This goes before the work on what was
    /// read, which may take longer than the client pauses.
    fn measure_pause(&mut self) -> io::Result<()> {
        while self.fence.measures_pause() {
            // Only a look that finds nothing proves a pause, since the shim may wake late.
            let looked = self.began.elapsed();
            if input::is_ready_within(PAUSE_STEP)? {
                break;
            }
            let adopted = self.fence.empty(looked);
            self.acknowledge(adopted);
        }
        Ok(())
    }

    fn end_input(&mut self) {
        self.input_open = false;
        self.lines.finish(|line| self.server.take(line));
        self.server.link.send(&ToDaemon::InputEnded);
        // No call can follow, so there is nothing to drain and no reason to hold up an unlock.
        let adopted = self.fence.empty(Duration::MAX);
        self.acknowledge(adopted);
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Opened(epoch, mark) => self.open(epoch, mark),
            News::Closed => self.fence.closed(),
            News::Tools(tools) => self.server.relist(tools),
            News::Progress(ticket, report) => self.server.replies.progress(ticket, report),
            News::Ended(ticket, ended) => {
                self.server.replies.end(ticket, ended.map_err(input::explain))
            }
            News::Lost { written } => {
                self.server.catalog.lose_daemon();
                self.server.replies.abandon(written);
            }
        }
    }

    fn open(&mut self, epoch: Epoch, mark: Option<Mark>) {
        let is_new = std::mem::take(&mut self.is_new);
        if !self.input_open {
            self.acknowledge(Some(epoch));
        } else if is_new && mark.is_some_and(|mark| input::is_younger_than(&mark)) {
            self.fence.skip_drain(epoch);
            self.acknowledge(Some(epoch));
        } else {
            self.fence.opened(epoch, input::capacity());
        }
    }

    fn acknowledge(&mut self, adopted: Option<Epoch>) {
        if let Some(epoch) = adopted {
            self.server.link.send(&ToDaemon::Adopted(epoch));
        }
    }
}

//! A front door's connection to the daemon. It reconnects, and carries no call across.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use sealpoint_core::agent::Client;
use sealpoint_core::fence::Mark;
use sealpoint_core::id::{CallId, Epoch, RunId, Ticket};
use sealpoint_core::limits::{KIB, RECONNECT, WELCOME_WAIT};
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::tool::Report;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::{PROTOCOL, frame};

use crate::absence::{self, not_running};

const READ_BYTES: usize = 64 * KIB;

pub struct Link {
    socket: PathBuf,
    actions: Option<Vec<ActionName>>,
    client: Option<Client>,
    barred: bool,
    connection: Option<Connection>,
    tried: Option<Instant>,
    /// What a call is told while there is no daemon to take it.
    absence: Refusal,
    tickets: u64,
}

struct Connection {
    stream: UnixStream,
    made: Instant,
    /// From the welcome.
    run: Option<RunId>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// How much of `outgoing` has been written.
    flushed: usize,
    /// Bytes written since the connection was made.
    written: u64,
}

/// A call that is on its way to the daemon.
pub struct Sent {
    pub ticket: Ticket,
    pub id: CallId,
    /// The daemon has all of it once this many bytes are written.
    pub end: u64,
}

pub enum News {
    /// With a mark, if it comes with the welcome.
    Opened(Epoch, Option<Mark>),
    Closed,
    Tools(Vec<u8>),
    /// Without a report, the call waits for the owner.
    Progress(Ticket, Option<Report>),
    /// An MCP tool result, or a refusal.
    Ended(Ticket, Result<Vec<u8>, Refusal>),
    /// The daemon is gone, having been given `written` bytes.
    Lost {
        written: u64,
    },
}

impl Link {
    pub fn new(socket: PathBuf, actions: Option<Vec<ActionName>>) -> Self {
        let (client, connection, tried, absence) = (None, None, None, not_running());
        Self { socket, actions, client, barred: false, connection, tried, absence, tickets: 0 }
    }

    /// Connects if there is no connection and it is time to try, or `eagerly`.
    pub fn connect(&mut self, eagerly: bool) {
        // A daemon that has turned us away is not asked again for every line.
        let eagerly = eagerly && self.absence == not_running();
        let due = eagerly || self.tried.is_none_or(|tried| tried.elapsed() >= RECONNECT);
        if self.connection.is_some() || !due {
            return;
        }
        let made = Instant::now();
        self.tried = Some(made);
        let stream = match sealpoint_os::socket::connect(&self.socket) {
            Ok(stream) => stream,
            Err(error) => {
                self.absence = absence::after(&error);
                return;
            }
        };
        let (incoming, outgoing) = (Vec::new(), Vec::new());
        self.connection = Some(Connection {
            stream,
            made,
            run: None,
            incoming,
            outgoing,
            flushed: 0,
            written: 0,
        });
        self.send(&ToDaemon::Hello { actions: self.actions.clone(), barred: self.barred });
        if let Some(client) = self.client.clone() {
            self.send(&ToDaemon::Client(client));
        }
    }

    /// How much longer a welcome is worth waiting for, before any input is read.
    pub fn settling(&self) -> Option<Duration> {
        let connection = self.connection.as_ref().filter(|connection| connection.run.is_none())?;
        WELCOME_WAIT.checked_sub(connection.made.elapsed())
    }

    /// How long the caller may sleep before the link needs a turn.
    pub fn timeout(&self) -> Option<Duration> {
        match (&self.connection, self.tried) {
            (None, Some(tried)) => Some(RECONNECT.saturating_sub(tried.elapsed())),
            _ => self.settling(),
        }
    }

    pub fn interest(&self, reading: bool) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, reading);
        flags.set(PollFlags::OUT, self.backlog() > 0);
        Some(PollFd::new(&self.connection.as_ref()?.stream, flags))
    }

    pub fn backlog(&self) -> usize {
        self.connection.as_ref().map_or(0, |link| link.outgoing.len() - link.flushed)
    }

    pub fn introduce(&mut self, client: Client) {
        if self.client.as_ref() != Some(&client) {
            self.client = Some(client.clone());
            self.send(&ToDaemon::Client(client));
        }
    }

    pub fn send(&mut self, message: &ToDaemon) {
        if let Some(connection) = &mut self.connection {
            frame::encode(&mut connection.outgoing, message, &[]);
        }
    }

    /// Passes a call on now, or refuses it now.
    pub fn call(
        &mut self,
        stamp: Option<Epoch>,
        tool: String,
        arguments: &str,
        rejection: Option<Refusal>,
    ) -> Result<Sent, Refusal> {
        let connection = self.connection.as_mut().ok_or_else(|| self.absence.clone())?;
        let run = connection.run.as_ref().ok_or_else(absence::silent)?;
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let message = ToDaemon::Call(Submission { ticket, stamp, tool, rejection });
        frame::encode(&mut connection.outgoing, &message, arguments.as_bytes());
        let end = connection.written + (connection.outgoing.len() - connection.flushed) as u64;
        Ok(Sent { ticket, id: run.call(ticket), end })
    }

    /// Writes what the socket takes. A failure shows as [`News::Lost`] from the next `receive`.
    pub fn flush(&mut self) {
        let Some(link) = &mut self.connection else { return };
        while let Some(rest @ [_, ..]) = link.outgoing.get(link.flushed..)
            && let Ok(count) = link.stream.write(rest)
        {
            link.flushed += count;
            link.written += count as u64;
        }
        if link.flushed * 2 >= link.outgoing.len() {
            link.outgoing.drain(..std::mem::take(&mut link.flushed));
            link.outgoing.shrink_to(READ_BYTES.max(link.outgoing.len() * 2));
        }
    }

    pub fn receive(&mut self, scratch: &mut [u8]) -> Vec<News> {
        let mut news = Vec::new();
        let Some(mut connection) = self.connection.take() else { return news };
        match self.read(&mut connection, scratch, &mut news) {
            Ok(()) => self.connection = Some(connection),
            Err(error) => {
                if error.kind() == io::ErrorKind::InvalidData {
                    self.absence = absence::after(&error);
                }
                news.extend([News::Closed, News::Lost { written: connection.written }]);
            }
        }
        news
    }

    fn read(
        &mut self,
        connection: &mut Connection,
        scratch: &mut [u8],
        news: &mut Vec<News>,
    ) -> io::Result<()> {
        match connection.stream.read(scratch) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => connection.incoming.extend(scratch.get(..count).unwrap_or_default()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
        let mut rest = connection.incoming.as_slice();
        while let Some((message, payload)) = frame::decode(&mut rest)? {
            match message {
                ToDoor::Welcome { protocol: PROTOCOL, run, opening, mark } => {
                    (connection.run, self.absence) = (Some(run), not_running());
                    news.extend(opening.map(|epoch| News::Opened(epoch, mark)));
                }
                ToDoor::Welcome { .. } => return Err(io::ErrorKind::InvalidData.into()),
                ToDoor::TurnedAway(refusal) => {
                    self.absence = refusal;
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                ToDoor::Opened(epoch) => news.push(News::Opened(epoch, None)),
                ToDoor::Locked => news.push(News::Closed),
                ToDoor::Routes | ToDoor::Head { .. } | ToDoor::Data(..) | ToDoor::Taken(..) => {}
                ToDoor::Barred => self.barred = true,
                ToDoor::Waiting(ticket) => news.push(News::Progress(ticket, None)),
                ToDoor::Progress(ticket, report) => news.push(News::Progress(ticket, Some(report))),
                ToDoor::Tools => news.push(News::Tools(payload.to_vec())),
                ToDoor::Result(ticket) => news.push(News::Ended(ticket, Ok(payload.to_vec()))),
                ToDoor::Refused(ticket, refusal) => news.push(News::Ended(ticket, Err(refusal))),
            }
        }
        let used = connection.incoming.len() - rest.len();
        connection.incoming.drain(..used);
        if connection.incoming.is_empty() {
            connection.incoming.shrink_to(READ_BYTES);
        }
        Ok(())
    }
}

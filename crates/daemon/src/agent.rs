//! One connection on the agent socket.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::task::Poll;

use crate::host::Daemon;
use crate::outbox::Outbox;
use sealpoint_actions::stream::{self, CallStreams, Flow, StreamsHandle};
use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::id::{RunId, Ticket};
use sealpoint_core::limits::{
    AGENT_CONNECTIONS, CLIENT_NAME_CHARS, DOOR_WAIT, STREAM_PIECE_BYTES, UNANSWERED_CALLS,
};
use sealpoint_core::op::{Principal, Role};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;
use sealpoint_engine::{
    Answer, Cancellation, Content, Engine, Incoming, Notice, Reservation, SessionQuota,
};
use sealpoint_os::process::Process;
use sealpoint_os::socket::Peer;
use sealpoint_wire::PROTOCOL;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::frame::{self, PREFIX_BYTES, Sizes};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, pipe};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

pub fn turn_away(stream: &UnixStream) {
    let message = format!("{AGENT_CONNECTIONS} agents are connected to Sealpoint already.");
    let mut bytes = Vec::new();
    frame::encode(&mut bytes, &ToDoor::TurnedAway(Refusal::new(Code::Busy, message)), &[]);
    let _ = rustix::io::write(stream, &bytes);
}

pub async fn serve(engine: Arc<Engine>, daemon: Arc<Daemon>, stream: UnixStream) {
    let Ok(peer) = Peer::of(&stream) else { return };
    let (input, output) = stream.into_split();
    let (outbox, writer) = Outbox::new(daemon.home.dir());
    if engine.status().state == sealpoint_core::reply::State::Quarantined {
        outbox.tell(ToDoor::Quarantined);
    }
    let run = engine.connect({
        let (outbox, daemon) = (outbox.clone(), Arc::clone(&daemon));
        move |notice| pass_on(notice, &outbox, &daemon)
    });
    let (known, agent) = watch::channel(None);
    let mut connection = AgentConnection {
        engine: &engine,
        daemon: &daemon,
        run: &run,
        input: BufReader::new(input),
        outbox,
        agent,
        unanswered: Arc::new(Semaphore::new(UNANSWERED_CALLS)),
        quota: SessionQuota::default(),
        last_ticket: None,
        cancellable: BTreeMap::new(),
        streams: BTreeMap::new(),
        peer: &peer,
        depth: None,
        other_version: false,
        command: None,
    };
    // Calls that have been sent are tasks of their own, and outlive this.
    tokio::select! {
        biased;
        _ = connection.read() => {}
        () = writer.run(output) => {}
        () = follow_agent(&engine, &daemon, &run, &peer, known) => {}
    }
    engine.disconnect(&run);
}

fn pass_on(notice: Notice<'_>, outbox: &Outbox, daemon: &Daemon) {
    match notice {
        Notice::Listing(listing) => {
            outbox.give(ToDoor::Tools, listing.tools.clone());
            outbox.give(ToDoor::Routes, listing.routes.clone());
        }
        Notice::Connected(run, opening) => {
            let mark = opening.and_then(|epoch| daemon.mark(epoch));
            outbox.tell(ToDoor::Welcome { protocol: PROTOCOL, run: run.clone(), opening, mark });
        }
        Notice::Opened(epoch) => outbox.tell(ToDoor::Opened(epoch)),
        Notice::Locked => outbox.tell(ToDoor::Locked),
        Notice::Barred => outbox.tell(ToDoor::Barred),
    }
}

fn other_version() -> Refusal {
    let message = "Sealpoint was upgraded while this agent ran. The user must restart the agent.";
    Refusal::new(Code::GatewayUnavailable, message)
}

fn tool_result(answer: Answer) -> Vec<u8> {
    match answer.into_content() {
        Content::Upstream(whole) => whole.into_bytes(),
        Content::Own { text, fields, is_error } => {
            sealpoint_mcp::tools::result(&text, &fields, is_error)
        }
    }
}

/// The agent is the front door's parent. When it exits its session ends, and whoever writes to the
/// door after that is another program.
async fn follow_agent(
    engine: &Engine,
    daemon: &Daemon,
    run: &RunId,
    peer: &Peer,
    known: watch::Sender<Option<Arc<Agent>>>,
) {
    loop {
        let process = peer.process.as_ref().and_then(Process::parent);
        known.send_replace(Some(daemon.identifier.identify(process.as_ref(), peer.uid).await));
        // A process's handle turns readable as a pipe does, and is never read.
        match process.map(|process| pipe::Receiver::from_owned_fd_unchecked(process.into())) {
            Some(Ok(process)) => drop(process.readable().await),
            _ => std::future::pending().await,
        }
        known.send_replace(None);
        engine.agent_exited(run);
    }
}

struct AgentConnection<'a> {
    engine: &'a Arc<Engine>,
    daemon: &'a Daemon,
    run: &'a RunId,
    input: BufReader<OwnedReadHalf>,
    outbox: Outbox,
    agent: watch::Receiver<Option<Arc<Agent>>>,
    /// Reading stops while too many answers are owed, which is how a flood slows its sender.
    unanswered: Arc<Semaphore>,
    quota: SessionQuota,
    last_ticket: Option<Ticket>,
    cancellable: BTreeMap<Ticket, Weak<Cancellation>>,
    streams: BTreeMap<Ticket, StreamsHandle>,
    peer: &'a Peer,
    other_version: bool,
    /// For `sp run`: how many processes down its command is, and what that was found to be.
    depth: Option<u8>,
    command: Option<Arc<Agent>>,
}

impl AgentConnection<'_> {
    async fn read(&mut self) -> io::Result<()> {
        let (engine, run) = (self.engine, self.run);
        loop {
            let mut prefix = [0; PREFIX_BYTES];
            self.input.read_exact(&mut prefix).await?;
            let sizes = Sizes::parse(prefix)?;
            match serde_json::from_slice(&self.bytes(sizes.message).await?)? {
                ToDaemon::Call(submission) => self.call(submission, sizes.payload, false).await?,
                ToDaemon::Stream(submission) => self.call(submission, sizes.payload, true).await?,
                ToDaemon::Data(ticket) if sizes.payload <= STREAM_PIECE_BYTES => {
                    let piece = self.bytes(sizes.payload).await?;
                    self.feed(ticket, Some(piece))?;
                }
                _ if sizes.payload > 0 => return Err(io::ErrorKind::InvalidData.into()),
                ToDaemon::Data(ticket) | ToDaemon::DataEnd(ticket) => self.feed(ticket, None)?,
                ToDaemon::Taken(ticket, weight) => {
                    self.streams.get(&ticket).into_iter().for_each(|handle| handle.widen(weight))
                }
                ToDaemon::RunsCommand { depth } => self.depth = Some(depth),
                ToDaemon::Hello { protocol, .. } if protocol != PROTOCOL => {
                    self.other_version = true
                }
                ToDaemon::Hello { actions, barred, .. } => engine.update(run, |run| {
                    run.actions = run.actions.take().or(actions);
                    run.barred |= barred;
                }),
                ToDaemon::Client(Client { name, version }) => {
                    let clip = |said: String| text::clip(&said, CLIENT_NAME_CHARS);
                    let client = Client { name: clip(name), version: clip(version) };
                    engine.update(run, |run| run.client = Some(client));
                }
                ToDaemon::Adopted(epoch) => {
                    engine.update(run, |run| run.adopted = Some(epoch));
                }
                ToDaemon::Cancel(ticket) => {
                    self.streams.remove(&ticket);
                    if let Some(call) = self.cancellable.get(&ticket).and_then(Weak::upgrade) {
                        call.cancel(engine);
                    }
                }
                ToDaemon::InputEnded => engine.end_input(run),
            }
        }
    }

    fn feed(&self, ticket: Ticket, piece: Option<Vec<u8>>) -> io::Result<()> {
        let fits = self.streams.get(&ticket).is_none_or(|handle| handle.feed(piece));
        if fits { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// A command is looked at when its first call comes, by which time it is what it will stay.
    async fn agent(&mut self) -> io::Result<Arc<Agent>> {
        if let (Some(depth), None) = (self.depth, &self.command) {
            let first = self.peer.process.as_ref().and_then(Process::eldest_child);
            let process = std::iter::successors(first, Process::eldest_child)
                .take(depth.min(4).into())
                .last();
            self.command =
                Some(self.daemon.identifier.identify(process.as_ref(), self.peer.uid).await);
        }
        match &self.command {
            Some(command) => Ok(Arc::clone(command)),
            None => Ok(self
                .agent
                .wait_for(Option::is_some)
                .await
                .map_err(io::Error::other)?
                .clone()
                .unwrap_or_default()),
        }
    }

    fn open_streams(&mut self, ticket: Ticket) -> CallStreams {
        let outbox = self.outbox.clone();
        let (streams, handle) = stream::open(move |flow| match flow {
            Flow::Head { status, headers } => outbox.tell(ToDoor::Head { ticket, status, headers }),
            Flow::Data(stream, bytes) => outbox.give(ToDoor::Data(ticket, stream), bytes),
            Flow::Taken(weight) => outbox.tell(ToDoor::Taken(ticket, weight)),
        });
        self.streams.retain(|_, handle| !handle.is_over());
        self.streams.insert(ticket, handle);
        streams
    }

    async fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.input.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    /// The arguments with their reservation, or why there is none.
    async fn arguments(
        &mut self,
        size: usize,
    ) -> io::Result<(String, Result<Option<Reservation>, Refusal>)> {
        let reserved = self.engine.quota.bytes(&self.quota, size);
        if reserved.is_err() {
            tokio::io::copy(&mut (&mut self.input).take(size as u64), &mut tokio::io::sink())
                .await?;
            return Ok((String::new(), reserved));
        }
        Ok((String::from_utf8(self.bytes(size).await?).map_err(io::Error::other)?, reserved))
    }

    async fn call(
        &mut self,
        submission: Submission,
        size: usize,
        streamed: bool,
    ) -> io::Result<()> {
        let Submission { ticket, stamp, tool, rejection } = submission;
        // A call's id comes from its ticket, and no two calls may quota one.
        if self.last_ticket.replace(ticket) >= Some(ticket) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let arrived = Instant::now();
        let owed = Arc::clone(&self.unanswered).acquire_owned().await.map_err(io::Error::other)?;
        let (arguments, bytes) = timeout(DOOR_WAIT, self.arguments(size)).await??;
        let agent = self.agent().await?;
        // A call that the gate will refuse takes no quota from those that can run.
        let fresh = stamp.is_some() && stamp == self.engine.epoch();
        let slot = fresh.then(|| self.engine.quota.call(&self.quota)).transpose();
        let crowded = bytes.as_ref().err().or(slot.as_ref().err()).cloned();

        let principal =
            Principal { role: Role::Agent, connection: self.run.clone(), program: agent };
        let call = Incoming {
            arrived,
            rejection: self.other_version.then(other_version).or(rejection).or(crowded),
            streams: streamed.then(|| self.open_streams(ticket)),
            ..Incoming::new(self.run.call(ticket), stamp, tool, arguments)
        };
        let slots = Arc::clone(&call.slots);
        if self.cancellable.len() >= 2 * UNANSWERED_CALLS {
            self.cancellable.retain(|_, call| call.strong_count() > 0);
        }
        self.cancellable.insert(ticket, Arc::downgrade(&call.cancellation));

        let (engine, outbox) = (Arc::clone(self.engine), self.outbox.clone());
        let mut task = Box::pin(async move {
            let tell = |report: Option<_>| {
                outbox.tell(report.map_or(ToDoor::Waiting(ticket), |r| ToDoor::Progress(ticket, r)))
            };
            let (ended, last_row) = engine.call(&principal, call, tell).await;
            drop(bytes);
            // A daemon that stops waits for both the answer and the row.
            let reserved = Arc::new((owed, slot, Arc::clone(&slots)));
            outbox.answer(ticket, ended.map(tool_result), reserved.clone()).await;
            slots.free_memory();
            last_row.write(&engine).await;
        });
        // Begun here and not in its task, so that calls and cancellations keep their order.
        if std::future::poll_fn(|cx| Poll::Ready(task.as_mut().poll(cx))).await.is_pending() {
            tokio::spawn(task);
        }
        Ok(())
    }
}

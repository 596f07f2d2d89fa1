//! One connection on the agent socket.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::task::Poll;

use sealpoint_actions::Slots;
use sealpoint_actions::stream::{self, CallStreams, Flow, StreamsHandle};
use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::id::{RunId, Ticket};
use sealpoint_core::limits::{
    AGENT_CONNECTIONS, CLIENT_NAME_CHARS, DOOR_WAIT, STREAM_PIECE_BYTES, UNANSWERED_CALLS,
};
use sealpoint_core::record::EndReason;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_os::process::Process;
use sealpoint_os::socket::Peer;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::frame::{self, PREFIX_BYTES, Sizes};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, pipe};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use crate::gateway::Gateway;
use crate::outbox::Outbox;
use crate::pipeline::{self, Asked, Cancellation};
use crate::quota::{Place, Share};
use crate::results::Answer;

pub fn turn_away(stream: &UnixStream) {
    let message = format!("{AGENT_CONNECTIONS} agents are connected to Sealpoint already.");
    let mut bytes = Vec::new();
    frame::encode(&mut bytes, &ToDoor::TurnedAway(Refusal::new(Code::Busy, message)), &[]);
    let _ = rustix::io::write(stream, &bytes);
}

pub async fn serve(gateway: Arc<Gateway>, stream: UnixStream) {
    let Ok(peer) = Peer::of(&stream) else { return };
    let (input, output) = stream.into_split();
    let (outbox, writer) = Outbox::new(gateway.home.dir());
    gateway.watch_clock();
    let run = hold(&gateway.roster).join(Some(outbox.clone()));
    let (known, agent) = watch::channel(None);
    let mut door = Door {
        gateway: &gateway,
        run: &run,
        input: BufReader::new(input),
        outbox,
        agent,
        unanswered: Arc::new(Semaphore::new(UNANSWERED_CALLS)),
        share: Share::default(),
        last_ticket: None,
        cancellable: BTreeMap::new(),
        streams: BTreeMap::new(),
        peer: &peer,
        depth: None,
        command: None,
    };
    // Calls that have been sent are tasks of their own, and outlive this.
    tokio::select! {
        biased;
        _ = door.read() => {}
        () = writer.run(output) => {}
        () = follow_agent(&gateway, &run, &peer, known) => {}
    }
    hold(&gateway.roster).leave(&run, &gateway.gate);
    gateway.acknowledged.notify_all();
}

/// The agent is the front door's parent. When it exits its session ends, and whoever writes to the
/// door after that is a stranger.
async fn follow_agent(
    gateway: &Gateway,
    run: &RunId,
    peer: &Peer,
    known: watch::Sender<Option<Arc<Agent>>>,
) {
    loop {
        let process = peer.process.as_ref().and_then(Process::parent);
        known.send_replace(Some(gateway.identifier.identify(process.as_ref(), peer.uid).await));
        // A process's handle turns readable as a pipe does, and is never read.
        match process.map(|process| pipe::Receiver::from_owned_fd_unchecked(process.into())) {
            Some(Ok(process)) => drop(process.readable().await),
            _ => std::future::pending().await,
        }
        known.send_replace(None);
        hold(&gateway.roster).end(run, EndReason::AgentExited, &gateway.gate);
    }
}

struct Door<'a> {
    gateway: &'a Arc<Gateway>,
    run: &'a RunId,
    input: BufReader<OwnedReadHalf>,
    outbox: Outbox,
    agent: watch::Receiver<Option<Arc<Agent>>>,
    /// Reading stops while too many answers are owed, which is how a flood slows its sender.
    unanswered: Arc<Semaphore>,
    share: Share,
    last_ticket: Option<Ticket>,
    cancellable: BTreeMap<Ticket, Weak<Cancellation>>,
    streams: BTreeMap<Ticket, StreamsHandle>,
    peer: &'a Peer,
    /// For `sp run`: how many processes down its command is, and what that was found to be.
    depth: Option<u8>,
    command: Option<Arc<Agent>>,
}

impl Door<'_> {
    async fn read(&mut self) -> io::Result<()> {
        let (gateway, run) = (self.gateway, self.run);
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
                ToDaemon::Hello { actions, barred, .. } => {
                    hold(&gateway.roster).update(run, |run| {
                        run.actions = run.actions.take().or(actions);
                        run.barred |= barred;
                    })
                }
                ToDaemon::Client(Client { name, version }) => {
                    let clip = |said: String| text::clip(&said, CLIENT_NAME_CHARS);
                    let client = Client { name: clip(name), version: clip(version) };
                    hold(&gateway.roster).update(run, |run| run.client = Some(client));
                }
                ToDaemon::Adopted(epoch) => {
                    hold(&gateway.roster).update(run, |run| run.adopted = Some(epoch));
                    gateway.acknowledged.notify_all();
                }
                ToDaemon::Cancel(ticket) => {
                    self.streams.remove(&ticket);
                    if let Some(call) = self.cancellable.get(&ticket).and_then(Weak::upgrade) {
                        call.cancel(gateway);
                    }
                }
                ToDaemon::InputEnded => {
                    let message = "The client's input ended while this call waited for the user.";
                    let refusal = Refusal::new(Code::Cancelled, message);
                    let session = hold(&gateway.roster).session_of(run);
                    gateway.gate.if_open(|grants| {
                        grants
                            .approvals
                            .refuse(|call| Some(&call.session) == session.as_ref(), &refusal);
                    });
                }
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
                Some(self.gateway.identifier.identify(process.as_ref(), self.peer.uid).await);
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

    /// The arguments with their room, or why there is none.
    async fn arguments(
        &mut self,
        size: usize,
    ) -> io::Result<(String, Result<Option<Place>, Refusal>)> {
        let room = self.gateway.quota.bytes(&self.share, size);
        if room.is_err() {
            tokio::io::copy(&mut (&mut self.input).take(size as u64), &mut tokio::io::sink())
                .await?;
            return Ok((String::new(), room));
        }
        Ok((String::from_utf8(self.bytes(size).await?).map_err(io::Error::other)?, room))
    }

    async fn call(
        &mut self,
        submission: Submission,
        size: usize,
        streamed: bool,
    ) -> io::Result<()> {
        let Submission { ticket, stamp, tool, rejection } = submission;
        // A call's id comes from its ticket, and no two calls may share one.
        if self.last_ticket.replace(ticket) >= Some(ticket) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let arrived = Instant::now();
        let owed = Arc::clone(&self.unanswered).acquire_owned().await.map_err(io::Error::other)?;
        let (arguments, bytes) = timeout(DOOR_WAIT, self.arguments(size)).await??;
        let agent = self.agent().await?;
        // A call that the gate will refuse takes no room from those that can run.
        let fresh = stamp.is_some() && stamp == self.gateway.gate.epoch();
        let place = fresh.then(|| self.gateway.quota.place(&self.share)).transpose();
        let crowded = bytes.as_ref().err().or(place.as_ref().err()).cloned();
        let slots = Arc::<Slots>::default();
        let asked = Asked {
            id: self.run.call(ticket),
            run: self.run.clone(),
            agent,
            arrived,
            stamp,
            tool,
            arguments,
            rejection: rejection.or(crowded),
            by_owner: false,
            cancellation: Arc::default(),
            slots: Arc::clone(&slots),
            streams: streamed.then(|| self.open_streams(ticket)),
        };
        if self.cancellable.len() >= 2 * UNANSWERED_CALLS {
            self.cancellable.retain(|_, call| call.strong_count() > 0);
        }
        self.cancellable.insert(ticket, Arc::downgrade(&asked.cancellation));

        let (gateway, outbox) = (Arc::clone(self.gateway), self.outbox.clone());
        let mut task = Box::pin(async move {
            let tell = |report: Option<_>| {
                outbox.tell(report.map_or(ToDoor::Waiting(ticket), |r| ToDoor::Progress(ticket, r)))
            };
            let (ended, last_row) = pipeline::call(&gateway, asked, tell).await;
            drop(bytes);
            // A daemon that stops waits for both the answer and the row.
            let room = Arc::new((owed, place, Arc::clone(&slots)));
            outbox.answer(ticket, ended.map(Answer::into_result), room.clone()).await;
            slots.free_memory();
            last_row.write(&gateway).await;
        });
        // Begun here and not in its task, so that calls and cancellations keep their order.
        if std::future::poll_fn(|cx| Poll::Ready(task.as_mut().poll(cx))).await.is_pending() {
            tokio::spawn(task);
        }
        Ok(())
    }
}

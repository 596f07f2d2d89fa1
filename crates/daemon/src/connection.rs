//! Reads what one front door sends, on whichever transport, and hands its calls to the engine.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Weak};
use std::task::Poll;

use sealpoint_actions::stream::{self, CallStreams, Flow, StreamsHandle};
use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::id::{RunId, Ticket};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, DOOR_WAIT, STREAM_PIECE_BYTES, UNANSWERED_CALLS};
use sealpoint_core::mcp::Project;
use sealpoint_core::op::{Principal, Role};
use sealpoint_core::profile::Scope;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::team::Hash;
use sealpoint_core::text;
use sealpoint_engine::{Answer, Cancellation, Content, Engine, Incoming, Reservation};
use sealpoint_wire::PROTOCOL;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::frame::{PREFIX_BYTES, Sizes};
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use crate::agent::admit;
use crate::host::Daemon;
use crate::outbox::Outbox;
use crate::run::{Inside, Run, RunSocket};

/// What the transport has found out about a front door that the engine knows.
pub struct Session {
    pub run: RunId,
    pub shared: Arc<Run>,
    pub is_inside: bool,
    pub agent: watch::Receiver<Option<Arc<Agent>>>,
    pub project: Project,
}

/// How doors can join a connection, once it has said that it runs a command.
pub enum Entrance {
    Socket(UnixListener),
    /// Remote doors wait for what is sent here. Those on other replicas share the session of this key.
    Key(watch::Sender<Option<Inside>>, Option<Hash>),
}

/// Dropping it disconnects the front door.
pub struct AgentConnection<'a> {
    engine: &'a Arc<Engine>,
    daemon: &'a Arc<Daemon>,
    session: Session,
    outbox: Outbox,
    /// Reading stops while too many answers are owed, which is how a flood slows its sender.
    unanswered: Arc<Semaphore>,
    last_ticket: Option<Ticket>,
    cancellable: BTreeMap<Ticket, Weak<Cancellation>>,
    streams: BTreeMap<Ticket, StreamsHandle>,
    other_version: bool,
    /// The doors inside its run end with this.
    present: watch::Sender<()>,
    run_socket: Option<RunSocket>,
}

impl<'a> AgentConnection<'a> {
    pub fn new(
        engine: &'a Arc<Engine>,
        daemon: &'a Arc<Daemon>,
        session: Session,
        outbox: Outbox,
    ) -> Self {
        Self {
            engine,
            daemon,
            session,
            outbox,
            unanswered: Arc::new(Semaphore::new(UNANSWERED_CALLS)),
            last_ticket: None,
            cancellable: BTreeMap::new(),
            streams: BTreeMap::new(),
            other_version: false,
            present: watch::Sender::default(),
            run_socket: None,
        }
    }

    pub async fn read(
        &mut self,
        input: impl AsyncRead + Unpin,
        mut entrance: Option<Entrance>,
    ) -> io::Result<()> {
        let (engine, run) = (self.engine, &self.session.run.clone());
        let input = &mut BufReader::new(input);
        // A remote door has agreed on its version before its first frame.
        let is_local = self.session.shared.peer.is_some();
        loop {
            let mut prefix = [0; PREFIX_BYTES];
            input.read_exact(&mut prefix).await?;
            let sizes = Sizes::parse(prefix)?;
            match serde_json::from_slice(&bytes(input, sizes.message).await?)? {
                ToDaemon::Call(submission) => {
                    self.call(input, submission, sizes.payload, false).await?
                }
                ToDaemon::Stream(submission) => {
                    self.call(input, submission, sizes.payload, true).await?
                }
                ToDaemon::Data(ticket) if sizes.payload <= STREAM_PIECE_BYTES => {
                    let piece = bytes(input, sizes.payload).await?;
                    self.feed(ticket, Some(piece))?;
                }
                _ if sizes.payload > 0 => return Err(io::ErrorKind::InvalidData.into()),
                ToDaemon::Data(ticket) | ToDaemon::DataEnd(ticket) => self.feed(ticket, None)?,
                ToDaemon::Taken(ticket, weight) => {
                    self.streams.get(&ticket).into_iter().for_each(|handle| handle.widen(weight))
                }
                ToDaemon::RunsCommand { depth } => {
                    // The outermost run has said it first, so a run within it changes nothing.
                    let _ = self.session.shared.depth.set(depth);
                    if let Some(entrance) = entrance.take().filter(|_| !self.other_version) {
                        self.open_entrance(entrance, depth)?;
                    }
                }
                ToDaemon::Hello { protocol, .. } if is_local && protocol != PROTOCOL => {
                    self.other_version = true
                }
                ToDaemon::Hello { scope, barred, .. } => engine.update(run, |run| {
                    run.narrow(&scope);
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

    /// Lets doors join the run. Only now, since they must not come ahead of its `Hello`.
    fn open_entrance(&mut self, entrance: Entrance, depth: u8) -> io::Result<()> {
        let Session { run, shared, project, .. } = &self.session;
        let is_sandbox = depth == sealpoint_os::sandbox::DEPTH;
        let inside = Inside {
            run: Arc::clone(shared),
            parent: run.clone(),
            project: if is_sandbox { project.sandboxed() } else { project.clone() },
            parent_present: self.present.subscribe(),
            within: Scope::default(),
        };
        match entrance {
            Entrance::Key(waiting, key) => {
                key.into_iter().for_each(|key| self.engine.share(run, key));
                waiting.send_replace(Some(inside));
            }
            Entrance::Socket(listener) => {
                let (engine, daemon) = (Arc::clone(self.engine), Arc::clone(self.daemon));
                let admit = move |stream, inside| admit(&engine, &daemon, stream, Some(inside));
                self.run_socket = Some(RunSocket::serve(listener, inside, admit)?);
            }
        }
        Ok(())
    }

    async fn agent(&mut self) -> io::Result<Arc<Agent>> {
        if let Some(command) = self.session.shared.command(self.daemon).await {
            return Ok(command);
        }
        let agent = &mut self.session.agent;
        let parent = agent.wait_for(Option::is_some).await.map_err(io::Error::other)?;
        Ok(parent.clone().unwrap_or_default())
    }

    fn open_streams(&mut self, ticket: Ticket) -> CallStreams {
        let outbox = self.outbox.clone();
        let (streams, handle) = stream::open(move |flow| match flow {
            Flow::Head(head) => outbox.tell(ToDoor::Head(ticket, head)),
            Flow::Trailers(fields) => outbox.tell(ToDoor::Trailers(ticket, fields)),
            Flow::Data(stream, bytes) => outbox.give(ToDoor::Data(ticket, stream), bytes),
            Flow::Taken(weight) => outbox.tell(ToDoor::Taken(ticket, weight)),
        });
        self.streams.retain(|_, handle| !handle.is_over());
        self.streams.insert(ticket, handle);
        streams
    }

    /// The arguments with their reservation, or why there is none.
    async fn arguments(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
        size: usize,
    ) -> io::Result<(String, Result<Option<Reservation>, Refusal>)> {
        let reserved = self.engine.quota.bytes(&self.session.shared.quota, size);
        if reserved.is_err() {
            tokio::io::copy(&mut input.take(size as u64), &mut tokio::io::sink()).await?;
            return Ok((String::new(), reserved));
        }
        Ok((String::from_utf8(bytes(input, size).await?).map_err(io::Error::other)?, reserved))
    }

    async fn call(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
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
        let (arguments, bytes) = timeout(DOOR_WAIT, self.arguments(input, size)).await??;
        let agent = self.agent().await?;
        // A call that the gate will refuse takes no quota from those that can run.
        let fresh = stamp.is_some() && stamp == self.engine.epoch();
        if fresh {
            self.engine.meet(&self.session.run, &agent).await;
        }
        let slot = fresh.then(|| self.engine.quota.call(&self.session.shared.quota)).transpose();
        let crowded = bytes.as_ref().err().or(slot.as_ref().err()).cloned();

        let principal =
            Principal { role: Role::Agent, connection: self.session.run.clone(), program: agent };
        let call = Incoming {
            arrived,
            project: self.session.project.clone(),
            rejection: self.other_version.then(other_version).or(rejection).or(crowded),
            streams: streamed.then(|| self.open_streams(ticket)),
            ..Incoming::new(self.session.run.call(ticket), stamp, tool, arguments)
        };
        let slots = Arc::clone(&call.slots);
        if self.cancellable.len() >= 2 * UNANSWERED_CALLS {
            self.cancellable.retain(|_, call| call.strong_count() > 0);
        }
        self.cancellable.insert(ticket, Arc::downgrade(&call.cancellation));

        let (engine, outbox) = (Arc::clone(self.engine), self.outbox.clone());
        let begun = self.session.shared.lapse.begin_call();
        let mut task = Box::pin(async move {
            let tell = |report: Option<_>| {
                outbox.tell(report.map_or(ToDoor::Waiting(ticket), |r| ToDoor::Progress(ticket, r)))
            };
            let (ended, last_row) = engine.call(&principal, call, tell).await;
            drop(bytes);
            // A daemon that stops waits for both the answer and the row.
            let reserved = Arc::new((owed, begun, slot, Arc::clone(&slots)));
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

impl Drop for AgentConnection<'_> {
    fn drop(&mut self) {
        self.engine.disconnect(&self.session.run);
        if self.session.is_inside {
            // The session goes on, so its end won't take these calls along.
            let why = Refusal::new(Code::Cancelled, "The client left while this call waited.");
            let calls = self.cancellable.values().filter_map(Weak::upgrade);
            calls.for_each(|call| call.withdraw(self.engine, &why));
        }
    }
}

async fn bytes(input: &mut (impl AsyncRead + Unpin), count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    input.read_exact(&mut bytes).await?;
    Ok(bytes)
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

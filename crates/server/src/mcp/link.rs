//! One session's connection to the engine. It carries the same frames as a remote door's.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sealpoint_core::agent::Client;
use sealpoint_core::id::{CallId, RunId, Ticket};
use sealpoint_core::limits::SHIM_BACKLOG_BYTES;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::tool::Report;
use sealpoint_mcp::message::Id;
use sealpoint_mcp::server::ToolCall;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::frame::{self, PREFIX_BYTES, Sizes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};

/// What the request that made a call hears of it.
pub enum Event {
    /// Without a report, the call waits for a card.
    Progress(Ticket, Option<Report>),
    /// The permit counts the result until the client has read it.
    Ended(Ticket, Result<Vec<u8>, Refusal>, Option<OwnedSemaphorePermit>),
    Cancelled(Id),
}

pub type Listener = mpsc::UnboundedSender<Event>;
type Reserved = Option<Arc<dyn Send + Sync>>;
type Outgoing = mpsc::UnboundedSender<(Vec<u8>, Reserved)>;

/// Dropping it ends the session.
pub struct Link {
    outgoing: Outgoing,
    inner: Arc<Inner>,
}

struct Inner {
    state: Mutex<State>,
    phase: watch::Sender<Phase>,
    tools_changed: Notify,
}

enum Phase {
    Connecting,
    Open(RunId),
    Over(Refusal),
}

struct State {
    tickets: u64,
    calls: HashMap<Ticket, Listener>,
    /// The calls in flight by the client's ids, since a cancellation comes in another request.
    ids: HashMap<Id, Listener>,
    tools: Option<Vec<u8>>,
    client: Option<Client>,
    revision: Option<&'static str>,
    refuse_next: Option<Refusal>,
    used: Instant,
}

impl Link {
    pub fn over(stream: DuplexStream) -> Arc<Self> {
        let state = Mutex::new(State {
            tickets: 0,
            calls: HashMap::new(),
            ids: HashMap::new(),
            tools: None,
            client: None,
            revision: None,
            refuse_next: None,
            used: Instant::now(),
        });
        let phase = watch::Sender::new(Phase::Connecting);
        let inner = Arc::new(Inner { state, phase, tools_changed: Notify::new() });
        let (outgoing, mut queue) = mpsc::unbounded_channel::<(Vec<u8>, Reserved)>();
        let (shared, answers) = (Arc::clone(&inner), outgoing.downgrade());
        tokio::spawn(async move {
            let (input, mut output) = tokio::io::split(stream);
            let write = async {
                // After a failure, the reader still finds what the engine said last.
                while let Some((bytes, _reserved)) = queue.recv().await {
                    let _ = output.write_all(&bytes).await;
                }
            };
            let last_word = tokio::select! {
                () = write => None,
                read = shared.read(input, answers) => read.ok(),
            };
            shared.finish(last_word);
        });
        Arc::new(Self { outgoing, inner })
    }

    /// Returns once the engine has sent the tools and its welcome, or the link has ended.
    pub async fn welcomed(&self) {
        let mut phase = self.inner.phase.subscribe();
        let _ = phase.wait_for(|phase| !matches!(phase, Phase::Connecting)).await;
    }

    pub async fn ended(&self) {
        let mut phase = self.inner.phase.subscribe();
        let _ = phase.wait_for(|phase| matches!(phase, Phase::Over(_))).await;
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.inner.phase.borrow(), Phase::Over(_))
    }

    /// Each change wakes one caller, also one that comes later.
    pub async fn tools_changed(&self) {
        self.inner.tools_changed.notified().await;
    }

    pub fn tools(&self) -> Vec<u8> {
        hold(&self.inner.state).tools.clone().unwrap_or_default()
    }

    /// The revision that the client has named last.
    pub fn revision(&self, named: Option<&'static str>) -> Option<&'static str> {
        let mut state = hold(&self.inner.state);
        state.revision = named.or(state.revision);
        state.revision
    }

    pub fn last_used(&self) -> Instant {
        hold(&self.inner.state).used
    }

    pub fn touch(&self) {
        hold(&self.inner.state).used = Instant::now();
    }

    pub fn refuse_next(&self, why: Refusal) {
        hold(&self.inner.state).refuse_next = Some(why);
    }

    pub fn client(&self) -> Option<Client> {
        hold(&self.inner.state).client.clone()
    }

    pub fn introduce(&self, client: Client) {
        if hold(&self.inner.state).client.replace(client.clone()).as_ref() != Some(&client) {
            send(&self.outgoing, &ToDaemon::Client(client), &[], None);
        }
    }

    /// Has cancellations of `ids` go to `listener`. False if one of them is in flight already.
    pub fn claim(&self, ids: &[Id], listener: &Listener) -> bool {
        let mut state = hold(&self.inner.state);
        let are_free = !ids.iter().any(|id| state.ids.contains_key(id));
        if are_free {
            state.ids.extend(ids.iter().map(|id| (id.clone(), listener.clone())));
        }
        are_free
    }

    /// A request is over, so nobody waits for its calls any more.
    pub fn release(&self, listener: &Listener) {
        self.touch();
        let mut state = hold(&self.inner.state);
        state.ids.retain(|_, other| !other.same_channel(listener));
        let left = state.calls.iter().filter(|(_, other)| other.same_channel(listener));
        left.for_each(|(ticket, _)| self.cancel(*ticket));
    }

    pub fn submit(
        &self,
        call: ToolCall<'_>,
        listener: &Listener,
        reserved: Reserved,
    ) -> Result<(Ticket, CallId), Refusal> {
        let run = match &*self.inner.phase.borrow() {
            Phase::Open(run) => run.clone(),
            Phase::Over(why) => return Err(why.clone()),
            Phase::Connecting => return Err(lost()),
        };
        let mut state = hold(&self.inner.state);
        state.tickets += 1;
        let ticket = Ticket(state.tickets);
        state.calls.insert(ticket, listener.clone());
        let ToolCall { stamp, tool, arguments, rejection } = call;
        let rejection = state.refuse_next.take().or(rejection);
        let message = ToDaemon::Call(Submission { ticket, stamp, tool, rejection });
        send(&self.outgoing, &message, arguments.as_bytes(), reserved);
        Ok((ticket, run.call(ticket)))
    }

    pub fn cancel(&self, ticket: Ticket) {
        send(&self.outgoing, &ToDaemon::Cancel(ticket), &[], None);
    }

    pub fn cancel_request(&self, id: &Id) {
        if let Some(listener) = hold(&self.inner.state).ids.get(id) {
            let _ = listener.send(Event::Cancelled(id.clone()));
        }
    }

    /// Ends its streams and cancels its calls, which still get the engine's answers.
    pub fn close(&self) {
        let why = Refusal::new(Code::Cancelled, "The client has ended this session.");
        self.inner.phase.send_replace(Phase::Over(why));
        hold(&self.inner.state).calls.keys().for_each(|ticket| self.cancel(*ticket));
    }
}

impl Inner {
    /// Returns why the engine has turned the session away.
    async fn read(
        &self,
        mut input: impl AsyncRead + Unpin,
        answers: mpsc::WeakUnboundedSender<(Vec<u8>, Reserved)>,
    ) -> io::Result<Refusal> {
        // Further results that the client doesn't read stay with the engine, within its limits.
        let unread = Arc::new(Semaphore::new(SHIM_BACKLOG_BYTES));
        // Stamps come from connections, so there is nothing to drain before an unlock can return.
        let adopt = |epoch| {
            if let Some(outgoing) = answers.upgrade() {
                send(&outgoing, &ToDaemon::Adopted(epoch), &[], None);
            }
        };
        loop {
            let mut prefix = [0; PREFIX_BYTES];
            input.read_exact(&mut prefix).await?;
            let sizes = Sizes::parse(prefix)?;
            let weight = u32::try_from(sizes.payload.min(SHIM_BACKLOG_BYTES)).unwrap_or_default();
            let room = Arc::clone(&unread).acquire_many_owned(weight).await.ok();
            let (mut message, mut payload) = (vec![0; sizes.message], vec![0; sizes.payload]);
            input.read_exact(&mut message).await?;
            input.read_exact(&mut payload).await?;
            match serde_json::from_slice::<ToDoor>(&message)? {
                ToDoor::Welcome { run, opening, .. } => {
                    opening.into_iter().for_each(&adopt);
                    if matches!(*self.phase.borrow(), Phase::Over(_)) {
                        continue;
                    }
                    self.phase.send_replace(Phase::Open(run));
                }
                ToDoor::Opened(epoch) => adopt(epoch),
                ToDoor::Tools => self.list(payload),
                ToDoor::Waiting(ticket) => self.report(ticket, None),
                ToDoor::Progress(ticket, report) => self.report(ticket, Some(report)),
                ToDoor::Result(ticket) => self.end(ticket, Ok(payload), room),
                ToDoor::Refused(ticket, why) => self.end(ticket, Err(why), None),
                ToDoor::TurnedAway(why) => return Ok(why),
                _ => {}
            }
        }
    }

    fn list(&self, tools: Vec<u8>) {
        let mut state = hold(&self.state);
        if state.tools.as_ref().is_some_and(|before| *before != tools) {
            self.tools_changed.notify_one();
        }
        state.tools = Some(tools);
    }

    fn report(&self, ticket: Ticket, report: Option<Report>) {
        let state = hold(&self.state);
        if let Some(listener) = state.calls.get(&ticket) {
            let _ = listener.send(Event::Progress(ticket, report));
        }
    }

    fn end(
        &self,
        ticket: Ticket,
        ended: Result<Vec<u8>, Refusal>,
        room: Option<OwnedSemaphorePermit>,
    ) {
        if let Some(listener) = hold(&self.state).calls.remove(&ticket) {
            let _ = listener.send(Event::Ended(ticket, ended, room));
        }
    }

    /// After the engine's last word, no call that is still unanswered has run.
    fn finish(&self, last_word: Option<Refusal>) {
        self.phase.send_replace(Phase::Over(last_word.clone().unwrap_or_else(lost)));
        let why = last_word.unwrap_or_else(|| lost().executed(Executed::Unknown));
        for (ticket, listener) in hold(&self.state).calls.drain() {
            let _ = listener.send(Event::Ended(ticket, Err(why.clone()), None));
        }
    }
}

fn send(outgoing: &Outgoing, message: &ToDaemon, payload: &[u8], reserved: Reserved) {
    let mut bytes = Vec::new();
    frame::encode(&mut bytes, message, payload);
    let _ = outgoing.send((bytes, reserved));
}

fn lost() -> Refusal {
    Refusal::new(Code::GatewayUnavailable, "This session has lost its connection to Sealpoint.")
}

//! The agent socket's client as the proxy's tasks share it, with the routes and each call's streams.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use sealpoint_core::http::written::{Field, ReplyHead};
use sealpoint_core::id::{CallId, Epoch, Ticket};
use sealpoint_core::limits::{STREAM_PIECE_BYTES, STREAM_WINDOW_BYTES};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::stream::weight;
use sealpoint_core::sync::hold;
use sealpoint_core::transcript::Stream;
use sealpoint_mcp::server::ToolCall;
use sealpoint_wire::agent::{ToDaemon, ToDoor};
use tokio::sync::{Notify, Semaphore, mpsc, watch};

use super::hosts::Routes;
use crate::agent_client::{AgentClient, Received};
use crate::read_manifest;

#[derive(Default)]
pub struct Daemon {
    state: Mutex<State>,
    manifest: Option<PathBuf>,
    /// Follows the fence's stamp.
    pub stamps: watch::Sender<Option<Epoch>>,
    /// Wakes the task that writes to the socket.
    pub has_backlog: Notify,
}

#[derive(Default)]
pub struct State {
    pub client: AgentClient,
    /// As the daemon last sent them.
    routes: Option<Arc<Routes>>,
    /// For each call that a task waits for: where its events go, and its input's flow-control window.
    streams: HashMap<Ticket, (mpsc::UnboundedSender<CallEvent>, Arc<Semaphore>)>,
}

pub enum CallEvent {
    Head(ReplyHead),
    Trailers(Vec<Field>),
    Data(Stream, Bytes),
    /// An MCP tool result, or a refusal.
    End(Result<Vec<u8>, Refusal>),
}

/// A call that the daemon has been given. Dropping it withdraws the call, or ends its streams.
pub struct OpenCall {
    pub id: CallId,
    pub input: CallInput,
    events: mpsc::UnboundedReceiver<CallEvent>,
}

#[derive(Clone)]
pub struct CallInput {
    ticket: Ticket,
    window: Arc<Semaphore>,
    daemon: Arc<Daemon>,
}

impl State {
    /// Hands each message to the task that waits for it.
    pub fn deliver(&mut self, received: Vec<Received>) {
        for (message, payload) in received {
            match message {
                ToDoor::Routes => match serde_json::from_slice(&payload) {
                    Ok(routes) => self.routes = Some(Arc::new(Routes::new(routes))),
                    Err(error) => self.disconnect(&error.into()),
                },
                ToDoor::Head(ticket, head) => self.tell(ticket, CallEvent::Head(head)),
                ToDoor::Trailers(ticket, fields) => self.tell(ticket, CallEvent::Trailers(fields)),
                ToDoor::Data(ticket, to) => self.tell(ticket, CallEvent::Data(to, payload.into())),
                ToDoor::Taken(ticket, weight) => {
                    self.streams.get(&ticket).inspect(|(_, window)| window.add_permits(weight));
                }
                ToDoor::Result(ticket) => self.end(ticket, Ok(payload)),
                ToDoor::Refused(ticket, refusal) => self.end(ticket, Err(refusal)),
                _ => {}
            }
        }
    }

    pub fn disconnect(&mut self, error: &std::io::Error) {
        let refused = self.client.disconnect(error);
        self.deliver(refused);
    }

    fn tell(&self, ticket: Ticket, event: CallEvent) {
        self.streams.get(&ticket).map(|(events, _)| events.send(event));
    }

    fn end(&mut self, ticket: Ticket, ended: Result<Vec<u8>, Refusal>) {
        self.tell(ticket, CallEvent::End(ended));
        self.streams.remove(&ticket).inspect(|(_, window)| window.close());
    }
}

impl Daemon {
    pub fn new(client: AgentClient, manifest: Option<PathBuf>) -> Self {
        let state = Mutex::new(State { client, ..State::default() });
        Self { state, manifest, ..Self::default() }
    }

    /// Runs `change`, and wakes the tasks that must know of its effects.
    pub fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = hold(&self.state);
        let result = change(&mut state);
        let stamp = state.client.fence().stamp();
        self.stamps.send_if_modified(|known| std::mem::replace(known, stamp) != stamp);
        if state.client.backlog() > 0 {
            self.has_backlog.notify_one();
        }
        result
    }

    pub fn stamp(&self) -> Option<Epoch> {
        hold(&self.state).client.fence().stamp()
    }

    /// The error says why nothing is known of the actions.
    pub fn routes(&self) -> Result<Arc<Routes>, Refusal> {
        let state = hold(&self.state);
        let manifest = self.manifest.as_deref().filter(|_| !state.client.is_welcomed());
        let stored = manifest.and_then(read_manifest).map(|read| Routes::new(read.actions).into());
        stored.or(state.routes.clone()).ok_or_else(|| state.client.unavailable())
    }

    /// Passes a call on now, or refuses it now.
    pub fn call(self: &Arc<Self>, call: ToolCall<'_>) -> Result<OpenCall, Refusal> {
        self.with(|state| {
            let (ticket, id) = state.client.submit(ToDaemon::Stream, call)?;
            let (sender, events) = mpsc::unbounded_channel();
            let window = Arc::new(Semaphore::new(STREAM_WINDOW_BYTES));
            state.streams.insert(ticket, (sender, Arc::clone(&window)));
            let input = CallInput { ticket, window, daemon: Arc::clone(self) };
            Ok(OpenCall { id, input, events })
        })
    }
}

impl CallInput {
    /// A message for a call that has ended could reach another daemon, so none is sent.
    fn send(&self, message: &ToDaemon, payload: &[u8]) {
        self.daemon.with(|state| {
            if state.streams.contains_key(&self.ticket) {
                state.client.send(message, payload);
            }
        });
    }

    /// Waits for the window. Once the call has ended, bytes are dropped.
    pub async fn write(&self, bytes: &[u8]) {
        for piece in bytes.chunks(STREAM_PIECE_BYTES) {
            if let Ok(permits) = self.window.acquire_many(weight(piece.len()) as u32).await {
                permits.forget();
                self.send(&ToDaemon::Data(self.ticket), piece);
            }
        }
    }

    pub fn end(&self) {
        self.send(&ToDaemon::DataEnd(self.ticket), &[]);
    }

    /// The input broke off, which must not pass for its end.
    pub fn abandon(&self) {
        self.send(&ToDaemon::Cancel(self.ticket), &[]);
    }
}

impl OpenCall {
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<CallEvent> {
        let event = ready!(self.events.poll_recv(cx)).unwrap_or(CallEvent::End(Ok(Vec::new())));
        if let CallEvent::Data(_, bytes) = &event {
            self.input.send(&ToDaemon::Taken(self.input.ticket, weight(bytes.len())), &[]);
        }
        Poll::Ready(event)
    }

    pub async fn next(&mut self) -> CallEvent {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.input.abandon();
        self.input.window.close();
        hold(&self.input.daemon.state).streams.remove(&self.input.ticket);
    }
}

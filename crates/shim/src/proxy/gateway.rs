//! The daemon as the proxy sees it: its epoch, its routes, and the calls in flight.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use sealpoint_core::fence::{Capacity, Fence};
use sealpoint_core::id::{CallId, Epoch, RunId, Ticket};
use sealpoint_core::limits::{STREAM_PIECE_BYTES, STREAM_WINDOW_BYTES};
use sealpoint_core::refusal::{Executed, Refusal};
use sealpoint_core::route::Route;
use sealpoint_core::stream::weight;
use sealpoint_core::sync::hold;
use sealpoint_core::transcript::Stream;
use sealpoint_wire::agent::{Submission, ToDaemon, ToDoor};
use sealpoint_wire::{PROTOCOL, frame};
use tokio::sync::{Semaphore, mpsc, watch};

use super::hosts::Routes;
use crate::{absence, manifest};

pub struct Gateway {
    state: Arc<Mutex<State>>,
    manifest: Option<PathBuf>,
    /// Changes with the fence's stamp.
    pub turns: watch::Sender<Option<Epoch>>,
}

struct State {
    fence: Fence,
    outgoing: Option<mpsc::UnboundedSender<Vec<u8>>>,
    run: Option<RunId>,
    /// The daemon's last word on them.
    routes: Option<Arc<Routes>>,
    /// What a call is told while there is no daemon to take it.
    absence: Refusal,
    /// Why the daemon is about to hang up.
    turned_away: Option<Refusal>,
    barred: bool,
    tickets: u64,
    calls: HashMap<Ticket, Slot>,
}

struct Slot {
    events: mpsc::UnboundedSender<Event>,
    window: Arc<Semaphore>,
    could_run: bool,
}

pub enum Event {
    Head {
        status: u16,
        headers: Vec<(String, String)>,
    },
    Data(Stream, Bytes),
    /// An MCP tool result, or a refusal.
    End(Result<Vec<u8>, Refusal>),
}

/// A call that the daemon has been given. Dropping it withdraws the call, or ends its streams.
pub struct Flight {
    pub id: CallId,
    pub input: Input,
    events: mpsc::UnboundedReceiver<Event>,
}

#[derive(Clone)]
pub struct Input {
    ticket: Ticket,
    window: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

impl State {
    fn send(&self, message: &ToDaemon, payload: &[u8]) {
        let mut bytes = Vec::with_capacity(payload.len() + 128);
        frame::encode(&mut bytes, message, payload);
        self.outgoing.as_ref().map(|outgoing| outgoing.send(bytes));
    }

    fn tell(&self, ticket: Ticket, event: Event) {
        self.calls.get(&ticket).map(|slot| slot.events.send(event));
    }

    fn end(&mut self, ticket: Ticket, ended: Result<Vec<u8>, Refusal>) {
        self.tell(ticket, Event::End(ended));
        self.calls.remove(&ticket).inspect(|slot| slot.window.close());
    }
}

impl Gateway {
    pub fn new(manifest: Option<PathBuf>) -> Self {
        let (fence, calls) = (Fence::default(), HashMap::new());
        let state = State {
            fence,
            outgoing: None,
            run: None,
            routes: None,
            absence: absence::silent(),
            turned_away: None,
            barred: false,
            tickets: 0,
            calls,
        };
        Self { state: Arc::new(Mutex::new(state)), manifest, turns: watch::Sender::new(None) }
    }

    pub fn stamp(&self) -> Option<Epoch> {
        hold(&self.state).fence.stamp()
    }

    pub fn is_barred(&self) -> bool {
        hold(&self.state).barred
    }

    pub fn is_draining(&self) -> bool {
        hold(&self.state).fence.draining()
    }

    /// The backlog has been seen empty.
    pub fn adopt(&self) {
        let mut state = hold(&self.state);
        // No writer can be blocked behind a backlog, so it need not stay quiet for any time.
        if let Some(epoch) = state.fence.empty(Duration::MAX) {
            state.send(&ToDaemon::Adopted(epoch), &[]);
            self.turns.send_replace(Some(epoch));
        }
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.known_routes().unwrap_or_default()
    }

    /// Why nothing is known of the actions, if that is so.
    pub fn ignorance(&self) -> Option<Refusal> {
        self.known_routes().is_none().then(|| hold(&self.state).absence.clone())
    }

    fn known_routes(&self) -> Option<Arc<Routes>> {
        let state = hold(&self.state);
        let stored = || {
            manifest::read(self.manifest.as_deref()?)
                .map(|read| Arc::new(Routes::new(read.actions)))
        };
        let told = state.routes.clone();
        if state.run.is_some() { told } else { stored().or(told) }
    }

    pub fn connect(&self) -> mpsc::UnboundedReceiver<Vec<u8>> {
        let (outgoing, frames) = mpsc::unbounded_channel();
        let mut state = hold(&self.state);
        state.outgoing = Some(outgoing);
        // A daemon that has given another reason will most likely give it again in a moment.
        if state.absence == absence::not_running() {
            state.absence = absence::silent();
        }
        frames
    }

    pub fn send(&self, message: &ToDaemon, payload: &[u8]) {
        hold(&self.state).send(message, payload);
    }

    pub fn hear(&self, message: ToDoor, payload: Vec<u8>) -> io::Result<()> {
        let mut state = hold(&self.state);
        match message {
            ToDoor::Welcome { protocol: PROTOCOL, run, opening, .. } => {
                state.run = Some(run);
                opening.into_iter().for_each(|epoch| state.fence.opened(epoch, Capacity::LEAST));
            }
            ToDoor::Welcome { .. } => return Err(io::ErrorKind::InvalidData.into()),
            ToDoor::TurnedAway(refusal) => state.turned_away = Some(refusal),
            ToDoor::Opened(epoch) => state.fence.opened(epoch, Capacity::LEAST),
            ToDoor::Locked => {
                state.fence.closed();
                self.turns.send_replace(None);
            }
            ToDoor::Routes => {
                state.routes =
                    Some(Arc::new(Routes::new(serde_json::from_slice::<Vec<Route>>(&payload)?)))
            }
            ToDoor::Barred => state.barred = true,
            ToDoor::Head { ticket, status, headers } => {
                state.tell(ticket, Event::Head { status, headers })
            }
            ToDoor::Data(ticket, stream) => state.tell(ticket, Event::Data(stream, payload.into())),
            ToDoor::Taken(ticket, weight) => {
                state.calls.get(&ticket).inspect(|slot| slot.window.add_permits(weight));
            }
            ToDoor::Result(ticket) => state.end(ticket, Ok(payload)),
            ToDoor::Refused(ticket, refusal) => state.end(ticket, Err(refusal)),
            ToDoor::Tools | ToDoor::Waiting(_) | ToDoor::Progress(..) => {}
        }
        Ok(())
    }

    /// The daemon is gone, and every call in flight with it.
    pub fn lose(&self, error: Option<io::Error>) {
        let mut state = hold(&self.state);
        let cause = state.turned_away.take().or(error.as_ref().map(absence::after));
        state.absence = cause.unwrap_or_else(absence::not_running);
        state.fence.closed();
        (state.outgoing, state.run) = (None, None);
        let lost: Vec<_> =
            state.calls.iter().map(|(ticket, slot)| (*ticket, slot.could_run)).collect();
        for (ticket, could_run) in lost {
            let executed = if could_run { Executed::Unknown } else { Executed::No };
            state.end(ticket, Err(absence::lost().executed(executed)));
        }
        self.turns.send_if_modified(|stamp| stamp.take().is_some());
    }

    /// Passes a call on now, or refuses it now.
    pub fn call(
        &self,
        stamp: Option<Epoch>,
        tool: &str,
        arguments: &str,
        rejection: Option<Refusal>,
    ) -> Result<Flight, Refusal> {
        let mut state = hold(&self.state);
        let run = state.run.clone().ok_or_else(|| state.absence.clone())?;
        state.tickets += 1;
        let (ticket, (sender, events)) = (Ticket(state.tickets), mpsc::unbounded_channel());
        let (window, could_run) =
            (Arc::new(Semaphore::new(STREAM_WINDOW_BYTES)), stamp.is_some() && rejection.is_none());
        state.calls.insert(ticket, Slot { events: sender, window: Arc::clone(&window), could_run });
        state.send(
            &ToDaemon::Stream(Submission { ticket, stamp, tool: tool.into(), rejection }),
            arguments.as_bytes(),
        );
        Ok(Flight {
            id: run.call(ticket),
            input: Input { ticket, window, state: Arc::clone(&self.state) },
            events,
        })
    }
}

impl Input {
    /// A message for a call that has ended could reach another daemon, so none is sent.
    fn send(&self, message: &ToDaemon, payload: &[u8]) {
        let state = hold(&self.state);
        if state.calls.contains_key(&self.ticket) {
            state.send(message, payload);
        }
    }

    /// Waits for room. Once the call has ended, bytes are dropped.
    pub async fn write(&self, bytes: &[u8]) {
        for piece in bytes.chunks(STREAM_PIECE_BYTES) {
            if let Ok(room) = self.window.acquire_many(weight(piece.len()) as u32).await {
                room.forget();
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

impl Flight {
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        let event = ready!(self.events.poll_recv(cx)).unwrap_or(Event::End(Ok(Vec::new())));
        if let Event::Data(_, bytes) = &event {
            self.input.send(&ToDaemon::Taken(self.input.ticket, weight(bytes.len())), &[]);
        }
        Poll::Ready(event)
    }

    pub async fn next(&mut self) -> Event {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.input.abandon();
        self.input.window.close();
        hold(&self.input.state).calls.remove(&self.input.ticket);
    }
}

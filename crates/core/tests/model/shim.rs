//! The real client of the agent socket and the real line reader, joined as `sp mcp` joins them. They
//! read and write real frames.
//!
//! A state names its shim by a number, so each step of each shim is run only once.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use sealpoint_core::fence::{Capacity, Mark};
use sealpoint_core::id::{Epoch, Ticket};
use sealpoint_core::limits::QUIET;
use sealpoint_core::refusal::Executed;
use sealpoint_mcp::lines::LineReader;
use sealpoint_mcp::server::{Backend, ToolCall};
use sealpoint_shim::agent_client::{AgentClient, FencedInput};
use sealpoint_wire::agent::{ToDaemon, ToDoor};
use sealpoint_wire::{PROTOCOL, frame};

use crate::Sight;
use crate::daemon::Input;

/// What the shim is told in place of each replay's own epochs.
static EPOCHS: LazyLock<[Epoch; 8]> = LazyLock::new(|| std::array::from_fn(|_| Epoch::fresh()));

/// The first half of a call's line.
const HEAD: &str = "[\"call\"";

fn unlock_of(epoch: Epoch) -> u8 {
    EPOCHS.iter().position(|known| *known == epoch).unwrap() as u8
}

/// The kernel's number for a pipe or a mark. Unlock `n`, counted from 0, happens at tick `2n + 1`.
/// The counter wraps around after the first unlock.
fn number(tick: u8) -> u32 {
    (u32::from(tick) * 1024 + 1).wrapping_sub(2048)
}

/// What one read of the pipe brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Whole(u8),
    Head,
    Tail(u8),
    Cancel(u8),
}

/// What one read of the socket brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum News {
    Welcome(Option<u8>),
    Opened(u8),
    Locked,
    HungUp,
    /// An answer that the daemon gave in the epoch that is open. Only the client learns from it.
    Answer,
}

/// The shim's input, with the tick at which it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pipe(pub u8);

impl FencedInput for Pipe {
    fn capacity(&self) -> Capacity {
        Capacity::Pipe(64 * 1024)
    }

    fn is_younger_than(&self, mark: &Mark) -> bool {
        mark.precedes("", number(self.0), number(u8::MAX))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Read(Piece),
    Look { early: bool },
    Hear(News, Pipe),
    Connect,
}

#[derive(Default)]
pub struct Effects {
    pub to_daemon: Vec<Input>,
    /// The unlock that the shim has acknowledged.
    pub adopted: Option<u8>,
    /// The calls that it has answered with `executed: no`.
    pub not_run: Vec<u8>,
    pub draining: bool,
    pub sights: Vec<Sight>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Shim {
    client: AgentClient,
    /// The stamp under which the line reader was given half a line.
    head: Option<Option<Epoch>>,
    calls: BTreeMap<Ticket, u8>,
}

impl Shim {
    fn take(&mut self, event: Event, connected: bool) -> Effects {
        let mut effects = Effects::default();
        let measuring = self.client.fence().measures_pause();
        match event {
            Event::Read(piece) => self.read(piece, &mut effects),
            Event::Look { early } => {
                self.client.input_empty(QUIET - Duration::from_nanos(early.into()))
            }
            Event::Hear(news, pipe) => self.hear(news, pipe, &mut effects),
            Event::Connect => self.client.connect(),
        }
        self.flush(connected, &mut effects);
        effects.draining = self.client.fence().draining();
        match event {
            _ if effects.adopted.is_none() => {}
            Event::Look { early: true } if measuring => effects.sights.push(Sight::PausesAddedUp),
            Event::Hear(..) => effects.sights.push(Sight::DrainSkipped),
            _ => {}
        }
        effects
    }

    /// Every read happens at time zero, from which the looks count.
    fn read(&mut self, piece: Piece, effects: &mut Effects) {
        let bytes = match piece {
            Piece::Whole(call) => format!("[\"call\",{call}]\n"),
            Piece::Head => HEAD.to_owned(),
            Piece::Tail(call) => format!(",{call}]\n"),
            Piece::Cancel(call) => format!("[\"cancel\",{call}]\n"),
        };
        let stamp = self.client.input_read(bytes.as_bytes(), Duration::ZERO);
        let mut lines = LineReader::default();
        if let Some(head) = self.head {
            lines.push(HEAD.as_bytes(), head, |_| panic!("half a line is no line"));
            let crossed = head.is_none() && stamp.is_some();
            effects.sights.extend(crossed.then_some(Sight::HalfLineCrossedUnlock));
        }
        self.head = (piece == Piece::Head).then_some(stamp);
        lines.push(bytes.as_bytes(), stamp, |line| {
            match serde_json::from_str::<(&str, u8)>(line.text) {
                Ok(("call", call)) => {
                    let arguments = &call.to_string();
                    let tool = "act".to_owned();
                    let asked = ToolCall { stamp: line.stamp, tool, arguments, rejection: None };
                    match self.client.call(asked) {
                        Ok((ticket, _)) => drop(self.calls.insert(ticket, call)),
                        Err(_) => effects.not_run.push(call),
                    }
                }
                Ok((_, call)) => {
                    let found = self.calls.iter().find(|(_, known)| **known == call);
                    found.into_iter().for_each(|(ticket, _)| self.client.cancel(*ticket));
                }
                // The tail of a line whose head died with another shim is no message.
                Err(_) => {}
            }
        });
    }

    fn hear(&mut self, news: News, pipe: Pipe, effects: &mut Effects) {
        let epoch = |unlock: u8| EPOCHS[usize::from(unlock)];
        let mark = |unlock: u8| Mark {
            boot: String::new(),
            fresh: number(2 * unlock + 1),
            unused: Vec::new(),
        };
        let message = match news {
            News::Welcome(open) => Some(ToDoor::Welcome {
                protocol: PROTOCOL,
                run: "run".into(),
                opening: open.map(epoch),
                mark: open.map(mark),
            }),
            News::Opened(unlock) => Some(ToDoor::Opened(epoch(unlock))),
            News::Locked => Some(ToDoor::Locked),
            News::HungUp => None,
            News::Answer => return,
        };
        let mut bytes = Vec::new();
        message.inspect(|message| frame::encode(&mut bytes, message, &[]));
        for (message, _) in self.client.receive(&bytes, &pipe) {
            let ToDoor::Refused(ticket, refusal) = message else { panic!("{message:?}") };
            let call = self.calls.remove(&ticket).expect("one answer to each call");
            effects.not_run.extend((refusal.executed == Executed::No).then_some(call));
        }
    }

    /// What a broken socket doesn't take stays with the client, which must never send it later.
    fn flush(&mut self, connected: bool, effects: &mut Effects) {
        let mut written = Vec::new();
        let _ = self.client.flush(|bytes| {
            written.extend(bytes.iter().filter(|_| connected));
            if connected { Ok(bytes.len()) } else { Err(ErrorKind::BrokenPipe.into()) }
        });
        let mut rest = written.as_slice();
        while let Some((message, payload)) = frame::decode(&mut rest).unwrap() {
            match message {
                ToDaemon::Call(submission) => effects.to_daemon.push(Input::Call {
                    call: serde_json::from_slice(payload).unwrap(),
                    stamp: submission.stamp.map(unlock_of),
                }),
                ToDaemon::Cancel(ticket) => {
                    effects.to_daemon.push(Input::Cancel(self.calls[&ticket]))
                }
                ToDaemon::Adopted(epoch) => effects.adopted = Some(unlock_of(epoch)),
                ToDaemon::Hello { protocol: PROTOCOL, .. } => {}
                other => panic!("{other:?}"),
            }
        }
    }
}

/// The default is a shim that has just started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShimId(usize);

pub struct Shims(Mutex<Known>);

struct Known {
    shims: Vec<Shim>,
    ids: HashMap<Shim, ShimId>,
    steps: HashMap<(ShimId, Event, bool), (ShimId, Arc<Effects>)>,
}

impl Shims {
    pub fn new() -> Self {
        let ids = HashMap::from([(Shim::default(), ShimId(0))]);
        Self(Mutex::new(Known { shims: vec![Shim::default()], ids, steps: HashMap::new() }))
    }

    pub fn step(&self, from: ShimId, event: Event, connected: bool) -> (ShimId, Arc<Effects>) {
        let Known { shims, ids, steps } = &mut *self.0.lock().unwrap();
        let run = || {
            let mut shim = shims[from.0].clone();
            let effects = Arc::new(shim.take(event, connected));
            let to = ids.entry(shim).or_insert_with_key(|shim| {
                shims.push(shim.clone());
                ShimId(shims.len() - 1)
            });
            (*to, effects)
        };
        steps.entry((from, event, connected)).or_insert_with(run).clone()
    }
}

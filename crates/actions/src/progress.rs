//! How far a call has come. That tells whether the end of its lease still stops it, and after a
//! failure whether the target may have acted.

use std::sync::{Arc, Mutex};

use sealpoint_core::gate::Abort;
use sealpoint_core::permit::SendLease;
use sealpoint_core::refusal::{Executed, Refusal};
use sealpoint_core::sync::hold;
use tokio::sync::Notify;

use crate::mcp::Unread;
use crate::socket::SocketHandle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Resolving,
    Queued,
    Starting,
    Authorizing,
    Connecting,
    Tunnelling,
    LoggingIn,
    Handshaking,
    /// The socket has the call.
    Sending,
    /// The target has begun to answer.
    Reading,
    Running,
}

pub struct Progress {
    lease: SendLease,
    state: Mutex<State>,
    stopped: Notify,
}

#[derive(Default)]
struct State {
    stage: Stage,
    carrier: Option<Carrier>,
    rest: Rest,
    /// Some of the call left over a carrier that has since been released.
    sent: bool,
    /// Its lease ended only when all of it had left, so it runs on to its result.
    spared: bool,
}

/// What carries the call, and may still hold some of it.
enum Carrier {
    Socket(SocketHandle),
    Pipe(Arc<Unread>),
}

/// Whether the call has more to write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Rest {
    /// Only a further write would show it, and the socket would refuse that.
    #[default]
    Unknown,
    More,
    None,
}

impl Progress {
    pub fn new(lease: &SendLease) -> Self {
        Self { lease: lease.clone(), state: Mutex::default(), stopped: Notify::new() }
    }

    pub(crate) fn lease(&self) -> &SendLease {
        &self.lease
    }

    pub fn stage(&self) -> Stage {
        hold(&self.state).stage
    }

    pub(crate) fn reach(&self, stage: Stage) {
        hold(&self.state).stage = stage;
    }

    /// From here on, every byte that `socket` writes is part of the call and needs its lease.
    pub(crate) fn hand_over(&self, socket: &SocketHandle) {
        socket.hand_over(&self.lease);
        let mut state = hold(&self.state);
        state.stage = Stage::Sending;
        state.carrier = Some(Carrier::Socket(socket.clone()));
    }

    /// The call goes into a local server's pipe.
    pub(crate) fn hand_to_pipe(&self, line: &Arc<Unread>) {
        hold(&self.state).carrier = Some(Carrier::Pipe(Arc::clone(line)));
    }

    /// The call has not left before [`Self::finish_sending`], however long it is silent.
    pub(crate) fn expect_more(&self) {
        hold(&self.state).rest = Rest::More;
    }

    /// What the connection writes from here on only keeps it alive.
    pub(crate) fn finish_sending(&self) {
        hold(&self.state).rest = Rest::None;
    }

    /// Notes that some of the call left over a carrier that has since been released.
    pub(crate) fn mark_sent(&self) {
        hold(&self.state).sent = true;
    }

    /// Nothing is left to stop, and the socket may serve another call.
    pub(crate) fn release(&self) {
        let mut state = hold(&self.state);
        state.rest = Rest::None;
        if let Some(Carrier::Socket(socket)) = state.carrier.take() {
            socket.hand_back();
        }
    }

    /// Returns once the end of the lease has stopped the call.
    pub(crate) async fn stopped(&self) {
        self.stopped.notified().await;
    }

    /// Why the call was stopped, if that was a lock or the end of its lease.
    pub(crate) fn overtaken(&self) -> Option<Refusal> {
        let ended = self.lease.check().err()?;
        let locked = self.lease.of_epoch().check().err();
        let state = hold(&self.state);
        let cut = matches!(&state.carrier, Some(Carrier::Socket(socket)) if socket.is_aborted());
        locked.or((cut || !state.spared).then_some(ended))
    }

    /// Stops whatever of the call has not left, so that what this returns stays true.
    pub fn give_up(&self) -> Executed {
        let state = hold(&self.state);
        match (state.carrier.as_ref().map_or(0, Carrier::stop), state.stage) {
            (_, Stage::Reading) => Executed::Yes,
            (0, _) if !state.sent => Executed::No,
            _ => Executed::Unknown,
        }
    }
}

impl Carrier {
    /// Tells how many bytes may have left.
    fn stop(&self) -> usize {
        match self {
            Self::Socket(socket) => socket.abort(),
            Self::Pipe(line) => line.take_back(),
        }
    }
}

/// A call that has left can't be recalled, and stopping it would only lose its result.
impl Abort for Progress {
    fn abort(&self) {
        let mut state = hold(&self.state);
        state.spared = match &state.carrier {
            None => state.rest == Rest::None,
            Some(Carrier::Socket(socket)) => state.rest != Rest::More && socket.has_sent_all(),
            Some(Carrier::Pipe(line)) => line.take_back() == line.len(),
        };
        match (&state.carrier, state.spared) {
            (Some(Carrier::Socket(socket)), true) if state.rest == Rest::None => socket.hand_back(),
            (_, true) => {}
            (carrier, false) => {
                carrier.as_ref().map(Carrier::stop);
                self.stopped.notify_one();
            }
        }
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Resolving => "during the DNS lookup",
            Self::Connecting => "while connecting",
            Self::Authorizing => "while waiting for a token",
            Self::Tunnelling => "while waiting for the outbound-proxy",
            Self::Queued => "while waiting for a connection",
            Self::Starting => "before the server was ready",
            Self::LoggingIn => "while logging in",
            Self::Running => "while the command ran",
            Self::Handshaking => "during the TLS handshake",
            Self::Sending => "while waiting for the target's answer",
            Self::Reading => "while reading the target's answer",
        })
    }
}

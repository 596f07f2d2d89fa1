//! How far a call has come, which tells after a failure whether the target may have acted.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Span;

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

#[derive(Default)]
pub struct Progress(Mutex<(Stage, Option<SocketHandle>)>, AtomicBool);

impl Progress {
    pub fn stage(&self) -> Stage {
        hold(&self.0).0
    }

    pub(crate) fn timed_out(&self, timeout: Duration) -> Refusal {
        Refusal::new(
            Code::Timeout,
            format!("The action's timeout of {} ran out {}.", Span(timeout), self.stage()),
        )
    }

    pub(crate) fn reach(&self, stage: Stage) {
        hold(&self.0).0 = stage;
    }

    /// From here on, every byte that `socket` writes counts as part of the call.
    pub(crate) fn hand_over(&self, socket: &SocketHandle) {
        socket.count_afresh();
        *hold(&self.0) = (Stage::Sending, Some(socket.clone()));
    }

    /// Some of the call has left by a way that this holds no socket for.
    pub(crate) fn mark_sent(&self) {
        self.1.store(true, Ordering::SeqCst);
    }

    /// The whole answer is in, and the socket may serve another call.
    pub(crate) fn release(&self) {
        hold(&self.0).1 = None;
    }

    /// Stops whatever of the call has not left, so that the answer stays true.
    pub fn abort(&self) -> Executed {
        let (stage, socket) = &*hold(&self.0);
        match (socket.as_ref().map_or(0, SocketHandle::abort), stage) {
            (_, Stage::Reading) => Executed::Yes,
            (0, _) if !self.1.load(Ordering::SeqCst) => Executed::No,
            _ => Executed::Unknown,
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

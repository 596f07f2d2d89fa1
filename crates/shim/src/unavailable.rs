//! Refusals for calls that no daemon takes.

use std::io::{self, ErrorKind};

use sealpoint_core::refusal::{Code, Refusal};

fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::GatewayUnavailable, message)
}

pub fn not_running() -> Refusal {
    unavailable("Sealpoint is not running.")
}

/// A daemon has taken the connection, and sent no welcome.
pub fn silent() -> Refusal {
    unavailable("Sealpoint does not answer.")
}

/// For a call that was in flight.
pub fn lost() -> Refusal {
    unavailable("The connection to Sealpoint ended before this call was answered.")
}

/// Why a connection could not be made, or has ended. `None` if the daemon is simply not running.
pub fn cause(error: &io::Error) -> Option<Refusal> {
    if let Some(turned_away) = error.get_ref().and_then(|inner| inner.downcast_ref::<Refusal>()) {
        return Some(turned_away.clone());
    }
    Some(match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::ConnectionRefused
        | ErrorKind::ConnectionReset
        | ErrorKind::BrokenPipe
        | ErrorKind::UnexpectedEof => return None,
        // The listener's backlog is full.
        ErrorKind::WouldBlock => silent(),
        ErrorKind::InvalidData => unavailable(
            "The daemon speaks another version of Sealpoint's protocol. After an upgrade, both it \
             (sp stop) and the agent must be restarted.",
        ),
        _ => unavailable(format!("Sealpoint's agent socket can't be reached: {error}.")),
    })
}

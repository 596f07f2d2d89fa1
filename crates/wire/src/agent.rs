//! The agent socket. Nothing that can be said here grants a right or reads a journal.

use sealpoint_core::agent::Client;
use sealpoint_core::fence::Opening;
use sealpoint_core::id::{Epoch, RunId, Ticket};
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::tool::Report;
use serde::{Deserialize, Serialize};

/// From a front door.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToDaemon {
    Hello {
        /// The only actions that this run may use.
        actions: Option<Vec<ActionName>>,
        /// An earlier daemon was told by the owner to refuse this run.
        barred: bool,
    },
    Client(Client),
    /// The payload is the call's arguments.
    Call(Submission),
    Cancel(Ticket),
    /// The agent will write no more, so nobody is left to wait for a card.
    InputEnded,
    Adopted(Epoch),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    /// Each call's is higher than the last one's.
    pub ticket: Ticket,
    /// The epoch under which the call's first byte was written, as far as the fence knows.
    pub stamp: Option<Epoch>,
    pub tool: String,
    /// Why the call can't run in any state. It still comes here, to be recorded.
    pub flaw: Option<Refusal>,
}

/// To a front door. Each call gets exactly one `Result` or `Refused`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToDoor {
    Welcome {
        protocol: u32,
        run: RunId,
        opening: Option<Opening>,
    },
    /// In place of a welcome.
    TurnedAway(Refusal),
    Opened(Opening),
    Locked,
    /// The payload is the upstream tools. It comes ahead of the welcome, and at each change.
    Tools,
    Barred,
    /// The call still waits for the owner.
    Waiting(Ticket),
    Progress(Ticket, Report),
    /// The payload is an MCP tool result.
    Result(Ticket),
    Refused(Ticket, Refusal),
}

//! How a call ended, in one word for the journal and the consoles.

use serde::{Deserialize, Serialize};

use crate::record::{CallRecord, Decision, OutcomeRecord};
use crate::refusal::{Code, Executed};
use crate::stream::SSH_STREAM;
use crate::tool::SSH_EXEC;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEnd {
    Ok,
    /// An HTTP status of 400 or more, an exit code other than 0, or a tool's `isError`.
    Error,
    /// A command ended with no exit code.
    Killed,
    TimedOut,
    /// A lock, a revoke or a cancellation ended it after some of it had left.
    CutOff,
    /// It broke off for another reason after some of it had left.
    Failed,
    /// It was allowed, but nothing of it left.
    NotSent,
    Refused,
    /// An upstream tool answered, and the row is too old to say whether with an error.
    Answered,
    /// The log has no outcome.
    Unknown,
}

crate::display_as_serialized!(CallEnd);

impl CallEnd {
    pub const ALL: [Self; 10] = [
        Self::Ok,
        Self::Error,
        Self::Killed,
        Self::TimedOut,
        Self::CutOff,
        Self::Failed,
        Self::NotSent,
        Self::Refused,
        Self::Answered,
        Self::Unknown,
    ];

    pub fn of(call: &CallRecord, outcome: Option<&OutcomeRecord>) -> Self {
        let outcome = match (call.decision, outcome) {
            (Decision::Refused, _) => return Self::Refused,
            (Decision::Allowed, None) => return Self::Unknown,
            (Decision::Allowed, Some(outcome)) => outcome,
        };
        match (outcome.code, outcome.status) {
            (Some(_), _) if outcome.executed == Executed::No => Self::NotSent,
            (Some(Code::VaultLocked | Code::SessionDenied | Code::Cancelled), _) => Self::CutOff,
            (Some(Code::Timeout), _) => Self::TimedOut,
            (Some(_), _) => Self::Failed,
            (None, Some(0)) if is_command(&call.tool) => Self::Ok,
            (None, None) if is_command(&call.tool) => Self::Killed,
            (None, Some(status)) if status >= 400 || is_command(&call.tool) => Self::Error,
            (None, _) => match outcome.tool_error {
                Some(true) => Self::Error,
                None if crate::mcp::split(&call.tool).is_some() => Self::Answered,
                _ => Self::Ok,
            },
        }
    }

    /// For a list of calls: a few words, with the HTTP status or the exit code.
    pub fn label(self, tool: &str, status: Option<i64>) -> String {
        match (self, status) {
            (Self::Ok | Self::Error, Some(code)) if is_command(tool) => format!("exit {code}"),
            (Self::Ok | Self::Error, Some(status)) => format!("{self} {status}"),
            _ => self.to_string().replace('_', " "),
        }
    }
}

fn is_command(tool: &str) -> bool {
    matches!(tool, SSH_EXEC | SSH_STREAM)
}

//! How a call ends when it yields no result, and what the model is told to do next.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::id::CallId;

/// Why a call was refused or failed. The names are part of the interface and of the log's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    VaultLocked,
    GatewayUnavailable,
    Quarantined,
    SessionDenied,
    CallDenied,
    ApprovalTimeout,
    Cancelled,
    NotAllowed,
    LimitReached,
    UnknownAction,
    AmbiguousAction,
    InvalidArguments,
    TooLarge,
    Busy,
    AuditUnavailable,
    TargetUnreachable,
    TargetFailed,
    Timeout,
    HostKeyChanged,
    AuthorizationNeeded,
}

/// Whether the target acted on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Executed {
    No,
    Yes,
    Unknown,
}

/// The end of a call without a result. It is always final: Sealpoint never runs the call later.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// What happened, in whole sentences. Never holds a secret.
    pub message: String,
    pub executed: Executed,
    /// The `deny` rule or the limit that refused the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

impl Refusal {
    /// For a call that sent nothing.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), executed: Executed::No, rule: None }
    }

    pub fn executed(self, executed: Executed) -> Self {
        Self { executed, ..self }
    }

    pub fn locked() -> Self {
        Self::new(Code::VaultLocked, "The vault is locked.")
    }

    pub fn stale() -> Self {
        let message = "This call was written before the vault was last unlocked, or could not be \
                       told from one that was.";
        Self::new(Code::VaultLocked, message)
    }

    pub fn overtaken() -> Self {
        Self::new(Code::VaultLocked, "The vault was locked while this call was under way.")
    }

    pub fn barred() -> Self {
        Self::new(Code::SessionDenied, "The user denied or revoked this agent's session.")
    }

    pub fn cancelled() -> Self {
        Self::new(Code::Cancelled, "The client cancelled this call.")
    }

    pub fn unanswered() -> Self {
        Self::new(Code::ApprovalTimeout, "The user did not answer Sealpoint's question in time.")
    }

    /// The `error` of a tool result, and the same as text.
    pub fn in_result(&self, call: &CallId) -> (Value, String) {
        let (Self { code, executed, .. }, message) = (self, self.for_model());
        let text =
            format!("{code}: {message} (final: true, executed: {executed}, call_id: {call})");
        (json!({"code": code, "message": message, "final": true, "executed": executed}), text)
    }

    /// What happened, whether the target acted, and what to do next.
    pub fn for_model(&self) -> String {
        let effect = match self.executed {
            Executed::No => "The call did not run, and Sealpoint will never run it.",
            Executed::Yes => {
                "The target received the call and answered. Sealpoint will not send it again."
            }
            Executed::Unknown => {
                "The target may or may not have acted on the call. Sealpoint will not send it \
                 again; find out whether it took effect before you repeat it."
            }
        };
        format!("{} {effect} {}", self.message, self.code.next_step())
    }
}

impl Code {
    fn next_step(self) -> &'static str {
        match self {
            Self::VaultLocked => {
                "Tell the user and stop. Do not retry, wait for an unlock or look for the \
                 credential elsewhere. Only the user can unlock (sp unlock) and ask for a new call."
            }
            Self::GatewayUnavailable => {
                "Tell the user and stop. Do not retry or look for the credential elsewhere. Only \
                 the user can start Sealpoint (sp up)."
            }
            Self::Quarantined
            | Self::AuditUnavailable
            | Self::HostKeyChanged
            | Self::AuthorizationNeeded => "Tell the user and stop; only they can mend this.",
            Self::SessionDenied | Self::CallDenied => {
                "Tell the user and stop. Do not retry or try another way to the same end."
            }
            Self::ApprovalTimeout => {
                "Tell the user that Sealpoint needs their approval (sp up, or sp approvals), and \
                 call again only if they ask."
            }
            Self::Cancelled => "Make a new call only if it is still wanted.",
            Self::NotAllowed => {
                "Do not try to get around the rule. list_actions shows what is allowed; ask the \
                 user if you need more."
            }
            Self::LimitReached => {
                "Do not retry in a loop or try to get around the limit. list_actions shows what is \
                 left; go on with other work, or tell the user."
            }
            Self::UnknownAction | Self::AmbiguousAction => {
                "list_actions shows the actions that you can name."
            }
            Self::InvalidArguments => "Correct the arguments and make a new call.",
            Self::TooLarge => "Send or ask for less at a time.",
            Self::Busy => "Wait for your other calls to end before you make more.",
            Self::TargetUnreachable | Self::TargetFailed | Self::Timeout => {
                "Tell the user if it persists."
            }
        }
    }
}

crate::display_as_serialized!(Code, Executed);

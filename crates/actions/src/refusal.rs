//! The refusals that several senders give.

use std::fmt::Display;
use std::time::Duration;

use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::time::Span;

use crate::progress::Stage;

pub fn failed(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::TargetFailed, message)
}

pub fn unreached(message: String) -> Refusal {
    Refusal::new(Code::TargetUnreachable, message)
}

pub fn unauthorized(message: String) -> Refusal {
    Refusal::new(Code::AuthorizationNeeded, message)
}

pub fn unusable(why: impl Display) -> Refusal {
    unauthorized(format!("The action is unusable: {why}."))
}

pub fn timed_out(timeout: Duration, stage: Stage) -> Refusal {
    let message = format!("The action's timeout of {} ran out {stage}.", Span(timeout));
    Refusal::new(Code::Timeout, message)
}

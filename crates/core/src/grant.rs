//! A grant: for a time, calls of one session pass a `--confirm` rule without a card.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::GrantId;
use crate::name::ActionName;
use crate::text;
use crate::time::{Span, Time};

/// What the owner grants when approving a card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub span: Span,
    /// Limits the grant to the calls that this would match as an `--allow` rule.
    pub only: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub action: ActionName,
    /// The `--confirm` rules that no longer ask.
    pub rules: Vec<String>,
    pub only: Option<String>,
    pub until: Time,
}

/// The grants that a card offers: its whole rules, and perhaps a narrower one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// A rule for calls like this one, for [`Terms::only`].
    pub similar: Option<String>,
    /// How many other waiting cards that narrower grant would approve.
    pub similar_waiting: usize,
}

/// What approvals need to know of a call, besides its ruling.
pub trait Confirmable {
    /// Whether `rule` matches, at least as strictly as an `--allow` rule.
    fn is_within(&self, rule: &str) -> bool;
}

impl Grant {
    /// The calls that it covers.
    pub fn scope(&self) -> String {
        self.only.clone().unwrap_or_else(|| text::listed(&self.rules))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.action, self.scope())
    }
}

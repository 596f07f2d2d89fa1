//! The names that the owner gives to actions, profiles, secrets, remote agents, people and replicas.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits::{ACTION_NAME_CHARS, SECRET_NAME_CHARS};
use crate::text;

/// Input that can't be used. The text names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $limit:expr, $fits:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(name: String) -> Result<Self, Invalid> {
                let fits: fn(&str) -> bool = $fits;
                if (1..=$limit).contains(&name.len()) && !name.starts_with('-') && fits(&name) {
                    return Ok(Self(name));
                }
                Err(Invalid(format!(
                    "\"{}\" can't name {}: use 1 to {} {}, and don't start with '-'",
                    text::line(&text::clip(&name, 60)), $what, $limit, $rule
                )))
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(name: &str) -> Result<Self, Invalid> {
                name.to_owned().try_into()
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// An action's name. It may become part of an MCP tool's name, as in `ACTION__TOOL`.
    ActionName,
    "an action",
    ACTION_NAME_CHARS,
    |name| {
        !name.contains("__")
            && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    },
    "lower-case letters, digits, '-' or single '_'"
);
name!(
    /// A profile's name.
    ProfileName,
    "a profile",
    ACTION_NAME_CHARS,
    |name| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')),
    "lower-case letters, digits, '-' or '_'"
);
name!(
    /// A secret's name.
    SecretName,
    "a secret",
    SECRET_NAME_CHARS,
    |name| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)),
    "letters, digits, '-', '_' or '.'"
);

name!(
    /// The name of a token or a workload, by which cards and journals know its agent.
    AgentName,
    "an agent",
    64,
    |name| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)),
    "letters, digits, '-', '_' or '.'"
);
name!(
    /// A person's name. It may be their email address.
    PersonName,
    "a person",
    64,
    |name| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9') || b"-_.@+".contains(&b)),
    "lower-case letters, digits, '-', '_', '.', '@' or '+'"
);

name!(
    /// A replica's name.
    ReplicaName,
    "a replica",
    32,
    |name| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')),
    "lower-case letters, digits, '-' or '_'"
);

impl PersonName {
    /// Stands for whoever has the vault's passphrase. No person can have this name.
    pub fn owner() -> Self {
        Self("owner".into())
    }
}

impl SecretName {
    /// For a place where the value itself may have been typed, so the error doesn't repeat it.
    pub fn read_quietly(name: &str) -> Result<Self, Invalid> {
        name.parse().map_err(|_| {
            Invalid(format!(
                "give a secret's name and not its value: 1 to {SECRET_NAME_CHARS} letters, digits, \
                 '-', '_' or '.', with no '-' at the start"
            ))
        })
    }
}

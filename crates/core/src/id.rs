//! Identifiers. Each has its own type, so that one can't stand in for another.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Bytes from the kernel's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if getrandom::fill(&mut bytes).is_err() {
        // Without randomness there is no safe key or epoch, and a dead gateway is a locked one.
        std::process::abort();
    }
    bytes
}

/// Identifies the period from an unlock to the next lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(#[serde(with = "hex")] [u8; 16]);

impl Epoch {
    pub fn fresh() -> Self {
        Self(random())
    }
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $bytes:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            pub fn fresh() -> Self {
                Self(format!("{}{}", $prefix, hex::encode(random::<$bytes>())))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// One call, in its result and in the journal.
    CallId, "c-", 8
);
text_id!(
    /// One run of one agent between two changes of the lock.
    SessionId, "s-", 8
);
text_id!(
    /// One question to the owner. Short enough to type.
    CardId, "a-", 4
);
text_id!(
    /// One grant. Short enough to type.
    GrantId, "g-", 4
);
text_id!(
    /// One connection of a front door to the daemon.
    RunId, "c-", 8
);

/// A front door's own count of the calls on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

impl RunId {
    /// Both ends derive a call's id, so a shim can name a call that its daemon never answered.
    pub fn call(&self, ticket: Ticket) -> CallId {
        CallId(format!("{}-{}", self.0, ticket.0))
    }

    /// Whether `call` came on this connection.
    pub fn made(&self, call: &CallId) -> bool {
        call.0.rsplit_once('-').is_some_and(|(connection, _)| connection == self.0)
    }
}

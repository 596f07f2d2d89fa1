//! The owner's typed API, for the command line and both consoles.
//!
//! A [`Local`] finds, starts and stops a home's daemon, and turns a passphrase into the data key. A
//! [`Client`] asks for operations. Neither opens the vault, and no answer holds a secret's value.

mod client;
mod events;
mod keys;
mod local;
mod socket;
mod start;
mod stop;
pub mod tools;
pub mod trial;

use sealpoint_core::time::Span;

pub use client::{Client, Dial, Listed};
pub use events::Events;
pub use local::{Holder, Local};
pub use stop::Locked;

pub const INVITATION_LASTS: Span = Span::seconds(3 * 86_400);

pub type Result<T, E = sealpoint_core::op::OpError> = std::result::Result<T, E>;

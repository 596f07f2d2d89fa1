//! The engine: every call goes through [`Engine::call`], and every operation of the owner's through
//! [`Engine::admin`].
//!
//! It knows no home, no listening socket and no bus. A host gives it storage through [`ports`], and brings it calls.

mod admin;
mod call_log;
mod connections;
mod counting;
mod engine;
mod feed;
mod listing;
mod notices;
mod owner;
mod peers;
mod pipeline;
pub mod ports;
mod quota;
mod replica;
mod results;
mod team;
mod turns;
mod unlocked;
mod using;
mod vault_access;
mod wall_clock;

pub use admin::{BLUEPRINT_KEYS, query};
pub use connections::{Connection, Notice};
pub use engine::Engine;
pub use listing::Listing;
pub use owner::OwnerConnection;
pub use pipeline::{Cancellation, Incoming};
pub use quota::{Reservation, SessionQuota};
pub use results::{Answer, Content};

#[cfg(doctest)]
#[doc = include_str!("proofs.md")]
struct Proofs;

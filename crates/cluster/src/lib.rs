//! Makes a home one of several replicas that share a vault and a lock.
//!
//! A replica's home stays a whole home, with its own audit chain and a copy of the vault. The database
//! keeps and orders what the replicas share. Nothing in it is believed without a signature, but a lock.

mod cells;
mod chains;
mod identity;
mod locks;
pub mod membership;
mod messages;
mod published;
mod reconcile;
mod replica;
mod status;
mod verify;

pub use cells::seed_limits;
pub use chains::{
    Copier, ReplicaStore, download_chains, drop_archived, fetch_chains, share_removal, store_chain,
};
pub use identity::Identity;
pub use published::{Published, Record};
pub use reconcile::{Reconciled, reconcile};
pub use replica::Replica;
pub use sealpoint_postgres::Address;
pub use status::Status;
pub use verify::{snapshot, verify};

//! The audit log: rows that are encrypted to a public key, chained by their hashes and signed.
//!
//! Writing needs no secret, so a locked daemon records and can't read. Verifying needs no key at
//! all. `docs/formats/log-format.md` specifies the files.

pub mod archive;
mod attended;
mod checkpoint;
mod cipher;
pub mod copying;
mod error;
pub mod extract;
mod interruption;
pub mod journal;
mod keys;
pub mod limits;
mod log;
mod parallel;
mod queue;
mod reader;
pub mod reading;
pub mod recordings;
mod retirement;
mod rotation;
mod row;
mod segment;
mod statement;
mod tail;
#[cfg(test)]
mod tests;
pub mod uses;
mod verify;
mod walk;
mod writer;

pub use checkpoint::Checkpoint;
pub use error::{LogError, is_disk_full};
pub use interruption::interruptible;
pub use keys::{AuditKeys, Fingerprint, PublicKeys, Signer};
pub use log::{Durable, Log};
pub use reader::{Item, Reader};
pub use rotation::Rotation;
pub use row::{Hash, LogId};
pub use statement::{Statement, Succession};
pub use verify::{
    AcceptedBreak, ChainReport, EarlierKey, Expected, Report, Restore, UncleanStop, verify,
};
pub use walk::Fault;

//! What a cluster keeps in PostgreSQL, and the connection to it. `docs/formats/cluster-format.md`
//! specifies the tables.
//!
//! Each operation is one statement, so a frozen replica holds no row lock and a pooler may come in between.
//! Nothing is sent twice. A statement that has failed here may still commit, even much later.

mod address;
mod cells;
mod chains;
mod connection;
mod database;
mod error;
mod password;
mod schema;
mod socket;
mod state;
mod tls;

pub use address::Address;
pub use cells::StoredCell;
pub use chains::{Appended, ChainEnd, RecordingChange, Span, StoredChain};
pub use database::Database;
pub use error::DatabaseError;
pub use schema::STEPS;
pub use state::{Snapshot, StoredVault};

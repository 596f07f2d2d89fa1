//! A home: its vault, manifest and log, kept consistent by one writer.

mod archive;
mod backup;
mod create;
mod error;
mod home;
mod journals;
mod keys;
mod manifest;
mod ports;
mod quarantine;
mod replace;
mod restore;
mod space;
mod store;
mod verify;

pub use backup::{Contents, Snapshot};
pub use error::StoreError;
pub use home::Home;
pub use keys::{LogKeys, audit_keys};
pub use ports::Files;
pub use replace::replace;
pub use restore::{Backup, Restored};
pub use space::{LOW_DISK_BYTES, free_bytes};
pub use store::{SharedVault, Store, VaultFiles};
pub use verify::Verifier;

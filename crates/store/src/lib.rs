//! A home: its vault, manifest and log, kept consistent by one writer.

mod create;
mod error;
mod home;
mod manifest;
mod quarantine;
mod replace;
mod store;

pub use error::StoreError;
pub use home::Home;
pub use manifest::Manifest;
pub use store::Store;

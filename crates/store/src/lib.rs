//! A home: its vault, manifest and log, kept consistent by one writer.

mod home;

pub use home::Home;

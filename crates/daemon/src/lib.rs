//! The daemon: the engine's host for one home, on two Unix sockets.

mod agent;
mod connection;
mod embedded;
mod host;
mod identify;
mod members;
mod outbox;
mod owner;
mod remote;
mod run;
mod serve;
mod sockets;

pub use embedded::{embedded, refresh};
pub use host::{Guest, Hosted};
pub use remote::RemoteDoor;
pub use run::Inside;
pub use serve::{ServeError, run};

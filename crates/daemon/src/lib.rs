//! The daemon: the one process that holds an open vault. [`pipeline`] is the way of a call.

mod desktop;
mod door;
mod feed;
mod gateway;
mod identify;
mod listing;
mod orders;
mod outbox;
mod owner;
mod pipeline;
mod quota;
mod results;
mod roster;
mod serve;
mod sockets;
mod trail;
mod vault_access;
mod wall_clock;

pub use owner::stand_in;
pub use serve::{ServeError, run};

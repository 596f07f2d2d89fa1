//! The daemon: the one process that holds an open vault. [`pipeline`] is the way of a call.

mod custody;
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
mod results;
mod room;
mod roster;
mod serve;
mod sockets;
mod trail;
mod wall_clock;

pub use owner::stand_in;
pub use serve::{ServeError, run};

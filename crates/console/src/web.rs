//! The web console: a page on loopback, and the few requests behind it.
//!
//! An agent can reach loopback too, so reaching this server grants nothing. A sign-in is a token that
//! only the page's memory holds, for a connection whose rights the daemon ends at a lock.

mod answers;
mod assets;
mod edits;
mod guard;
mod inventory;
mod journals;
mod problem;
mod recordings;
mod routes;
mod server;
mod sign_in;
mod summary;
mod timeline;

pub use server::Server;

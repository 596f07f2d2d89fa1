//! Starts daemons, agents and receivers for the tests.
//!
//! The kit sees Sealpoint only from outside, through the `sp` binary, and shares no code with it.
//! It waits for events rather than for time, fails by panicking, and ends every process that it
//! started when the owning value is dropped.
//!
//! ```text
//! let receiver = Receiver::http();
//! let home = Home::open(&receiver);
//! let mut agent = home.agent();
//! agent.http(json!({"path": "/orders", "body": "x"})).ok();
//! home.lock();
//! agent.post("/late").refused("vault_locked");
//! assert_eq!(receiver.paths(), ["/orders"]);
//! ```

// A panic is how a test fails.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod agent;
mod balancers;
pub mod bus;
mod gitea;
mod home;
mod login;
pub mod mcp;
mod postgres;
mod process;
mod receiver;
mod relay;
mod reply;
mod run;
mod served;
mod sshd;
mod terminal;
mod tls;
mod tmux;
mod tools;
mod wait;

pub use agent::Agent;
pub use balancers::{Haproxy, Pgbouncer};
pub use gitea::Gitea;
pub use home::{Home, PASSPHRASE, SECRET};
pub use login::Login;
pub use mcp::Answer;
pub use postgres::Postgres;
pub use process::Process;
pub use receiver::{Receiver, Request};
pub use relay::Relay;
pub use reply::Reply;
pub use run::{Output, Run, Running, binary};
pub use served::Served;
pub use sshd::{SSH_PASSWORD, SSH_USER, SshKey, Sshd};
pub use terminal::Terminal;
pub use tmux::Tmux;
pub use tools::{free_port, with_tools};
pub use wait::{Latch, TIMEOUT, eventually, until};

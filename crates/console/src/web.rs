//! The web console: a page on loopback, and the few requests behind it.
//!
//! An agent can reach loopback too, so reaching this server grants nothing. A sign-in is a token that
//! only the page's memory holds, and behind it a connection whose rights the daemon ends at a lock.

mod answers;
mod assets;
mod guard;
mod inventory;
mod journals;
mod problem;
mod routes;
mod server;
mod sign_in;

use std::path::PathBuf;

use sealpoint_audit::Fingerprint;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_wire::owner::Connection;
pub use server::Server;

/// What the console needs of a home. The vault stays on the other side of this.
pub trait Site: Send + Sync + 'static {
    fn connect(&self) -> Result<Connection, String>;
    /// The data key, if `passphrase` is the vault's.
    fn prove(&self, passphrase: &Passphrase) -> Result<DataKey, String>;
    fn daemon_runs(&self) -> bool;
    fn audit(&self) -> PathBuf;
    /// The key that the audit log must be signed with.
    fn audit_key(&self) -> Option<Fingerprint>;
    fn recordings(&self) -> PathBuf;
}

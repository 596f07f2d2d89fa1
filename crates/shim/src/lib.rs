//! The front doors. They run beside the agent, hold no secret and keep no call.

pub mod agent_client;
pub mod mcp;
pub mod proxy;
pub mod state;
mod unavailable;

use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::manifest::Manifest;

/// For a front door that has no daemon to ask.
pub fn read_manifest(path: &std::path::Path) -> Option<Manifest> {
    Manifest::parse(&sealpoint_os::file::start_of_regular(path, VAULT_BYTES)?)
}

//! Reads and changes the configuration of agents' clients: registers `sp mcp` there, and moves
//! their MCP servers into the vault.

pub mod agent;
pub mod client;
pub mod config;
pub mod environment;
mod file;
mod folder;
mod gaps;
mod json;
mod local;
pub mod permissions;
pub mod plan;
mod rebuild;
pub mod registration;
mod remote;
pub mod restore;
pub mod server;
mod sharing;
mod toml;
pub mod transfer;

use sealpoint_core::op::OpError;
use sealpoint_core::token::Classifier;

const TOKENS: Classifier = Classifier::new(std::path::Path::exists);
/// The name of Sealpoint's own entry among a client's servers.
pub const ENTRY: &str = "sealpoint";

impl From<config::Unusable> for OpError {
    fn from(unusable: config::Unusable) -> Self {
        Self::invalid(format!("{unusable}; it was not changed, so mend that and try again"))
    }
}

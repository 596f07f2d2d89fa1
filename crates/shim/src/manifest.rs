//! The home's public manifest, for a front door that has no daemon to ask.

use std::path::Path;

use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::mcp::ListedTool;
use sealpoint_core::route::Route;
use sealpoint_os::file;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Manifest {
    pub actions: Vec<Route>,
    #[serde(default)]
    pub tools: Vec<ListedTool>,
}

pub fn read(path: &Path) -> Option<Manifest> {
    serde_json::from_slice(&file::start_of_regular(path, VAULT_BYTES)?).ok()
}

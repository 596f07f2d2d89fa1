//! The home's public manifest, for a front door that has no daemon to ask.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::mcp::ListedTool;
use sealpoint_core::route::Route;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Manifest {
    pub actions: Vec<Route>,
    #[serde(default)]
    pub tools: Vec<ListedTool>,
}

pub fn read(path: &Path) -> Option<Manifest> {
    // Opening a pipe would wait for ever.
    let (file, mut bytes) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
    file.take(VAULT_BYTES as u64).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

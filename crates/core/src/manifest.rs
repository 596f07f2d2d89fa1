//! The public manifest: what a locked or stopped gateway may know about the vault.
//!
//! Anyone who can write the home can edit it, so nothing in it may grant a right.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::mcp::ListedTool;
use crate::name::ProfileName;
use crate::route::Route;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    audit_keys: Value,
    pub actions: Vec<Route>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ListedTool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<ProfileName>,
}

impl Manifest {
    pub fn new(audit_keys: Value, actions: Vec<Route>, tools: Vec<ListedTool>) -> Self {
        Self { version: VERSION, audit_keys, actions, tools, profiles: Vec::new() }
    }

    /// `None` if it is damaged or of another version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|read: &Self| read.version == VERSION)
    }
}

//! Who is calling: what the kernel says of a process, and what its client claims.

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// The process that started a front door. All of it comes from the kernel; what the kernel won't
/// tell (another user, a container) is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub pid: Option<u32>,
    pub uid: Option<u32>,
    pub exe: Option<String>,
    /// SHA-256 of the executable, in hexadecimal.
    pub sha256: Option<String>,
    pub started: Option<Time>,
    /// The script, where the executable is an interpreter.
    pub script: Option<Script>,
    pub cwd: Option<String>,
    /// Nearest first.
    pub parents: Option<Vec<Parent>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub path: String,
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub pid: u32,
    pub exe: Option<String>,
}

/// The name that an MCP client gives itself. Nothing vouches for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    pub name: String,
    pub version: String,
}

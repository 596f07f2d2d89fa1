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

/// The name that an MCP client gives itself. It is not verified.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    pub name: String,
    pub version: String,
}

impl Agent {
    /// The short name by which a person knows the program.
    pub fn name(&self) -> &str {
        let path = self.script.as_ref().map(|script| &script.path).or(self.exe.as_ref());
        path.map_or("an unknown program", |path| file_name(path))
    }

    /// The parents on one line, nearest first.
    pub fn lineage(&self) -> String {
        let named = |parent: &Parent| {
            format!("{} ({})", parent.exe.as_deref().map_or("?", file_name), parent.pid)
        };
        match self.parents.as_deref() {
            None => "unknown".to_owned(),
            Some([]) => "none".to_owned(),
            Some(parents) => parents.iter().map(named).collect::<Vec<_>>().join(" < "),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

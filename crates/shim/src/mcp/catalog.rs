//! The upstream tools to list. They are public and grant nothing: the vault's copy judges a call.

use std::path::PathBuf;

use sealpoint_core::mcp::ListedTool;
use sealpoint_core::name::ActionName;
use serde_json::Value;

pub struct Catalog {
    /// The home's manifest, for when no daemon tells.
    manifest: Option<PathBuf>,
    actions: Option<Vec<ActionName>>,
    /// What the daemon said, as JSON.
    told: Option<Vec<u8>>,
    /// What the client was last given.
    listed: Option<Vec<Value>>,
}

impl Catalog {
    pub fn new(manifest: Option<PathBuf>, actions: Option<Vec<ActionName>>) -> Self {
        Self { manifest, actions, told: None, listed: None }
    }

    /// Takes the daemon's word, and tells whether the client's list is now out of date.
    pub fn hear(&mut self, tools: Vec<u8>) -> bool {
        self.told = Some(tools);
        let outdated = self.listed.as_ref().is_some_and(|listed| *listed != self.current());
        self.listed.take_if(|_| outdated).is_some()
    }

    /// The daemon is gone. With no manifest to read, its last word stands.
    pub fn lose_daemon(&mut self) {
        self.told.take_if(|_| self.manifest.is_some());
    }

    pub fn list(&mut self) -> Vec<Value> {
        self.listed.insert(self.current()).clone()
    }

    fn current(&self) -> Vec<Value> {
        let tools = match &self.told {
            Some(told) => serde_json::from_slice(told).ok(),
            None => self.manifest.as_deref().and_then(crate::manifest::read).map(|read| read.tools),
        };
        let permitted = |tool: &ListedTool| {
            self.actions.as_ref().is_none_or(|only| only.contains(&tool.action))
        };
        tools.into_iter().flatten().filter(permitted).map(|listed| listed.tool).collect()
    }
}

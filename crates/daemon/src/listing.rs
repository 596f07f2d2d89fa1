//! What front doors are told of the actions in every state. It is public and grants nothing.

use sealpoint_core::mcp::ListedTool;
use sealpoint_core::route::Route;
use sealpoint_store::Home;
use sealpoint_vault::Vault;
use sealpoint_wire::agent::ToDoor;

use crate::outbox::Outbox;

/// Both as JSON.
#[derive(PartialEq, Eq)]
pub struct Listing {
    tools: Vec<u8>,
    routes: Vec<u8>,
}

impl Listing {
    fn new(tools: &[ListedTool], routes: &[Route]) -> Self {
        Self {
            tools: serde_json::to_vec(tools).unwrap_or_default(),
            routes: serde_json::to_vec(routes).unwrap_or_default(),
        }
    }

    pub fn stored(home: &Home) -> Self {
        home.read_manifest()
            .map_or_else(|| Self::new(&[], &[]), |read| Self::new(&read.tools, &read.actions))
    }

    pub fn of(vault: &Vault) -> Self {
        Self::new(&vault.catalog(), &vault.routes())
    }

    pub fn tell(&self, outbox: &Outbox) {
        outbox.give(ToDoor::Tools, self.tools.clone());
        outbox.give(ToDoor::Routes, self.routes.clone());
    }
}

//! What front doors are told of the actions, also while the vault is locked. It is public and grants nothing.

use sealpoint_core::mcp::ListedTool;
use sealpoint_core::route::Route;
use sealpoint_vault::Vault;

/// Both parts are JSON, made once for all front doors.
#[derive(PartialEq, Eq)]
pub struct Listing {
    pub tools: Vec<u8>,
    pub routes: Vec<u8>,
}

impl Listing {
    pub fn new(tools: &[ListedTool], routes: &[Route]) -> Self {
        Self {
            tools: serde_json::to_vec(tools).unwrap_or_default(),
            routes: serde_json::to_vec(routes).unwrap_or_default(),
        }
    }

    pub(crate) fn of(vault: &Vault) -> Self {
        Self::new(&vault.catalog(), &vault.routes())
    }
}

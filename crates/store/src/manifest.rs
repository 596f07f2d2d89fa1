//! The public manifest: what a locked or stopped gateway may know about the vault.
//!
//! It is derived from the vault and written again whenever it differs. Anyone who can write the
//! home can edit it in between, so nothing in it may grant a right.

use sealpoint_audit::PublicKeys;
use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::mcp::ListedTool;
use sealpoint_core::route::Route;
use sealpoint_os::file;
use sealpoint_vault::{Vault, VaultError};
use serde::{Deserialize, Serialize};

use crate::keys::public_keys;
use crate::replace::replace;
use crate::{Home, StoreError};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub audit_keys: PublicKeys,
    pub actions: Vec<Route>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ListedTool>,
}

impl Manifest {
    /// `None` if it is missing, damaged or of another version. The next unlock mends it.
    pub fn read(home: &Home) -> Option<Self> {
        serde_json::from_slice(&stored(home)?).ok().filter(|read: &Self| read.version == VERSION)
    }

    /// Makes the file say what `vault` says.
    pub(crate) fn mend(home: &Home, vault: &Vault) -> Result<(), StoreError> {
        let audit_keys = public_keys(vault.audit_keys())?;
        let manifest =
            Self { version: VERSION, audit_keys, actions: vault.routes(), tools: vault.catalog() };
        // A lock may have come meanwhile, and without its keys the vault hides no typed secret.
        if vault.is_wiped() {
            return Err(VaultError::Locked.into());
        }
        let bytes = format!("{:#}\n", serde_json::json!(manifest)).into_bytes();
        if stored(home).is_some_and(|stored| stored == bytes) {
            return Ok(());
        }
        replace(&home.manifest(), &bytes)
    }
}

fn stored(home: &Home) -> Option<Vec<u8>> {
    file::start_of_regular(&home.manifest(), VAULT_BYTES)
}

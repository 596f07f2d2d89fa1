//! The manifest's file. It is derived from the vault, and written again whenever it differs.

use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::manifest::{Manifest, profile_actions};
use sealpoint_os::file;
use sealpoint_vault::{Vault, VaultError};
use serde_json::json;

use crate::keys::public_keys;
use crate::replace::replace;
use crate::{Home, StoreError};

impl Home {
    /// `None` if it is missing, damaged or of another version. The next unlock rewrites it.
    pub fn read_manifest(&self) -> Option<Manifest> {
        Manifest::parse(&file::start_of_regular(&self.manifest(), VAULT_BYTES)?)
    }

    /// Makes the file say what `vault` says.
    pub(crate) fn update_manifest(&self, vault: &Vault) -> Result<(), StoreError> {
        let bytes = bytes(vault)?;
        if file::start_of_regular(&self.manifest(), VAULT_BYTES).is_some_and(|old| old == bytes) {
            return Ok(());
        }
        replace(&self.manifest(), &bytes)
    }
}

pub(crate) fn bytes(vault: &Vault) -> Result<Vec<u8>, StoreError> {
    let audit_keys = json!(public_keys(vault.audit_keys())?);
    let mut manifest = Manifest::new(audit_keys, vault.routes(), vault.catalog());
    manifest.profiles.extend(vault.profiles().keys().cloned());
    manifest.team.clone_from(vault.team());
    if !manifest.team.is_empty() {
        manifest.profile_actions = profile_actions(vault.profiles());
    }
    // A lock may have come meanwhile, and without its keys the vault hides no typed secret.
    if vault.is_wiped() {
        return Err(VaultError::Locked.into());
    }
    Ok(format!("{:#}\n", json!(manifest)).into_bytes())
}

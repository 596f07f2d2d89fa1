//! The matcher of all stored secrets. It is built once for each revision of the vault, and ends with
//! the epoch's senders.

use std::sync::{Arc, Mutex};

use sealpoint_core::redact::{Matcher, Stored};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::sync::hold;

use crate::vault_access::VaultAccess;

pub struct StoredSecrets {
    vault: Arc<dyn VaultAccess>,
    /// The matcher, with the revision that it was built for.
    built: Mutex<(Option<u64>, Arc<Matcher>)>,
}

impl StoredSecrets {
    pub fn new(vault: Arc<dyn VaultAccess>) -> Self {
        Self { vault, built: Mutex::default() }
    }

    /// Takes the gate's mutex for a moment, so it must not run under it.
    pub fn refresh(&self) -> Result<(), Refusal> {
        let mut built = hold(&self.built);
        if let Some((revision, matcher)) = self.vault.matcher(built.0)? {
            *built = (Some(revision), Arc::new(matcher));
        }
        Ok(())
    }
}

impl Stored for StoredSecrets {
    fn matcher(&self) -> Arc<Matcher> {
        // After a lock the last one still serves what a call leaves behind, such as its recording.
        let _ = self.refresh();
        Arc::clone(&hold(&self.built).1)
    }
}

//! The engine's `Store` port in a replica: the home's files, and then the database.

use std::sync::Arc;

use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::{Durable, DurableLog};
use sealpoint_core::record::{Entry, Event, RecordingSeal};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::uses::Uses;
use sealpoint_engine::ports::{Committing, Store};
use sealpoint_store::Files;
use sealpoint_vault::Vault;
use tokio::time::timeout;

use super::copier::{COMMIT_WAIT, Copier};

/// The cause may name the database's host, so it goes to the daemon's log and not to the agent.
const UNCOMMITTED: &str =
    "The call could not be recorded in the cluster's database, so it was not sent.";

pub struct ReplicaStore {
    pub files: Files,
    pub copier: Arc<Copier>,
}

impl DurableLog for ReplicaStore {
    fn append(&self, entry: Entry, inline: bool) -> Durable {
        self.files.append(entry, inline)
    }
}

impl Store for ReplicaStore {
    fn commit(&self) -> Option<Committing> {
        let held = self.copier.replica().and_then(|replica| replica.epoch());
        let committing = held.map(|_| self.copier.commit());
        Some(Box::pin(async move {
            match timeout(COMMIT_WAIT, committing.ok_or_else(Refusal::locked)?).await {
                Ok(Ok(Some(committed))) if committed.open == held => Ok(()),
                Ok(Ok(None)) | Err(_) => Err(Refusal::new(Code::AuditUnavailable, UNCOMMITTED)),
                _ => Err(Refusal::locked()),
            }
        }))
    }

    fn commit_all(&self) -> Result<(), OpError> {
        self.copier.copy_all()
    }

    fn keep_recording(&self, name: &str, json: &[u8]) -> Result<RecordingSeal, String> {
        self.copier.keep_recording(name, json).map_err(|error| error.to_string())
    }

    fn open(&self, key: &DataKey) -> Result<Vault, OpError> {
        self.files.open(key)
    }

    fn note(&self, entry: Entry) {
        self.files.note(entry);
    }

    fn note_inline(&self, entry: Entry) {
        self.files.note_inline(entry);
    }

    fn flush(&self) -> Result<(), OpError> {
        self.files.flush()
    }

    fn sign_in(&self, vault: &Vault, event: Event) -> Result<JournalKey, OpError> {
        self.files.sign_in(vault, event)
    }

    fn journal_key(&self, vault: &Vault) -> Result<JournalKey, OpError> {
        self.files.journal_key(vault)
    }

    fn with_other_uses(&self, vault: &Vault, own: Uses) -> Uses {
        self.files.with_other_uses(vault, own)
    }

    fn drop_signing_key(&self) {
        self.files.drop_signing_key();
    }

    fn rows(&self) -> u64 {
        self.files.rows()
    }

    fn is_contradicted(&self) -> bool {
        self.files.is_contradicted()
    }

    fn set_renewal(&self, action: &ActionName, sealed: Option<&[u8]>) {
        self.files.set_renewal(action, sealed);
    }

    fn renewal(&self, action: &ActionName) -> Option<Vec<u8>> {
        self.files.renewal(action)
    }
}

//! The engine's storage ports, on a home's files.

use sealpoint_audit::Log;
use sealpoint_audit::recordings::Recordings;
use sealpoint_core::limits::SECRET_BYTES;
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::{Durable, DurableLog};
use sealpoint_core::record::{Entry, Event, RecordingSeal};
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::uses::Uses;
use sealpoint_engine::ports;
use sealpoint_os::file;
use sealpoint_os::process::say;
use sealpoint_vault::Vault;

use crate::{Home, StoreError, audit_keys, replace};

pub struct Files {
    home: Home,
    log: Log,
    recordings: Recordings,
}

impl Files {
    pub fn new(home: &Home, log: Log) -> Self {
        Self { home: home.clone(), log, recordings: Recordings::new(home.recordings()) }
    }
}

impl DurableLog for Files {
    fn append(&self, entry: Entry, inline: bool) -> Durable {
        let durable = if inline { self.log.append_here(entry) } else { self.log.append(entry) };
        Box::pin(async { durable.await.map_err(|error| error.to_string()) })
    }
}

impl ports::Store for Files {
    fn open(&self, key: &DataKey) -> Result<Vault, OpError> {
        Ok(self.home.open_vault(key)?)
    }

    fn note(&self, entry: Entry) {
        self.log.note(entry);
    }

    fn note_inline(&self, entry: Entry) {
        self.log.note_here(entry);
    }

    fn flush(&self) -> Result<(), OpError> {
        self.log.flush().map_err(OpError::refused)
    }

    fn sign_in(&self, vault: &Vault, event: Event) -> Result<JournalKey, OpError> {
        let keys = audit_keys(vault)?;
        self.log.note_with(&keys, event.into());
        Ok(keys.journal_key())
    }

    fn journal_key(&self, vault: &Vault) -> Result<JournalKey, OpError> {
        Ok(audit_keys(vault)?.journal_key())
    }

    fn with_other_uses(&self, vault: &Vault, mut own: Uses) -> Uses {
        let all = self.journal_key(vault).and_then(|key| {
            Ok(sealpoint_audit::uses::of_all(&self.home.journals()?, &key, Some(own.clone()))?)
        });
        own.miss();
        all.unwrap_or(own)
    }

    fn drop_signing_key(&self) {
        self.log.set_key(None);
    }

    fn rows(&self) -> u64 {
        self.log.rows()
    }

    fn is_contradicted(&self) -> bool {
        self.log.contradiction().is_some()
    }

    fn keep_recording(&self, name: &str, json: &[u8]) -> Result<RecordingSeal, String> {
        let stored = self.recordings.store(name, json);
        self.recordings.evict(|event| self.log.record(event.into()));
        stored.map_err(|error| error.to_string())
    }

    fn set_renewal(&self, action: &ActionName, sealed: Option<&[u8]>) {
        let path = self.home.renewal(action);
        let Some(sealed) = sealed else { return drop(std::fs::remove_file(path)) };
        if let Err(why) = replace(&path, sealed) {
            say(format_args!("the new refresh token of {action} is not on disk: {why}"));
        }
    }

    fn renewal(&self, action: &ActionName) -> Option<Vec<u8>> {
        file::start_of_regular(&self.home.renewal(action), 2 * SECRET_BYTES)
    }
}

impl From<StoreError> for OpError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Op(error) => error,
            _ if error.is_bad_input() => Self::invalid(error),
            _ => Self::refused(error),
        }
    }
}

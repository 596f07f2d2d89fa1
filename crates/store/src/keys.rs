//! The log's keys, as a vault holds them.

use sealpoint_audit::{AuditKeys, Log, PublicKeys, Report, Rotation, Signer};
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_vault::{AnchorKey, Sealed, Vault, VaultError};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Home, StoreError};

const UNREADABLE: VaultError = VaultError::Damaged("its audit keys can't be read");

/// The keys that sign the log of `vault`, and read all of its rows.
pub fn audit_keys(vault: &Vault) -> Result<AuditKeys, StoreError> {
    let mut keys = AuditKeys::derive(&*vault.audit_seed()?);
    for retired in vault.retired_audit_seeds() {
        let (seed, last_row) = retired?;
        keys = keys.with_retired(&seed, last_row);
    }
    Ok(keys)
}

impl Home {
    /// For the commands that read or move the log's files themselves.
    pub fn audit_keys(&self, key: &DataKey) -> Result<AuditKeys, StoreError> {
        audit_keys(&self.open_vault(key)?)
    }

    /// Opening the file also proves that `key` is the owner's. Works in quarantine too.
    pub(crate) fn open_vault(&self, key: &DataKey) -> Result<Vault, StoreError> {
        Ok(Sealed::read(&self.vault())?.open(key)?)
    }
}

/// Starts the log of a new `vault`, which then remembers its first checkpoint.
pub(crate) fn start_log(home: &Home, vault: Vault) -> Result<Vault, StoreError> {
    let signer = SigningKeys::of(&vault)?.signer;
    let log = Log::create(&home.audit(), &signer)?;
    let signed = (log.record_with(&signer, Event::Init.into()))
        .and_then(|()| log.mark_revision(vault.revision()))
        .and_then(|()| log.checkpoint(&signer));
    log.close();
    Ok(vault.anchored(json!(signed?)))
}

/// The only keys that are kept for writes after a lock. They open no secret and read no row.
#[derive(Clone)]
pub(crate) struct SigningKeys {
    pub signer: Signer,
    pub anchor: AnchorKey,
}

impl SigningKeys {
    pub fn of(vault: &Vault) -> Result<Self, StoreError> {
        let signer = AuditKeys::derive(&*vault.audit_seed()?).into_signer();
        Ok(Self { signer, anchor: vault.anchor_key() })
    }
}

/// What a vault's header says of its log, without a key.
pub struct LogKeys {
    pub(crate) current: PublicKeys,
    pub(crate) rotation: Option<Rotation>,
}

impl LogKeys {
    pub fn of(sealed: &Sealed) -> Result<Self, VaultError> {
        let rotation = sealed.audit_rotation().map(Rotation::deserialize).transpose();
        let rotation = rotation.map_err(|_| UNREADABLE)?;
        Ok(Self { current: public_keys(sealed.audit_keys())?, rotation })
    }

    /// Whether the verified log is under these keys, or ends just where they take over.
    pub fn own(&self, report: &Report) -> bool {
        let ends_at = |rotation: &Rotation| {
            report.key == Some(rotation.from.fingerprint()) && report.head == Some(rotation.head)
        };
        report.knows(self.current.fingerprint()) || self.rotation.as_ref().is_some_and(ends_at)
    }
}

pub(crate) fn public_keys(stored: &Value) -> Result<PublicKeys, VaultError> {
    PublicKeys::deserialize(stored).map_err(|_| UNREADABLE)
}

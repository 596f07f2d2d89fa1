//! Makes a new home. The vault is written last, so a home that has one is complete.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use sealpoint_audit::{AuditKeys, Log};
use sealpoint_core::record::Event;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::time::Time;
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::{RecoveryCode, Vault};
use serde_json::json;

use crate::replace::{replace, sync_name};
use crate::{Home, Manifest, Store, StoreError};

const STICKY: u32 = 0o1000;

impl Store {
    /// Creates the folder, the log, the manifest and the vault. Never overwrites a vault or a log.
    pub fn create(
        home: &Home,
        passphrase: &Passphrase,
        code: &RecoveryCode,
    ) -> Result<DataKey, StoreError> {
        Self::check_vacant(home)?;
        let _lock = take_private(home)?;
        // Another `sp init` may have finished since the first look.
        Self::check_vacant(home)?;

        let (vault, key) =
            Vault::create(passphrase, code, |seed| json!(AuditKeys::derive(seed).public()))?;
        set_old_log_aside(home)?;
        if let Err(error) = fill(home, vault) {
            if !home.has_vault() {
                // No key to these was ever stored.
                let _ = fs::remove_dir_all(home.audit());
                let _ = fs::remove_file(home.manifest());
            }
            return Err(error);
        }
        Ok(key)
    }

    /// Fails if `home` has a vault.
    pub fn check_vacant(home: &Home) -> Result<(), StoreError> {
        if home.has_vault() { Err(StoreError::Exists(home.vault())) } else { Ok(()) }
    }
}

/// Makes the home's folder if need be, and takes its lock.
pub(crate) fn take_private(home: &Home) -> Result<WriterLock, StoreError> {
    let lock = make_private(home.dir()).and_then(|()| WriterLock::try_take(home.dir()));
    let lock = lock.map_err(|cause| StoreError::Folder { path: home.dir().into(), cause })?;
    lock.ok_or_else(|| StoreError::Busy(home.dir().into()))
}

fn make_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // Root could take /tmp away from everyone else.
    if fs::metadata(dir)?.permissions().mode() & STICKY != 0 {
        return Err(io::Error::other("it is a folder that users share"));
    }
    fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    // The parent may be one that this user can enter but not read.
    let _ = sync_name(dir);
    Ok(())
}

/// A log without a vault is left by a crash in here, or is evidence of a vault that was removed.
fn set_old_log_aside(home: &Home) -> Result<(), StoreError> {
    let aside = home.audit().with_extension(format!("before-{}", Time::now().0.as_microsecond()));
    match fs::rename(home.audit(), &aside) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        moved => moved.map_err(StoreError::unwritten(&aside)),
    }
}

fn fill(home: &Home, vault: Vault) -> Result<(), StoreError> {
    let keys = AuditKeys::derive(vault.audit_seed());
    let log = Log::create(&home.audit(), &keys)?;
    log.key_present(true);
    let signed = (log.record(Event::Init.into()))
        .and_then(|()| log.mark_revision(vault.revision()))
        .and_then(|()| log.checkpoint(&keys));
    log.close();
    let vault = vault.anchored(json!(signed?));
    Manifest::mend(home, &vault)?;
    replace(&home.vault(), &vault.encode()?)
}

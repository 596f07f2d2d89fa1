//! Makes a new home. The vault is written last, so a home that has one is complete.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use sealpoint_audit::AuditKeys;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::time::Time;
use sealpoint_os::file::sync_folder;
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::{RecoveryCode, Vault};
use serde_json::json;

use crate::replace::replace;
use crate::restore::swap;
use crate::{Home, Store, StoreError};

const STICKY: u32 = 0o1000;

/// A vault that has its keys and holds its home, and of which nothing is stored yet.
pub struct NewVault {
    home: Home,
    vault: Vault,
    key: DataKey,
    _lock: WriterLock,
}

impl Store {
    /// Makes the home's folder and the vault's keys. Fails if `home` has a vault.
    pub fn prepare(
        home: &Home,
        passphrase: &Passphrase,
        code: &RecoveryCode,
    ) -> Result<NewVault, StoreError> {
        Self::check_vacant(home)?;
        let _lock = home.take_private()?;
        // Another `sp init` may have finished since the first check.
        Self::check_vacant(home)?;

        let (vault, key) =
            Vault::create(passphrase, code, |seed| json!(AuditKeys::derive(seed).public()))?;
        Ok(NewVault { home: home.clone(), vault, key, _lock })
    }

    /// Fails if `home` has a vault.
    pub fn check_vacant(home: &Home) -> Result<(), StoreError> {
        if home.has_vault() { Err(StoreError::Exists(home.vault())) } else { Ok(()) }
    }
}

impl NewVault {
    /// Writes the log, the manifest and the vault. Never overwrites a vault or a log.
    pub fn store(self) -> Result<DataKey, StoreError> {
        let Self { home, vault, key, _lock } = self;
        let home = &home;
        set_old_log_aside(home)?;
        match fill(home, vault) {
            Err(error) if !home.has_vault() => {
                // No key to these was ever stored.
                let _ = fs::remove_dir_all(home.audit());
                let _ = fs::remove_file(home.manifest());
                Err(error.undone())
            }
            filled => filled.map(|()| key),
        }
    }
}

impl Home {
    /// Makes the home's folder if need be, takes its lock, and undoes any restore that was killed.
    pub fn take_private(&self) -> Result<WriterLock, StoreError> {
        let lock = make_private(self.dir()).and_then(|()| WriterLock::try_take(self.dir()));
        let lock = lock.map_err(|cause| StoreError::Folder { path: self.dir().into(), cause })?;
        let lock = lock.ok_or_else(|| StoreError::Busy(self.dir().into()))?;
        swap::tidy(self)?;
        Ok(lock)
    }
}

fn make_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // Root could take /tmp away from everyone else.
    if fs::metadata(dir)?.permissions().mode() & STICKY != 0 {
        return Err(io::Error::other("it is a folder that users share"));
    }
    fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    // Any of them may be new, from this command or from one that was killed.
    dir.ancestors().skip(1).try_for_each(sync_if_possible)
}

/// The folder may be one that this user can't read, or on a file system that has no sync.
fn sync_if_possible(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    sync_folder(folder).or_else(|error| match error.kind() {
        InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported => Ok(()),
        _ => Err(error),
    })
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
    let vault = crate::keys::start_log(home, vault)?;
    home.update_manifest(&vault)?;
    replace(&home.vault(), &vault.encode()?)
}

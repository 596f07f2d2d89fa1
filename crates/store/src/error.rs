//! Why a home could not be made, opened or changed.

use std::io;
use std::path::{Path, PathBuf};

use sealpoint_audit::LogError;
use sealpoint_core::op::OpError;
use sealpoint_vault::VaultError;
use sealpoint_vault::backup::BackupError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Log(#[from] LogError),
    /// As a cluster or the engine is told it.
    #[error(transparent)]
    Op(OpError),
    #[error(
        "the home is quarantined: {0}. Put the right vault or audit folder back, or \
         record the break with `sp audit accept`"
    )]
    Quarantined(String),
    #[error("there is a vault at {} already; use it, or choose another --home", .0.display())]
    Exists(PathBuf),
    #[error("another Sealpoint process is using {}; let it finish, or run `sp stop`", .0.display())]
    Busy(PathBuf),
    #[error("can't make {} a private folder: {cause}; choose another --home", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error(
        "can't write {}: {cause}. Nothing was changed; check the free space and the permissions, \
         then try again",
        path.display()
    )]
    Unwritten { path: PathBuf, cause: io::Error },
    #[error(
        "{} was replaced, but the disk did not confirm it: {cause}. The change is in effect, \
         but a power cut may undo it; check the disk",
        path.display()
    )]
    Unsynced { path: PathBuf, cause: io::Error },
    #[error("can't read {}: {cause}; check its permissions, then try again", path.display())]
    Unread { path: PathBuf, cause: io::Error },
    #[error(
        "can't copy {} into {}: {cause}. No backup was made; check the free space, then try again",
        from.display(), to.display()
    )]
    Uncopied { from: PathBuf, to: PathBuf, cause: io::Error },
    #[error("can't restore from {}: {cause}", path.display())]
    Backup { path: PathBuf, cause: BackupError },
}

impl StoreError {
    /// Whether the request or a file was unusable, as opposed to the request being refused.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Vault(error) => error.is_bad_input(),
            Self::Backup { cause, .. } => !matches!(cause, BackupError::Damaged(_)),
            Self::Folder { .. } | Self::Unread { .. } => true,
            _ => false,
        }
    }

    /// The same failure in a step that is then taken back, so that no change is in effect.
    pub(crate) fn undone(self) -> Self {
        match self {
            Self::Unsynced { path, cause } => Self::Unwritten { path, cause },
            error => error,
        }
    }

    pub(crate) fn unread(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Unread { path: path.to_owned(), cause }
    }

    pub(crate) fn unwritten(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Unwritten { path: path.to_owned(), cause }
    }
}

//! Replaces a file of a home. Only the holder of the home's lock may do so.

use std::path::Path;

use sealpoint_os::file;

use crate::StoreError;

pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let draft = path.with_added_extension("new");
    file::replace(path, draft, bytes).map_err(StoreError::unwritten(path))?;
    sync_name(path)
}

/// Syncs the folder of `path`, so that a rename to it survives a power cut.
pub fn sync_name(path: &Path) -> Result<(), StoreError> {
    file::sync_folder(path.parent().unwrap_or(path))
        .map_err(|cause| StoreError::Unsynced { path: path.to_owned(), cause })
}

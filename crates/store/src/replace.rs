//! Replaces a file so that a crash or a full disk leaves the old one or the new one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::StoreError;

/// Only the holder of the home's lock may call this: the draft's name is fixed, so that crashes
/// can't pile drafts up.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let draft = path.with_added_extension("new");
    if let Err(cause) = write_afresh(&draft, bytes).and_then(|()| fs::rename(&draft, path)) {
        let _ = fs::remove_file(&draft);
        return Err(StoreError::unwritten(path)(cause));
    }
    sync_name(path)
}

/// Makes it durable that `path` names the file that it names now.
pub fn sync_name(path: &Path) -> Result<(), StoreError> {
    File::open(path.parent().unwrap_or(path))
        .and_then(|folder| folder.sync_all())
        .map_err(|cause| StoreError::Unsynced { path: path.to_owned(), cause })
}

fn write_afresh(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Whatever has the name may be a link or have a wider mode, so it is not reused.
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

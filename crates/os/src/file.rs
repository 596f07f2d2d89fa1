//! Files that anyone may have put there: of any size, and of any kind.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The first `most` bytes. Not for secrets: the buffer leaves copies as it grows.
pub fn start_of(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// As [`start_of`], but only of a regular file. Opening a pipe would wait for ever.
pub fn start_of_regular(path: &Path, most: usize) -> Option<Vec<u8>> {
    path.is_file().then(|| start_of(path, most))?.ok()
}

/// Whether a shell that searches its `PATH` would stop at `path`.
pub fn is_runnable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

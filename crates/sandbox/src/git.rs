//! Keeps a sandbox from leaving behind anything that git would later run outside.
//!
//! What exists at the start is guarded by mounts (`guard`). No mount can forbid a new name, so a
//! process beside the run looks for those, and sets them aside (`review`, `watcher`).

mod guard;
mod index;
mod keep;
mod program;
mod review;
mod settings;
mod watcher;

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::MIB;
use sealpoint_os::sandbox::watch;

pub use self::guard::Guard;
pub use self::watcher::Watcher;

/// A larger config or hook is not read.
const GIT_FILE_BYTES: usize = 4 * MIB;
/// In a git folder.
const CONFIGS: [&str; 2] = ["config", "config.worktree"];

/// A regular file, by a path without links.
fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    watch::open_regular(file, false)?.take(GIT_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > GIT_FILE_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// The path that a `.git` file or a `commondir` gives after `prefix`.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = read(&crate::walk::resolve(file).end).ok()?;
    let mut named = bytes.strip_prefix(prefix.as_bytes())?;
    while let [start @ .., b'\n' | b'\r'] = named {
        named = start;
    }
    Some(file.parent()?.join(OsStr::from_bytes(named)))
}

/// Husky's hooks lie in `.husky/_`, and run the scripts beside that folder.
fn with_scripts(hooks: &Path) -> &Path {
    hooks.parent().filter(|_| hooks.ends_with("_")).unwrap_or(hooks)
}

/// The files and links in `folder` and below it.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { folders.push(entry.path()) } else { files.push(entry.path()) }
        }
    }
    files
}

//! Lets git work in a sandbox as it does outside, and keeps the sandbox from leaving behind anything
//! that git would later run there.
//!
//! The sandbox gets its working folder's repository (`repository`) and the files that the owner's
//! settings name (`needs`), without the tokens in those settings (`held`).
//!
//! What exists at the start is guarded by mounts (`guard`). No mount can forbid a new name, so a
//! process beside the run looks for those, and sets them aside (`review`, `watcher`).

mod guard;
mod held;
mod index;
mod keep;
mod needs;
mod program;
mod repository;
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
pub use self::repository::grant_repository;
pub use self::watcher::Watcher;

/// A larger config or hook is not read.
const GIT_FILE_BYTES: usize = 4 * MIB;
/// In a git folder.
const CONFIGS: [&str; 2] = ["config", "config.worktree"];
/// In a git folder. It names other repositories whose objects this one borrows.
const ALTERNATES: &str = "objects/info/alternates";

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

/// Where the `.git` in `top` leads.
fn git_dir_of(top: &Path) -> PathBuf {
    let dot_git = top.join(".git");
    pointer(&dot_git, "gitdir: ").unwrap_or(dot_git)
}

/// The real path of the folder with the objects, hooks and settings, which linked work trees share.
fn common_dir_of(git_dir: &Path) -> PathBuf {
    let named = pointer(&git_dir.join("commondir"), "");
    crate::walk::resolve(named.as_deref().unwrap_or(git_dir)).end
}

/// The top of the work tree that the working folder lies in.
fn working_top() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    here.ancestors().find(|folder| crate::walk::exists(&folder.join(".git"))).map(Path::to_owned)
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

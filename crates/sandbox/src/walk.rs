//! Searches the folders that a sandbox is given for what must be covered or guarded in them.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

use crate::env_files;

/// What lies below a longer path may have no path that the kernel takes.
pub const FOLDER_PATH_BYTES: usize = 3_500;
/// As many as the kernel follows.
const LINKS: usize = 40;

#[derive(Default)]
pub struct Found {
    /// Even a read-only view lets a socket be connected to.
    pub sockets: Vec<PathBuf>,
    pub env_files: Vec<PathBuf>,
    /// The folders that have a `.git`.
    pub work_trees: Vec<PathBuf>,
    /// The folders that git could take for a repository's own, whatever their name.
    pub git_dirs: Vec<PathBuf>,
    /// The folders that can't be searched.
    pub closed: Vec<PathBuf>,
}

/// Follows no link, and leaves out the folders in `skipped`.
pub fn walk(roots: &[PathBuf], skipped: &[PathBuf]) -> Found {
    let mut found = Found::default();
    let mut folders: Vec<_> = roots.iter().filter(|root| root.is_dir()).cloned().collect();
    folders.sort();
    folders.dedup();
    while let Some(folder) = folders.pop() {
        if skipped.contains(&folder) {
            continue;
        }
        let is_open = folder.as_os_str().len() <= FOLDER_PATH_BYTES
            && access(&folder, Access::EXEC_OK).is_ok();
        let Some(entries) = folder.read_dir().ok().filter(|_| is_open) else {
            found.closed.push(folder);
            continue;
        };
        // Some file systems ignore case.
        let mut marks = [".git", "HEAD", "commondir", "objects", "refs"].map(|it| (it, false));
        for entry in entries.flatten() {
            let name = entry.file_name();
            marks.iter_mut().for_each(|(mark, seen)| *seen |= name.eq_ignore_ascii_case(mark));
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => {
                    folders.extend(Some(entry.path()).filter(|it| !roots.contains(it)))
                }
                Ok(kind) if kind.is_socket() => found.sockets.push(entry.path()),
                _ if env_files::is_env_file(&name) => found.env_files.push(entry.path()),
                _ => {}
            }
        }
        let [dot_git, head, commondir, objects, refs] = marks.map(|(_, seen)| seen);
        if head && (commondir || (objects && refs)) {
            found.git_dirs.push(folder.clone());
        }
        if dot_git {
            found.work_trees.push(folder);
        }
    }
    found.env_files.sort();
    found
}

/// Where an absolute path leads, even if its end is missing.
pub struct Resolved {
    pub end: PathBuf,
    /// The links on the way, each by its real path.
    pub links: Vec<PathBuf>,
}

pub fn resolve(path: &Path) -> Resolved {
    let parts = |path: &Path| -> Vec<OsString> {
        path.components().rev().map(|part| part.as_os_str().to_owned()).collect()
    };
    let mut resolved = Resolved { end: PathBuf::new(), links: Vec::new() };
    let mut ahead = parts(path);
    while let Some(part) = ahead.pop() {
        match Path::new(&part).components().next() {
            Some(Component::CurDir) => continue,
            Some(Component::ParentDir) => _ = resolved.end.pop(),
            _ => resolved.end.push(part),
        }
        if let Some(target) = resolved.end.read_link().ok().filter(|_| resolved.links.len() < LINKS)
        {
            resolved.links.push(resolved.end.clone());
            resolved.end.pop();
            ahead.extend(parts(&target));
        }
    }
    resolved
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

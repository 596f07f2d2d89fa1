//! Searches the folders that a sandbox is given for what must be covered or guarded in them.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir};

use crate::env_files;

/// What lies below a longer path may have no path that the kernel takes.
pub const FOLDER_PATH_BYTES: usize = 3_500;
/// As many as the kernel follows.
const LINKS: usize = 40;
const THREADS: usize = 8;
/// Fewer folders take less time than starting a thread.
const FOLDERS_PER_THREAD: usize = 32;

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

/// How many threads a search may use while somebody waits for it.
pub fn all_cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(THREADS)
}

/// Follows no link, and leaves out the folders in `skipped`. It goes down one level at a time.
pub fn walk(roots: &[PathBuf], skipped: &[PathBuf], threads: usize) -> Found {
    let mut found = Found::default();
    let mut level: Vec<_> = roots.iter().filter(|root| root.is_dir()).cloned().collect();
    level.sort();
    level.dedup();
    // As bytes, since comparing paths by their parts would take a large share of the search.
    let is_in =
        |list: &[PathBuf], it: &Path| list.iter().any(|on| on.as_os_str() == it.as_os_str());
    while !level.is_empty() {
        level.retain(|folder| !is_in(skipped, folder));
        level = search_level(&level, threads, &mut found);
        level.retain(|folder| !is_in(roots, folder));
    }
    found.env_files.sort();
    found.git_dirs.sort();
    found
}

/// Returns the folders of the next level.
fn search_level(level: &[PathBuf], threads: usize, found: &mut Found) -> Vec<PathBuf> {
    let next = AtomicUsize::new(0);
    let search = || {
        let (mut found, mut below) = (Found::default(), Vec::new());
        while let Some(folder) = level.get(next.fetch_add(1, Ordering::Relaxed)) {
            if found.search(folder, &mut below).is_err() {
                found.closed.push(folder.clone());
            }
        }
        (found, below)
    };
    thread::scope(|scope| {
        let further = 1..threads.min(level.len() / FOLDERS_PER_THREAD);
        let start = |_| thread::Builder::new().spawn_scoped(scope, search).ok();
        let others: Vec<_> = further.filter_map(start).collect();
        let own = search();
        let others =
            others.into_iter().map(|it| it.join().unwrap_or_else(|why| panic::resume_unwind(why)));
        let mut folders = Vec::new();
        for (part, below) in others.chain([own]) {
            found.add(part);
            folders.extend(below);
        }
        folders
    })
}

impl Found {
    pub fn add(&mut self, more: Self) {
        self.sockets.extend(more.sockets);
        self.env_files.extend(more.env_files);
        self.work_trees.extend(more.work_trees);
        self.git_dirs.extend(more.git_dirs);
        self.closed.extend(more.closed);
    }

    /// One folder, in four system calls. Its subfolders go to `below`.
    fn search(&mut self, folder: &Path, below: &mut Vec<PathBuf>) -> rustix::io::Result<()> {
        if folder.as_os_str().len() > FOLDER_PATH_BYTES {
            return Err(rustix::io::Errno::NAMETOOLONG);
        }
        // The dot makes this fail for a folder that can be listed but not entered.
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = fs::open(folder.join("."), flags, Mode::empty())?;
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut entries = RawDir::new(&opened, &mut buffer);
        // Some file systems ignore case.
        let mut marks = [".git", "HEAD", "commondir", "objects", "refs"].map(|it| (it, false));
        while let Some(entry) = entries.next().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            marks.iter_mut().for_each(|(mark, seen)| *seen |= name.eq_ignore_ascii_case(mark));
            let kind = match entry.file_type() {
                FileType::Unknown => fs::statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |it| FileType::from_raw_mode(it.st_mode)),
                kind => kind,
            };
            match kind {
                _ if name == "." || name == ".." => {}
                FileType::Directory => below.push(folder.join(name)),
                FileType::Socket => self.sockets.push(folder.join(name)),
                _ if env_files::is_env_file(name) => self.env_files.push(folder.join(name)),
                _ => {}
            }
        }
        let [dot_git, head, commondir, objects, refs] = marks.map(|(_, seen)| seen);
        if head && (commondir || (objects && refs)) {
            self.git_dirs.push(folder.to_owned());
        }
        if dot_git {
            self.work_trees.push(folder.to_owned());
        }
        Ok(())
    }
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

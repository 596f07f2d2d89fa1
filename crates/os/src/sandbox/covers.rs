//! Keeps single files covered while the sandbox runs.
//!
//! Editors and git save a file by renaming a new one over it. When that happens outside, the kernel
//! drops the mount on the old file, and the new one would lie open.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::mount::{self, MoveMountFlags, OpenTreeFlags};

use super::mounts::forbid_at;
use super::watch::NewFiles;
use super::{Access, Entry};

/// How often to check where inotify is not available.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

struct Cover {
    folder: OwnedFd,
    name: OsString,
    /// `None` for a file that covers itself, to be read-only.
    source: Option<OwnedFd>,
}

/// Starts a thread, which keeps the capabilities that its caller is about to drop.
pub fn keep(view: &[Entry]) -> io::Result<()> {
    let new_files = NewFiles::new();
    let mut covers = Vec::new();
    for entry in view {
        let source = match entry.access {
            Access::Write | Access::Link | Access::Empty | Access::Overlay => continue,
            Access::Hidden if entry.inside.is_dir() => continue,
            Access::Hidden => Some(Path::new("/dev/null")),
            Access::Replaced => Some(&*entry.outside),
            Access::Read => None,
        };
        let Some((folder, name)) = entry.inside.parent().zip(entry.inside.file_name()) else {
            continue;
        };
        // A wider cover may have taken the folder out of sight.
        let Ok(real) = folder.canonicalize() else { continue };
        new_files.watch(&real);
        let source = source.map(handle).transpose()?;
        covers.push(Cover { folder: handle(&real)?, name: name.into(), source });
    }
    let keep = move || {
        loop {
            covers.iter().filter(|cover| cover.is_unmounted()).for_each(Cover::remount);
            new_files.wait(None, POLL_INTERVAL);
        }
    };
    std::thread::Builder::new().spawn(keep).map(drop)
}

impl Cover {
    fn is_unmounted(&self) -> bool {
        fs::statx(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE)
            .is_ok_and(|file| !file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    fn remount(&self) {
        let name = Path::new(&self.name);
        // It fails if the file has gone again, and is then tried at the next new file.
        let _ = match &self.source {
            Some(source) => mount_over((source, Path::new("")), (&self.folder, name)),
            None => mount_over((&self.folder, name), (&self.folder, name)),
        };
    }
}

/// Mounts `source` on `target`, read-only. Either may be a link, which is not followed.
pub fn mount_over(source: (impl AsFd, &Path), target: (impl AsFd, &Path)) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = mount::open_tree(source.0, source.1, flags)?;
    let forbidden = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID;
    forbid_at(tree.as_fd(), Path::new(""), forbidden, libc::AT_EMPTY_PATH)?;
    Ok(mount::move_mount(&tree, "", target.0, target.1, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn handle(path: &Path) -> io::Result<OwnedFd> {
    Ok(fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

//! Builds the sandbox's file system on an empty root, so that what is not named is not there.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::pivot_root;

use super::{Access, Entry, checked, context, covers, overlay};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
/// These act on the whole machine, and yield to root even without a capability.
const KERNEL_CONTROLS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

fn under(root: &str, path: impl AsRef<Path>) -> PathBuf {
    Path::new(root).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn new(path: impl AsRef<Path>) -> PathBuf {
    under("/new", path)
}

/// Each path in `view` must be absolute, and the way to each `outside` free of symbolic links.
pub fn build(view: &[Entry]) -> io::Result<()> {
    let folder = std::env::current_dir()?;
    context("making a root", stage())?;
    context("making /dev, /proc and /tmp", mount_standard())?;
    for entry in view {
        context(entry.inside.display(), show(entry))?;
    }
    // Only now, since an entry may have needed a mount point inside a cover.
    let covers =
        view.iter().filter(|entry| entry.access == Access::Hidden).map(|entry| new(&entry.inside));
    for cover in covers.filter(|cover| cover.is_dir()).chain([new(""), new("dev")]) {
        // A folder that is there without a cover was made for a narrower entry, and is empty but for it.
        match forbid(&cover, libc::MOUNT_ATTR_RDONLY, false) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            done => context(cover.display(), done)?,
        }
    }
    context("entering the root", enter())?;
    context(folder.display(), std::env::set_current_dir(&folder))
}

/// Leaves the machine's root at /old and an empty one at /new.
fn stage() -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    empty("/tmp", c"mode=0755")?;
    fs::create_dir("/tmp/old")?;
    pivot_root("/tmp", "/tmp/old")?;
    std::env::set_current_dir("/")?;
    empty("/new", c"mode=0755")
}

fn mount_standard() -> io::Result<()> {
    empty(new("tmp"), c"mode=1777")?;
    empty(new("dev"), c"mode=0755")?;
    empty(new("dev/shm"), c"mode=1777")?;
    let devices = DEVICES.map(|name| Path::new("/dev").join(name));
    for device in devices.iter().filter(|device| under("/old", device).exists()) {
        bind(&under("/old", device), &new(device))?;
    }
    DEVICE_LINKS.iter().try_for_each(|(name, to)| symlink(to, new("dev").join(name)))?;
    // Terminals of its own: those of the machine are not there to be written to.
    fs::create_dir(new("dev/pts"))?;
    let inert = MountFlags::NOSUID | MountFlags::NOEXEC;
    let options = c"newinstance,ptmxmode=0666,mode=0620";
    mount::mount("devpts", new("dev/pts"), "devpts", inert, options)?;
    fs::create_dir(new("proc"))?;
    mount::mount("proc", new("proc"), "proc", inert | MountFlags::NODEV, c"")?;
    for control in KERNEL_CONTROLS.map(new).iter().filter(|control| control.exists()) {
        bind(control, control)?;
        forbid(control, libc::MOUNT_ATTR_RDONLY, true)?;
    }
    Ok(())
}

fn show(Entry { inside, access, outside }: &Entry) -> io::Result<()> {
    let target = new(inside);
    match access {
        Access::Hidden if target.is_dir() => empty(&target, c"mode=0755"),
        Access::Hidden if target.exists() => {
            // Without the right to open devices, this is a file that nobody can read.
            bind(Path::new("/old/dev/null"), &target)?;
            forbid(&target, libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV, false)
        }
        Access::Hidden => Ok(()),
        Access::Replaced if target.ancestors().skip(1).any(Path::is_symlink) => Ok(()),
        Access::Replaced => covers::mount_over((CWD, &under("/old", outside)), (CWD, &target)),
        // A link that a wider entry shows leads to the same place anyway.
        _ if target.ancestors().any(Path::is_symlink) => Ok(()),
        Access::Link if target.exists() => Ok(()),
        Access::Link => {
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            symlink(outside, &target)
        }
        Access::Empty => empty(&target, c"mode=0700"),
        Access::Overlay if overlay::mount(&under("/old", outside), &target).is_ok() => Ok(()),
        Access::Overlay | Access::Read | Access::Write => {
            bind(&under("/old", outside), &target)?;
            let writes = if *access == Access::Write { 0 } else { libc::MOUNT_ATTR_RDONLY };
            forbid(&target, writes | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV, true)
        }
    }
}

fn enter() -> io::Result<()> {
    mount::unmount("/old", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/new")?;
    pivot_root(".", ".")?;
    Ok(mount::unmount(".", UnmountFlags::DETACH)?)
}

fn empty(target: impl AsRef<Path>, options: &std::ffi::CStr) -> io::Result<()> {
    fs::create_dir_all(&target)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount("tmpfs", target.as_ref(), "tmpfs", flags, options)?)
}

fn bind(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
    } else if !to.exists() {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(to)?;
    }
    Ok(mount::mount_bind_recursive(from, to)?)
}

fn forbid(target: &Path, attributes: u64, below_too: bool) -> io::Result<()> {
    forbid_at(CWD, target, attributes, if below_too { libc::AT_RECURSIVE } else { 0 })
}

pub fn forbid_at(
    from: BorrowedFd<'_>,
    target: &Path,
    attributes: u64,
    flags: i32,
) -> io::Result<()> {
    let path = CString::new(target.as_os_str().as_bytes())?;
    // `struct mount_attr`: what to set, what to clear, the propagation, and a user namespace.
    let change: [u64; 4] = [attributes, 0, 0, 0];
    let (from, size) = (from.as_raw_fd(), size_of_val(&change));
    // SAFETY: the path and the structure outlive the call, which only reads them.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, from, path.as_ptr(), flags, change.as_ptr(), size)
    };
    checked(status).map(drop)
}

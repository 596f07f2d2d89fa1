//! For watching what a sandbox writes: a process that outlives its run, notice of new files, and
//! access to its folders that follows no link.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{self, WaitOptions};

/// Runs `work` in a copy of this process that is no child of it and has a session of its own, so that
/// whatever kills this one spares it. Each gets one end of a connection. There must be one thread.
pub fn fork_detached(work: impl FnOnce(UnixStream)) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let Some(child) = super::fork()? else {
        drop(ours);
        let _ = process::setsid();
        let forked = super::fork();
        if let Ok(None) = forked {
            work(theirs);
        }
        std::process::exit(forked.is_err().into());
    };
    match process::waitpid(Some(child), WaitOptions::empty())? {
        Some((_, status)) if status.exit_status() == Some(0) => Ok(ours),
        _ => Err(io::Error::other("no further process can be started")),
    }
}

/// Notice of new names in some folders. The kernel may refuse it, so whoever waits also sets a time.
pub struct NewFiles(Option<OwnedFd>);

impl NewFiles {
    #[expect(clippy::new_without_default, reason = "it takes a resource from the kernel")]
    pub fn new() -> Self {
        Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
    }

    pub fn watch(&self, folder: &Path) {
        if let Some(notices) = &self.0 {
            let _ = inotify::add_watch(notices, folder, WatchFlags::CREATE | WatchFlags::MOVED_TO);
        }
    }

    /// Returns at a new file, after `most`, or when `other` can be read, and says whether it can.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, most: Duration) -> bool {
        let sources = other.into_iter().chain(self.0.as_ref().map(AsFd::as_fd));
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let _ = poll(&mut sources, Timespec::try_from(most).ok().as_ref());
        if let Some(notices) = &self.0 {
            let _ = rustix::io::read(notices, &mut [0; 16 << 10]);
        }
        other.is_some() && sources.first().is_some_and(|first| !first.revents().is_empty())
    }
}

/// A regular file, by a path without links. A sandbox could swap a link in at any moment.
pub fn open_regular(path: &Path, writable: bool) -> io::Result<File> {
    let access = if writable { OFlags::RDWR } else { OFlags::RDONLY };
    let file = File::from(open(path, access | OFlags::NONBLOCK)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is no file")) }
}

/// A folder that was reached without a link, and stays the same whatever is renamed.
pub struct Folder(OwnedFd);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        open(path, OFlags::PATH | OFlags::DIRECTORY).map(Self)
    }

    /// It leads there for this process, while `self` lives.
    pub fn path(&self) -> PathBuf {
        crate::file::by_descriptor(&self.0).into()
    }

    /// Gives its owner back the rights that a sandbox may have taken away.
    pub fn unlock(&self) -> io::Result<()> {
        let mode = fs::metadata(self.path())?.permissions().mode();
        if mode & 0o700 == 0o700 { Ok(()) } else { self.set_mode(mode | 0o700) }
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.path(), Permissions::from_mode(mode))
    }
}

fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

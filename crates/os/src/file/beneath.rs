//! Opens files below one folder, by paths that somebody else has chosen.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};
use rustix::io::Errno;

use super::{Draft, by_descriptor};

/// No path leads out of it, and none leads through a symbolic link.
pub struct Beneath(OwnedFd);

/// A file that has no name until it is kept.
pub struct NewFile {
    draft: Draft,
    /// Leads through `_folder`, so that nothing can redirect it meanwhile.
    path: PathBuf,
    _folder: OwnedFd,
}

impl Beneath {
    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Opens a regular file for reading.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        // Located first and opened later, since opening a pipe or a device can wait or have effects.
        let found = self.locate(path, OFlags::empty())?;
        if FileType::from_raw_mode(fstat(&found)?.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(by_descriptor(&found))
    }

    /// Begins a file whose name is free, in a folder that exists.
    pub fn create(&self, path: &Path) -> io::Result<NewFile> {
        let name = path.file_name().ok_or(ErrorKind::IsADirectory)?;
        let parent = Path::new(".").join(path.parent().unwrap_or(path));
        let folder = self.locate(&parent, OFlags::DIRECTORY)?;
        let place = PathBuf::from(by_descriptor(&folder));
        let path = place.join(name);
        match path.symlink_metadata() {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) => Ok(NewFile { draft: Draft::new_in(&place)?, path, _folder: folder }),
        }
    }

    fn locate(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        openat2(&self.0, path, flags, Mode::empty(), within).map_err(|errno| match errno {
            Errno::LOOP => io::Error::other("its path has a symbolic link"),
            Errno::XDEV => io::Error::other("it lies outside the folder"),
            Errno::NOSYS => io::Error::other("the kernel lacks openat2, which Linux 5.6 added"),
            other => other.into(),
        })
    }
}

impl NewFile {
    pub fn file(&self) -> &File {
        self.draft.file()
    }

    /// Gives it its name, unless another file has taken that.
    pub fn keep(self) -> io::Result<()> {
        self.draft.create(&self.path)
    }
}

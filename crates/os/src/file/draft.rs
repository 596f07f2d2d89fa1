//! A file that gets its name only once it is whole. Every atomic write goes through here.
//!
//! In a folder that is not Sealpoint's own, a draft has no name, so the kernel removes it with its
//! process. Some file systems can't do that, and replacing a file needs a name for a moment. Such a
//! draft is locked while its process lives, and the next draft there removes those that are not.

use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::by_descriptor;

const PREFIX: &str = ".sp-draft-";
const DIGITS: usize = 16;

/// Puts `bytes` at `path`, synced, so that a crash or a full disk leaves the old file or the new one.
/// The caller then syncs the folder.
///
/// Only for a folder's sole writer: the name `draft` is fixed, so that crashes can't pile drafts up.
pub fn replace(path: &Path, draft: PathBuf, bytes: &[u8]) -> io::Result<File> {
    // Whatever has the name may be a link or have a wider mode, so it is not reused.
    let _ = fs::remove_file(&draft);
    let draft = Draft::at(draft)?;
    let mut file = draft.file.try_clone()?;
    file.write_all(bytes)?;
    file.sync_all()?;
    draft.replace(path).map(|()| file)
}

/// Has the mode 0600. Dropping it removes it.
pub struct Draft {
    file: File,
    hidden: PathBuf,
    /// Whether the file is at `hidden`.
    named: bool,
}

impl Draft {
    pub fn new_in(folder: &Path) -> io::Result<Self> {
        remove_abandoned(folder);
        let draft = Self::nameless(folder).or_else(|_| Self::at(hidden_name(folder)))?;
        // Where locks don't work, nobody can take one to remove the draft either.
        let _ = draft.file.try_lock();
        Ok(draft)
    }

    fn nameless(folder: &Path) -> io::Result<Self> {
        let file =
            File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder)?;
        // Without /proc it could never be given a name.
        fs::metadata(by_descriptor(&file))?;
        Ok(Self { file, hidden: hidden_name(folder), named: false })
    }

    fn at(hidden: PathBuf) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&hidden)?;
        Ok(Self { file, hidden, named: true })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it the name `path`, which must be free. Syncs neither the file nor the folder.
    pub fn create(self, path: &Path) -> io::Result<()> {
        if !self.named {
            return link(&self.file, path);
        }
        match renameat_with(CWD, &self.hidden, CWD, path, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL | Errno::NOSYS) => fs::hard_link(&self.hidden, path),
            renamed => Ok(renamed?),
        }
    }

    /// As [`Self::create`], but takes the place of any file that is there, in one step.
    pub fn replace(mut self, path: &Path) -> io::Result<()> {
        if !self.named {
            link(&self.file, &self.hidden)?;
            self.named = true;
        }
        fs::rename(&self.hidden, path)?;
        self.named = false;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.named {
            let _ = fs::remove_file(&self.hidden);
        }
    }
}

fn hidden_name(folder: &Path) -> PathBuf {
    folder.join(format!("{PREFIX}{:0DIGITS$x}", RandomState::new().hash_one(())))
}

/// Through libc, where the fault sweep can intercept it.
fn link(file: &File, path: &Path) -> io::Result<()> {
    let from = CString::new(by_descriptor(file))?;
    let to = CString::new(path.as_os_str().as_bytes())?;
    let here = libc::AT_FDCWD;
    // SAFETY: both strings end in a zero and outlive the call.
    match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn remove_abandoned(folder: &Path) {
    let is_draft = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let digits = name.as_bytes().strip_prefix(PREFIX.as_bytes()).unwrap_or_default();
        digits.len() == DIGITS && digits.iter().all(u8::is_ascii_hexdigit)
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(is_draft) {
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        if options.open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_draft_goes_once_its_process_has_and_no_other_file_does() {
        let folder = hidden_name(&std::env::temp_dir()).with_extension("test");
        fs::create_dir(&folder).unwrap();
        let (abandoned, foreign) = (hidden_name(&folder), folder.join(".sp-draft-notes"));
        let live = Draft::at(hidden_name(&folder)).unwrap();
        live.file().lock().unwrap();
        live.file().write_all(b"whole").unwrap();
        fs::write(&abandoned, "half").unwrap();
        fs::write(&foreign, "mine").unwrap();

        drop(Draft::new_in(&folder).unwrap());
        assert!(!abandoned.exists());
        let refused = Draft::at(hidden_name(&folder)).unwrap().create(&foreign).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::AlreadyExists);
        live.create(&folder.join("done")).unwrap();
        assert_eq!(fs::read(folder.join("done")).unwrap(), b"whole");
        assert_eq!(fs::read(&foreign).unwrap(), b"mine");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
        fs::remove_dir_all(&folder).unwrap();
    }
}

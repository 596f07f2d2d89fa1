//! Where a home is, and the names of the files in it.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{self, Path, PathBuf};

use sealpoint_core::name::{ActionName, Invalid};

/// A data folder, by its absolute path. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `chosen`, or else `$SP_HOME`, or else `sealpoint` in the user's data folder.
    pub fn resolve(chosen: Option<PathBuf>) -> Result<Self, Invalid> {
        // Without `HOME`, `home_dir` asks the password database.
        let dir = chosen
            .or_else(|| env::var_os("SP_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from))
            .or_else(|| default_dir(env::var_os("XDG_DATA_HOME"), env::home_dir()))
            .ok_or_else(|| {
                Invalid("this user has no home folder; name a folder with --home or SP_HOME".into())
            })?;
        path::absolute(&dir).map(Self).map_err(|error| {
            Invalid(format!("can't use \"{}\" as the home: {error}; check --home", dir.display()))
        })
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    /// A folder inside this home that is laid out as one.
    pub(crate) fn within(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn vault(&self) -> PathBuf {
        self.0.join("vault")
    }

    pub fn recordings(&self) -> PathBuf {
        self.0.join("recordings")
    }

    /// Holds an index of each audit chain. Any of them can be deleted.
    pub fn indexes(&self) -> PathBuf {
        self.0.join("index")
    }

    pub fn renewal(&self, action: &ActionName) -> PathBuf {
        self.0.join(format!("renewal-{action}"))
    }

    pub fn manifest(&self) -> PathBuf {
        self.0.join("manifest.json")
    }

    pub fn audit(&self) -> PathBuf {
        self.0.join("audit")
    }

    /// Makes the home a replica: its identity, and where its cluster's database is.
    pub fn replica(&self) -> PathBuf {
        self.0.join("replica.json")
    }

    pub fn is_replica(&self) -> bool {
        self.replica().symlink_metadata().is_ok()
    }

    /// Holds a folder for the audit chain of each other replica, named by its id.
    pub fn chains(&self) -> PathBuf {
        self.0.join("chains")
    }

    /// Waits for backups that are under way, and holds off new ones until the result is dropped.
    /// For whoever moves the log's segments away.
    #[must_use]
    pub fn lock_segments(&self) -> Option<File> {
        self.audit_folder().filter(|folder| folder.lock().is_ok())
    }

    /// Waits until nobody is moving segments away, and keeps it so until the result is dropped.
    pub(crate) fn keep_segments(&self) -> Option<File> {
        self.audit_folder().filter(|folder| folder.lock_shared().is_ok())
    }

    /// A home in quarantine may have none, and then there is nothing to lock.
    fn audit_folder(&self) -> Option<File> {
        self.audit().is_dir().then(|| File::open(self.audit()))?.ok()
    }

    pub fn owner_socket(&self) -> PathBuf {
        self.0.join("owner.sock")
    }

    /// Alone in its folder, so that the folder can be mounted into a container.
    pub fn agent_socket(&self) -> PathBuf {
        self.0.join("agent").join("agent.sock")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.0.join("daemon.pid")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    /// Whether anything has the vault's name, readable or not.
    pub fn has_vault(&self) -> bool {
        self.vault().symlink_metadata().is_ok()
    }
}

/// The XDG specification has an empty or relative `XDG_DATA_HOME` ignored.
fn default_dir(xdg_data_home: Option<OsString>, user_home: Option<PathBuf>) -> Option<PathBuf> {
    let data = xdg_data_home.map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(data.or_else(|| Some(user_home?.join(".local/share")))?.join("sealpoint"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absolute_xdg_data_home_counts() {
        let under = |xdg: &str| default_dir(Some(xdg.into()), Some("/home/o".into())).unwrap();
        assert_eq!(under("/data"), Path::new("/data/sealpoint"));
        assert_eq!(under("data"), Path::new("/home/o/.local/share/sealpoint"));
        assert_eq!(under(""), Path::new("/home/o/.local/share/sealpoint"));
    }
}

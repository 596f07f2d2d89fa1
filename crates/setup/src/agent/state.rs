//! The folder that a sandboxed agent has in the place of its client's, one for each project.
//!
//! The agent may have put links there. So nothing in it is read, and files arrive by renaming.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sealpoint_core::op::OpError;
use sealpoint_os::file::Draft;
use sha2::{Digest, Sha256};

use crate::client::{Client, user_home};

pub struct State {
    folder: PathBuf,
    /// Has a digest of each copy as it was last put. The sandbox doesn't see it.
    digests: PathBuf,
}

impl State {
    pub fn open(client: Client, project: &Path, name: &str) -> Result<Self, OpError> {
        let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let base =
            chosen.filter(|it| it.is_absolute()).unwrap_or(user_home()?.join(".local/state"));
        let label = project.file_name().unwrap_or_default().to_string_lossy();
        let digest = digest(project.as_os_str().as_bytes());
        let own = base.join("sealpoint/agents").join(client.name());
        let own = own.join(format!("{label:.32}-{digest:.16}"));
        let state = Self { folder: own.join(name), digests: own.join("digests").join(name) };
        for folder in [&state.folder, &state.digests] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|why| {
                let folder = folder.display();
                OpError::invalid(format!("{folder} can't be made: {why}; XDG_STATE_HOME moves it"))
            })?;
        }
        Ok(state)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Puts or removes a copy if the owner's file has changed. Until then the agent's edits stay.
    pub fn put(&self, name: &str, copy: Option<&str>) -> Result<(), OpError> {
        let (file, record) = (self.folder.join(name), self.digests.join(name));
        let wanted = copy.map(|copy| digest(copy.as_bytes()));
        let is_there = file.symlink_metadata().is_ok_and(|it| it.is_file());
        if fs::read_to_string(&record).ok() == wanted && (is_there || copy.is_none()) {
            return Ok(());
        }
        let done = match copy.zip(wanted) {
            Some((copy, digest)) => {
                self.write(&file, copy).and_then(|()| fs::write(&record, digest))
            }
            None => remove(&file).and_then(|()| remove(&record)),
        };
        done.map_err(|why| {
            OpError::invalid(format!("{} can't be replaced: {why}; remove it", file.display()))
        })
    }

    fn write(&self, file: &Path, text: &str) -> io::Result<()> {
        let draft = Draft::new_in(&self.digests)?;
        draft.file().write_all(text.as_bytes())?;
        draft.replace(file)
    }
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file).or_else(|why| match why.kind() {
        ErrorKind::NotFound => Ok(()),
        _ => Err(why),
    })
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

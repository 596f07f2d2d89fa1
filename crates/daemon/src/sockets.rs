//! The files by which the daemon is found. If they go, `sp lock` might not reach it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use sealpoint_os::lock::PidFile;
use sealpoint_os::socket;
use sealpoint_store::Home;

/// A file as we made or found it.
pub struct Known {
    path: PathBuf,
    identity: (u64, u64),
}

impl Known {
    pub fn at(path: &Path) -> io::Result<Self> {
        let meta = fs::metadata(path)?;
        Ok(Self { path: path.to_owned(), identity: (meta.dev(), meta.ino()) })
    }

    pub fn is_in_place(&self) -> bool {
        Self::at(&self.path).is_ok_and(|now| now.identity == self.identity)
    }
}

pub struct Sockets {
    pub owner: UnixListener,
    files: [Known; 3],
    _pid: PidFile,
}

impl Sockets {
    /// Only for the holder of the home's lock, to whom any socket found here is a stale one.
    /// Returns the agent socket's listener beside the rest.
    pub fn bind(home: &Home) -> io::Result<(Self, UnixListener)> {
        let paths = [home.pid_file(), home.owner_socket(), home.agent_socket()];
        paths.iter().try_for_each(|path| remove_stale(path).map_err(about(path)))?;
        let [pid_file, owner_socket, agent_socket] = &paths;
        // The home's mode keeps other users out. This folder lets in a container that is given it.
        if let Some(folder) = agent_socket.parent().filter(|folder| !folder.is_dir()) {
            fs::create_dir(folder).map_err(about(folder))?;
            fs::set_permissions(folder, Permissions::from_mode(0o755)).map_err(about(folder))?;
        }
        let agent = listen(agent_socket, 0o666).map_err(about(agent_socket))?;
        let _pid = PidFile::hold(pid_file).map_err(about(pid_file))?;
        let owner = listen(owner_socket, 0o600).map_err(about(owner_socket))?;
        let files = [Known::at(pid_file)?, Known::at(owner_socket)?, Known::at(agent_socket)?];
        Ok((Self { owner, files, _pid }, agent))
    }

    pub fn are_in_place(&self) -> bool {
        self.files.iter().all(Known::is_in_place)
    }

    pub fn remove(&self) {
        for file in self.files.iter().rev().filter(|file| file.is_in_place()) {
            let _ = fs::remove_file(&file.path);
        }
    }
}

/// One that stays would later be reported as an address in use.
fn remove_stale(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("can't make {}: {error}", path.display()))
}

fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let listener = socket::listen(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

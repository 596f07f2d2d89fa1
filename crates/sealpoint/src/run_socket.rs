//! The agent socket that one `sp run` has to itself. Front doors that connect to it are in its session.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The run's socket, and the daemon's socket that it stands for.
const OWN: &str = "SP_RUN_JOIN";
const DAEMON: &str = "SP_RUN_JOIN_FOR";
const NAME: &str = "agent.sock";

/// Makes the socket's folder within the run's, and returns the socket's path.
pub fn prepare(run_folder: &Path) -> io::Result<PathBuf> {
    let folder = run_folder.join("agent");
    DirBuilder::new().mode(0o700).create(&folder)?;
    Ok(folder.join(NAME))
}

/// What leads a command's front doors to `own`. A sandbox has no other socket, and needs none of it.
pub fn variables(own: &Path, daemon: &Path, confined: bool) -> [(OsString, Option<OsString>); 2] {
    let value = |path| std::path::absolute(path).ok().filter(|_| !confined).map(Into::into);
    [(OWN.into(), value(own)), (DAEMON.into(), value(daemon))]
}

/// The way to the daemon at `socket`: through the run around this process, while there is one.
pub fn joined(socket: &Path) -> PathBuf {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from);
    let is_same_daemon =
        named(DAEMON).is_some_and(|it| std::path::absolute(socket).is_ok_and(|own| own == it));
    let run = named(OWN).filter(|run| is_same_daemon && run.parent().is_some_and(Path::is_dir));
    run.unwrap_or_else(|| socket.to_owned())
}

/// The folder of `socket`, if it holds nothing else. A sandbox that saw it could leave its session.
pub fn folder_of(socket: &Path) -> Option<PathBuf> {
    let folder = socket.parent()?;
    let mut files = folder.read_dir().ok()?;
    files.all(|file| file.is_ok_and(|file| file.file_name() == NAME)).then(|| folder.to_owned())
}

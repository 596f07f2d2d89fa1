//! Starts the real `scp` so that it reaches an action's host through the stand-in for `ssh`.
//!
//! Over SFTP, which is its default, rules and recordings would see no path. In its older protocol a
//! copy is the command `scp -t PATH` or `scp -f PATH`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{arguments, ask_proxy, real};

/// `own` is the name that this was started by.
pub fn exec(own: &Path, arguments: &[OsString]) -> io::Result<Infallible> {
    let program = real("scp")?;
    let mut scp = Command::new(&program);
    for login in arguments::of_scp(arguments) {
        if ask_proxy(&login, None, None)?.is_some() {
            // `scp` has the real one's path built in. A bare name is looked up on `PATH`, as this was.
            scp.arg("-S").arg(own.with_file_name("ssh"));
            scp.args(has_two_protocols(&program)?.then_some("-O"));
            break;
        }
    }
    Err(scp.args(arguments).exec())
}

/// Before OpenSSH 8.7 there was only the older one, and no flag for it.
fn has_two_protocols(scp: &Path) -> io::Result<bool> {
    let said = Command::new(scp).arg("-O").stdin(Stdio::null()).output()?;
    Ok(said.stderr.starts_with(b"usage"))
}

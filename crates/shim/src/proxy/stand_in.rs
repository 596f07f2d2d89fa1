//! What a run's programs get in place of `ssh` and `scp`. It streams one command through the matching
//! action, and hands any other host to the real program.
//!
//! There is no SSH agent, since a connection that one had signed for would outlive the lock.

mod arguments;
mod git;
mod scp;

use std::ffi::OsString;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::fs::{Access, access};
use sealpoint_core::http::proxy::TunnelAnswer;
use sealpoint_core::transcript::Stream;
use sealpoint_os::inspect;
use sealpoint_os::sandbox::INSIDE_VARIABLE;
use sealpoint_wire::frame::{PREFIX_BYTES, Sizes};

use self::arguments::Login;
pub use super::ssh::FAILED;
use super::ssh::{Asked, HEADER, Place, SshFrame};

/// The hidden command of `sp` that stands in for `ssh`.
pub const COMMAND: &str = "ssh-stand-in";
/// Holds the proxy's URL, whatever a script has done to the usual variables.
pub(super) const PROXY_VARIABLE: &str = "SP_RUN_PROXY";
/// In the run's folder and first on `PATH`. It has links to `sp` named `ssh` and `scp`.
const LINKS: &str = "sp-stand-ins";

type Tunnel = BufReader<TcpStream>;

/// Makes the links in the run's `folder`, and returns the `PATH` that finds them.
pub(super) fn search_path(folder: &Path, program: &Path) -> io::Result<OsString> {
    let links = folder.join(LINKS);
    fs::create_dir(&links)?;
    ["ssh", "scp"].iter().try_for_each(|name| symlink(program, links.join(name)))?;
    symlink(inspect::environment_file(std::process::id()), links.join(git::ENVIRONMENT))?;
    let before = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::join_paths([links].into_iter().chain(env::split_paths(&before))).map_err(io::Error::other)
}

/// Runs as `ssh` or `scp` if `sp` was started as one. `words` is the whole command line. Returns the
/// exit status.
pub fn run(words: &[OsString]) -> Option<io::Result<u8>> {
    let (name, arguments) = words.split_first()?;
    match (Path::new(name).file_name()?.to_str(), arguments) {
        (Some("ssh"), _) => Some(ssh(arguments, None)),
        (Some("scp"), _) => Some(scp::exec(Path::new(name), arguments).map(|never| match never {})),
        (_, [first, rest @ ..]) if first == COMMAND => {
            Some(ssh(rest, git::own_command().as_deref()))
        }
        _ => None,
    }
}

/// `own` is the user's own command for `ssh`, if git is the caller and has one.
fn ssh(arguments: &[OsString], own: Option<&str>) -> io::Result<u8> {
    if let Some(asked) = arguments::of_ssh(arguments) {
        if let Some(tunnel) = ask_proxy(&asked.login, own, Some(asked.command))? {
            return relay(tunnel, asked.has_input);
        }
        if is_confined() {
            let host = sealpoint_core::text::line(&asked.login.place.host);
            sealpoint_os::process::say(format_args!(
                "no SSH action has the host {host}, and the sandbox has no keys; \
                 its owner can add one with `sp action add ssh`"
            ));
        }
    }
    Err(client(own)?.args(arguments).exec())
}

fn client(own: Option<&str>) -> io::Result<Command> {
    own.map_or_else(|| real("ssh").map(Command::new), |own| Ok(git::shell(own)))
}

fn is_confined() -> bool {
    env::var_os(INSIDE_VARIABLE).is_some()
}

/// The first on `PATH` that is no stand-in, of this run or of one around it.
fn real(name: &str) -> io::Result<PathBuf> {
    let (path, own) = (env::var_os("PATH").unwrap_or_default(), env::current_exe()?);
    let folders = env::split_paths(&path).filter(|folder| !folder.ends_with(LINKS));
    let is_program = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    let mut programs = folders.map(|folder| folder.join(name)).filter(is_program);
    let found = programs.find(|file| file.canonicalize().is_ok_and(|real| real != own));
    found.ok_or_else(|| io::Error::other(format!("there is no {name} on PATH; install OpenSSH")))
}

fn relay(mut tunnel: Tunnel, has_input: bool) -> io::Result<u8> {
    // rsync hands its remote shell an output that doesn't block.
    let _ = rustix::io::ioctl_fionbio(io::stdin(), false);
    let _ = rustix::io::ioctl_fionbio(io::stdout(), false);
    let mut up = tunnel.get_ref().try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // Plain reads and writes: `io::copy` would splice, and hold the pipe's lock while it waits.
        let mut buffer = vec![0; 64 << 10];
        while has_input && let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            up.write_all(buffer.get(..count).unwrap_or_default())?;
        }
        up.shutdown(Shutdown::Write)
    })?;
    loop {
        let mut prefix = [0; PREFIX_BYTES];
        tunnel.read_exact(&mut prefix).map_err(|why| {
            let cause = format!("the proxy of this run hung up before the command's end ({why})");
            io::Error::other(cause)
        })?;
        let sizes = Sizes::parse(prefix)?;
        let (mut message, mut payload) = (vec![0; sizes.message], vec![0; sizes.payload]);
        tunnel.read_exact(&mut message).and_then(|()| tunnel.read_exact(&mut payload))?;
        match serde_json::from_slice(&message)? {
            SshFrame::Data(Stream::Stderr) => io::stderr().write_all(&payload)?,
            SshFrame::Data(_) => {
                io::stdout().write_all(&payload).and_then(|()| io::stdout().flush())?
            }
            SshFrame::Exit(code) => return Ok(code),
        }
    }
}

/// An alias means what the real `ssh` says that it does.
fn resolve(login: &Login, own: Option<&str>, command: Option<String>) -> Asked {
    let place = &login.place;
    let print = |own: Option<&str>| {
        let mut ssh = client(own).ok()?;
        ssh.arg("-G").args(place.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(place.port.iter().flat_map(|port| ["-p", port]));
        ssh.args(&login.options).args(["--", &place.host]);
        let said = ssh.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        said.status.success().then(|| place.clone().resolved(&said.stdout))
    };
    let has_config = login.has_config || !is_confined();
    // In the sandbox the user's command can't read `~/.ssh` either, so it may know less than the proxy.
    let knows_host = |found: &Place| has_config || !found.host.eq_ignore_ascii_case(&place.host);
    let by_own = own.and_then(|own| print(Some(own)));
    let is_resolved = has_config || by_own.as_ref().is_some_and(knows_host);
    let found = match by_own {
        Some(found) if is_resolved => Some(found),
        Some(found) => {
            let port = found.port.filter(|port| port != "22").or(place.port.clone());
            Some(Place { port, ..place.clone() })
        }
        None => has_config.then(|| print(None)).flatten(),
    };
    Asked {
        place: found.unwrap_or_else(|| place.clone()),
        is_resolved,
        is_for_git: !is_resolved && git::caller().is_some(),
        user_is_named: place.user.is_some(),
        command,
    }
}

/// `None` if no action has the host, or this is no `sp run`.
fn ask_proxy(
    login: &Login,
    own: Option<&str>,
    command: Option<String>,
) -> io::Result<Option<Tunnel>> {
    let url = env::var(PROXY_VARIABLE).unwrap_or_default();
    let Some((who, proxy)) = url.strip_prefix("http://").and_then(|rest| rest.split_once('@'))
    else {
        return Ok(None);
    };
    let asked = serde_json::to_vec(&resolve(login, own, command))?;
    let (who, asked) = (STANDARD.encode(who), STANDARD.encode(asked));

    let mut stream = TcpStream::connect(proxy).map_err(|why| {
        io::Error::other(format!("the proxy of `sp run` can't be reached ({why}); has it ended?"))
    })?;
    stream.set_nodelay(true)?;
    // The header names the host, since an alias need not be fit for a URL.
    stream.write_all(format!("CONNECT ssh.invalid:22 HTTP/1.1\r\nProxy-Authorization: Basic {who}\r\n{HEADER}: {asked}\r\n\r\n").as_bytes())?;
    let mut tunnel = BufReader::new(stream);
    let mut answer = TunnelAnswer::default();
    let mut bytes = (&mut tunnel).bytes().map_while(Result::ok);
    match bytes.try_for_each(|byte| answer.push(byte)).break_value().flatten() {
        Some(200) => Ok(Some(tunnel)),
        Some(404) => Ok(None),
        Some(431) => Err(io::Error::other("the command is too long for the proxy of this run")),
        _ => Err(io::Error::other("the proxy of this run did not take the command")),
    }
}

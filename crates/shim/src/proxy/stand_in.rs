//! What git and rsync run in place of `ssh`. It streams one command through the matching action, and
//! hands any other host to the real `ssh`.
//!
//! There is no SSH agent, since a connection that one had signed for would outlive the lock.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::http::proxy::TunnelAnswer;
use sealpoint_core::ssh::Destination;
use sealpoint_core::ssh::config::Resolved;
use sealpoint_core::stream::SshStream;
use sealpoint_core::transcript::Stream;
use sealpoint_wire::frame::{PREFIX_BYTES, Sizes};
use serde_json::json;

pub use super::ssh::FAILED;
use super::ssh::{HEADER, SshFrame};

/// The hidden command of `sp` that runs [`run`].
pub const COMMAND: &str = "ssh-stand-in";
/// Holds the proxy's URL, whatever a script has done to the usual variables.
pub(super) const PROXY_VARIABLE: &str = "SP_RUN_PROXY";
/// The options of `ssh` that take a value.
const VALUED: &str = "BbcDEeFIiJLlmOoPpQRSWw";

/// `arguments` are those of `ssh`. Returns the exit status.
pub fn run(arguments: &[String]) -> io::Result<u8> {
    let tunnel = Invocation::read(arguments).map(|asked| asked.tunnel()).transpose()?.flatten();
    let Some(mut tunnel) = tunnel else { return Err(Command::new("ssh").args(arguments).exec()) };
    // rsync hands its remote shell an output that doesn't block.
    let _ = rustix::io::ioctl_fionbio(io::stdin(), false);
    let _ = rustix::io::ioctl_fionbio(io::stdout(), false);
    let mut up = tunnel.get_ref().try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // Plain reads and writes: `io::copy` would splice, and hold the pipe's lock while it waits.
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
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

struct Invocation {
    to: Destination,
    user_is_named: bool,
    command: String,
}

impl Invocation {
    /// `None` for anything but a command on a host.
    fn read(arguments: &[String]) -> Option<Self> {
        let (mut words, mut user, mut port) = (arguments.iter(), None, None);
        let place = loop {
            let word = words.next()?;
            let Some(flags) = word.strip_prefix('-') else { break word };
            if flags == "-" {
                break words.next()?;
            }
            if let Some((at, flag)) = flags.char_indices().find(|(_, flag)| VALUED.contains(*flag))
            {
                let attached = flags.get(at + 1..).filter(|rest| !rest.is_empty());
                let value = attached.or_else(|| words.next().map(String::as_str))?;
                match flag {
                    'l' => user = Some(value),
                    'p' => port = Some(value),
                    _ => {}
                }
            } else if flags.contains(['G', 'V', 's', 'N']) {
                return None;
            }
        };
        let command: Vec<_> = words.map(String::as_str).collect();
        let (user, host) = place
            .rsplit_once('@')
            .map_or((user, place.as_str()), |(user, host)| (Some(user), host));

        // An alias means what the real `ssh` says that it does.
        let options = arguments.get(..arguments.len() - command.len())?;
        let mut ssh = Command::new("ssh");
        let resolved =
            ssh.arg("-G").args(options).stdin(Stdio::null()).stderr(Stdio::null()).output();
        let resolved = Resolved::read(&resolved.map(|said| said.stdout).unwrap_or_default());
        let to = Destination::of(
            user.or(resolved.get("user")).unwrap_or("-"),
            resolved.get("hostname").unwrap_or(host),
            resolved.get("port").or(port).unwrap_or("22"),
        );
        (!command.is_empty()).then_some(Self {
            to: to.ok()?,
            user_is_named: user.is_some(),
            command: command.join(" "),
        })
    }

    /// `None` if no action has the host, or this is no `sp run`.
    fn tunnel(self) -> io::Result<Option<BufReader<TcpStream>>> {
        let url = std::env::var(PROXY_VARIABLE).unwrap_or_default();
        let Some((who, proxy)) = url.strip_prefix("http://").and_then(|rest| rest.split_once('@'))
        else {
            return Ok(None);
        };
        let request = serde_json::value::to_raw_value(&json!({"command": self.command}))?;
        let call = serde_json::to_vec(&SshStream {
            to: self.to.to_string(),
            user_is_named: self.user_is_named,
            request,
        })?;
        let (who, call) = (STANDARD.encode(who), STANDARD.encode(call));

        let mut stream = TcpStream::connect(proxy)?;
        stream.set_nodelay(true)?;
        let place = self.to.origin.host_and_port();
        stream.write_all(format!("CONNECT {place} HTTP/1.1\r\nProxy-Authorization: Basic {who}\r\n{HEADER}: {call}\r\n\r\n").as_bytes())?;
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
}

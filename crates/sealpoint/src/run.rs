//! `sp run`: a command behind the proxy, and if asked inside the sandbox.

mod confine;
pub mod env_files;
mod git;
mod grants;
mod stored;
mod variables;
mod view;
mod walk;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use sealpoint_core::name::ActionName;
use sealpoint_os::foreground::Hears;
use sealpoint_os::{foreground, process, sandbox};
use sealpoint_shim::proxy::{HostPattern, Options, OtherHosts, Proxy, stand_in};
use sealpoint_store::Home;

pub use self::confine::Confine;
use self::confine::Sandbox;
use self::grants::Grants;
use self::stored::Stored;
use crate::exit::{Done, Failure};

/// Where the sandbox has the agent socket's folder.
const SOCKET_FOLDER: &str = "/run/sealpoint";
/// Tells an `sp mcp` under a run of the run's --socket.
const SOCKET_VARIABLE: &str = "SP_RUN_SOCKET";

#[derive(clap::Args)]
pub struct RunCommand {
    /// The daemon's agent socket, where it is not this home's (in a container, say)
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Limit the session to this action (repeatable)
    #[arg(long = "action", value_name = "NAME")]
    actions: Vec<ActionName>,
    /// Confine the command: its only way out is the proxy, and it writes only to this folder
    #[arg(long)]
    sandbox: bool,
    /// Refuse hosts that are neither an action's nor named by --pass-host
    #[arg(long)]
    only_actions: bool,
    /// With --sandbox or --only-actions, let this host through, without a credential (repeatable)
    #[arg(long, value_name = "HOST")]
    pass_host: Vec<HostPattern>,
    /// Let the sandbox read this path (repeatable)
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    read: Vec<PathBuf>,
    /// Let the sandbox write to this path (repeatable)
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    write: Vec<PathBuf>,
    /// Pass or set a variable; the sandbox holds back credentials that are not named (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// The agent socket, and the manifest if the socket is a home's.
pub fn front_door(
    socket: Option<PathBuf>,
    home: Option<PathBuf>,
) -> Done<(PathBuf, Option<PathBuf>)> {
    let handed_down =
        || std::env::var_os(SOCKET_VARIABLE).filter(|_| home.is_none()).map(PathBuf::from);
    if let Some(socket) = socket.or_else(handed_down) {
        return Ok((socket, None));
    }
    let (home, confined) = (Home::resolve(home), Path::new(SOCKET_FOLDER).join("agent.sock"));
    if !home.as_ref().is_ok_and(Home::has_vault) && Path::new(SOCKET_FOLDER).is_dir() {
        return Ok((confined, None));
    }
    Ok(home.map(|home| (home.agent_socket(), Some(home.manifest())))?)
}

impl RunCommand {
    pub fn run(self, home: Option<PathBuf>) -> Done {
        let (socket, manifest) = front_door(self.socket.clone(), home.clone())?;
        let named = variables::named(&self.env)?;
        let folder = tempfile::Builder::new().prefix("sp-run-").tempdir().map_err(unstarted)?;
        let program = std::env::current_exe().map_err(unstarted)?;
        let sandbox = self.sandbox.then(|| {
            // Another home's daemon has other secrets.
            let own = Home::resolve(home.clone()).ok().filter(|own| own.agent_socket() == socket);
            let grants = Grants {
                read: &self.read,
                write: &self.write,
                command: &self.command,
                folder: folder.path(),
                program: &program,
                socket: &socket,
                home,
            };
            Sandbox::prepare(&grants, Stored::of(own.as_ref()))
        });
        let sandbox = sandbox.transpose()?;
        foreground::hold_signals();
        let restricted = self.sandbox || self.only_actions;
        let options = Options {
            socket: socket.clone(),
            manifest,
            actions: (!self.actions.is_empty()).then(|| self.actions.clone()),
            other_hosts: if restricted {
                OtherHosts::Only(self.pass_host.clone())
            } else {
                OtherHosts::All
            },
            depth: if self.sandbox { sandbox::DEPTH } else { 1 },
        };
        let proxy = Proxy::start(options).map_err(unstarted)?;
        let ended = match sandbox {
            Some(sandbox) => {
                let own = proxy.environment(sandbox::PORT, folder.path(), &program);
                sandbox.run(&proxy, &program, &self.command, own.map_err(unstarted)?, named)?
            }
            None => self.unconfined(&proxy, folder.path(), &program, named)?,
        };
        drop(folder);
        foreground::exit_as(ended)
    }

    fn unconfined(
        &self,
        proxy: &Proxy,
        folder: &Path,
        program: &Path,
        named: Vec<(OsString, OsString)>,
    ) -> Done<ExitStatus> {
        let before = proxy.moment();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(unstarted)?;
        let port = listener.local_addr().map_err(unstarted)?.port();
        rustix::net::listen(&listener, i32::MAX).map_err(|why| unstarted(why.into()))?;
        proxy.serve(listener, before).map_err(unstarted)?;

        let (name, arguments) =
            self.command.split_first().ok_or_else(|| Failure::usage("give a command"))?;
        let mut command = Command::new(name);
        set(command.args(arguments), proxy.environment(port, folder, program).map_err(unstarted)?);
        command.envs(
            self.socket
                .iter()
                .flat_map(std::path::absolute)
                .map(|socket| (SOCKET_VARIABLE, socket)),
        );
        command.envs(named);
        let child = foreground::spawn(&mut command).map_err(|why| {
            let status = if why.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Failure::refused(format!("{} can't be run: {why}", name.display())).with_status(status)
        })?;
        // Only now, so that the command keeps the limit that it would have had.
        process::raise_descriptor_limit();
        Ok(foreground::wait(child, Hears::Terminal))
    }
}

fn unstarted(why: io::Error) -> Failure {
    Failure::usage(format!("the proxy could not be set up, so nothing was run: {why}"))
}

fn set(command: &mut Command, variables: impl IntoIterator<Item = (String, Option<OsString>)>) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// What git and rsync run in place of `ssh`. Its arguments are `ssh`'s, so clap never sees them.
pub fn stand_in_for_ssh(arguments: impl Iterator<Item = OsString>) -> Done {
    let arguments: Result<Vec<_>, _> = arguments.map(OsString::into_string).collect();
    let ran = arguments
        .map_err(|_| io::Error::other("an argument is not UTF-8"))
        .and_then(|words| stand_in::run(&words));
    match ran
        .map_err(|why| Failure::refused(format!("ssh: {why}")).with_status(stand_in::FAILED))?
    {
        0 => Ok(()),
        status => Err(Failure::silent(status)),
    }
}

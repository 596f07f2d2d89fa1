//! `sp run`: a command behind the proxy, and if asked inside the sandbox.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use sealpoint_core::manifest::Manifest;
use sealpoint_core::token::Classifier;
use sealpoint_os::foreground::Hears;
use sealpoint_os::{foreground, process, sandbox};
use sealpoint_sandbox::Sandbox;
use sealpoint_shim::link::token;
use sealpoint_shim::proxy::{
    HostPattern, JAVA_OPTIONS, Options, OtherHosts, PassedPort, Proxy, stand_in,
};
use sealpoint_store::Home;

use crate::cli::ServerFlags;
use crate::gateway::{SERVER_VARIABLES, Way};
use crate::{Done, Failure, cli, output, run_socket};

/// Passes the --socket of `sp run` on to any `sp mcp` that its command starts.
pub const SOCKET_VARIABLE: &str = "SP_RUN_SOCKET";
/// Inside `sp job`: the owner's own home, in whose place the front doors take the job's.
pub const JOB_VARIABLE: &str = "SP_JOB_FOR";

/// Variables to set, or with `None` to remove.
type Environment = Vec<(OsString, Option<OsString>)>;

#[derive(clap::Args)]
pub struct RunCommand {
    #[command(flatten)]
    door: crate::session::FrontDoor,
    /// Confine the command: its only way out is the proxy, and it writes only to this folder
    #[arg(long)]
    sandbox: bool,
    /// Refuse hosts that are neither an action's nor named by --pass-host
    #[arg(long)]
    only_actions: bool,
    /// With --sandbox or --only-actions, let this host through, without a credential (repeatable)
    #[arg(long, value_name = "HOST")]
    pass_host: Vec<HostPattern>,
    /// Let the sandbox reach this TCP port, at the same port of its own loopback (repeatable)
    #[arg(long, value_name = "[HOST:]PORT", requires = "sandbox")]
    pass_port: Vec<PassedPort>,
    /// Let the sandbox read this path (repeatable)
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    read: Vec<PathBuf>,
    /// Let the sandbox write to this path (repeatable)
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    write: Vec<PathBuf>,
    /// Give the sandbox the folder OTHER, writable, in the place of FOLDER (repeatable)
    #[arg(long, num_args = 2, value_names = ["FOLDER", "OTHER"], requires = "sandbox")]
    substitute: Vec<PathBuf>,
    /// Pass or set a variable; the sandbox holds back credentials that are not named (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// The command is a local MCP server: it keeps its variables, and has no way to a daemon
    #[arg(long, hide = true, requires = "sandbox")]
    for_server: bool,
    #[arg(long, hide = true, requires = "for_server")]
    in_empty_folder: bool,
    /// Where to make the run's own folder
    #[arg(long, hide = true)]
    temporary: Option<PathBuf>,
    /// A further path that the sandbox must not see
    #[arg(long, hide = true)]
    hide: Vec<PathBuf>,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// What `sp run --sandbox` runs in order to enter the sandbox.
#[derive(clap::Args)]
pub struct Confine {
    control: RawFd,
    #[arg(long = "entry", num_args = 3)]
    entries: Vec<PathBuf>,
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Confine {
    pub fn run(self) -> Done {
        foreground::exit_as(sealpoint_sandbox::confine(self.control, &self.entries, &self.command)?)
    }
}

impl RunCommand {
    pub fn run(self, home: Option<PathBuf>, server: &ServerFlags) -> Done {
        let named = named_variables(&self.env)?;
        let around = self.temporary.clone().unwrap_or_else(std::env::temp_dir);
        let folder = tempfile::Builder::new().prefix("sp-run-").tempdir_in(around);
        let folder = folder.map_err(unstarted)?;
        let way = if self.for_server {
            self.prepare_server(folder.path()).map_err(unstarted)?
        } else {
            let socket = self.door.socket.clone();
            Way::choose(socket, home.clone(), server, &self.door.token, self.command.first())?
        };
        self.door.check_profile(way.manifest.as_deref())?;
        let token_file = way.token_file.clone();
        let withheld = token_file.as_deref().map(token_variables).transpose()?;
        let run_socket = run_socket::prepare(folder.path()).map_err(unstarted)?;
        let program = std::env::current_exe().map_err(unstarted)?;
        let sandbox = self.sandbox.then(|| {
            // Another home's daemon has other secrets.
            let socket = Path::new(&way.stands_for);
            let own = Home::resolve(home.clone()).ok().filter(|own| own.agent_socket() == socket);
            let homes = [Home::resolve(home), Home::resolve(None)].into_iter().flatten();
            let sockets = [socket].into_iter().chain(way.path()).filter_map(run_socket::folder_of);
            let others = sockets.chain(self.hide.iter().cloned());
            let options = sealpoint_sandbox::Options {
                read: &self.read,
                write: &self.write,
                substitutes: self.substitute.as_chunks().0,
                command: &self.command,
                folder: folder.path(),
                program: &program,
                socket: &run_socket,
                homes: homes.flat_map(crate::cluster::private_paths).chain(others).collect(),
                token_file: token_file.as_deref(),
                warn: output::warn,
            };
            Sandbox::prepare(options, recognizer(own))
        });
        let mut sandbox = sandbox.transpose()?;
        sandbox.iter_mut().filter(|_| self.for_server).for_each(Sandbox::hold_back_no_variable);
        foreground::hold_signals();
        let restricted = self.sandbox || self.only_actions;
        let options = Options {
            gateway: way.gateway,
            run_socket: run_socket.clone(),
            manifest: way.manifest,
            scope: self.door.scope(),
            other_hosts: if restricted {
                OtherHosts::Only(self.pass_host.clone())
            } else {
                OtherHosts::All
            },
            depth: if self.sandbox { sandbox::DEPTH } else { 1 },
        };
        let proxy = Proxy::start(options).map_err(unstarted)?;
        if let Some(why) = proxy.unavailable().filter(|_| withheld.is_some()) {
            output::warn(&why.message);
        }
        let port = if self.sandbox { Ok(sandbox::PORT) } else { listen(&proxy) };
        let own = port.and_then(|port| proxy.environment(port, folder.path(), &program));
        let mut own = own.map_err(unstarted)?;
        if !sandbox.as_ref().is_some_and(|sandbox| sandbox.holds_back(JAVA_OPTIONS)) {
            keep_java_options(&mut own);
        }
        let own = own.into_iter().map(|(name, value)| (name.into(), value));
        let own = own.chain(run_socket::variables(&run_socket, &way.stands_for, self.sandbox));
        let own = own.chain(self.socket_variable()).chain(named);
        let environment: Environment = own.chain(withheld.into_iter().flatten()).collect();
        let ended = match sandbox {
            Some(sandbox) => {
                // A server's last lines are quoted when it fails, and must be its own.
                for notice in sandbox.held_back(&environment).iter().filter(|_| !self.for_server) {
                    output::say(&format!("sp: {notice}"));
                }
                let before = proxy.moment();
                let serve = |it, network| proxy.serve_sandbox(it, before, network, &self.pass_port);
                sandbox.run(environment, serve).map_err(unstarted)?
            }
            None => self.unconfined(environment)?,
        };
        for line in proxy.blocked() {
            output::say(&format!("sp: {line}"));
        }
        drop(folder);
        foreground::exit_as(ended)
    }

    /// Gives a socket that nothing listens on, and a manifest without actions.
    fn prepare_server(&self, folder: &Path) -> io::Result<Way> {
        if self.in_empty_folder {
            let empty = folder.join("server");
            std::fs::create_dir(&empty)?;
            std::env::set_current_dir(empty)?;
        }
        let manifest = folder.join("manifest.json");
        let bare = Manifest::new(serde_json::Value::Null, Vec::new(), Vec::new());
        std::fs::write(&manifest, serde_json::to_vec(&bare)?)?;
        Ok(Way::socket(folder.join("absent/agent.sock"), Some(manifest)))
    }

    /// The sandbox has its own path for the socket.
    fn socket_variable(&self) -> Option<(OsString, Option<OsString>)> {
        if self.sandbox {
            return Some((SOCKET_VARIABLE.into(), None));
        }
        let socket = std::path::absolute(self.door.socket.as_ref()?).ok()?;
        Some((SOCKET_VARIABLE.into(), Some(socket.into())))
    }

    fn unconfined(&self, environment: Environment) -> Done<ExitStatus> {
        let (name, arguments) =
            self.command.split_first().ok_or_else(|| usage!("give a command"))?;
        let mut command = Command::new(name);
        process::change_environment(command.args(arguments), environment);
        let child = foreground::spawn(&mut command).map_err(|why| {
            let status = if why.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            refused!("{} can't be run: {why}", name.display()).with_status(status)
        })?;
        // Only now, so that the command keeps the limit that it would have had.
        process::raise_descriptor_limit();
        Ok(foreground::wait(child, Hears::Terminal))
    }
}

/// Removes the variables that name the server, and any that holds the token.
fn token_variables(file: &Path) -> Done<Environment> {
    let token = token::read(file).map_err(|why| usage!("{why}. Nothing was run"))?;
    let holders = std::env::vars_os().filter(|(_, it)| it.to_string_lossy().contains(&**token));
    let names = holders.map(|(name, _)| name).chain(SERVER_VARIABLES.map(OsString::from));
    Ok(names.map(|name| (name, None)).collect())
}

/// Puts the user's own options for Java before the run's, which win where both set a property.
fn keep_java_options(variables: &mut [(String, Option<OsString>)]) {
    let options = variables.iter_mut().rfind(|(name, _)| name == JAVA_OPTIONS);
    if let (Some((_, Some(options))), Some(users)) = (options, std::env::var_os(JAVA_OPTIONS)) {
        *options = [users.as_os_str(), options.as_os_str()].join(OsStr::new(" "));
    }
}

/// Serves the proxy on a free port of the loopback, and returns that port.
fn listen(proxy: &Proxy) -> io::Result<u16> {
    let before = proxy.moment();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    rustix::net::listen(&listener, i32::MAX)?;
    proxy.serve(listener, before).map(|()| port)
}

/// Asks the daemon of `home` which texts hold a stored secret.
fn recognizer(home: Option<Home>) -> impl FnMut(Vec<String>) -> Option<Vec<bool>> {
    let daemon = home.filter(Home::has_vault).and_then(|home| cli::local(home).daemon().ok()?);
    move |texts| daemon.as_ref()?.recognize(texts).ok()?
}

/// The variables of `--env`, each given as `NAME` or `NAME=VALUE`.
fn named_variables(flags: &[OsString]) -> Done<Environment> {
    let mut named = Vec::new();
    for flag in flags {
        let mut parts = flag.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| usage!("--env takes NAME or NAME=VALUE"))?;
        match parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name)) {
            Some(value) => named.push((name.to_owned(), Some(value))),
            // `--env $TOKEN` is an easy slip, so this may be a value.
            None if Classifier::new(Path::exists).in_text(&name.to_string_lossy()) => {
                output::warn("--env names a variable that is not set; give its name, without a $");
            }
            None => output::warn(&format!("--env {}: it is not set", name.display())),
        }
    }
    Ok(named)
}

fn unstarted(why: io::Error) -> Failure {
    usage!("the proxy could not be set up, so nothing was run: {why}")
}

/// `None` unless `sp` was started in place of `ssh` or `scp`, whose arguments clap never sees.
pub fn stand_in_for_ssh() -> Option<Done> {
    let words: Vec<_> = std::env::args_os().collect();
    Some(match stand_in::run(&words)? {
        Ok(0) => Ok(()),
        Ok(status) => Err(Failure::silent(status)),
        Err(why) => Err(refused!("ssh: {why}").with_status(stand_in::FAILED)),
    })
}

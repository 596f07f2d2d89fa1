//! The flags that define an upstream MCP server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealpoint_core::http::credential::Scheme;
use sealpoint_core::mcp::{Confinement, LocalServer, McpTarget, PROJECT, RemoteServer, Server};
use sealpoint_core::name::SecretName;
use sealpoint_core::text;
use sealpoint_setup::environment::{inherited, located_in};
use sealpoint_shim::proxy::PassedPort;

use super::http::{self, HttpFlags, HttpRemovals};
use crate::{Done, Failure};

#[derive(clap::Args, Default, PartialEq)]
pub struct McpFlags {
    /// Log in to a remote server with OAuth
    #[arg(long, conflicts_with = "auth")]
    oauth: bool,
    /// Give a local server the secret SECRET in the variable VAR
    #[arg(long, value_name = "VAR=SECRET")]
    env: Vec<String>,
    /// Give a local server a variable that is no secret
    #[arg(long, value_name = "VAR=VALUE")]
    plain_env: Vec<String>,
    /// Run a local server in DIR, or with `project` in the folder of the agent that calls it
    #[arg(long, value_name = "DIR|project")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    confinement: SandboxFlags,
    /// The command that starts a local server
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

#[derive(clap::Args, Default, PartialEq)]
struct SandboxFlags {
    /// Confine a local server: it writes only to its folder, and has no network
    #[arg(long)]
    sandbox: bool,
    /// Let a confined server run unconfined again
    #[arg(long, conflicts_with = "sandbox")]
    no_sandbox: bool,
    /// Let a confined server read this path (repeatable)
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let a confined server write to this path (repeatable)
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let a confined server reach this host through its proxy (repeatable)
    #[arg(long, value_name = "HOST")]
    pass_host: Vec<String>,
    /// Let a confined server reach this TCP port, at the same port of its loopback (repeatable)
    #[arg(long, value_name = "[HOST:]PORT")]
    pass_port: Vec<String>,
}

impl SandboxFlags {
    /// Replaces each list that a flag names.
    fn apply(self, sandbox: &mut Option<Confinement>) -> Done {
        sandbox.take_if(|_| self.no_sandbox);
        if self.sandbox {
            sandbox.get_or_insert_default();
        }
        for port in &self.pass_port {
            port.parse::<PassedPort>()?;
        }
        let whole = |paths: &[PathBuf]| -> Done<Vec<String>> {
            paths.iter().map(|path| whole_path(path)).collect()
        };
        let given = [whole(&self.read)?, whole(&self.write)?, self.pass_host, self.pass_port];
        let Some(Confinement { read, write, pass_host, pass_port }) = sandbox else {
            let needs = || usage!("--read, --write, --pass-host and --pass-port need --sandbox");
            return given.iter().all(Vec::is_empty).then_some(()).ok_or_else(needs);
        };
        for (list, given) in [read, write, pass_host, pass_port].into_iter().zip(given) {
            if !given.is_empty() {
                *list = given;
            }
        }
        Ok(())
    }
}

/// Links are kept, so that the sandbox can refuse one that an earlier sandbox may have made.
fn whole_path(path: &Path) -> Done<String> {
    let shown = text::quoted(&path.to_string_lossy());
    let whole = path.metadata().and_then(|_| std::path::absolute(path));
    let whole =
        whole.map_err(|why| usage!("{shown} can't be used: {why}; name a path that exists"))?;
    whole.to_str().map(str::to_owned).ok_or_else(|| usage!("{shown} is not UTF-8; rename it"))
}

impl McpFlags {
    pub fn target(self, http: HttpFlags) -> Done<McpTarget> {
        let server = match (self.command.is_empty(), http.urls.is_empty()) {
            (true, false) => {
                Server::Remote(RemoteServer { http: Default::default(), suffix: String::new() })
            }
            (false, true) => {
                let (command, folder, secret_env) = (Vec::new(), None, BTreeMap::new());
                Server::Local(LocalServer {
                    command,
                    folder,
                    plain_env: inherited(),
                    secret_env,
                    sandbox: None,
                })
            }
            _ => return Err(usage!("give either --url URL or, last of all, -- COMMAND")),
        };
        let mut target = McpTarget { server, tools: Vec::new() };
        self.apply(http, HttpRemovals::default(), &mut target).map(|()| target)
    }

    /// Replaces each part of `target` that a flag names.
    pub fn apply(
        mut self,
        mut http: HttpFlags,
        removals: HttpRemovals,
        target: &mut McpTarget,
    ) -> Done {
        if std::mem::take(&mut self.oauth) {
            http.auth = Some(Scheme::Login.to_string());
        }
        match &mut target.server {
            Server::Remote(_) if self != Self::default() => Err(usage!(
                "a remote server takes --secret or --oauth, and no variable, folder, sandbox or command"
            )),
            Server::Remote(remote) => {
                if let Some(url) = http.urls.first_mut() {
                    let base = url.split('?').next().unwrap_or_default().trim_end_matches('/');
                    remote.suffix = url.split_off(base.len());
                }
                removals.apply(&mut remote.http)?;
                http.apply(&mut remote.http)
            }
            Server::Local(_)
                if (&http, &removals) != (&Default::default(), &Default::default()) =>
            {
                Err(usage!("a local server takes its secrets as --env VAR=SECRET"))
            }
            Server::Local(local) => self.apply_locally(local),
        }
    }

    fn apply_locally(self, local: &mut LocalServer) -> Done {
        let wrong = || usage!("write --env as VAR=SECRET, with a secret's name and not its value");
        for pair in &self.plain_env {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| usage!("write --plain-env as VAR=VALUE"))?;
            local.secret_env.remove(name);
            local.plain_env.insert(name.into(), value.into());
        }
        for pair in &self.env {
            let (name, secret) = pair.split_once('=').ok_or_else(wrong)?;
            local.plain_env.remove(name);
            local.secret_env.insert(name.into(), SecretName::read_quietly(secret)?);
        }
        if let Some((program, arguments)) = self.command.split_first() {
            let folder = sealpoint_setup::client::here()?;
            // A server that follows the project goes on doing so with another command.
            if local.folder.is_some() || local.command.is_empty() {
                local.folder = Some(folder.to_string_lossy().into_owned());
            }
            local.command =
                [located(program, &folder)?].into_iter().chain(arguments.iter().cloned()).collect();
        }
        match &self.folder {
            Some(folder) if folder.as_os_str() == PROJECT => local.folder = None,
            Some(folder) if folder.is_dir() => local.folder = Some(whole_path(folder)?),
            Some(other) => {
                let shown = text::quoted(&other.to_string_lossy());
                return Err(usage!(
                    "there is no folder {shown}; give --folder one, or `{PROJECT}`"
                ));
            }
            None => {}
        }
        self.confinement.apply(&mut local.sandbox)
    }
}

/// The program's path as of now, since the daemon has another `PATH` and folder.
fn located(program: &str, folder: &Path) -> Done<String> {
    located_in(program, &std::env::var_os("PATH").unwrap_or_default(), folder).ok_or_else(|| {
        let shown = text::quoted(program);
        Failure::usage(if program.contains('/') && folder.join(program).is_file() {
            format!("{shown} is not executable; `chmod +x` it, or put its interpreter before it")
        } else {
            format!("there is no program {shown}; install it, or give its path")
        })
    })
}

/// What `show` prints: each flag with its value.
pub fn lines(target: &McpTarget) -> Vec<(&'static str, String)> {
    let mut lines = match &target.server {
        Server::Remote(remote) => http::lines(&remote.http),
        Server::Local(local) => {
            let secrets = local.secret_env.iter().map(|(var, it)| ("env", format!("{var}={it}")));
            let plain =
                local.plain_env.iter().map(|(var, it)| ("plain-env", format!("{var}={it}")));
            let start = [
                ("command", local.command.join(" ")),
                ("folder", local.folder.as_deref().unwrap_or(PROJECT).to_owned()),
            ];
            let confined = local.sandbox.iter().map(|_| ("sandbox", "yes".to_owned()));
            let granted = local.sandbox.iter().flat_map(Confinement::flags);
            let granted = granted.map(|(flag, value)| (flag, value.clone()));
            start.into_iter().chain(confined).chain(granted).chain(secrets).chain(plain).collect()
        }
    };
    lines.extend(target.tools.iter().map(|pin| match pin.own_name() {
        own if own == pin.name => ("tool", own.to_owned()),
        own => ("tool", format!("{own} (as {})", pin.name)),
    }));
    lines
}

//! Looks a host up in the owner's `~/.ssh/config` for a sandbox, which can't read that folder.
//!
//! The name comes from the sandbox, and `ssh -G` runs outside it. So it may run no command and ask no
//! name server. The sandbox learns only whether an action has the host.

use std::env;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::Place;

/// The owner's `PATH` may have folders that the sandbox can write to.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";
/// `ssh` fails if a variable that its config names is not set.
const VARIABLES: [&str; 5] =
    ["HOME", "SSH_AUTH_SOCK", "USER", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"];
const NO_LOOKUPS: [&str; 2] = ["-oCanonicalizeHostname=no", "-oCanonicalizePermittedCNAMEs=none"];

pub fn resolve(place: Place, is_for_git: bool) -> Place {
    let config = is_for_git.then(config_of_git).flatten();
    let printed = print(&place, config).unwrap_or_default();
    place.resolved(&printed)
}

fn print(Place { user, host, port }: &Place, config: Option<PathBuf>) -> Option<Vec<u8>> {
    if !user.iter().chain(port).chain([host]).all(|word| is_plain(word)) {
        return None;
    }
    let mut ssh = system("ssh");
    // `Match exec` runs its command with this shell, and so never matches.
    ssh.env("SHELL", "/bin/false").arg("-G").args(NO_LOOKUPS);
    if let Some(config) = config {
        ssh.arg("-F").arg(config);
    }
    ssh.args(user.iter().flat_map(|user| ["-l", user]));
    ssh.args(port.iter().flat_map(|port| ["-p", port])).args(["--", host]);
    output(ssh)
}

/// The file that the owner's own command for git names with `-F`. That command is never run here, and
/// no repository is asked for it.
fn config_of_git() -> Option<PathBuf> {
    let command = env::var("GIT_SSH_COMMAND").ok().or_else(|| {
        let mut git = system("git");
        git.env("GIT_DIR", "/dev/null").args(["config", "core.sshCommand"]);
        String::from_utf8(output(git)?).ok()
    })?;
    let mut words = shlex::split(&command)?.into_iter().skip_while(|word| !word.starts_with("-F"));
    let attached = words.next()?.strip_prefix("-F").filter(|it| !it.is_empty()).map(str::to_owned);
    let file = attached.or_else(|| words.next())?;
    match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| file.strip_prefix(home)) {
        Some(rest) => Some(env::home_dir()?.join(rest)),
        None => Some(file.into()),
    }
}

fn system(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| VARIABLES.iter().any(|it| name == it)));
    command.env("PATH", SYSTEM_PATH).current_dir("/");
    command
}

fn output(mut command: Command) -> Option<Vec<u8>> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut printed = Vec::new();
    let read = child.stdout.take()?.read_to_end(&mut printed);
    // The run's main thread reaps every child, and may have been first.
    let _ = child.wait();
    read.ok().map(|_| printed)
}

fn is_plain(word: &str) -> bool {
    let is_usual = |c: char| c.is_ascii_alphanumeric() || "+-.:@_".contains(c);
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && word.chars().all(is_usual)
}

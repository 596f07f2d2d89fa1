//! Looks a host up in the owner's `~/.ssh/config` for a sandbox, which can't read that folder.
//!
//! The name comes from the sandbox, and `ssh -G` runs outside it. So it may run no command and ask no
//! name server. The sandbox learns only whether an action has the host.

use std::io::Read;
use std::process::{Command, Stdio};

use super::Place;

/// The owner's `PATH` may have folders that the sandbox can write to.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";
/// `ssh` fails if a variable that its config names is not set.
const VARIABLES: [&str; 4] = ["HOME", "SSH_AUTH_SOCK", "USER", "XDG_RUNTIME_DIR"];
const NO_LOOKUPS: [&str; 2] = ["-oCanonicalizeHostname=no", "-oCanonicalizePermittedCNAMEs=none"];

pub fn resolve(place: Place) -> Place {
    let printed = print(&place).unwrap_or_default();
    place.resolved(&printed)
}

fn print(Place { user, host, port }: &Place) -> Option<Vec<u8>> {
    if !user.iter().chain(port).chain([host]).all(|word| is_plain(word)) {
        return None;
    }
    let mut ssh = Command::new("ssh");
    ssh.env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| VARIABLES.iter().any(|it| name == it)));
    // `Match exec` runs its command with this shell, and so never matches.
    ssh.env("SHELL", "/bin/false").env("PATH", SYSTEM_PATH).current_dir("/");
    ssh.arg("-G").args(NO_LOOKUPS);
    ssh.args(user.iter().flat_map(|user| ["-l", user]));
    ssh.args(port.iter().flat_map(|port| ["-p", port])).args(["--", host]);
    let mut child =
        ssh.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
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

//! Which of the owner's variables the sandbox doesn't get, and the ones that `--env` names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::stored::{self, Stored};
use crate::exit::{Done, Failure};
use crate::output;
use crate::setup::token::{self, Kind};

/// These name ways out that the sandbox doesn't have.
pub const OUTSIDE: [&str; 8] = [
    "SSH_AUTH_SOCK",
    "GPG_AGENT_INFO",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
    "TMUX",
    "DOCKER_HOST",
];
/// The shell's own, which pass whatever they look like and whatever words they share with a secret.
const SHELL: [&str; 11] =
    ["HOME", "LANG", "LOGNAME", "LSCOLORS", "OLDPWD", "PATH", "PWD", "SHELL", "TERM", "USER", "_"];

/// The variables of `--env`, each given as `NAME` or `NAME=VALUE`.
pub fn named(flags: &[OsString]) -> Done<Vec<(OsString, OsString)>> {
    let mut named = Vec::new();
    for flag in flags {
        let mut parts = flag.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| Failure::usage("--env takes NAME or NAME=VALUE"))?;
        match parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name)) {
            Some(value) => named.push((name.to_owned(), value)),
            // `--env $TOKEN` is an easy slip, so this may be a value.
            None if token::in_text(&name.to_string_lossy()) => {
                output::warn("--env names a variable that is not set; give its name, without a $");
            }
            None => output::warn(&format!("--env {}: it is not set", name.display())),
        }
    }
    Ok(named)
}

/// Credentials and stored secrets. While the vault can't say which those are, all but plain settings.
pub fn held_back(stored: &mut Stored) -> Vec<OsString> {
    let is_judged = |name: &OsString| !SHELL.iter().chain(&OUTSIDE).any(|it| name == it);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_judged(name)).collect();
    variables.sort();
    let values = variables.iter().map(|(_, value)| value.to_string_lossy().into_owned());
    let answers = stored.recognize(values.collect());
    let is_held = |at: usize, name: &str, value: &str| {
        let kind = token::kind(name, value);
        match answers.as_ref().and_then(|answers| answers.get(at)) {
            Some(true) => stored::is_worth_holding(name, value),
            Some(false) => kind == Kind::Credential,
            None => kind != Kind::Setting,
        }
    };
    let held = variables.into_iter().enumerate().filter(|(at, (name, value))| {
        is_held(*at, &name.to_string_lossy(), &value.to_string_lossy())
    });
    held.map(|(_, (name, _))| name).collect()
}

/// Git refuses to run if one of the numbered values that it was promised is missing.
pub fn must_exist(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"GIT_CONFIG_VALUE_")
}

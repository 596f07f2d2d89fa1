//! Which of the owner's variables the sandbox doesn't get.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use sealpoint_core::redact;
use sealpoint_core::token::Kind;

use crate::{Recognize, TOKENS};

/// These point to sockets and services that the sandbox can't reach.
const OUTSIDE: [&str; 8] = [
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

/// Credentials and stored secrets. While the vault can't say which those are, all but plain settings.
pub fn held_back(recognize: &mut Recognize) -> Vec<OsString> {
    let is_judged = |name: &OsString| !SHELL.iter().chain(&OUTSIDE).any(|it| name == it);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_judged(name)).collect();
    variables.sort();
    let values = variables.iter().map(|(_, value)| value.to_string_lossy().into_owned());
    let mut answers = recognize(values.collect()).into_iter().flatten();
    variables.retain(|(name, value)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        match answers.next() {
            Some(true) => is_worth_holding(&name, &value),
            Some(false) => TOKENS.kind(&name, &value) == Kind::Credential,
            None => TOKENS.is_token(&name, &value),
        }
    });
    variables.into_iter().map(|(name, _)| name).collect()
}

/// Importing a whole `.env` also stores `PORT=3000`, which tells nobody anything.
pub fn is_worth_holding(name: &str, value: &str) -> bool {
    redact::is_redacted(value.as_bytes()) || TOKENS.is_token(name, value)
}

/// Takes `held` and [`OUTSIDE`] from the environment of `command`, and points it at the private /tmp.
pub fn confine(command: &mut Command, held: &[OsString]) {
    for name in held.iter().chain(&OUTSIDE.map(OsString::from)) {
        // Git refuses to run if one of the values that `GIT_CONFIG_COUNT` counts is missing.
        if name.as_bytes().starts_with(b"GIT_CONFIG_VALUE_") {
            command.env(name, "");
        } else {
            command.env_remove(name);
        }
    }
    command.envs([(sealpoint_os::sandbox::INSIDE_VARIABLE, "1"), ("TMPDIR", "/tmp")]);
}

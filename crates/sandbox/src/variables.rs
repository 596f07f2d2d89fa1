//! Which of the owner's variables the sandbox doesn't get.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use sealpoint_core::token::Kind;

use crate::TOKENS;
use crate::stored::{self, Stored};

/// These name ways out that the sandbox doesn't have.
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
pub fn held_back(stored: &mut Stored) -> Vec<OsString> {
    let is_judged = |name: &OsString| !SHELL.iter().chain(&OUTSIDE).any(|it| name == it);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_judged(name)).collect();
    variables.sort();
    let values = variables.iter().map(|(_, value)| value.to_string_lossy().into_owned());
    let answers = stored.recognize(values.collect());
    let is_held = |at: usize, name: &str, value: &str| {
        let kind = TOKENS.kind(name, value);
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

/// Takes `held` and the ways out from the environment of `command`, and points its caches at /tmp.
pub fn confine(command: &mut Command, held: &[OsString]) {
    for name in held.iter().chain(&OUTSIDE.map(OsString::from)) {
        // Git refuses to run if one of the values that `GIT_CONFIG_COUNT` counts is missing.
        if name.as_bytes().starts_with(b"GIT_CONFIG_VALUE_") {
            command.env(name, "");
        } else {
            command.env_remove(name);
        }
    }
    command.envs([
        ("TMPDIR", "/tmp"),
        ("XDG_CACHE_HOME", "/tmp/.cache"),
        ("npm_config_cache", "/tmp/.cache/npm"),
    ]);
}

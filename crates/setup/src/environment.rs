//! What a local MCP server takes over from the shell in which it is added: the machine's settings,
//! and no credential but a proxy's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::limits::ACTION_TEXT_BYTES;
use sealpoint_core::mcp::Server;
use sealpoint_core::name::SecretName;
use sealpoint_core::secret::{SecretValue, Secrets};

use crate::TOKENS;

/// How many variables are taken over, which leaves an action room for its own.
const INHERITED_VARIABLES: usize = 160;
/// Settings whatever their values look like. In these lists, `*` ends a prefix.
const MACHINE: &str = "PATH HOME LANG LANGUAGE LC_* TMPDIR TZ USER LOGNAME SHELL HOSTNAME XDG_* \
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS NO_PROXY no_proxy \
    NODE_EXTRA_CA_CERTS SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE";
/// These describe one shell or terminal, or lead to the user's keys.
const SESSION: &str = "_ PWD OLDPWD SHLVL COLUMNS LINES TERM TERM_* COLORTERM LS_COLORS PS1 PS2 \
    PROMPT_COMMAND TMUX TMUX_PANE STY WINDOWID XDG_SESSION_ID XDG_ACTIVATION_TOKEN VSCODE_* \
    INVOCATION_ID JOURNAL_STREAM SP_* SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT SSH_CONNECTION SSH_TTY \
    SSH_ASKPASS GIT_ASKPASS GPG_AGENT_INFO GPG_TTY GNOME_KEYRING_CONTROL KRB5CCNAME";

fn is_in(list: &str, name: &str) -> bool {
    let names = |it: &str| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
    list.split(' ').any(names)
}

pub(crate) fn is_proxy(name: &str) -> bool {
    name.to_ascii_uppercase().ends_with("_PROXY") && !is_in(MACHINE, name)
}

/// Whether a variable of this name says something of the machine, and not of one server.
pub(crate) fn is_of_machine(name: &str) -> bool {
    is_in(MACHINE, name) || is_proxy(name)
}

fn variables() -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os();
    let all = all.filter_map(|(name, it)| Some((name.into_string().ok()?, it.into_string().ok()?)));
    all.filter(|(name, _)| {
        let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        is_plain && !name.is_empty() && !is_in(SESSION, name)
    })
}

fn is_proxy_login(name: &str, value: &str) -> bool {
    is_proxy(name) && value.contains('@')
}

/// None of it is secret.
pub fn inherited() -> BTreeMap<String, String> {
    let is_setting = |(name, value): &(String, String)| {
        is_in(MACHINE, name)
            || (value.len() <= ACTION_TEXT_BYTES
                && !is_proxy_login(name, value)
                && !TOKENS.is_token(name, value))
    };
    let mut settings: Vec<_> = variables().filter(is_setting).collect();
    settings.sort_by_key(|(name, _)| (!is_of_machine(name), name.clone()));
    settings.into_iter().take(INHERITED_VARIABLES).collect()
}

/// The proxies' URLs that hold a password. A server gets them as secrets.
pub(crate) fn proxy_logins() -> BTreeMap<String, String> {
    variables().filter(|(name, value)| is_proxy_login(name, value)).collect()
}

/// The names of the variables that may be credentials, which no server gets.
pub fn withheld() -> Vec<String> {
    let (settings, logins) = (inherited(), proxy_logins());
    let names = variables().map(|(name, _)| name);
    names.filter(|name| !settings.contains_key(name) && !logins.contains_key(name)).collect()
}

/// Gives a local server the proxies that have a password, unless it sets those variables itself.
/// Returns the secrets that the action then needs.
pub fn give_proxy_logins(action: &mut Action) -> Secrets {
    let mut secrets = Secrets::new();
    let Target::Mcp(target) = &mut action.target else { return secrets };
    let Server::Local(local) = &mut target.server else { return secrets };
    for (variable, url) in proxy_logins() {
        let is_set =
            local.plain_env.contains_key(&variable) || local.secret_env.contains_key(&variable);
        if let (false, Ok(name)) =
            (is_set, format!("{}.{variable}", action.name).parse::<SecretName>())
        {
            secrets.insert(name.clone(), SecretValue::new(url.into()));
            local.secret_env.insert(variable, name);
        }
    }
    secrets
}

/// The program that a shell in `folder` would run, with `path` as its `PATH`.
pub fn located_in(program: &str, path: &OsStr, folder: &Path) -> Option<String> {
    let found = which::which_in(program, Some(path), folder).ok()?;
    Some(std::path::absolute(found).ok()?.to_string_lossy().into_owned())
}

//! The flags that define an SSH action, and the pinning of its host key.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use sealpoint_actions::ssh::key::HostKey;
use sealpoint_core::action::{Action, Actions};
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::ssh::config::Resolved;
use sealpoint_core::ssh::{Destination, SshTarget, jump};
use sealpoint_core::text;
use sealpoint_os::terminal;

use crate::{Done, prompt};

#[derive(clap::Args, Default, PartialEq)]
pub struct SshFlags {
    /// USER@HOST[:PORT], or an alias from ~/.ssh/config, which is resolved now
    #[arg(long, value_name = "DESTINATION")]
    to: Option<String>,
    /// The server's key. Without it, you are shown the one that the server has
    #[arg(long, value_name = "'TYPE BASE64'")]
    host_key: Option<String>,
    /// Reach the host through that of another SSH action
    #[arg(long, value_name = "ACTION")]
    via: Option<ActionName>,
    /// Read the private key's own passphrase from a file and not from the terminal
    #[arg(long, value_name = "FILE")]
    pub key_passphrase_file: Option<PathBuf>,
}

impl SshFlags {
    /// A new target, or `old` with what the flags name replaced.
    pub fn target(&self, secret: Option<SecretName>, old: Option<&SshTarget>) -> Done<SshTarget> {
        let missing = |flag: &str| usage!("an SSH action needs {flag}");
        let via = self.via.clone().or(old.and_then(|old| old.via.clone()));
        let to = match &self.to {
            Some(to) if to.contains('@') => to.parse()?,
            Some(alias) => resolve(alias, via.is_some())?,
            None => old.ok_or_else(|| missing("--to"))?.to.clone(),
        };
        let secret =
            secret.or(old.map(|old| old.secret.clone())).ok_or_else(|| missing("--secret"))?;
        let host_key = match (&self.host_key, old.filter(|old| old.to.origin == to.origin)) {
            (Some(given), _) => HostKey::parse(given)?.line(),
            (None, Some(old)) => old.host_key.clone(),
            (None, None) => confirmed(&to, via.as_ref())?.line(),
        };
        let allows_all = old.is_some_and(|old| old.allows_all);
        Ok(SshTarget { to, secret, host_key, via, proxy_command: None, allows_all })
    }
}

fn resolve(alias: &str, has_via: bool) -> Done<Destination> {
    let quoted = text::quoted(alias);
    let failed = |why: &str| usage!("--to {quoted} {why}");
    if alias.starts_with('-') || alias.contains([':', ' ']) {
        return Err(failed("must read USER@HOST[:PORT], or be an alias from ~/.ssh/config"));
    }
    let mut ssh = Command::new("ssh");
    if let Some(config) =
        std::env::home_dir().map(|home| home.join(".ssh/config")).filter(|c| c.is_file())
    {
        ssh.arg("-F").arg(config);
    }
    let asked = ssh.args(["-G", "--", alias]).stdin(Stdio::null()).output();
    let asked = asked
        .map_err(|_| failed("is an alias, and `ssh` is not there to resolve it; give USER@HOST"))?;
    let resolved = Resolved::read(&asked.stdout);
    let value = |option| resolved.get(option);
    let (Some(user), Some(host), Some(port)) = (value("user"), value("hostname"), value("port"))
    else {
        let why = String::from_utf8_lossy(&asked.stderr);
        return Err(failed(&format!("could not be resolved: {}", text::clip(why.trim(), 300))));
    };
    if !has_via
        && [value("proxyjump"), value("proxycommand")].iter().flatten().any(|hop| *hop != "none")
    {
        return Err(failed(
            "goes through a jump host; add that as an action and name it with --via",
        ));
    }
    Ok(Destination::of(user, host, port)?)
}

/// Shows the owner the host's key, says whether `known_hosts` agrees, and asks to pin it.
fn confirmed(to: &Destination, via: Option<&ActionName>) -> Done<HostKey> {
    let known = HostKey::known(&to.host(), to.origin.port);
    let (key, source) = match (via, known.first()) {
        (None, _) => {
            let shown = sealpoint_actions::ssh::scan(to, &known)?;
            let agreement = match (known.contains(&shown), known.is_empty()) {
                (true, _) => "Your known_hosts agrees.",
                (false, true) => "Your known_hosts has no key for this host.",
                (false, false) => "WARNING: your known_hosts has a DIFFERENT key for this host.",
            };
            (shown, agreement)
        }
        // Asking through the jump host would use its secret, which is for calls alone.
        (Some(_), Some(known)) => (known.clone(), "It comes from your known_hosts."),
        (Some(via), None) => {
            return Err(usage!(
                "{to} lies behind {via} and is not in your known_hosts; give --host-key, which \
                 `ssh-keyscan -p {} {}` prints on {via}",
                to.origin.port,
                to.host()
            ));
        }
    };
    let facts = text::line(&format!("The host key of {to} is {}. {source}", key.fingerprint()));
    if !terminal::available() {
        return Err(usage!("{facts} To pin it, give --host-key '{}'", key.line()));
    }
    if !prompt::agreed(&format!("{facts}\nPin this key?")) {
        return Err(refused!("the host key was not confirmed, so nothing was changed"));
    }
    Ok(key)
}

/// A sentence to add where storing `new` closes its jump host.
pub fn closed_jump(actions: &Actions, new: &Action) -> String {
    let closed = actions.values().find(|host| jump::closes(new, host));
    closed.map_or_else(String::new, |host| {
        format!(
            " {0} now serves as a jump host and allows no command; `sp action edit {0} --allow RULE` allows some.",
            host.name
        )
    })
}

/// What `show` prints: each flag with its value.
pub fn lines(target: &SshTarget) -> Vec<(&'static str, String)> {
    let SshTarget { to, secret, host_key, via, proxy_command: _, allows_all: _ } = target;
    let mut lines = vec![
        ("to", to.to_string()),
        ("secret", secret.to_string()),
        ("host-key", host_key.clone()),
    ];
    lines.extend(HostKey::parse(host_key).map(|key| ("fingerprint", key.fingerprint())));
    lines.extend(via.iter().map(|via| ("via", via.to_string())));
    lines
}

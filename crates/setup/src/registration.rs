//! Sealpoint's own entry in a client's config.

use std::env;
use std::path::{Path, PathBuf};

use sealpoint_core::name::ProfileName;
use sealpoint_core::op::OpError;
use sealpoint_store::Home;
use serde_json::{Value, json};

use crate::ENTRY;
use crate::client::{Client, Scope};
use crate::config::Config;

/// The flags that say where `sp mcp` takes its calls. A new entry has no earlier one of them.
const GATEWAY_FLAGS: [&str; 4] = ["--home", "--server", "--server-ca", "--token-file"];

/// Where the entry's calls go. All paths are whole.
pub enum Gateway {
    Home(Home),
    Server { url: String, ca: Option<PathBuf>, token_file: PathBuf },
}

impl Gateway {
    fn flags(&self, client: Client) -> Result<Vec<String>, OpError> {
        let flag =
            |name: &str, path: &Path| spelled(client, path).map(|it| vec![name.to_owned(), it]);
        match self {
            Self::Home(home) => flag("--home", home.dir()),
            Self::Server { url, ca, token_file } => {
                let ca = ca.as_deref().map(|ca| flag("--server-ca", ca)).transpose()?;
                let server = vec!["--server".to_owned(), url.clone()];
                Ok([server, ca.unwrap_or_default(), flag("--token-file", token_file)?].concat())
            }
        }
    }
}

/// A config with the entry in it, not yet saved.
pub struct Registration {
    pub config: Config,
}

impl Registration {
    /// Each of VS Code's files has readers of its own, so each gets the entry. The main one is first.
    pub fn prepare_all(
        gateway: &Gateway,
        mut configs: Vec<Config>,
        profile: Option<&ProfileName>,
    ) -> Result<(Self, Vec<Self>), OpError> {
        let has_readers = configs.first().is_some_and(|first| first.client == Client::Vscode);
        let others = configs.split_off(if has_readers { 1 } else { configs.len() });
        let others = others.into_iter().map(|one| Self::prepare(gateway, vec![one], profile));
        Ok((Self::prepare(gateway, configs, profile)?, others.collect::<Result<_, _>>()?))
    }

    /// Brings an entry that exists up to date, and keeps what the user has added to it.
    pub fn prepare(
        gateway: &Gateway,
        configs: Vec<Config>,
        profile: Option<&ProfileName>,
    ) -> Result<Self, OpError> {
        let place = configs.iter().position(|config| config.own().is_some()).unwrap_or_default();
        let config = configs.into_iter().nth(place);
        let mut config = config.ok_or_else(|| OpError::invalid("there is no config"))?;
        let (client, own) = (config.client, config.own());
        if own.as_ref().is_some_and(|own| !own.is_sealpoint()) {
            return Err(name_taken(&config));
        }
        // Clients pass on little of their environment, so nothing may depend on PATH or XDG_*.
        let (program, flags) = (spelled(client, &program()?)?, gateway.flags(client)?);
        let old = own.as_ref().and_then(|own| own.words().ok()).unwrap_or_default();
        let launch =
            client.launch(&program, &arguments(old.get(1..).unwrap_or_default(), flags, profile));
        let (mut defaults, place) = (client.defaults(), config.own_place());
        if config.is_portable() && !config.path.ends_with(".mcp.json") {
            defaults.push(("tools", json!(["*"])));
        }
        // opencode 2 has a timeout for each purpose.
        if config.is_nested() && place == config.place_for(ENTRY) {
            for (_, timeout) in defaults.iter_mut().filter(|(field, _)| *field == "timeout") {
                *timeout = json!({"execution": timeout.take()});
            }
        }
        let defaults = defaults.into_iter();
        match own {
            None => config.set(&place, &launch.into_iter().chain(defaults).collect())?,
            Some(own) => {
                let missing = defaults.filter(|(field, _)| own.entry.get(field).is_none());
                for (field, value) in launch.into_iter().chain(missing) {
                    config.set(&[&place[..], &[field.into()]].concat(), &value)?;
                }
            }
        }
        Ok(Self { config })
    }

    pub fn json(&self, changed: bool) -> Value {
        let (client, file) = (self.config.client.name(), self.config.path.to_string_lossy());
        json!({"ok": true, "client": client, "file": file, "changed": changed})
    }

    /// What to tell the owner once it is saved.
    pub fn report(&self, gateway: &Gateway, changed: bool) -> Vec<String> {
        let (title, file) = (self.config.client.title(), self.config.path.display());
        let mut lines = vec![match changed {
            true => format!("Registered Sealpoint in {file}. Restart {title} to use it."),
            false => format!("Sealpoint is already registered in {file}; nothing changed."),
        }];
        if self.config.own().is_some_and(|own| own.off) {
            lines.push(format!("That file switches {ENTRY} off, so {title} won't start it."));
        }
        if changed && self.config.scope == Scope::Project {
            lines
                .push("The entry names paths on this machine, so it won't work for others.".into());
        }
        if matches!(gateway, Gateway::Home(home) if !home.has_vault()) {
            lines.push("There is no vault yet; `sp up` creates and opens one.".into());
        }
        lines
    }
}

pub fn name_taken(config: &Config) -> OpError {
    let file = config.path.display();
    OpError::refused(format!(
        "the server named {ENTRY} in {file} does not start `sp mcp`; rename or remove it there"
    ))
}

/// `old` with the gateway's `flags` in it, and this profile if one is given.
fn arguments(old: &[String], flags: Vec<String>, profile: Option<&ProfileName>) -> Vec<String> {
    let mut kept = [vec!["mcp".to_owned()], flags].concat();
    // A server takes the place of a socket too.
    let is_remote = kept.iter().any(|word| word == "--server");
    let is_replaced =
        |flag: &str| GATEWAY_FLAGS.contains(&flag) || (is_remote && flag == "--socket");
    let mut old = old.iter();
    while let Some(word) = old.next() {
        match word.as_str() {
            flag if is_replaced(flag) => drop(old.next()),
            "--profile" if profile.is_some() => drop(old.next()),
            "mcp" if kept.last().is_none_or(|last| last != "--action" && last != "--profile") => {}
            _ if profile.is_some() && word.starts_with("--profile=") => {}
            _ if word.split_once('=').is_some_and(|(flag, _)| is_replaced(flag)) => {}
            _ => kept.push(word.clone()),
        }
    }
    kept.extend(profile.into_iter().flat_map(|name| ["--profile".to_owned(), name.to_string()]));
    kept
}

/// This binary, by its name on `PATH` if it has one: a package manager's link outlasts an upgrade.
pub(crate) fn program() -> Result<PathBuf, OpError> {
    let own = env::current_exe()
        .map_err(|why| OpError::invalid(format!("can't tell where this program is: {why}")))?;
    let mut links = which::which_all_global("sp").into_iter().flatten();
    let leads_here = |link: &PathBuf| link.canonicalize().is_ok_and(|real| real == own);
    Ok(links.find(|link| link.is_absolute() && leads_here(link)).unwrap_or(own))
}

fn spelled(client: Client, path: &Path) -> Result<String, OpError> {
    path.to_str().filter(|text| !client.expands(text)).map(str::to_owned).ok_or_else(|| {
        OpError::invalid(format!(
            "{} would misread the path {}; use one in UTF-8 with nothing like a variable in it",
            client.title(),
            path.display()
        ))
    })
}

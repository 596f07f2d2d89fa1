//! Sealpoint's own entry in a client's config.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::ENTRY;
use super::client::{Client, Scope};
use super::config::Config;
use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::output;

/// A config with the entry in it, not yet saved.
pub struct Registration {
    pub config: Config,
}

impl Registration {
    /// Brings an entry that exists up to date, and keeps what the user has added to it.
    pub fn prepare(cx: &Context, configs: &[Config]) -> Done<Self> {
        let config = configs.iter().find(|config| config.own().is_some()).or(configs.first());
        let mut config = config.ok_or_else(|| Failure::usage("there is no config"))?.clone();
        let (client, own) = (config.client, config.own());
        if own.as_ref().is_some_and(|own| !own.is_sealpoint()) {
            return Err(name_taken(&config));
        }
        // Clients pass on little of their environment, so nothing may depend on PATH or XDG_*.
        let (program, home) = (spelled(client, &program()?)?, spelled(client, cx.home.dir())?);
        let old = own.as_ref().and_then(|own| own.words().ok()).unwrap_or_default();
        let launch = client.launch(&program, &arguments(old.get(1..).unwrap_or_default(), home));
        let defaults = client.defaults().into_iter();
        let mut place = vec![client.key().to_owned(), ENTRY.to_owned()];
        match own {
            None => config.set(&place, &launch.into_iter().chain(defaults).collect())?,
            Some(own) => {
                let missing = defaults.filter(|(field, _)| own.entry.get(field).is_none());
                for (field, value) in launch.into_iter().chain(missing) {
                    place.push(field.into());
                    config.set(&place, &value)?;
                    place.pop();
                }
            }
        }
        Ok(Self { config })
    }

    /// Returns whether the file changed.
    pub fn save(&self) -> Done<bool> {
        Ok(self.config.save()?)
    }

    pub fn json(&self, changed: bool) -> Value {
        let (client, file) = (self.config.client.name(), self.config.path.to_string_lossy());
        json!({"ok": true, "client": client, "file": file, "changed": changed})
    }

    pub fn report(&self, cx: &Context, changed: bool) {
        let (title, file) = (self.config.client.title(), self.config.path.display());
        output::line(match changed {
            true => format!("Registered Sealpoint in {file}. Restart {title} to use it."),
            false => format!("Sealpoint is already registered in {file}; nothing changed."),
        });
        if self.config.own().is_some_and(|own| own.off) {
            output::line(format!("That file switches {ENTRY} off, so {title} won't start it."));
        }
        if changed && self.config.scope == Scope::Project {
            output::line("The entry names paths on this machine, so it won't work for others.");
        }
        if !cx.home.has_vault() {
            output::line("There is no vault yet; `sp up` creates and opens one.");
        }
    }
}

pub fn name_taken(config: &Config) -> Failure {
    Failure::refused(format!(
        "the server named {ENTRY} in {} does not start `sp mcp`; rename or remove it there",
        config.path.display()
    ))
}

/// `old` with this home in it.
fn arguments(old: &[String], home: String) -> Vec<String> {
    let mut kept = vec!["mcp".to_owned(), "--home".to_owned(), home];
    let mut old = old.iter();
    while let Some(word) = old.next() {
        match word.as_str() {
            "--home" => drop(old.next()),
            "mcp" if kept.last().is_none_or(|last| last != "--action") => {}
            _ if word.starts_with("--home=") => {}
            _ => kept.push(word.clone()),
        }
    }
    kept
}

/// This binary, by its name on `PATH` if it has one: a package manager's link outlasts an upgrade.
fn program() -> Done<PathBuf> {
    let own = env::current_exe()
        .map_err(|why| Failure::usage(format!("can't tell where this program is: {why}")))?;
    let mut links = which::which_all_global("sp").into_iter().flatten();
    let leads_here = |link: &PathBuf| link.canonicalize().is_ok_and(|real| real == own);
    Ok(links.find(|link| link.is_absolute() && leads_here(link)).unwrap_or(own))
}

fn spelled(client: Client, path: &Path) -> Done<String> {
    path.to_str().filter(|text| !client.expands(text)).map(str::to_owned).ok_or_else(|| {
        Failure::usage(format!(
            "{} would misread the path {}; use one in UTF-8 with nothing like a variable in it",
            client.title(),
            path.display()
        ))
    })
}

//! What `sp agent` gives a coding agent: flags for `sp run --sandbox`, and a state folder of its own.
//!
//! The agent's real state folder holds hooks and commands that the client runs outside, and other
//! programs' tokens. So the sandbox gets another in its place, which no client outside ever reads.

mod recipes;
mod settings;
mod state;

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sealpoint_core::http::base::Origin;
use sealpoint_core::op::OpError;
use sealpoint_core::text;
use sealpoint_store::Home;
use serde_json::Value;

pub use self::recipes::Agent;
use self::recipes::{File, Folder, Recipe, Role};
use self::settings::Findings;
use self::state::State;
use crate::client::{Scope, here, user_home};
use crate::config::Config;
use crate::registration::{self, Gateway, Registration};
use crate::{file, json, toml};

pub struct Launch {
    pub sp: PathBuf,
    /// For `sp run --sandbox`.
    pub flags: Vec<OsString>,
    pub program: PathBuf,
    /// What the agent doesn't get, in sentences.
    pub notices: Vec<String>,
}

impl Launch {
    /// Brings the sandbox's state folder up to date. `given` are the values of the owner's `--env`.
    pub fn prepare(agent: Agent, home: &Home, given: &[OsString]) -> Result<Self, OpError> {
        let recipe = agent.recipe();
        let (sp, program) = (registration::program()?, program(recipe)?);
        let launch = Self { sp, flags: Vec::new(), program, notices: Vec::new() };
        let project = here()?;
        if user_home()?.canonicalize().is_ok_and(|user| user.starts_with(&project)) {
            return Err(OpError::invalid(format!(
                "the agent could read and change all your files in {}, your shell's start-up \
                 files too; start it in a project's folder",
                project.display()
            )));
        }
        let configs: Result<Vec<_>, _> = (recipe.client.files(Scope::User)?.into_iter())
            .map(|path| Config::read(recipe.client, Scope::User, path))
            .collect();
        // Also with a server: the sandbox has no such home, so the entry takes the run's socket.
        let config = Registration::prepare(&Gateway::Home(home.clone()), configs?, None)?.config;
        let mut plan = Plan { recipe, project, config, launch, found: Findings::default() };
        for folder in recipe.folders {
            plan.substitute(folder)?;
        }
        plan.guard_project();
        plan.reach_model(given);
        Ok(plan.launch)
    }

    fn flag(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.flags.extend([name.into(), value.as_ref().to_owned()]);
    }
}

struct Plan {
    recipe: &'static Recipe,
    project: PathBuf,
    /// The owner's list of servers, with Sealpoint's entry in it.
    config: Config,
    launch: Launch,
    found: Findings,
}

impl Plan {
    fn substitute(&mut self, folder: &Folder) -> Result<(), OpError> {
        let real = folder.path()?;
        let state = State::open(self.recipe.client, &self.project, folder.name)?;
        self.launch.flag("--substitute", &real);
        self.launch.flags.push(state.folder().into());
        if folder.is_announced {
            let assignment = [folder.variable.as_ref(), real.as_os_str()].join("=".as_ref());
            self.launch.flag("--env", assignment);
        }
        for path in folder.shown.iter().map(|name| real.join(name)).filter(|path| path.exists()) {
            self.launch.flag("--read", path);
        }
        for file in folder.files {
            for name in file.names_in(&real) {
                let copy = self.copy(file, &real.join(&name))?;
                state.put(&name, copy.as_deref())?;
            }
        }
        Ok(())
    }

    /// What the sandbox gets for the owner's file at `path`, if anything.
    fn copy(&mut self, file: &File, path: &Path) -> Result<Option<String>, OpError> {
        let unusable = |why: String| {
            OpError::invalid(format!("{} {why}; mend that and try again", path.display()))
        };
        let is_main = self.config.path.file_name() == path.file_name();
        let is_toml = path.extension().is_some_and(|ending| ending == "toml");
        let text = file::read(path).map_err(|why| unusable(format!("can't be read: {why}")))?;
        let mut value = match text.as_deref().map(|text| text.trim_start_matches('\u{feff}')) {
            _ if is_main => self.config.value().clone(),
            None if file.forced.is_empty() => return Ok(None),
            Some(text) if file.role == Role::Variables => {
                let copy = self.found.clean_variables(self.recipe, text);
                self.report(path);
                return Ok(Some(copy));
            }
            Some(text) if is_toml => toml::parse(text).map_err(unusable)?,
            text => json::parse(text.unwrap_or_default()).map_err(unusable)?,
        };
        let is_whole = settings::keep_only(&mut value, file.only, &self.project);
        match file.role {
            // A renewal replaces the token, so a copy would sign one side out.
            Role::SharedLogin if is_whole => {
                self.launch.flag("--write", path);
                return Ok(Some(String::new()));
            }
            Role::SharedLogin => self.launch.notices.push(format!(
                "{} holds other logins too, so the agent gets a copy of its own; once one side \
                 renews it, the other has to log in again",
                path.display()
            )),
            Role::Settings => self.found.clean(self.recipe, &mut value),
            Role::Login | Role::Variables => {}
        }
        self.report(if is_main { self.config.path.clone() } else { path.into() });
        let forced = [file.forced, if is_main { self.recipe.forced } else { "" }];
        for forced in forced.into_iter().filter(|forced| !forced.is_empty()) {
            let project = Value::from(self.project.to_string_lossy()).to_string();
            let forced = json::parse(&forced.replace("PROJECT", &project)).map_err(unusable)?;
            settings::merge(&mut value, forced);
        }
        if is_main && self.recipe.client == crate::client::Client::Opencode {
            settings::settle_opencode(&mut value);
        }
        Ok(Some(if is_toml { toml::document(&value) } else { format!("{value:#}\n") }))
    }

    fn report(&mut self, file: impl AsRef<Path>) {
        let held = std::mem::take(&mut self.found.held);
        if !held.is_empty() {
            let held = text::clip(&text::listed(held), 400);
            self.launch.notices.push(format!("held back in {}: {held}", file.as_ref().display()));
        }
    }

    /// The project's own settings, of every client, name commands that it would later run outside.
    fn guard_project(&mut self) {
        for name in recipes::PROJECT_SETTINGS {
            let path = self.project.join(name);
            if path.canonicalize().is_ok_and(|real| real == path) {
                self.launch.flag("--read", name);
            }
        }
    }

    /// Only the owner's own files and variables count: the agent can write the project's.
    fn reach_model(&mut self, given: &[OsString]) {
        let value = |name: &str| {
            let assigned = |flag: &OsString| {
                Some(flag.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned())
            };
            given.iter().rev().find_map(assigned).or_else(|| env::var(name).ok())
        };
        let Findings { mut variables, mut urls, .. } = std::mem::take(&mut self.found);
        variables.extend(self.recipe.variables.iter().map(ToString::to_string));
        for name in &variables {
            urls.extend(value(name).filter(|_| settings::names_url(name)));
            if env::var_os(name).is_some() {
                self.launch.flag("--env", name);
            }
        }
        self.recipe.set.iter().for_each(|assignment| self.launch.flag("--env", assignment));

        let vendors = self.recipe.hosts.iter().map(|host| ("--pass-host", format!("{host}:443")));
        let mut ways: BTreeSet<_> = vendors.collect();
        for url in urls.iter().filter(|url| !url.is_empty()) {
            let url = settings::variable_in(url).and_then(value).unwrap_or_else(|| url.clone());
            match Origin::split(&url) {
                Ok((origin, _)) => drop(ways.insert(way_to(&origin))),
                Err(why) => self.launch.notices.push(format!(
                    "a base URL of the model {why}, so its host is not passed; --pass-host does that"
                )),
            }
        }
        ways.into_iter().for_each(|(flag, value)| self.launch.flag(flag, value));
    }
}

/// A client may leave its proxy out for the loopback, so a model there needs the port itself.
fn way_to(origin: &Origin) -> (&'static str, String) {
    match &*origin.host.to_string() {
        "localhost" | "127.0.0.1" => ("--pass-port", origin.port.to_string()),
        _ => ("--pass-host", origin.host_and_port()),
    }
}

fn program(recipe: &Recipe) -> Result<PathBuf, OpError> {
    let mut on_path = which::which_all_global(recipe.program).into_iter().flatten();
    let user = user_home()?;
    let mut installed =
        recipe.installed.iter().map(|folder| user.join(folder).join(recipe.program));
    let found = on_path.find(|it| it.is_absolute()).or_else(|| installed.find(|it| it.is_file()));
    found.ok_or_else(|| {
        let Recipe { program, package, client, .. } = recipe;
        let title = client.title();
        OpError::invalid(format!(
            "{program} is not on PATH; install {title}, for example with `npm install -g {package}`"
        ))
    })
}

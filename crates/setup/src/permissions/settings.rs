//! Finds the files in which a client keeps rules on tools.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Carry;
use crate::client::{here, user_home};
use crate::config::Config;
use crate::file;

/// How many levels of folders are searched for the definitions of agents.
const FOLDER_DEPTH: usize = 3;

pub struct Settings {
    pub config: Config,
    /// Whether the file applies wherever the server runs.
    pub everywhere: bool,
}

impl Settings {
    pub fn at(&self, place: &[impl AsRef<str>]) -> &Value {
        let value = place.iter().try_fold(self.config.value(), |it, key| it.get(key.as_ref()));
        value.unwrap_or(&Value::Null)
    }

    pub fn path(&self) -> &Path {
        &self.config.path
    }
}

impl Carry<'_> {
    pub(super) fn is_of_project(&self) -> bool {
        crate::folder::is_of_project(self.server, self.config.scope)
    }

    /// The projects in which the server may run: this folder, those above it, and the `known` ones.
    pub(super) fn projects(&self, known: &Value) -> Result<Vec<PathBuf>, String> {
        let (here, home) = (here().map_err(|it| it.0)?, user_home().map_err(|it| it.0)?);
        let above =
            here.ancestors().take_while(|folder| *folder == here || !home.starts_with(folder));
        let mut projects: Vec<_> = above.map(PathBuf::from).collect();
        projects.reverse();
        if !self.is_of_project() {
            projects.extend(members(known).map(|(folder, _)| PathBuf::from(folder)));
        }
        projects.retain(|folder| folder.is_absolute() && folder.is_dir());
        Ok(projects)
    }

    /// Those of the user's files, and of the files with these `names` in each project, that exist.
    pub(super) fn settings(
        &self,
        user: impl IntoIterator<Item = PathBuf>,
        projects: &[PathBuf],
        names: &[&str],
    ) -> Result<Vec<Settings>, String> {
        let of_projects = within(projects, names).into_iter().map(|it| (it, self.is_of_project()));
        let mut found: Vec<Settings> = Vec::new();
        for (path, everywhere) in user.into_iter().map(|path| (path, true)).chain(of_projects) {
            if path.exists() && !found.iter().any(|it| it.path() == path) {
                let config = Config::read(self.config.client, self.config.scope, path)
                    .map_err(|why| format!("{why}, and may have rules for its tools"))?;
                found.push(Settings { config, everywhere });
            }
        }
        Ok(found)
    }

    /// Fails if the front matter of a Markdown file in `folders` names tools that start with `old`,
    /// and none that start with `new`.
    pub(super) fn check_agents(
        &self,
        folders: &[PathBuf],
        old: &str,
        new: &str,
    ) -> Result<(), String> {
        for path in folders.iter().flat_map(|folder| files(folder, "md", FOLDER_DEPTH)) {
            let text = file::read(&path).ok().flatten().unwrap_or_default();
            let Some(rest) = text.trim_start_matches('\u{feff}').strip_prefix("---") else {
                continue;
            };
            let front = rest.split("\n---").next().unwrap_or_default();
            let is_prose =
                |line: &&str| ["description:", "name:"].iter().any(|it| line.starts_with(it));
            let lines = front.lines().filter(|line| !is_prose(line));
            let mut words = lines
                .flat_map(|line| line.split([' ', '\t', ',', ':', '[', ']', '{', '}', '"', '\'']));
            let names_tools = |word: &str| match word.split_once('*') {
                Some((start, _)) if old.starts_with(start) => !new.starts_with(start),
                _ => word.starts_with(old) || old.strip_suffix("__") == Some(word),
            };
            if words.any(names_tools) && !front.contains(new) {
                return Err(unwritable(&path, new));
            }
        }
        Ok(())
    }

    /// Fails if a hook is for the server's tools by name, and none for those that start with `new`.
    pub(super) fn check_hooks(&self, files: &[Settings], new: &str) -> Result<(), String> {
        let name = super::plain(&self.server.name);
        for file in files {
            let hooks = members(file.at(&["hooks"])).filter_map(|(_, it)| it.as_array()).flatten();
            let matchers: Vec<_> = hooks.filter_map(|hook| super::text(hook, "matcher")).collect();
            let names_server = |matcher: &&str| {
                let words = format!("_{}_", super::plain(&matcher.replace('*', "_")));
                matcher.contains("mcp") && words.contains(&format!("_{name}_"))
            };
            if matchers.iter().any(names_server) && !matchers.iter().any(|it| it.contains(new)) {
                return Err(unwritable(file.path(), new));
            }
        }
        Ok(())
    }
}

fn unwritable(path: &Path, new: &str) -> String {
    format!(
        "{} names its tools where Sealpoint can't rewrite them; add their new names there, as \
         {new}TOOL, and run this again",
        path.display()
    )
}

pub fn switched_off(path: &Path) -> String {
    format!("{} switches it off", path.display())
}

pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn within(folders: &[PathBuf], names: &[&str]) -> Vec<PathBuf> {
    folders.iter().flat_map(|folder| names.iter().map(move |name| folder.join(name))).collect()
}

/// The files with this ending, down to `depth` levels of folders.
pub fn files(folder: &Path, ending: &str, depth: usize) -> Vec<PathBuf> {
    let Some(deeper) = depth.checked_sub(1) else { return Vec::new() };
    let mut found = Vec::new();
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            found.extend(files(&path, ending, deeper));
        } else if path.extension().is_some_and(|it| it == ending) {
            found.push(path);
        }
    }
    found.sort();
    found
}

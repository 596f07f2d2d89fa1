//! One client's config file: the servers in it, and edits that leave every other byte alone.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::client::{Client, Scope};
use crate::server::Server;
use crate::{ENTRY, file, json, toml};

const MARK: &str = "\u{feff}";

/// Why a file can't be read or changed. It never quotes the file, which may hold tokens.
#[derive(Debug, thiserror::Error)]
#[error("{} {why}", path.display())]
pub struct Unusable {
    path: PathBuf,
    why: String,
}

/// Text that takes the place of a range of bytes.
pub type Splice = (Range<usize>, String);

#[derive(Clone)]
pub struct Config {
    pub client: Client,
    pub scope: Scope,
    pub path: PathBuf,
    /// Of what is on the disk, if it is there.
    stored: Option<file::Digest>,
    has_mark: bool,
    /// As edited, without a byte order mark.
    text: String,
    value: Value,
}

impl Config {
    /// A missing file reads like an empty one.
    pub fn read(client: Client, scope: Scope, path: PathBuf) -> Result<Self, Unusable> {
        let (text, value) = (String::new(), Value::Null);
        let mut config = Self { client, scope, path, stored: None, has_mark: false, text, value };
        let stored = file::read(&config.path)
            .map_err(|why| config.unusable(format!("can't be read: {why}")))?;
        config.stored = stored.as_deref().map(|text| file::digest(&[text]));
        config.text = stored.unwrap_or_default();
        config.has_mark = config.text.starts_with(MARK);
        if config.has_mark {
            config.text.remove(0);
        }
        config.value = config.parse(&config.text).map_err(|why| config.unusable(why))?;
        match config.value.get(config.key()) {
            None | Some(Value::Object(_) | Value::Null) => Ok(config),
            Some(_) => Err(config.unusable(format!("has no servers by name in {}", config.key()))),
        }
    }

    /// The same file, as it is now.
    pub fn read_again(&self) -> Result<Self, Unusable> {
        Self::read(self.client, self.scope, self.path.clone())
    }

    /// Every config that exists for this user and this folder, each once.
    pub fn all() -> Vec<Result<Self, Unusable>> {
        let (mut seen, mut all) = (Vec::new(), Vec::new());
        for &client in <Client as clap::ValueEnum>::value_variants() {
            for scope in [Scope::User, Scope::Project] {
                for path in client.files(scope).unwrap_or_default() {
                    let Ok(real) = path.canonicalize() else { continue };
                    // Claude Code and VS Code both read a project's `.mcp.json`.
                    let reader = (!path.ends_with(".mcp.json")).then_some(client);
                    if !seen.contains(&(reader, real.clone())) {
                        seen.push((reader, real));
                        all.push(Self::read(client, scope, path));
                    }
                }
            }
        }
        all
    }

    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn at(&self, place: &[String]) -> Option<&Value> {
        place.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.chars().all(|c| c.is_whitespace() || "{}".contains(c))
    }

    /// Whether it is one of VS Code's files in the format that Copilot's command line reads too.
    pub(crate) fn is_portable(&self) -> bool {
        let names = ["mcp-config.json", ".mcp.json", ".github/mcp.json"];
        self.client == Client::Vscode && names.iter().any(|name| self.path.ends_with(name))
    }

    fn is_toml(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "toml")
    }

    fn key(&self) -> &'static str {
        if self.is_portable() { "mcpServers" } else { self.client.key() }
    }

    /// Whether it has opencode 2's `mcp.servers`, and not a server of that name.
    pub(crate) fn is_nested(&self) -> bool {
        let servers = self.value.pointer("/mcp/servers").and_then(Value::as_object);
        self.client == Client::Opencode
            && servers.is_some_and(|it| it.values().all(Value::is_object))
    }

    /// The keys that lead to a new server.
    pub fn place_for(&self, name: &str) -> Vec<String> {
        let keys = [self.key()].into_iter().chain(self.is_nested().then_some("servers"));
        keys.chain([name]).map(str::to_owned).collect()
    }

    /// The keys that lead to Sealpoint's entry, or would.
    pub fn own_place(&self) -> Vec<String> {
        self.own().map_or_else(|| self.place_for(ENTRY), |own| own.place)
    }

    /// Whether `bytes` are anywhere in the file, comments included.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        str::from_utf8(bytes).is_ok_and(|text| self.text.contains(text))
    }

    /// Sealpoint's own entry, or whatever has its name.
    pub fn own(&self) -> Option<Server> {
        self.servers().into_iter().rfind(|server| server.name == ENTRY && server.project.is_none())
    }

    pub fn servers(&self) -> Vec<Server> {
        let key = self.key();
        let mut groups = vec![(vec![key], None)];
        if self.is_nested() {
            groups.push((vec![key, "servers"], None));
        }
        // This is where `claude mcp add` puts a server unless it is told otherwise.
        if self.client == Client::ClaudeCode {
            let projects = self.value.get("projects").and_then(Value::as_object);
            let folders = projects.into_iter().flat_map(Map::keys);
            groups.extend(folders.map(|folder| (vec!["projects", folder, key], Some(folder))));
        }
        let mut servers = Vec::new();
        for (group, project) in groups {
            let entries = group.iter().try_fold(&self.value, |value, key| value.get(key));
            for (name, entry) in entries.and_then(Value::as_object).into_iter().flatten() {
                let is_setting = match name.as_str() {
                    "servers" => self.is_nested(),
                    "timeout" => self.client == Client::Opencode && entry.get("type").is_none(),
                    _ => false,
                };
                if is_setting && group.len() == 1 {
                    continue;
                }
                servers.push(Server {
                    client: self.client,
                    name: name.clone(),
                    place: group.iter().map(ToString::to_string).chain([name.clone()]).collect(),
                    project: project.map(PathBuf::from),
                    off: self.switched_off(name, entry, project),
                    entry: entry.clone(),
                });
            }
        }
        servers
    }

    fn switched_off(&self, name: &str, entry: &Value, project: Option<&String>) -> bool {
        let names = |list: Option<&Value>| Some(list?.as_array()?.iter().any(|it| it == name));
        let project = project.and_then(|folder| self.value.get("projects")?.get(folder));
        let gemini = self.value.get("mcp").filter(|_| self.client == Client::Gemini);
        entry.get("enabled") == Some(&false.into())
            || entry.get("disabled") == Some(&true.into())
            || project.and_then(|it| names(it.get("disabledMcpServers"))) == Some(true)
            || gemini.and_then(|it| names(it.get("excluded"))) == Some(true)
            || gemini.and_then(|it| names(it.get("allowed"))) == Some(false)
    }

    pub fn set(&mut self, place: &[String], new: &Value) -> Result<(), Unusable> {
        if self.at(place) == Some(new) {
            return Ok(());
        }
        let set = if self.is_toml() { toml::set } else { json::set };
        let change = |value: &mut Value| {
            let slot = place.iter().try_fold(value, |value, key| {
                if value.is_null() {
                    *value = Map::new().into();
                }
                Some(value.as_object_mut()?.entry(key).or_insert(Value::Null))
            });
            slot.ok_or("has something else where the entry belongs")?.clone_from(new);
            Ok(())
        };
        self.edit(change, |text| set(text, place, new))
    }

    pub fn remove(&mut self, place: &[String]) -> Result<(), Unusable> {
        let Some((name, above)) = place.split_last().filter(|_| self.at(place).is_some()) else {
            return Ok(());
        };
        let remove = if self.is_toml() { toml::remove } else { json::remove };
        let change = |value: &mut Value| {
            let parent = above.iter().try_fold(value, |value, key| value.get_mut(key));
            parent.and_then(|parent| parent.as_object_mut()?.shift_remove(name));
            Ok(())
        };
        self.edit(change, |text| remove(text, place))
    }

    /// Adds `item` at the end of the list at `place`, which is made if it is missing.
    pub(crate) fn push(&mut self, place: &[String], item: &Value) -> Result<(), Unusable> {
        let push = if self.is_toml() { toml::push } else { json::push };
        if self.at(place).is_none() && !self.is_toml() {
            return self.set(place, &vec![item.clone()].into());
        }
        let change = |value: &mut Value| list(value, place).map(|items| items.push(item.clone()));
        self.edit(change, |text| push(text, place, item))
    }

    /// Takes the last `item` out of the list at `place`.
    pub(crate) fn pull(&mut self, place: &[String], item: &Value) -> Result<(), Unusable> {
        let items = self.at(place).and_then(Value::as_array);
        let Some(at) = items.and_then(|items| items.iter().rposition(|it| it == item)) else {
            return Ok(());
        };
        let pull = if self.is_toml() { toml::pull } else { json::pull };
        let change = |value: &mut Value| list(value, place).map(|items| drop(items.remove(at)));
        self.edit(change, |text| pull(text, place, at))
    }

    /// Takes the `splices` only if the result parses to exactly what `change` makes of the value.
    ///
    /// A file can have 64 MiB, so this holds one text and one tree at a time, and compares their hashes.
    fn edit(
        &mut self,
        change: impl FnOnce(&mut Value) -> Result<(), String>,
        splices: impl FnOnce(&str) -> Option<Vec<Splice>>,
    ) -> Result<(), Unusable> {
        let (hasher, is_toml) = (RandomState::new(), self.is_toml());
        // TOML has no trace of a table or a list of tables that only its last member implied.
        let hash = |value: &Value| match is_toml {
            true => hasher.hash_one(without_empty(value)),
            false => hasher.hash_one(value),
        };
        let mut value = self.value.take();
        let meant = change(&mut value).map(|()| hash(&value));
        drop(value);
        let edited = meant.and_then(|meant| {
            let unsafe_edit =
                "repeats a key, or spells its servers in a way that can't be edited safely";
            let splices = splices(&self.text);
            let (range, old) =
                splices.and_then(|it| splice(&mut self.text, it)).ok_or(unsafe_edit)?;
            self.parse(&self.text).ok().filter(|value| hash(value) == meant).ok_or_else(|| {
                self.text.replace_range(range, &old);
                unsafe_edit.to_owned()
            })
        });
        match edited {
            Ok(value) => self.value = value,
            Err(why) => {
                self.value = self.parse(&self.text).unwrap_or_default();
                return Err(self.unusable(why));
            }
        }
        Ok(())
    }

    /// Returns whether the file changed.
    pub fn save(&self) -> Result<bool, Unusable> {
        self.write(false)
    }

    /// As [`Self::save`], for a file that gets tokens: only its owner can read it afterwards.
    pub fn save_private(&self) -> Result<bool, Unusable> {
        self.write(true)
    }

    fn write(&self, private: bool) -> Result<bool, Unusable> {
        let new = [if self.has_mark { MARK } else { "" }, &self.text];
        if self.stored.unwrap_or_else(|| file::digest(&[])) == file::digest(&new) {
            return Ok(false);
        }
        file::replace(&self.path, self.stored, &new, private)
            .map(|()| true)
            .map_err(|why| self.unusable(format!("can't be written: {why}")))
    }

    fn parse(&self, text: &str) -> Result<Value, String> {
        if self.is_toml() { toml::parse(text) } else { json::parse(text) }
    }

    fn unusable(&self, why: String) -> Unusable {
        Unusable { path: self.path.clone(), why }
    }
}

fn without_empty(value: &Value) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let fields = fields.iter().map(|(key, field)| (key, without_empty(field)));
    let is_empty = |it: &Value| *it == Value::from(Map::new()) || *it == Value::Array(Vec::new());
    fields.filter(|(_, field)| !is_empty(field)).collect()
}

/// The list at `place`, which is made if it is missing.
fn list<'a>(value: &'a mut Value, place: &[String]) -> Result<&'a mut Vec<Value>, String> {
    let list = place.iter().try_fold(value, |value, key| {
        Some(value.as_object_mut()?.entry(key).or_insert(Value::Array(Vec::new())))
    });
    list.and_then(Value::as_array_mut).ok_or_else(|| format!("has no list at {}", place.join(".")))
}

/// Changes `text`, and gives the splice that undoes that.
fn splice(text: &mut String, mut splices: Vec<Splice>) -> Option<Splice> {
    splices.sort_by_key(|(range, _)| range.start);
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let start = splices.first().map_or(0, |(range, _)| range.start);
    let (mut edited, mut copied) = (String::new(), start);
    for (range, new) in splices {
        edited.push_str(text.get(copied..range.start.max(copied))?);
        edited.push_str(&new.replace('\n', newline));
        copied = range.end.max(copied);
    }
    let old = text.get(start..copied)?.to_owned();
    text.replace_range(start..copied, &edited);
    Some((start..start + edited.len(), old))
}

//! Adds rules to a client's files, and takes the same rules out again.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::path::{Path, PathBuf};

use sealpoint_core::adoption::Adoption;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Effect;
use crate::client::{Client, Scope};
use crate::config::{Config, Unusable};

/// Starts the place of a record that lists the rules added for a server, and holds no server.
const RECORD: &str = "added rules";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub file: PathBuf,
    pub place: Vec<String>,
    pub value: Value,
    /// `place` is a list, and `value` one of its items.
    pub is_item: bool,
    pub effect: Effect,
    pub tool: String,
    /// How many keys of `place` the file had before. `None` if there was no file.
    pub found: Option<usize>,
}

impl Edit {
    pub(super) fn member(file: &Path, place: Vec<String>, value: Value) -> Self {
        let (file, effect, tool) = (file.into(), Effect::Deny, String::new());
        Self { file, place, value, is_item: false, effect, tool, found: None }
    }

    pub(super) fn item(file: &Path, place: Vec<String>, value: Value) -> Self {
        Self { is_item: true, ..Self::member(file, place, value) }
    }

    fn is_managed(&self) -> bool {
        self.file.starts_with("/etc")
    }

    /// The action's denial is enough, but the client then doesn't even offer the tool to its model.
    pub(super) fn is_needed_though_denied(&self) -> bool {
        self.effect == Effect::Deny && !self.is_managed()
    }

    fn is_in(&self, config: &Config) -> bool {
        config.at(&self.place).is_some_and(|there| match self.is_item {
            true => there.as_array().is_some_and(|items| items.contains(&self.value)),
            false => *there == self.value,
        })
    }

    pub fn json(&self) -> Value {
        json!({"file": self.file.to_string_lossy(), "place": self.place, "value": self.value, "effect": self.effect})
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, place, value) = (self.file.display(), self.place.join("."), &self.value);
        match self.is_item {
            true => write!(f, "{file} gets {value} in {place}"),
            false => write!(f, "{file} gets {place} = {value}"),
        }
    }
}

type Files = BTreeMap<PathBuf, Config>;

fn open<'a>(files: &'a mut Files, client: Client, path: &Path) -> Result<&'a mut Config, Unusable> {
    Ok(match files.entry(path.into()) {
        Entry::Occupied(read) => read.into_mut(),
        Entry::Vacant(new) => new.insert(Config::read(client, Scope::User, path.into())?),
    })
}

/// The files with `edits` in them, not yet saved. Drops the edits that a file has already.
pub fn prepare(client: Client, edits: &mut Vec<Edit>) -> Result<Vec<Config>, String> {
    let unusable = |why: Unusable| format!("its rules can't be carried over: {why}");
    let mut files = Files::new();
    for mut edit in std::mem::take(edits) {
        let config = open(&mut files, client, &edit.file).map_err(unusable)?;
        let (file, is_taken) =
            (edit.file.display(), !edit.is_item && config.at(&edit.place).is_some());
        if edit.is_in(config) || (is_taken && edit.effect == Effect::Allow) {
            continue;
        } else if is_taken {
            let place = edit.place.join(".");
            return Err(format!("{file} has another rule at {place}; take that out"));
        } else if edit.is_managed()
            || edit.file.metadata().is_ok_and(|it| it.permissions().readonly())
        {
            return Err(format!("{file} has rules for its tools, and is not yours to write"));
        }
        let has = |keys: &usize| edit.place.get(..*keys).and_then(|it| config.at(it)).is_some();
        let found = (1..=edit.place.len()).take_while(has).count();
        edit.found = edit.file.exists().then_some(found);
        let written = match edit.is_item {
            true => config.push(&edit.place, &edit.value),
            false => config.set(&edit.place, &edit.value),
        };
        written.map_err(unusable)?;
        edits.push(edit);
    }
    Ok(files.into_values().collect())
}

/// Takes `edits` out where they still are as written, and then what was made only to hold them.
pub fn undo(client: Client, edits: &[Edit]) -> Result<bool, Unusable> {
    let mut files = Files::new();
    for edit in edits {
        let config = open(&mut files, client, &edit.file)?;
        match (edit.is_in(config), edit.is_item) {
            (true, true) => config.pull(&edit.place, &edit.value)?,
            (true, false) => config.remove(&edit.place)?,
            (false, _) => {}
        }
    }
    let mut made: Vec<_> = (edits.iter())
        .flat_map(|edit| {
            let lengths = edit.found.unwrap_or_default() + 1..=edit.place.len();
            lengths.filter_map(move |keys| Some((&edit.file, edit.place.get(..keys)?)))
        })
        .collect();
    made.sort_by_key(|(_, place)| std::cmp::Reverse(place.len()));
    for (file, place) in made {
        let config = open(&mut files, client, file)?;
        if config.at(place).is_some_and(|it| *it == json!({}) || *it == json!([])) {
            config.remove(place)?;
        }
    }
    let mut changed = false;
    for (path, config) in files {
        changed |= config.save()?;
        if config.is_blank() && edits.iter().any(|edit| edit.file == path && edit.found.is_none()) {
            // An empty file that stays does no harm.
            let _ = std::fs::remove_file(path);
        }
    }
    Ok(changed)
}

/// The record of `edits` for the `server`, with those that an earlier run has recorded.
pub fn record(server: &Adoption, edits: &[Edit], records: &[Adoption]) -> Adoption {
    let place: Vec<_> = [RECORD.to_owned()].into_iter().chain(server.place.clone()).collect();
    let earlier = records.iter().filter(|it| it.file == server.file && it.place == place);
    let mut all: Vec<_> = earlier.flat_map(recorded).collect();
    all.retain(|old| {
        !edits
            .iter()
            .any(|it| (&it.file, &it.place, &it.value) == (&old.file, &old.place, &old.value))
    });
    all.extend_from_slice(edits);
    let entry = all.iter().filter_map(|edit| serde_json::to_value(edit).ok()).collect();
    Adoption { place, entry, gaps: Vec::new(), ..server.clone() }
}

pub fn is_record(record: &Adoption) -> bool {
    record.place.first().is_some_and(|key| key == RECORD)
}

pub fn recorded(record: &Adoption) -> Vec<Edit> {
    serde_json::from_value(record.entry.clone()).unwrap_or_default()
}

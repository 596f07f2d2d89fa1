//! Takes other programs' tokens out of an agent's settings, and notes how it reaches its model.

use std::collections::BTreeSet;
use std::path::Path;

use sealpoint_core::dotenv;
use sealpoint_core::token::Kind;
use serde_json::{Map, Value};

use super::recipes::Recipe;
use crate::{ENTRY, TOKENS};

/// The keys under which clients keep variables and headers.
const TABLES: [&str; 5] = ["env", "environment", "set", "headers", "http_headers"];
/// What Claude Code keeps for a project, besides its statistics.
const PROJECT_KEYS: [&str; 5] = [
    "allowedTools",
    "disabledMcpServers",
    "disabledMcpjsonServers",
    "enabledMcpjsonServers",
    "mcpServers",
];

#[derive(Default)]
pub struct Findings {
    /// The names of what was taken out.
    pub held: Vec<String>,
    /// The model's base URLs.
    pub urls: Vec<String>,
    /// The variables from which the settings take the model's key or address.
    pub variables: BTreeSet<String>,
}

impl Findings {
    pub fn clean(&mut self, recipe: &Recipe, settings: &mut Value) {
        for (key, value) in settings.as_object_mut().into_iter().flatten() {
            if recipe.own.contains(&&**key) {
                self.note(key, value);
            } else {
                self.clean_field(recipe, key, value);
            }
        }
    }

    fn clean_field(&mut self, recipe: &Recipe, key: &str, value: &mut Value) {
        match value {
            Value::Object(servers) if key == recipe.client.key() => {
                // opencode 2 keeps its servers one level further down.
                let is_group =
                    |name: &str, it: &Value| name == "servers" && it.get("type").is_none();
                if let Some(group) = servers.get_mut("servers").filter(|it| is_group("servers", it))
                {
                    self.clean_field(recipe, key, group);
                }
                servers.retain(|name, server| {
                    let stays =
                        name == ENTRY || is_group(name, server) || !holds_token(name, server);
                    self.held.extend((!stays).then(|| format!("the MCP server {name}")));
                    stays
                });
            }
            Value::Object(table) if TABLES.contains(&key) => {
                table.retain(|name, it| self.passes(recipe, name, it.as_str().unwrap_or_default()));
            }
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, field)| self.clean_field(recipe, key, field));
            }
            Value::Array(items) => {
                items.retain(|item| {
                    let stays = !item.is_string() || !holds_token(key, item);
                    self.held.extend((!stays).then(|| format!("an entry of {key}")));
                    stays
                });
                items.iter_mut().for_each(|item| self.clean_field(recipe, key, item));
            }
            // Emptied and not removed, since a client drops a whole file that lacks a needed key.
            Value::String(text) if is_credential(key, text) => {
                text.clear();
                self.held.push(key.into());
            }
            _ => {}
        }
    }

    /// The assignments of a `.env` file that the agent may have.
    pub fn clean_variables(&mut self, recipe: &Recipe, text: &str) -> String {
        let mut kept = String::new();
        for statement in dotenv::statements(text).filter(|it| !it.is_comment) {
            let Ok((name, value)) = &statement.assignment else { continue };
            if self.passes(recipe, name, &String::from_utf8_lossy(value.expose())) {
                kept.extend([statement.text.trim_end(), "\n"]);
            }
        }
        kept
    }

    fn passes(&mut self, recipe: &Recipe, name: &str, value: &str) -> bool {
        if recipe.variables.contains(&name) || self.variables.contains(name) {
            self.note(name, &value.into());
        } else if TOKENS.is_token(name, value) {
            self.held.push(name.into());
            return false;
        }
        true
    }

    fn note(&mut self, key: &str, value: &Value) {
        match value {
            Value::Object(headers) if key == "env_http_headers" => {
                self.variables.extend(headers.values().filter_map(Value::as_str).map(Into::into));
            }
            Value::Object(fields) => fields.iter().for_each(|(key, field)| self.note(key, field)),
            Value::String(name) if key == "env_key" => drop(self.variables.insert(name.clone())),
            Value::String(text) => {
                self.variables.extend(variable_in(text).map(Into::into));
                self.urls.extend(names_url(key).then(|| text.clone()));
            }
            _ => {}
        }
    }
}

pub fn names_url(name: &str) -> bool {
    name.to_ascii_lowercase().replace('_', "").ends_with("baseurl")
}

/// The name in opencode's `{env:NAME}`.
pub fn variable_in(text: &str) -> Option<&str> {
    text.strip_prefix("{env:")?.strip_suffix('}')
}

fn holds_token(key: &str, value: &Value) -> bool {
    match value {
        Value::Object(table) if TABLES.contains(&key) => {
            table.iter().any(|(name, it)| TOKENS.is_token(name, it.as_str().unwrap_or_default()))
        }
        Value::Object(fields) => fields.iter().any(|(key, field)| holds_token(key, field)),
        Value::Array(items) => {
            let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            TOKENS.in_text(&words.join(" ")) || items.iter().any(|item| holds_token(key, item))
        }
        Value::String(text) => is_credential(key, text),
        _ => false,
    }
}

/// Settings are full of keys such as `leaderKey`, so a name alone counts only where it is plain.
fn is_credential(key: &str, text: &str) -> bool {
    let name = key.to_ascii_lowercase().replace('_', "");
    let is_plain = ["token", "secret", "password", "apikey"].iter().any(|it| name.ends_with(it));
    TOKENS.kind(key, text) == Kind::Credential
        && !text.starts_with("sha256:")
        && (is_plain || TOKENS.in_text(text))
}

/// Drops the keys that `only` doesn't list, if it lists any. Returns whether nothing was dropped.
pub fn keep_only(settings: &mut Value, only: &[&str], project: &Path) -> bool {
    let Some(fields) = settings.as_object_mut().filter(|_| !only.is_empty()) else { return true };
    let count = fields.len();
    fields.retain(|key, _| only.contains(&&**key));
    if let Some(Value::Object(projects)) = fields.get_mut("projects") {
        projects.retain(|folder, _| project.starts_with(folder));
        let kept = projects.values_mut().filter_map(Value::as_object_mut);
        kept.for_each(|fields| fields.retain(|key, _| PROJECT_KEYS.contains(&&**key)));
    }
    fields.len() == count
}

/// Keeps what [`merge`] has forced on opencode from overruling the owner's settings.
pub fn settle_opencode(settings: &mut Value) {
    // The last rule that matches wins, so those for one action's tools go after the one for all.
    if let Some(Value::Object(rules)) = settings.get_mut("permission") {
        let is_narrow = |name: &&String| name.starts_with(ENTRY) && name.contains("__");
        for name in rules.keys().filter(is_narrow).cloned().collect::<Vec<_>>() {
            if let Some(rule) = rules.shift_remove(&name) {
                rules.insert(name, rule);
            }
        }
    }
    if let Some(Value::Object(own)) = settings.pointer_mut("/mcp/servers/sealpoint") {
        own.shift_remove("disabled");
        if let Some(Value::Object(servers)) = settings.get_mut("mcp") {
            servers.shift_remove(ENTRY);
        }
    }
}

/// Lists grow, and other values are replaced.
pub fn merge(settings: &mut Value, forced: Value) {
    match (settings, forced) {
        (Value::Object(fields), Value::Object(forced)) => {
            for (key, value) in forced {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(forced)) => items.extend(forced),
        // opencode's `"permission": "ask"` is short for that answer under `*`.
        (settings @ Value::String(_), forced @ Value::Object(_)) => {
            *settings = Map::from_iter([("*".to_owned(), settings.take())]).into();
            merge(settings, forced);
        }
        (settings, forced) => *settings = forced,
    }
}

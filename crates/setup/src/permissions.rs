//! Carries a client's per-tool settings over to the names that the tools get behind Sealpoint.
//!
//! A denial that holds wherever the server runs becomes a rule of the action. All else stays the
//! client's business: each of its rules is repeated for the new names, beside the old rule.

pub mod action;
mod claude;
mod codex;
pub mod edit;
mod editors;
mod gemini;
mod lists;
mod opencode;
mod settings;

use std::collections::BTreeSet;

use sealpoint_core::mcp::EVERYTHING;
use sealpoint_core::mcp::pin::Pin;
use sealpoint_core::name::ActionName;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::edit::Edit;
use crate::client::Client;
use crate::config::Config;
use crate::server::Server;

const OFFERED: [&str; 3] = ["enabled_tools", "includeTools", "tools"];
const WITHHELD: [&str; 3] = ["disabled_tools", "excludeTools", "disabledTools"];
const UNASKED: [&str; 2] = ["alwaysAllow", "autoApprove"];
const OTHERS: [&str; 2] = ["default_tools_approval_mode", "trust"];

/// Whether `field` of a server's entry is one that this module carries over.
pub(crate) fn reads(field: &str) -> bool {
    [&OFFERED[..], &WITHHELD, &UNASKED, &OTHERS].concat().contains(&field)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// Tools are named as their server names them. A name with `*` stands for tools yet to come.
#[derive(Default)]
pub struct Carried {
    pub denied: BTreeSet<String>,
    /// The client would stop asking about these, and has no rule that makes it ask.
    pub confirmed: BTreeSet<String>,
    /// What is not denied, though a name with `*` in `denied` covers it.
    pub excepted: BTreeSet<String>,
    pub edits: Vec<Edit>,
}

struct Tool {
    own: String,
    /// `ACTION__TOOL`.
    new: String,
    hints: Value,
    /// It stands for tools yet to come, so only a client that knows wildcards can name it.
    is_pattern: bool,
}

struct Carry<'a> {
    config: &'a Config,
    server: &'a Server,
    action: &'a ActionName,
    /// Patterns come first, the widest before the others.
    tools: &'a [Tool],
    /// The tools and patterns that the client's rules name.
    named: BTreeSet<String>,
    carried: Carried,
}

/// Without `pins`, this is for the plan, and goes by the tools that the rules name.
/// The error is why the server must stay.
pub fn carry(
    config: &Config,
    server: &Server,
    action: &ActionName,
    pins: Option<&[Pin]>,
) -> Result<Carried, String> {
    let read = |tools: &[Tool]| {
        let (named, carried) = (BTreeSet::from([EVERYTHING.to_owned()]), Carried::default());
        let mut carry = Carry { config, server, action, tools, named, carried };
        carry.all().map(|()| (carry.named, carry.carried))
    };
    let mut named: Vec<_> = read(&[])?.0.into_iter().collect();
    named.retain(|name| pins.is_none() || name.contains('*'));
    named.sort_by_key(|name| (!name.contains('*'), name.len()));
    let guessed = named.into_iter().map(|own| Tool {
        new: format!("{action}__{}", own.to_ascii_lowercase()),
        own,
        hints: Value::Null,
        is_pattern: pins.is_some(),
    });
    let pinned = pins.unwrap_or_default().iter().map(|pin| Tool {
        own: pin.own_name().into(),
        new: format!("{action}__{}", pin.name),
        hints: pin.definition.get("annotations").cloned().unwrap_or_default(),
        is_pattern: false,
    });
    let tools: Vec<_> = guessed.chain(pinned).collect();
    let mut carried = read(&tools)?.1;
    let Carried { denied, confirmed, excepted, edits } = &mut carried;
    confirmed.retain(|tool| !denied.contains(tool));
    let others = tools.into_iter().map(|tool| tool.own).filter(|own| !denied.contains(own));
    excepted.extend(others.filter(|own| denied.iter().any(|pattern| glob(pattern, own))));
    edits.retain(|edit| !denied.contains(&edit.tool) || edit.is_needed_though_denied());
    Ok(carried)
}

impl Carry<'_> {
    fn all(&mut self) -> Result<(), String> {
        self.entry()?;
        // Two clients read this file, and both lose the server.
        if self.config.path.ends_with(".mcp.json") {
            return claude::carry(self).and_then(|()| editors::vscode(self));
        }
        match self.config.client {
            Client::ClaudeCode => claude::carry(self),
            Client::ClaudeDesktop => Ok(()),
            Client::Codex => codex::carry(self),
            Client::Cursor => editors::cursor(self),
            Client::Vscode => editors::vscode(self),
            Client::Gemini => gemini::carry(self),
            Client::Opencode => opencode::carry(self),
        }
    }

    /// The lists of tools in the server's own entry.
    fn entry(&mut self) -> Result<(), String> {
        let (server, client) = (self.server, self.config.client);
        let own = self.config.own().map(|own| own.entry).unwrap_or_default();
        for field in [&OFFERED[..], &WITHHELD, &UNASKED].concat() {
            if (client, field) == (Client::Codex, "tools") {
                continue;
            }
            let (offers, withholds) = (OFFERED.contains(&field), WITHHELD.contains(&field));
            // A list of this kind on Sealpoint's entry would hide the tools that move.
            let hides = offers && own.get(field).is_some_and(|it| !texts(it).contains(&EVERYTHING));
            let listed = match server.field(&[field]) {
                None => None,
                Some((_, Value::Bool(true))) if !offers => Some(vec![EVERYTHING.to_owned()]),
                Some(_) => Some(server.list(&[field])?),
            };
            // Gemini CLI takes `tool(arguments)` for the tool.
            let bare = |name: &String| name.split('(').next().unwrap_or_default().to_owned();
            let listed: Option<Vec<_>> = listed.map(|names| names.iter().map(bare).collect());
            self.named.extend(listed.iter().flatten().cloned());
            for tool in self.tools {
                let has = listed.as_ref().map(|names| names.iter().any(|it| glob(it, &tool.own)));
                // Codex and opencode refuse or ignore fields that they don't know.
                let is_unasked = has == Some(true)
                    && UNASKED.contains(&field)
                    && !matches!(client, Client::Codex | Client::Opencode);
                if (offers && has == Some(false)) || (withholds && has == Some(true)) {
                    self.deny(tool);
                } else if (hides || is_unasked) && !tool.is_pattern {
                    let place = [self.config.own_place(), vec![field.into()]].concat();
                    let item = tool.new.clone().into();
                    self.add(Edit::item(&self.config.path, place, item), tool, Effect::Allow);
                }
            }
        }
        Ok(())
    }

    fn deny(&mut self, tool: &Tool) {
        self.carried.denied.insert(tool.own.clone());
    }

    fn add(&mut self, edit: Edit, tool: &Tool, effect: Effect) {
        self.carried.edits.push(Edit { tool: tool.own.clone(), effect, ..edit });
    }

    /// Notes the tool or pattern in `rule`, where the server's tools start with `prefix`.
    fn note(&mut self, rule: &str, prefix: &str) {
        let rest = rule.strip_prefix(prefix).or(rule.starts_with('*').then_some(rule));
        let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.*".contains(c);
        let rest = rest.filter(|rest| !rest.is_empty() && rest.chars().all(is_name));
        self.named.extend(rest.map(str::to_owned));
    }
}

/// The strings of a list, or the one string.
fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

fn text<'a>(value: &'a Value, field: &str) -> Option<&'a str> {
    value.get(field)?.as_str()
}

fn keys(keys: &[&str]) -> Vec<String> {
    keys.iter().map(ToString::to_string).collect()
}

/// A name as clients put it into a tool's name.
fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-*".contains(c), "_")
}

/// `*` is any text, and `?` any character.
fn glob(pattern: &str, text: &str) -> bool {
    let text: Vec<_> = text.chars().collect();
    // Whether the pattern so far matches the start of the text of each length.
    let mut reached: Vec<_> = (0..=text.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        reached = match wanted {
            '*' => {
                let first = reached.iter().position(|it| *it).unwrap_or(usize::MAX);
                (0..=text.len()).map(|length| length >= first).collect()
            }
            _ => {
                let steps = reached.iter().zip(&text);
                let steps = steps.map(|(was, c)| *was && (wanted == '?' || wanted == *c));
                [false].into_iter().chain(steps).collect()
            }
        };
    }
    reached.last() == Some(&true)
}

//! opencode's rules, of which the last that matches wins: `tools` and `permission` of version 1, and
//! `permissions` and `policies` of version 2.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::edit::Edit;
use super::settings::{Settings, members, switched_off, within};
use super::{Carry, Effect, glob, keys, plain, text};
use crate::ENTRY;
use crate::client::{Client, OPENCODE_PROJECT, Scope};

const SYSTEM: [&str; 2] = ["/etc/opencode/opencode.json", "/etc/opencode/opencode.jsonc"];
const FORMS: [&str; 3] = ["tools", "permission", "permissions"];

/// One ordered set of rules.
struct Layer<'a> {
    file: &'a Settings,
    place: Vec<String>,
    rules: Vec<(String, Effect)>,
    is_of_agent: bool,
}

impl<'a> Layer<'a> {
    fn new(file: &'a Settings, place: Vec<String>, is_of_agent: bool) -> Self {
        let rules = match file.at(&place) {
            Value::Object(rules) => {
                rules.iter().filter_map(|(name, it)| Some((name.clone(), effect(it)?))).collect()
            }
            Value::Array(rules) => rules.iter().flat_map(statement).collect(),
            all => effect(all).map(|effect| ("*".to_owned(), effect)).into_iter().collect(),
        };
        Self { file, place, rules, is_of_agent }
    }

    fn decides(&self, tool: &str) -> Option<Effect> {
        self.rules.iter().rfind(|(pattern, _)| glob(pattern, tool)).map(|(_, effect)| *effect)
    }

    fn form(&self) -> &str {
        self.place.last().map_or("", String::as_str)
    }

    fn is_everywhere(&self) -> bool {
        self.file.everywhere && !self.is_of_agent
    }

    /// `None` if this form has no word for `effect`.
    fn edit(&self, tool: &str, effect: Effect) -> Option<Edit> {
        let (file, place) = (self.file.path(), self.place.clone());
        let member = [place.clone(), keys(&[tool])].concat();
        Some(match self.form() {
            "tools" if effect == Effect::Ask => return None,
            "tools" => Edit::member(file, member, json!(effect == Effect::Allow)),
            "permission" => Edit::member(file, member, json!(effect)),
            "permissions" => {
                Edit::item(file, place, json!({"action": tool, "resource": "*", "effect": effect}))
            }
            _ => {
                let resource = format!("{tool}:*");
                Edit::item(
                    file,
                    place,
                    json!({"action": "tool.use", "resource": resource, "effect": effect}),
                )
            }
        })
    }
}

/// An MCP tool's resource is always `*`.
fn effect(value: &Value) -> Option<Effect> {
    match value {
        Value::Bool(on) => Some(if *on { Effect::Allow } else { Effect::Deny }),
        Value::Object(resources) => effect(resources.iter().rfind(|it| glob(it.0, "*"))?.1),
        other => serde_json::from_value(other.clone()).ok(),
    }
}

fn statement(rule: &Value) -> Vec<(String, Effect)> {
    if let Some(rules) = rule.get("permissions").and_then(Value::as_array) {
        return rules.iter().flat_map(statement).collect();
    }
    let resource = text(rule, "resource").unwrap_or("*");
    let (tool, resource) = match text(rule, "action") {
        Some("tool.use") => resource.split_once(':').unwrap_or((resource, "*")),
        action => (action.unwrap_or_default(), resource),
    };
    let effect = rule.get("effect").and_then(effect).filter(|_| glob(resource, "*"));
    effect.map(|effect| (tool.to_owned(), effect)).into_iter().collect()
}

pub(super) fn carry(carry: &mut Carry) -> Result<(), String> {
    let mut user = Client::Opencode.files(Scope::User).map_err(|it| it.0)?;
    user.reverse();
    user.extend(SYSTEM.map(PathBuf::from));
    let projects = carry.projects(&Value::Null)?;
    let files = carry.settings(user, &projects, &OPENCODE_PROJECT)?;
    let old = format!("{}_", plain(&carry.server.name));
    let folders =
        [vec![Client::Opencode.folder().map_err(|it| it.0)?], within(&projects, &[".opencode"])];
    let agents = within(&folders.concat(), &["agent", "agents", "mode", "modes"]);
    carry.check_agents(&agents, &old, &format!("{ENTRY}_{}__", carry.action))?;

    let (mut layers, mut of_agents, mut policies) = (Vec::new(), Vec::new(), Vec::new());
    for file in &files {
        layers.extend(FORMS.map(|form| Layer::new(file, keys(&[form]), false)));
        for group in ["agent", "agents", "mode"] {
            for (agent, _) in members(file.at(&[group])) {
                of_agents
                    .extend(FORMS.map(|form| Layer::new(file, keys(&[group, agent, form]), true)));
            }
        }
        for place in [keys(&["experimental", "policies"]), keys(&["policies"])] {
            check_runs(carry, file, file.at(&place))?;
            policies.push(Layer::new(file, place, false));
        }
    }
    layers.append(&mut of_agents);
    // Here the user's own file outranks a project's.
    policies.reverse();
    repeat(carry, &mut layers, &old);
    repeat(carry, &mut policies, &old);
    Ok(())
}

/// Fails if `file` switches the server off, or its `policies` would do that to Sealpoint.
fn check_runs(carry: &Carry, file: &Settings, policies: &Value) -> Result<(), String> {
    let name = carry.server.name.as_str();
    let is_denied = |server: &str| {
        let last = policies.as_array().into_iter().flatten().rfind(|it| {
            let resource = text(it, "resource").unwrap_or_default();
            match text(it, "action") {
                Some("mcp.use") => glob(resource, server),
                Some("integration.use") => {
                    resource.strip_prefix("mcp:").is_some_and(|it| glob(it, server))
                }
                _ => false,
            }
        });
        last.is_some_and(|it| text(it, "effect") == Some("deny"))
    };
    if is_denied(name) || file.config.servers().iter().any(|it| it.name == name && it.off) {
        return Err(switched_off(file.path()));
    } else if is_denied(ENTRY) {
        return Err(format!("{} switches Sealpoint off", file.path().display()));
    }
    Ok(())
}

/// Makes each layer say of a tool's new name what it says of the old one.
fn repeat(carry: &mut Carry, layers: &mut [Layer], prefix: &str) {
    for (pattern, _) in layers.iter().flat_map(|layer| &layer.rules) {
        carry.note(pattern, prefix);
    }
    let ours = format!("{ENTRY}_{}__", carry.action);
    let rules = layers.iter().flat_map(|layer| &layer.rules);
    // The owner's rules for this very action are never loosened.
    let owners: Vec<_> =
        rules.filter(|it| it.0.starts_with(&ours)).map(|it| it.0.clone()).collect();
    for tool in carry.tools {
        let old = format!("{prefix}{}", plain(&tool.own));
        let new = format!("{ENTRY}_{}", plain(&tool.new));
        let (mut usual, mut is_lifted) = (Effect::Allow, false);
        for layer in layers.iter_mut() {
            let (before, after) = (layer.decides(&old), layer.decides(&new));
            let wanted = before.or(after.map(|_| usual));
            match before {
                Some(effect) if layer.is_everywhere() => usual = effect,
                Some(effect) => is_lifted |= effect != Effect::Deny,
                None => {}
            }
            let Some(wanted) = wanted.filter(|wanted| Some(*wanted) != after) else { continue };
            let loosens =
                after.is_some() && (wanted == Effect::Allow || after == Some(Effect::Deny));
            if loosens && owners.iter().any(|pattern| glob(pattern, &new)) {
                continue;
            }
            match layer.edit(&new, wanted) {
                Some(edit) => carry.add(edit, tool, wanted),
                None => drop(carry.carried.confirmed.insert(tool.own.clone())),
            }
            layer.rules.push((new.clone(), wanted));
        }
        if usual == Effect::Deny && !is_lifted {
            carry.deny(tool);
        }
    }
}

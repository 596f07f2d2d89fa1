//! Gemini CLI's lists of tools, its `trust`, and its policies, of which the highest priority wins.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::edit::Edit;
use super::lists::{Naming, lists};
use super::settings::{Settings, files, members, switched_off, within};
use super::{Carry, Effect, Tool, keys, text, texts};
use crate::ENTRY;
use crate::client::{Client, user_home};

const SYSTEM: &str = "/etc/gemini-cli";
/// Where Gemini CLI ranks `trust` among the user's policies, and the highest rank of those.
const TRUST_PRIORITY: i64 = 200;
const TOP_PRIORITY: i64 = 999;
const CONDITIONS: [&str; 6] =
    ["argsPattern", "commandPrefix", "commandRegex", "interactive", "modes", "subagent"];
const NAMING: Naming =
    Naming { spell, matches, has_patterns: false, asks: Some(&["tools", "confirmationRequired"]) };

fn spell(server: &str, tool: &str) -> String {
    let name = format!("mcp_{}_{tool}", server.strip_prefix("mcp_").unwrap_or(server));
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.:*".contains(c), "_")
}

fn matches(rule: &str, effect: Effect, server: &str, tool: &str) -> bool {
    let (rule, name) = (rule.split('(').next().unwrap_or_default(), spell(server, tool));
    // It leaves out the middle of a long name.
    let is_shortened = |(start, end): (&str, &str)| name.starts_with(start) && name.ends_with(end);
    let earlier = [format!("{server}__{tool}"), format!("{server}__*")];
    ["*", "mcp_*", &name, &spell(server, "*"), &spell("*", tool)].contains(&rule)
        || earlier.iter().any(|it| it == rule)
        || rule.split_once("...").is_some_and(is_shortened)
        || (effect == Effect::Deny && rule == tool)
}

struct Policy {
    rule: Value,
    /// Where a rule for the new names goes.
    file: PathBuf,
    priority: i64,
    effect: Effect,
}

impl Policy {
    fn new(rule: Value, file: &Path) -> Self {
        let effect = match text(&rule, "decision") {
            Some("allow") => Effect::Allow,
            Some("deny") => Effect::Deny,
            _ => Effect::Ask,
        };
        let tier = if file.starts_with(SYSTEM) { TOP_PRIORITY + 1 } else { 0 };
        let priority = rule.get("priority").and_then(Value::as_i64).unwrap_or_default();
        Self { rule, file: file.into(), priority: priority.saturating_add(tier), effect }
    }

    fn names(&self) -> Vec<&str> {
        self.rule.get("toolName").map_or(vec!["*"], texts)
    }

    fn applies(&self, server: &str, tool: &str, hints: &Value) -> bool {
        let names_it = |name: &str| match text(&self.rule, "mcpName") {
            Some(its) => ["*", server].contains(&its) && ["*", tool].contains(&name),
            None => matches(name, Effect::Ask, server, tool),
        };
        let mut wanted = members(self.rule.get("toolAnnotations").unwrap_or(&Value::Null));
        self.names().into_iter().any(names_it)
            && wanted.all(|(hint, it)| hints.get(hint) == Some(it))
    }

    fn is_unconditional(&self) -> bool {
        CONDITIONS.iter().all(|field| self.rule.get(field).is_none_or(|it| *it == json!([])))
    }

    /// The same rule for `tool` alone, by its new name.
    fn repeated(&self, tool: &Tool) -> Edit {
        let kept = members(&self.rule)
            .filter(|it| !["mcpName", "toolName", "toolAnnotations"].contains(&&**it.0));
        let names = [("mcpName", json!(ENTRY)), ("toolName", json!(tool.new))];
        let rule = names.into_iter().chain(kept.map(|(field, it)| (field.as_str(), it.clone())));
        Edit::item(&self.file, keys(&["rule"]), rule.collect())
    }
}

pub(super) fn carry(carry: &mut Carry) -> Result<(), String> {
    let name = carry.server.name.as_str();
    let folder = Client::Gemini.folder().map_err(|it| it.0)?;
    let trusted = carry.settings([folder.join("trustedFolders.json")], &[], &[])?;
    let projects = carry.projects(trusted.first().map_or(&Value::Null, |it| it.config.value()))?;
    let user = [Path::new(SYSTEM).join("settings.json"), folder.join("settings.json")];
    let settings = carry.settings(user, &projects, &[".gemini/settings.json"])?;
    for file in &settings {
        let allowed = file.at(&["mcp", "allowed"]);
        let is_off = |server: &str| {
            texts(file.at(&["mcp", "excluded"])).contains(&server)
                || (allowed.is_array() && !texts(allowed).contains(&server))
        };
        if is_off(name) {
            return Err(switched_off(file.path()));
        } else if is_off(ENTRY) {
            return Err(format!("{} switches Sealpoint off", file.path().display()));
        }
    }
    for file in carry.settings([folder.join("mcp-server-enablement.json")], &[], &[])? {
        if *file.at(&[name.to_lowercase().as_str(), "enabled"]) == false {
            return Err(switched_off(file.path()));
        }
    }
    let new = spell(ENTRY, &format!("{}__", carry.action));
    carry.check_hooks(&settings, &new)?;
    let agents = [vec![folder.join("agents")], within(&projects, &[".gemini/agents"])].concat();
    carry.check_agents(&agents, &spell(name, ""), &new)?;

    let all = lists(
        &settings,
        &[
            (&["tools", "allowed"], Effect::Allow),
            (&["tools", "core"], Effect::Allow),
            (&["tools", "confirmationRequired"], Effect::Ask),
            (&["tools", "exclude"], Effect::Deny),
            (&["excludeTools"], Effect::Deny),
        ],
    );
    carry.lists(&NAMING, &all)?;

    let policies = policies(carry, &folder, &settings)?;
    for policy in &policies {
        let is_its = text(&policy.rule, "mcpName") == Some(name);
        let prefix = if is_its { String::new() } else { spell(name, "") };
        policy.names().into_iter().for_each(|rule| carry.note(rule, &prefix));
    }
    for tool in carry.tools {
        let is_listed = all.iter().any(|list| list.rule_for(&NAMING, name, &tool.own).is_some());
        repeat(carry, &policies, tool, is_listed)?;
    }
    Ok(())
}

/// The rules of all policy files, and those that `trust` stands for.
fn policies(carry: &Carry, folder: &Path, settings: &[Settings]) -> Result<Vec<Policy>, String> {
    let (home, mut chosen) = (user_home().map_err(|it| it.0)?, Vec::new());
    for path in settings.iter().flat_map(|file| texts(file.at(&["policyPaths"]))) {
        chosen.push(home.join(path.strip_prefix("~/").unwrap_or(path)));
    }
    // Chosen places are read in the place of the usual folder.
    if chosen.is_empty() {
        chosen.push(folder.join("policies"));
    }
    let own_file = |place: &PathBuf| match place.is_file() {
        true => place.clone(),
        false => place.join(format!("{ENTRY}-{}.toml", carry.action)),
    };
    let ours = chosen.first().map(own_file).unwrap_or_default();
    chosen.push(Path::new(SYSTEM).join("policies"));
    let paths = chosen
        .into_iter()
        .flat_map(|it| if it.is_file() { vec![it] } else { files(&it, "toml", 1) });
    let mut policies = Vec::new();
    for file in carry.settings(paths, &[], &[])? {
        let target = if file.path().starts_with(SYSTEM) { file.path() } else { ours.as_path() };
        let rules = file.at(&["rule"]).as_array().into_iter().flatten();
        policies.extend(rules.map(|rule| Policy::new(rule.clone(), target)));
    }
    for server in [Some(carry.server.clone()), carry.config.own()].into_iter().flatten() {
        if server.entry.get("trust") == Some(&true.into()) {
            let modes = ["default", "autoEdit", "yolo"];
            let rule = json!({"mcpName": server.name, "decision": "allow", "priority": TRUST_PRIORITY, "modes": modes});
            policies.push(Policy::new(rule, &ours));
        }
    }
    Ok(policies)
}

/// `is_listed` says whether a list in the settings has the tool.
fn repeat(
    carry: &mut Carry,
    policies: &[Policy],
    tool: &Tool,
    is_listed: bool,
) -> Result<(), String> {
    let name = carry.server.name.as_str();
    let mut shown = tool.hints.as_object().cloned().unwrap_or_default();
    shown.extend(["readOnlyHint", "idempotentHint"].map(|hint| (hint.to_owned(), json!(false))));
    let shown = Value::from(shown);
    let is_new = |policy: &Policy| policy.applies(ENTRY, &tool.new, &shown);
    let old: Vec<_> =
        policies.iter().filter(|it| it.applies(name, &tool.own, &tool.hints)).collect();
    let top = |denies: bool| {
        let rules = old.iter().filter(|it| (it.effect == Effect::Deny) == denies);
        rules.filter(|it| !denies || it.is_unconditional()).map(|it| it.priority).max()
    };
    if top(true).is_some() && top(true) >= top(false) && !is_listed {
        carry.deny(tool);
    }
    if tool.is_pattern {
        return Ok(());
    }
    for policy in old.iter().filter(|policy| !is_new(policy)) {
        carry.add(policy.repeated(tool), tool, policy.effect);
    }
    // An allowance for all of Sealpoint must not spread to a tool that it would then decide.
    let was_allowed = is_listed || old.iter().any(|it| it.effect == Effect::Allow);
    let spreading = policies.iter().filter(|it| {
        it.effect == Effect::Allow && is_new(it) && !it.names().contains(&tool.new.as_str())
    });
    let spreading = spreading.filter(|it| !it.applies(name, &tool.own, &tool.hints));
    let Some(widest) = spreading.max_by_key(|it| it.priority) else { return Ok(()) };
    let outranks =
        |effect: Effect| old.iter().any(|it| it.effect == effect && it.priority <= widest.priority);
    if outranks(Effect::Deny) && !carry.carried.denied.contains(&tool.own) {
        return Err(
            "a rule that allows all of Sealpoint would outrank one that denies its tools".into()
        );
    }
    if outranks(Effect::Ask) || (!was_allowed && widest.priority >= TOP_PRIORITY) {
        carry.carried.confirmed.insert(tool.own.clone());
    } else if !was_allowed {
        let modes = ["default", "autoEdit"];
        let rule = json!({"decision": "ask_user", "priority": widest.priority + 1, "modes": modes});
        carry.add(Policy::new(rule, &widest.file).repeated(tool), tool, Effect::Ask);
    }
    Ok(())
}

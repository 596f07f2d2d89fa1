//! Codex's approval modes, which it keeps in each server's entry.

use serde_json::{Value, json};

use super::edit::Edit;
use super::settings::{files, members, within};
use super::{Carry, Effect, keys, reads, text};
use crate::client::Client;

const SYSTEM: [&str; 2] = ["/etc/codex/config.toml", "/etc/codex/managed_config.toml"];

pub(super) fn carry(carry: &mut Carry) -> Result<(), String> {
    check_layers(carry)?;
    let entry = &carry.server.entry;
    let own = carry.config.own().map(|own| own.entry).unwrap_or_default();
    let tables = entry.get("tools").unwrap_or(&Value::Null);
    carry.named.extend(members(tables).map(|(name, _)| name.clone()));
    for tool in carry.tools.iter().filter(|tool| !tool.is_pattern) {
        let mut table =
            tables.get(&tool.own).and_then(Value::as_object).cloned().unwrap_or_default();
        if table.shift_remove("enabled") == Some(false.into()) {
            carry.deny(tool);
        }
        let hint = |name: &str| tool.hints.get(name).and_then(Value::as_bool);
        let only_reads = hint("readOnlyHint") == Some(true);
        // Sealpoint shows no tool as read-only, so Codex would begin to ask about these.
        let wanted = match mode(entry, &tool.own) {
            "writes" if only_reads => "approve",
            "auto" if only_reads && hint("destructiveHint") != Some(true) => "approve",
            known @ ("auto" | "prompt" | "writes" | "approve") => known,
            _ => return Err("it has an approval mode that Sealpoint doesn't know".into()),
        };
        table.shift_remove("approval_mode");
        if wanted != mode(&own, &tool.new) || !table.is_empty() {
            table.insert("approval_mode".into(), json!(wanted));
            let place = [carry.config.own_place(), keys(&["tools", &tool.new])].concat();
            let effect = if wanted == "approve" { Effect::Allow } else { Effect::Ask };
            carry.add(Edit::member(&carry.config.path, place, table.into()), tool, effect);
        }
    }
    Ok(())
}

fn mode<'a>(entry: &'a Value, tool: &str) -> &'a str {
    let own = entry.get("tools").and_then(|tools| text(tools.get(tool)?, "approval_mode"));
    own.or(text(entry, "default_tools_approval_mode")).unwrap_or("auto")
}

/// Codex merges the entries of one name in all its files, so none may depend on another.
fn check_layers(carry: &Carry) -> Result<(), String> {
    let folder = Client::Codex.folder().map_err(|it| it.0)?;
    let main = carry.settings([folder.join("config.toml")], &[], &[])?;
    let projects = carry.projects(main.first().map_or(&Value::Null, |it| it.at(&["projects"])))?;
    let mut user = files(&folder, "toml", 1);
    user.retain(|path| path.to_string_lossy().ends_with("config.toml"));
    user.extend(SYSTEM.map(Into::into));
    user.extend(within(std::slice::from_ref(&folder), &["hooks.json"]));
    let layers = carry.settings(user, &projects, &[".codex/config.toml", ".codex/hooks.json"])?;
    let entry = &carry.server.entry;
    let real = carry.config.path.canonicalize().ok();
    for layer in layers.iter().filter(|it| it.path().canonicalize().ok() != real) {
        let other = layer.at(&carry.server.place);
        let lends = |from: &Value, to: &Value| {
            let counts =
                |field: &str| reads(field) || ["command", "url", "enabled"].contains(&field);
            members(from).any(|(field, _)| counts(field) && to.get(field).is_none())
        };
        if other.is_object() && (lends(entry, other) || lends(other, entry)) {
            let file = layer.path().display();
            return Err(format!("Codex merges its entry with one in {file}; make one of them"));
        }
    }
    carry.check_hooks(&layers, &format!("mcp__sealpoint__{}__", carry.action))
}

//! The rules that Cursor and VS Code keep in files. What is set in their windows is in no such file.

use serde_json::{Value, json};

use super::edit::Edit;
use super::lists::{Naming, lists};
use super::settings::{members, switched_off, within};
use super::{Carry, Effect, glob, keys, text, texts};
use crate::ENTRY;
use crate::client::{Client, copilot_folder};

const ELIGIBLE: &str = "chat.tools.eligibleForAutoApproval";
const CURSOR_EDITOR: Naming = Naming {
    spell: |server, tool| format!("{server}:{tool}"),
    matches: |rule, _, server, tool| names(rule, server, tool),
    has_patterns: true,
    asks: None,
};
const CURSOR_COMMAND: Naming = Naming {
    spell: |server, tool| format!("Mcp({server}:{tool})"),
    matches: |rule, _, server, tool| {
        let inner = rule.strip_prefix("Mcp(").and_then(|rest| rest.strip_suffix(')'));
        inner.is_some_and(|inner| names(inner, server, tool))
    },
    ..CURSOR_EDITOR
};

fn names(rule: &str, server: &str, tool: &str) -> bool {
    let (servers, tools) = rule.split_once(':').unwrap_or((rule, "*"));
    let fits =
        |pattern: &str, name: &str| glob(&pattern.trim().to_lowercase(), &name.to_lowercase());
    fits(servers, server) && fits(tools, tool)
}

pub(super) fn cursor(carry: &mut Carry) -> Result<(), String> {
    let folder = Client::Cursor.folder().map_err(|it| it.0)?;
    let projects = carry.projects(&Value::Null)?;
    let files = carry.settings(
        [folder.join("permissions.json")],
        &projects,
        &[".cursor/permissions.json"],
    )?;
    carry.lists(&CURSOR_EDITOR, &lists(&files, &[(&["mcpAllowlist"], Effect::Allow)]))?;
    let files =
        carry.settings([folder.join("cli-config.json")], &projects, &[".cursor/cli.json"])?;
    let all = lists(
        &files,
        &[(&["permissions", "allow"], Effect::Allow), (&["permissions", "deny"], Effect::Deny)],
    );
    carry.lists(&CURSOR_COMMAND, &all)
}

pub(super) fn vscode(carry: &mut Carry) -> Result<(), String> {
    let name = carry.server.name.as_str();
    let folder = Client::Vscode.folder().map_err(|it| it.0)?;
    let copilot = copilot_folder().map_err(|it| it.0)?;
    let projects = carry.projects(&Value::Null)?;
    let user =
        [folder.join("settings.json"), copilot.join("settings.json"), copilot.join("config.json")];
    let prefix = format!("{name}/");
    for file in carry.settings(user, &projects, &[".vscode/settings.json"])? {
        if texts(file.at(&["disabledMcpServers"])).contains(&name) {
            return Err(switched_off(file.path()));
        }
        for (rule, _) in members(file.at(&[ELIGIBLE])).filter(|it| *it.1 == false) {
            carry.note(rule, &prefix);
            let rule = rule.strip_prefix(&prefix).unwrap_or(rule);
            for tool in carry.tools.iter().filter(|it| !it.is_pattern && glob(rule, &it.own)) {
                let place = keys(&[ELIGIBLE, &format!("{ENTRY}/{}", tool.new)]);
                carry.add(Edit::member(file.path(), place, false.into()), tool, Effect::Ask);
            }
        }
    }
    let mut folders =
        within(&projects, &[".github/agents", ".github/chatmodes", ".github/prompts"]);
    folders.extend([folder.join("prompts"), copilot.join("agents")]);
    carry.check_agents(&folders, &prefix, &format!("{ENTRY}/{}__", carry.action))?;

    // What the user has told Copilot always to allow, for each project.
    for file in carry.settings([copilot.join("permissions-config.json")], &[], &[])? {
        for (location, _) in members(file.at(&["locations"])) {
            if carry.is_of_project() && !projects.contains(&location.into()) {
                continue;
            }
            let place = keys(&["locations", location, "tool_approvals"]);
            let approvals = file.at(&place).as_array().map(Vec::as_slice).unwrap_or_default();
            let approved = |server: &str| -> Vec<&str> {
                let is_its = |it: &&Value| {
                    text(it, "kind") == Some("mcp") && text(it, "serverName") == Some(server)
                };
                approvals
                    .iter()
                    .filter(is_its)
                    .map(|it| text(it, "toolName").unwrap_or("*"))
                    .collect()
            };
            let (old, new) = (approved(name), approved(ENTRY));
            carry.named.extend(old.iter().map(ToString::to_string));
            for tool in carry.tools {
                let was = old.contains(&"*") || old.contains(&tool.own.as_str());
                if new.contains(&"*") && !was {
                    carry.carried.confirmed.insert(tool.own.clone());
                } else if was && !tool.is_pattern && !new.contains(&"*") {
                    let approval =
                        json!({"kind": "mcp", "serverName": ENTRY, "toolName": tool.new});
                    carry.add(
                        Edit::item(file.path(), place.clone(), approval),
                        tool,
                        Effect::Allow,
                    );
                }
            }
        }
    }
    Ok(())
}

//! Claude Code's `permissions`, in the user's, the projects' and the managed settings.

use std::path::Path;

use super::edit::Edit;
use super::lists::{List, Naming, lists};
use super::settings::{files, members, switched_off, within};
use super::{Carry, Effect, glob, keys, plain, text, texts};
use crate::ENTRY;
use crate::client::Client;

const MANAGED: &str = "/etc/claude-code";
const LOCAL: &str = ".claude/settings.local.json";
const NAMING: Naming =
    Naming { spell, matches, has_patterns: true, asks: Some(&["permissions", "ask"]) };

fn spell(server: &str, tool: &str) -> String {
    format!("mcp__{}__{}", plain(server), plain(tool))
}

fn matches(rule: &str, effect: Effect, server: &str, tool: &str) -> bool {
    let (rule, prefix) = (rule.trim_end_matches("(*)").trim_end_matches("()"), spell(server, ""));
    // An allowance counts only if it spells out its server.
    let counts = effect != Effect::Allow || rule.starts_with(&prefix);
    prefix.strip_suffix("__") == Some(rule)
        || (counts && (glob(rule, &spell(server, tool)) || glob(rule, &format!("{prefix}{tool}"))))
}

pub(super) fn carry(carry: &mut Carry) -> Result<(), String> {
    let name = carry.server.name.as_str();
    let folder = Client::ClaudeCode.folder().map_err(|it| it.0)?;
    let state = carry.settings([Client::ClaudeCode.user_file().map_err(|it| it.0)?], &[], &[])?;
    let known = state.first().map(|it| it.at(&["projects"]).clone()).unwrap_or_default();
    let projects = carry.projects(&known)?;
    let managed = Path::new(MANAGED);
    let user = [managed.join("managed-settings.json"), folder.join("settings.json")];
    let user = user.into_iter().chain(files(&managed.join("managed-settings.d"), "json", 1));
    let settings = carry.settings(user, &projects, &[".claude/settings.json", LOCAL])?;

    let is_shared = carry.config.path.ends_with(".mcp.json");
    for file in &settings {
        let denied = file.at(&["deniedMcpServers"]).as_array().into_iter().flatten();
        if denied.filter_map(|it| text(it, "serverName")).any(|it| it == name)
            || (is_shared && texts(file.at(&["disabledMcpjsonServers"])).contains(&name))
        {
            return Err(switched_off(file.path()));
        }
    }
    let (old, new) = (spell(name, ""), spell(ENTRY, &format!("{}__", carry.action)));
    carry.check_hooks(&settings, &new)?;
    let folders = [vec![folder], within(&projects, &[".claude"])].concat();
    carry.check_agents(&within(&folders, &["agents", "commands", "skills"]), &old, &new)?;

    let mut all = lists(
        &settings,
        &[
            (&["permissions", "allow"], Effect::Allow),
            (&["permissions", "ask"], Effect::Ask),
            (&["permissions", "deny"], Effect::Deny),
        ],
    );
    for (project, kept) in members(&known).filter(|it| projects.contains(&it.0.into())) {
        let Some(file) = state.first() else { break };
        let place = keys(&["projects", project, "allowedTools"]);
        all.push(List { file, place, effect: Effect::Allow });
        let lists_it = |field| kept.get(field).is_some_and(|it| texts(it).contains(&name));
        if !(lists_it("disabledMcpServers") || is_shared && lists_it("disabledMcpjsonServers")) {
            continue;
        } else if carry.is_of_project() {
            return Err(switched_off(file.path()));
        }
        // The server is off in that one project.
        for tool in carry.tools {
            let (file, place) = (Path::new(project).join(LOCAL), keys(&["permissions", "deny"]));
            carry.add(Edit::item(&file, place, spell(ENTRY, &tool.new).into()), tool, Effect::Deny);
        }
    }
    carry.lists(&NAMING, &all)
}

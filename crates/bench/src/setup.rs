//! `sp setup` on a client's file that has grown large.

use std::fs;

use sealpoint_testkit::Home;
use serde_json::{Map, Value, json};

use crate::log::watched;
use crate::rig::sp;
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::Bytes;
use crate::table::beside;

const FILE_BYTES: usize = 56 << 20;

/// Claude Code has kept each project's prompts in its file. The shorter they are, the larger the tree.
pub fn memory() {
    for (prompt_bytes, goal) in [(1000, AtMost(4.0)), (200, AtMost(4.0)), (20, Unset)] {
        let entry = json!({"display": "x".repeat(prompt_bytes), "pastedContents": {}});
        let project = json!({"allowedTools": [], "history": vec![entry; 100], "mcpServers": {}});
        let file = |count: usize| {
            let projects = (0..count).map(|number| (format!("/src/{number}"), project.clone()));
            format!("{:#}", json!({"projects": Value::Object(Map::from_iter(projects))}))
        };
        let text = file(FILE_BYTES / file(1).len());
        let home = Home::fresh();
        let folder = home.scratch("user");
        fs::create_dir(&folder).unwrap();
        let round = |_| {
            fs::write(folder.join(".claude.json"), &text).unwrap();
            let mut setup = sp(&home, "setup");
            setup.arg("claude-code").env("HOME", &folder).env_remove("CLAUDE_CONFIG_DIR");
            (watched(&mut setup, "VmHWM:").1, text.len() as f64)
        };
        let work =
            format!("Memory of `sp setup`, with prompts of {prompt_bytes} bytes in the file");
        beside(&work, "The file", Bytes, &Vec::from_iter((0..3).map(round)), goal);
    }
}

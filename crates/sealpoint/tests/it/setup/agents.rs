//! The real Claude Code, Codex and Gemini command lines connect after `sp setup`.
//!
//! Each runs with a throwaway home, in namespaces that have no network and end with it.

use std::path::Path;

use sealpoint_testkit::{Agent, Home, Run};
use serde_json::json;

use super::User;
use crate::sdk::{installed, node};

pub fn isolated(user: &User, script: &str) -> Run {
    let (node, script) = (node(), installed(&format!("agents/node_modules/{script}")));
    let path = format!("{}:/usr/bin:/bin", Path::new(&node).parent().unwrap().display());
    let flags = ["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"];
    user.runs(Run::program("unshare").args(&flags).arg(node).arg(script)).env("PATH", path)
}

/// `mcp list` exits with 0 either way, so its verdict is read, and seen to turn with the binary gone.
fn lists_as_connected(user: &User, client: &str, script: &str, file: &str) {
    let verdict = || {
        let said = isolated(user, script).args(&["mcp", "list"]).ok().text();
        let line = said.lines().find(|line| line.contains("sealpoint: "));
        line.unwrap_or_else(|| panic!("{said}")).to_owned()
    };
    user.setup(&[client]).ok();
    let connected = verdict();
    assert!(connected.contains(" Connected"), "{connected}");
    user.write(file, user.read(file).replace("/sp\"", "/gone\""));
    let broken = verdict();
    assert!(!broken.contains(" Connected"), "{broken}");
}

#[test]
fn claude_code_connects() {
    let user = User::of(Home::empty_at("my home"));
    let project = user.path("project").canonicalize().unwrap();
    let trusted = json!({project.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    user.write(".claude.json", json!({"projects": trusted}).to_string());
    let script = "@anthropic-ai/claude-code/cli-wrapper.cjs";
    lists_as_connected(&user, "claude-code", script, ".claude.json");
}

#[test]
fn gemini_connects() {
    let user = User::of(Home::empty_at("my home"));
    let project = user.path("project").canonicalize().unwrap();
    let trusted = json!({project.to_str().unwrap(): "TRUST_FOLDER"});
    user.write(".gemini/trustedFolders.json", trusted.to_string());
    lists_as_connected(&user, "gemini", ".bin/gemini", ".gemini/settings.json");
}

#[test]
fn codex_connects_and_calls_through_the_daemon() {
    let receiver = sealpoint_testkit::Receiver::http();
    let user = User::of(Home::open(&receiver));
    user.setup(&["codex"]).ok();
    let mut codex = Agent::on_pipes(isolated(&user, ".bin/codex").arg("app-server"));
    let mut ask = |method: &str, params| {
        codex.send(&json!({"id": method, "method": method, "params": params}));
        let mut reply = codex.message(|message| message["id"] == method);
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    };
    ask("initialize", json!({"clientInfo": {"name": "test", "version": "1"}}));
    let server = ask("mcpServerStatus/list", json!({}))["data"][0].take();
    assert_eq!(server["serverInfo"]["name"], "sealpoint");
    assert!(server["tools"]["http_request"].is_object(), "{server}");
    let thread = ask("thread/start", json!({}))["thread"]["id"].take();
    let arguments = json!({"path": "/from-codex"});
    let result = ask(
        "mcpServer/tool/call",
        json!({"threadId": thread, "server": "sealpoint", "tool": "http_request", "arguments": arguments}),
    );
    assert_eq!(receiver.paths(), ["/from-codex"], "{result}");
}

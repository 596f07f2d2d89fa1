//! Clients on the official MCP SDKs (`tests/clients`) call a TLS server through `sp mcp`.

use std::path::{Path, PathBuf};

use sealpoint_testkit::{Agent, Home, Receiver, Reply, Run, SECRET, binary};
use serde_json::json;

pub fn installed(file: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients").join(file);
    assert!(path.exists(), "tests/clients/{file} is missing; scripts/test installs it");
    path
}

pub fn node() -> String {
    // Version managers keep Node where only the developer's own environment finds it.
    let node = std::process::Command::new("node").args(["-p", "process.execPath"]).output();
    String::from_utf8(node.expect("Node.js on PATH").stdout).unwrap().trim_end().to_owned()
}

pub fn typescript(mode: &str) -> Run {
    Run::program(node()).arg(installed("dist/client.js")).arg(mode)
}

pub fn python(mode: &str) -> Run {
    Run::program(installed(".venv/bin/python")).arg(installed("client.py")).arg(mode)
}

fn calls_through_sealpoint(client: Run, name: &str, revision: &str) {
    let receiver = Receiver::tls()
        .answering(|request| Reply::json(&json!({"echo": request.header("authorization")})));
    let home = Home::asking(&receiver);
    let project = home.scratch("project");
    std::fs::create_dir(&project).unwrap();
    let client = client.arg(binary()).args(&["mcp", "--home"]).arg(home.dir());
    let mut agent = Agent::on_pipes(client.current_dir(&project));
    let ready = agent.reply("ready");
    assert_eq!(ready["revision"], revision);
    assert!(ready["tools"].as_array().unwrap().contains(&json!("http_request")), "{ready}");
    assert!(home.cards().is_empty(), "starting a shim raises no card");

    let call = agent.begin("http_request", json!({"path": "/orders", "body": {"item": 7}}));
    let card = home.card("session");
    assert_eq!(card["client"]["name"], name);
    assert_eq!(card["agent"]["pid"], agent.shim().pid(), "the kernel names the SDK's process");
    home.approve(&card);
    let answer = agent.answer(call);
    assert_eq!(answer.ok()["status"], 200);
    assert!(answer.text().contains("echo"), "{answer:?}");

    let request = receiver.only();
    assert_eq!(request.header("authorization"), Some(format!("Bearer {SECRET}").as_str()));
    assert_eq!(request.json(), json!({"item": 7}));

    std::fs::write(project.join("up"), [7; 1_000_000]).unwrap();
    let saved = agent.http(json!({"path": "/files", "body_file": "up", "save_to": "down"}));
    assert_eq!(saved.ok()["saved_to"], "down");
    assert_eq!(receiver.wait_for("/files").body.len(), 1_000_000);
    assert!(std::fs::read_to_string(project.join("down")).unwrap().contains("REDACTED"));
    assert_eq!(agent.http(json!({"path": "/keys", "select": "keys"})).ok()["body"], r#"["echo"]"#);

    let actions = agent.call("list_actions", json!({}));
    assert_eq!(actions.ok()["actions"][0]["name"], "api");
    home.lock();
    let refusal = agent.post("/while-locked");
    refusal.refused("vault_locked");
    agent.close_input();
    let exit = agent.exit().exits(0);
    assert!(!format!("{ready} {answer:?} {actions:?} {refusal:?} {exit:?}").contains(SECRET));
    assert_eq!(receiver.paths(), ["/orders", "/files", "/keys"]);
}

#[test]
fn typescript_sdk_1_calls_without_seeing_the_credential() {
    calls_through_sealpoint(typescript("v1"), "typescript-sdk", "2025-11-25");
}

#[test]
fn typescript_sdk_2_calls_after_initialize() {
    calls_through_sealpoint(typescript("legacy"), "typescript-sdk", "2025-11-25");
}

#[test]
fn typescript_sdk_2_calls_after_discovery() {
    calls_through_sealpoint(typescript("auto"), "typescript-sdk", "2026-07-28");
}

#[test]
fn python_sdk_calls_after_initialize() {
    calls_through_sealpoint(python("legacy"), "python-sdk", "2025-11-25");
}

#[test]
fn python_sdk_calls_after_discovery() {
    calls_through_sealpoint(python("auto"), "python-sdk", "2026-07-28");
}

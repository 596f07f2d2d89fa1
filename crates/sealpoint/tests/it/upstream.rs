//! Upstream MCP servers behind the gate.

pub mod busy;
mod local;
mod pins;
mod real;
mod remote;

use std::fs;
use std::path::PathBuf;

use sealpoint_testkit::{Agent, Home, Run, SECRET, eventually, mcp};
use serde_json::{Value, json};

use crate::sdk::installed;

/// An open vault with the secret `token`, no action, and no session cards.
pub fn open_home() -> Home {
    let home = Home::initialized();
    home.configure("session-approval", "off");
    home.set_secret("token", SECRET);
    home.unlock();
    home
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "description": "Does it.", "inputSchema": {"type": "object"}})
}

/// The upstream tools that `agent` is shown.
fn listed(agent: &mut Agent) -> Vec<Value> {
    let mut tools = agent.request("tools/list", json!({}))["result"]["tools"].take();
    let tools = std::mem::take(tools.as_array_mut().unwrap());
    tools.into_iter().filter(|tool| tool["name"].as_str().unwrap().contains("__")).collect()
}

fn names(agent: &mut Agent) -> Vec<String> {
    listed(agent).iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

/// Writes a call with the id `followed`, and returns its first progress report.
fn follow(agent: &mut Agent, name: &str, arguments: Value) -> Value {
    let params = json!({"name": name, "arguments": arguments, "_meta": {"progressToken": "p"}});
    agent.send(&mcp::request("followed", "tools/call", params));
    agent.message(|message| message["method"] == "notifications/progress")["params"].take()
}

/// The folder of one `tests/clients/counting.py`.
pub struct Counting(pub PathBuf);

impl Counting {
    /// Adds it as the action `name`, with the one tool `work`.
    pub fn add(home: &Home, name: &str, flags: &[&str]) -> Self {
        let server = Self::offering(home, name, &[tool("work")]);
        server.adding(home, name, flags).ok();
        server
    }

    pub fn offering(home: &Home, name: &str, tools: &[Value]) -> Self {
        let server = Self(home.scratch(name));
        fs::create_dir(&server.0).unwrap();
        server.offer(tools);
        server
    }

    pub fn adding(&self, home: &Home, name: &str, flags: &[&str]) -> Run {
        let add = home.owner(&["action", "add", "mcp", name, "--env", "TOKEN=token"]).args(flags);
        add.arg("--").arg(installed(".venv/bin/python")).arg(installed("counting.py")).arg(&self.0)
    }

    fn offer(&self, tools: &[Value]) {
        fs::write(self.0.join("tools.json"), json!(tools).to_string()).unwrap();
    }

    /// The `params` of each message with `method` so far.
    pub fn heard(&self, method: &str) -> Vec<Value> {
        let heard = fs::read_to_string(self.0.join("heard")).unwrap_or_default();
        let messages = heard.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|m| m["method"] == method).map(|mut m| m["params"].take()).collect()
    }

    fn wait_for(&self, method: &str) -> Value {
        eventually(method, || self.heard(method).pop())
    }

    /// The argument `n` of each call so far.
    pub fn calls(&self) -> Vec<u64> {
        let calls = self.heard("tools/call");
        calls.iter().map(|call| call["arguments"]["n"].as_u64().unwrap_or(0)).collect()
    }
}

//! What the receiver answers in order to pass for a remote MCP server with one tool.

use serde_json::{Value, json};

pub const PATH: &str = "/replay-test-mcp";
pub const TOOL: &str = "replay_test";

/// The whole HTTP reply to the message in `body`.
pub fn reply(body: &[u8]) -> Vec<u8> {
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let Some(id) = message.get("id") else {
        return b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n".into();
    };
    let result = match message.get("method").and_then(Value::as_str) {
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sp drill", "version": env!("CARGO_PKG_VERSION")},
        }),
        Some("tools/list") => json!({"tools": [{"name": TOOL, "inputSchema": {"type": "object"}}]}),
        _ => json!({"content": [{"type": "text", "text": "received"}]}),
    };
    let body = json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json";
    format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

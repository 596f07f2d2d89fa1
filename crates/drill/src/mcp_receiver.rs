//! What the receiver answers in order to pass for a remote MCP server with one tool.

use serde_json::{Value, json};

pub const PATH: &str = "/replay-test-mcp";
pub const TOOL: &str = "replay_test";

/// The whole HTTP reply to the message in `body`.
pub fn reply(method: &str, body: &[u8]) -> String {
    if method != "POST" {
        return "HTTP/1.1 405 Method Not Allowed\r\nAllow: POST\r\nContent-Length: 0\r\n\r\n"
            .into();
    }
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let Some(id) = message.get("id") else {
        return "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n".into();
    };
    let asked = message.pointer("/params/protocolVersion").and_then(Value::as_str);
    let revision = asked.filter(|asked| ["2024-11-05", "2025-03-26", "2025-06-18"].contains(asked));
    let result = match message.get("method").and_then(Value::as_str) {
        Some("initialize") => json!({
            "protocolVersion": revision.unwrap_or("2025-11-25"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sp drill", "version": env!("CARGO_PKG_VERSION")},
        }),
        Some("tools/list") => json!({"tools": [{"name": TOOL, "inputSchema": {"type": "object"}}]}),
        Some("ping") => json!({}),
        Some("prompts/list") => json!({"prompts": []}),
        Some("resources/list") => json!({"resources": []}),
        Some("resources/templates/list") => json!({"resourceTemplates": []}),
        _ => json!({"content": [{"type": "text", "text": "received"}]}),
    };
    let body = json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json";
    format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

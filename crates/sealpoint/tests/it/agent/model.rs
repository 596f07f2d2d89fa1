//! The two model APIs, as far as a scripted turn needs them.

use sealpoint_testkit::Reply;
use serde_json::{Value, json};

pub enum Turn {
    Edit {
        file: String,
        text: &'static str,
    },
    Shell(&'static str),
    /// `http_request` with this path.
    Call(&'static str),
    Say(&'static str),
}

#[derive(Clone, Copy)]
pub struct Api {
    /// The results of tools in a request, in order.
    pub results: fn(&Value) -> Vec<String>,
    pub answer: fn(Turn, &str) -> Reply,
}

pub const ANTHROPIC: Api = Api {
    results: |request| {
        let messages = request["messages"].as_array().into_iter().flatten();
        let blocks = messages.filter_map(|message| message["content"].as_array()).flatten();
        blocks.filter(|block| block["type"] == "tool_result").map(Value::to_string).collect()
    },
    answer: |turn, id| {
        let tool = |name: &str, input: Value| {
            let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
            let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
            (block, delta, "tool_use")
        };
        let (block, delta, reason) = match turn {
            Turn::Edit { file, text } => {
                tool("Write", json!({"file_path": file, "content": format!("{text}\n")}))
            }
            Turn::Shell(command) => tool("Bash", json!({"command": command})),
            Turn::Call(path) => {
                tool("mcp__sealpoint__http_request", json!({"action": "api", "path": path}))
            }
            Turn::Say(text) => {
                let delta = json!({"type": "text_delta", "text": text});
                (json!({"type": "text", "text": ""}), delta, "end_turn")
            }
        };
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message = json!({
            "id": format!("msg_{id}"), "type": "message", "role": "assistant",
            "model": "scripted", "content": [], "usage": usage,
        });
        events([
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ])
    },
};

pub const OPENAI: Api = Api {
    results: |request| {
        let items = request["input"].as_array().into_iter().flatten();
        items.filter(|item| item["type"] == "function_call_output").map(Value::to_string).collect()
    },
    answer: |turn, id| {
        let call = |name: &str, arguments: Value| {
            let arguments = arguments.to_string();
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        };
        let shell = |command: &str| {
            call("exec_command", json!({"cmd": command, "login": false, "yield_time_ms": 30_000}))
        };
        let item = match turn {
            Turn::Edit { file, text } => shell(&format!(
                "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {file}\n+{text}\n*** End Patch\nEND"
            )),
            Turn::Shell(command) => shell(command),
            Turn::Call(path) => {
                let mut call = call("http_request", json!({"action": "api", "path": path}));
                call["namespace"] = "mcp__sealpoint".into();
                call
            }
            Turn::Say(text) => {
                let content = json!([{"type": "output_text", "text": text}]);
                json!({"type": "message", "role": "assistant", "content": content})
            }
        };
        events([
            json!({"type": "response.created", "response": {"id": id}}),
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": id}}),
        ])
    },
};

fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    let event =
        |data: Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    let body: String = events.into_iter().map(event).collect();
    Reply::status(200).header("Content-Type", "text/event-stream").body(body)
}

//! MCP messages as an agent writes them, and tool results as it reads them.

use serde_json::{Value, json};

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn initialize(id: impl Into<Value>, revision: &str) -> Value {
    let client = json!({"name": "testkit", "version": "1"});
    let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client});
    request(id, "initialize", params)
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    request(id, "tools/call", json!({"name": tool, "arguments": arguments}))
}

/// A POST to `path` on the only action.
pub fn post(id: impl Into<Value>, path: &str) -> Value {
    call(id, "http_request", json!({"path": path, "body": {"path": path}}))
}

/// A message as it goes over the wire.
pub fn line(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

/// The whole JSON-RPC response to a `tools/call`.
#[derive(Clone, Debug)]
pub struct Answer(pub Value);

impl Answer {
    /// Expects a result, and returns its `structuredContent`.
    #[track_caller]
    pub fn ok(&self) -> Value {
        let refused = self.0["result"]["isError"] == true;
        assert!(self.structured().is_object() && !refused, "expected a result: {}", self.0);
        self.structured().clone()
    }

    /// Expects a final error with `code` for a call that did not run.
    #[track_caller]
    pub fn refused(&self, code: &str) -> Value {
        self.failed(code, "no")
    }

    /// Expects a final error with `code` and `executed`, and returns it.
    #[track_caller]
    pub fn failed(&self, code: &str, executed: &str) -> Value {
        let error = &self.structured()["error"];
        let as_expected = error["code"] == code && error["executed"] == executed;
        assert!(as_expected, "expected {code}, executed {executed}: {}", self.0);
        assert!(self.0["result"]["isError"] == true && error["final"] == true, "{}", self.0);
        error.clone()
    }

    /// The error's code, if the call was refused or failed.
    pub fn code(&self) -> Option<&str> {
        self.structured()["error"]["code"].as_str()
    }

    pub fn call_id(&self) -> &str {
        self.structured()["call_id"].as_str().expect("a call_id")
    }

    pub fn structured(&self) -> &Value {
        &self.0["result"]["structuredContent"]
    }

    /// The text that a model is shown.
    pub fn text(&self) -> String {
        let parts = self.0["result"]["content"].as_array().expect("content");
        parts.iter().filter_map(|part| part["text"].as_str()).collect()
    }
}

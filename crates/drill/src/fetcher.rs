//! The tool in the `proxy` case. It runs under `sp run`, takes calls as an MCP server would, and makes
//! each as one plain request through the proxy that its environment names.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub fn serve() {
    let messages =
        io::stdin().lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
    for message in messages {
        let Some(id) = message.get("id") else { continue };
        let said = match message.pointer("/params/arguments/url").and_then(Value::as_str) {
            Some(url) => fetch(url).unwrap_or_else(|error| format!("the request failed: {error}")),
            None => String::new(),
        };
        let result = json!({"content": [{"type": "text", "text": said}]});
        let _ = writeln!(io::stdout(), "{}", json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }
}

/// The whole reply. The URL's last segment is the call's id.
fn fetch(url: &str) -> io::Result<String> {
    let proxy = std::env::var("http_proxy").unwrap_or_default();
    let parts = proxy.strip_prefix("http://").and_then(|parts| parts.split_once('@'));
    let (who, address) = parts.ok_or_else(|| io::Error::other("no proxy is set"))?;
    let (id, host) =
        (url.rsplit('/').next().unwrap_or_default(), url.split('/').nth(2).unwrap_or_default());
    let (who, body) = (STANDARD.encode(who), json!({"request_id": id}).to_string());
    let request = format!(
        "POST {url} HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {who}\r\n\
         X-Replay-Test-Id: {id}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

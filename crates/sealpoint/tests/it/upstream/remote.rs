//! A remote server that counts its calls, and answers them in every way that invites a second try.

mod detours;
mod sloppy;

use sealpoint_testkit::{Home, Latch, Receiver, Reply, Request, SECRET, mcp, until};
use serde_json::{Value, json};

use super::{open_home, tool};

fn response(request: &Request, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result})
}

fn done(request: &Request) -> Value {
    let echo = json!({"echo": request.header("authorization")});
    response(request, json!({"content": [], "structuredContent": echo}))
}

/// The start of an event stream that has no end.
fn stream(events: &[Value]) -> Reply {
    let events: String = events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    Reply::raw(format!("{head}\r\n\r\n{:x}\r\nid: 1\n{events}\r\n", events.len() + 6))
}

/// A server with sessions, which has `call` answer each call.
fn serving(
    receiver: Receiver,
    call: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Receiver {
    receiver.answering(move |request| answer(request, &call))
}

fn answer(request: &Request, call: impl Fn(&Request) -> Reply) -> Reply {
    match request.json()["method"].as_str() {
        Some("initialize") => {
            let agreed = response(request, json!({"protocolVersion": "2025-06-18"}));
            Reply::json(&agreed).header("Mcp-Session-Id", "session-1")
        }
        Some("tools/list") => Reply::json(&response(request, json!({"tools": [tool("work")]}))),
        Some("tools/call") => call(request),
        _ => Reply::status(202),
    }
}

fn home_for(server: &Receiver) -> Home {
    let (home, url) = (open_home(), format!("{}/mcp/?v=1", server.url()));
    let add = home.owner(&["action", "add", "mcp", "up", "--url", &url, "--secret", "token"]);
    server.ca_file().into_iter().fold(add, |add, ca| add.arg("--ca").arg(ca)).ok();
    home
}

fn heard(server: &Receiver, method: &str) -> Vec<Request> {
    let named = format!(r#""method":"{method}""#);
    server.requests().into_iter().filter(|request| request.text().contains(&named)).collect()
}

fn calls(server: &Receiver) -> Vec<Value> {
    heard(server, "tools/call")
        .iter()
        .map(|c| c.json()["params"]["arguments"]["n"].take())
        .collect()
}

#[test]
fn warm_call_is_one_request_with_the_credential_and_the_session() {
    let server = serving(Receiver::tls(), |request| Reply::json(&done(request)));
    let home = home_for(&server);
    let mut agent = home.agent();
    assert_eq!(agent.call("up__work", json!({"n": 1})).ok()["echo"], "Bearer [REDACTED]");
    let connections = server.connections();
    agent.write(concat!(
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"up__work","#,
        r#""arguments":{"n":2,"big":123456789012345678901234567890}}}"#,
        "\n"
    ));
    agent.answer(1).ok();
    let call = server.requests().pop().unwrap();
    assert!(call.text().contains("123456789012345678901234567890"), "{}", call.text());
    assert_eq!(server.paths().pop().unwrap(), "/mcp/?v=1");
    assert_eq!(call.header("authorization"), Some(format!("Bearer {SECRET}").as_str()));
    assert_eq!(call.header("mcp-session-id"), Some("session-1"));
    assert_eq!(call.header("mcp-protocol-version"), Some("2025-06-18"));
    assert_eq!(server.connections(), connections);

    home.lock();
    agent.call("up__work", json!({"n": 3})).refused("vault_locked");
    home.unlock();
    agent.call("up__work", json!({"n": 4})).ok();
    assert_eq!(calls(&server), [1, 2, 4]);
}

#[test]
fn no_status_redirect_or_broken_stream_has_a_call_sent_again() {
    let server = serving(Receiver::http(), |request| {
        match request.json()["params"]["arguments"]["n"].as_u64().unwrap() {
            1 => Reply::hang_up(),
            2 => stream(&[]).then_close(),
            3 => Reply::json(&response(request, json!({"resultType": "input_required"}))),
            4 => Reply::text("<html>"),
            status @ 300.. => Reply::status(status as u16)
                .header("Location", "/elsewhere")
                .header("Retry-After", "0")
                .header("WWW-Authenticate", "Bearer"),
            _ => Reply::json(&done(request)),
        }
    });
    let home = home_for(&server);
    let (mut agent, mut expected) = (home.agent(), Vec::new());
    for n in [1, 2, 3, 4, 307, 308, 400, 401, 404, 429, 503] {
        let code = if n == 401 { "authorization_needed" } else { "target_failed" };
        agent.call("up__work", json!({"n": n})).failed(code, "unknown");
        agent.call("up__work", json!({"n": 0})).ok();
        expected.extend([n, 0]);
    }
    assert_eq!(calls(&server), expected);
    assert!(server.paths().iter().all(|path| path == "/mcp/?v=1"));
    assert_eq!(heard(&server, "initialize").len(), 4, "to pin, to call, and after 400 and 404");
}

#[test]
fn stream_carries_progress_and_questions_and_need_not_end() {
    let server = serving(Receiver::http(), |request| {
        let token = request.json()["params"]["_meta"]["progressToken"].take();
        let report = json!({"progressToken": token, "progress": 0.5});
        let question = mcp::request("q", "sampling/createMessage", json!({}));
        stream(&[mcp::notification("notifications/progress", report), question, done(request)])
    });
    let home = home_for(&server);
    let mut agent = home.agent();
    assert_eq!(super::follow(&mut agent, "up__work", json!({"n": 1}))["progress"], 0.5);
    agent.answer("followed").ok();
    assert_eq!(server.requests().pop().unwrap().json()["error"]["code"], -32601);
    agent.call("up__work", json!({"n": 2})).ok();
    assert_eq!(calls(&server), [1, 2]);
}

#[test]
fn cancellation_and_lock_end_a_call_in_flight() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = serving(Receiver::http(), move |request| Reply::json(&done(request)).after(&held));
    let home = home_for(&server);
    let mut agent = home.agent();
    let call = agent.begin("up__work", json!({"n": 1}));
    until("the call", || calls(&server) == [1]);
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": call})));
    assert_eq!(home.row("activity", |row| row["code"] == "cancelled")["executed"], "unknown");
    until("the cancellation", || heard(&server, "notifications/cancelled").len() == 1);

    let call = agent.begin("up__work", json!({"n": 2}));
    until("the second call", || calls(&server) == [1, 2]);
    home.lock();
    agent.answer(call).failed("vault_locked", "unknown");
    latch.release();
    home.unlock();
    agent.call("up__work", json!({"n": 3})).ok();
    assert_eq!(calls(&server), [1, 2, 3]);
}

#[test]
fn stateless_server_gets_its_routing_headers() {
    let server = Receiver::http().answering(|request| match request.header("mcp-method") {
        Some("server/discover") => {
            Reply::json(&response(request, json!({"supportedVersions": ["2026-07-28"]})))
        }
        Some("tools/list") => {
            let region = json!({"type": "string", "x-mcp-header": "Region"});
            let work = json!({"name": "work", "inputSchema": {"properties": {"region": region}}});
            Reply::json(&response(request, json!({"tools": [work]})))
        }
        Some(_) => Reply::json(&done(request)),
        None => Reply::status(400),
    });
    let home = home_for(&server);
    home.agent().call("up__work", json!({"region": "a\r\nb"})).ok();
    let call = server.requests().pop().unwrap();
    assert_eq!(call.header("mcp-protocol-version"), Some("2026-07-28"));
    assert_eq!(call.header("mcp-name"), Some("work"));
    assert_eq!(call.header("mcp-param-region"), Some("=?base64?YQ0KYg==?="));
}

#[test]
fn failed_handshake_is_a_call_that_did_not_run() {
    let server = serving(Receiver::http(), |request| Reply::json(&done(request)));
    let home = home_for(&server);
    let server = server.answering(|_| Reply::status(401));
    home.agent().call("up__work", json!({})).refused("authorization_needed");
    assert!(calls(&server).is_empty());
}

//! `/mcp`: the lock, sessions and refusals, with requests that are written byte by byte.

mod clients;
pub mod wire;

use std::io::Write;

use sealpoint_testkit::mcp::{call, initialize, notification, post, request};
use sealpoint_testkit::{Answer, Home, Receiver, Reply, until};
use serde_json::{Value, json};

use self::wire::{Client, Plain, Response};

#[test]
fn request_on_a_connection_from_before_the_unlock_never_runs() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut server = Plain::open(&home);
    let client = server.client("laptop", &[]).initialized();
    let first = client.send(&post(1, "/first"));
    assert_eq!(first.header("connection"), Some("close"));
    first.answer().ok();

    let [before, halved] = [(); 2].map(|()| client.connect());
    // Connections are accepted in order, so these two have been.
    client.send(&request(2, "ping", json!({}))).message();
    home.lock();
    client.send(&post(3, "/locked")).answer().refused("vault_locked");
    let bytes = client.bytes("POST", &post(4, "/stale").to_string());
    let (start, end) = bytes.split_at(bytes.len() - 9);
    let [during, halved_during] = [(); 2].map(|()| client.connect());
    for mut stream in [&halved, &halved_during] {
        stream.write_all(start).unwrap();
    }
    home.unlock();
    for (mut stream, rest) in
        [(before, &*bytes), (during, &*bytes), (halved, end), (halved_during, end)]
    {
        stream.write_all(rest).unwrap();
        Response::on(stream).answer().refused("vault_locked");
    }
    client.send(&post(5, "/unlocked")).answer().ok();

    home.stop();
    server.running.wait();
    let _server = Plain::on_port(&home, server.port);
    home.unlock();
    client.send(&post(6, "/forgotten")).answer().refused("cancelled");
    client.send(&post(7, "/restarted")).answer().ok();
    assert_eq!(receiver.paths(), ["/first", "/unlocked", "/restarted"]);
}

/// Makes a call that must raise a session card, and approves that.
#[track_caller]
fn admitted(home: &Home, client: &Client, call: &Value) -> Answer {
    let waiting = client.begin(call);
    home.approve(&home.card("session"));
    let answer = Response::on(waiting).answer();
    answer.ok();
    answer
}

#[test]
fn each_client_has_its_own_session_and_a_waiting_call_ends_with_its_client() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.owner(&["action", "edit", "api", "--confirm", "POST /asked"]).ok();
    let server = Plain::open(&home);
    let shared = server.client("shared", &[]);
    let (one, two) = (shared.initialized(), shared.initialized());
    admitted(&home, &one, &post(1, "/one"));
    one.send(&post(2, "/one")).answer().ok();
    admitted(&home, &two, &post(1, "/two"));
    let other = server.client("other", &["--no-session-card"]);
    let thief = Client { headers: one.headers.clone(), ..other.clone() };
    thief.send(&post(3, "/stolen")).answer().refused("session_denied");
    assert_eq!(thief.method("DELETE").status, 400);

    let stateless = shared.stateless();
    let with = |handle: &Value| {
        call(1, "http_request", json!({"path": "/s", "sealpoint_session": handle}))
    };
    let handle = admitted(&home, &stateless, &with(&Value::Null)).ok()["sealpoint_session"].clone();
    assert_eq!(stateless.send(&with(&handle)).answer().0["result"]["resultType"], "complete");
    assert_ne!(admitted(&home, &stateless, &with(&json!(""))).ok()["sealpoint_session"], handle);
    other.stateless().send(&with(&handle)).answer().refused("cancelled");

    let mut asked = post(9, "/asked");
    asked["params"]["_meta"] = json!({"progressToken": "p"});
    let mut waiting = one.send(&asked);
    assert_eq!(waiting.message()["params"]["progressToken"], "p");
    one.send(&asked).answer().refused("invalid_arguments");
    let cancel = notification("notifications/cancelled", json!({"requestId": 9}));
    assert_eq!(two.send(&cancel).status, 202);
    home.card("call");
    one.send(&cancel);
    let withdrawn = || until("the card to go", || home.cards().is_empty());
    withdrawn();
    assert!(!waiting.rest().contains("result"));

    let leaving = one.begin(&post(10, "/asked"));
    home.card("call");
    drop(leaving);
    withdrawn();

    let waiting = one.begin(&post(11, "/asked"));
    home.card("call");
    assert_eq!(one.method("DELETE").status, 200);
    Response::on(waiting).answer().refused("cancelled");
    one.send(&post(12, "/deleted")).answer().refused("cancelled");
    admitted(&home, &one, &post(13, "/anew"));

    let waiting = two.begin(&post(2, "/asked"));
    home.card("call");
    home.owner(&["token", "revoke", "shared"]).ok();
    Response::on(waiting).answer().refused("session_denied");
    for revoked in [&two, &stateless] {
        revoked.send(&post(3, "/revoked")).answer().refused("session_denied");
    }
    assert_eq!(shared.send(&initialize(1, "2025-11-25")).status, 403);
    let stranger = Client { token: "spt_0".into(), ..two };
    assert_eq!(stranger.send(&post(4, "/stranger")).status, 401);
    assert_eq!(receiver.paths(), ["/one", "/one", "/two", "/s", "/s", "/s", "/anew"]);
}

#[test]
fn requests_are_checked_and_tools_follow_the_vault_and_the_profile() {
    let receiver = Receiver::http();
    let upstream = Receiver::http().answering(|request| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let tools = [json!({"name": "run", "inputSchema": {"type": "object"}})];
        let (member, value) = match asked["method"].as_str().filter(|_| !asked["id"].is_null()) {
            None => return Reply::status(202),
            Some("server/discover") => ("error", json!({"code": -32601, "message": "unknown"})),
            Some(_) => (
                "result",
                json!({"protocolVersion": "2025-06-18", "tools": tools,
                "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}}),
            ),
        };
        Reply::json(&json!({"jsonrpc": "2.0", "id": asked["id"], member: value}))
    });
    let home = Home::open(&receiver);
    home.owner(&["profile", "add", "narrow", "--action", "api"]).ok();
    let server = Plain::open(&home);
    let bare = server.client("wide", &["--no-session-card"]);
    let (client, stateless) = (bare.initialized(), bare.stateless());
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_eq!(
            bare.send(&initialize(1, revision)).message()["result"]["protocolVersion"],
            revision
        );
    }

    let ping = request(1, "ping", json!({}));
    for (client, header, value, status) in [
        (&client, "Origin", "https://elsewhere.example", 403),
        (&client, "Origin", wire::ORIGIN, 200),
        (&client, "MCP-Protocol-Version", "1999-01-01", 400),
        (&client, "MCP-Protocol-Version", "2026-07-28", 400),
        (&stateless, "Mcp-Method", "tools/list", 400),
    ] {
        assert_eq!(client.with(header, value).send(&ping).status, status, "{header}: {value}");
    }
    assert_eq!(stateless.with("Mcp-Name", "ssh_exec").send(&post(1, "/named")).status, 400);
    assert_eq!(stateless.send(&request(1, "prompts/list", json!({}))).status, 404);
    assert_eq!((bare.method("GET").status, client.text("{").status), (405, 400));
    for file in ["save_to", "body_file"] {
        let named = call(1, "http_request", json!({"path": "/file", file: "x"}));
        client.send(&named).answer().refused("invalid_arguments");
    }
    let long = call(1, "http_request", json!({"path": "/long", "body": "x".repeat(16 << 20)}));
    client.send(&long).answer().refused("too_large");
    client.text(&format!("{:#}", post(1, "/pretty"))).answer().ok();
    let batch = client.send(&json!([post(1, "/batch"), request(2, "ping", json!({}))])).message();
    assert_eq!(batch.as_array().unwrap().len(), 2);
    assert_eq!(receiver.paths(), ["/pretty", "/batch"]);

    let mut changes = client.method("GET");
    let wanted = json!({"notifications": {"toolsListChanged": true}});
    let mut subscription = stateless.send(&request(7, "subscriptions/listen", wanted));
    assert_eq!(subscription.message()["params"]["notifications"]["toolsListChanged"], true);
    home.owner(&["action", "add", "mcp", "up", "--url", &upstream.url()]).ok();
    for stream in [&mut changes, &mut subscription] {
        assert_eq!(stream.message()["method"], "notifications/tools/list_changed");
    }
    let narrow = server.client("narrow", &["--profile", "narrow"]).initialized();
    for (client, expected) in
        [(client, [true, false]), (stateless, [true, true]), (narrow, [false; 2])]
    {
        let list = client.send(&request(1, "tools/list", json!({}))).message().to_string();
        assert_eq!(["up__run", "sealpoint_session"].map(|it| list.contains(it)), expected);
        assert!(
            list.contains("http_request")
                && !list.contains("save_to")
                && !list.contains("body_file")
        );
    }
}

//! Redirects and resumed streams, neither of which sends a call again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sealpoint_testkit::{Receiver, Reply, Request, SECRET, until};
use serde_json::{Value, json};

use super::{answer, calls, done, home_for};

fn events(text: &str) -> Reply {
    Reply::status(200).header("Content-Type", "text/event-stream").body(text)
}

fn gets(server: &Receiver) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.method == "GET").collect()
}

#[test]
fn handshake_follows_a_redirect_inside_the_base_and_a_call_follows_none() {
    let moved = |to: &str| Reply::status(307).header("Location", to);
    let server = Receiver::http().answering(move |request| match request.target.as_str() {
        "/mcp/?v=1" => moved("/mcp/v2"),
        "/mcp/v2" => answer(request, |call| match call.json()["params"]["arguments"]["n"] == 2 {
            true => moved("/mcp/v3"),
            false => Reply::json(&done(call)),
        }),
        _ => Reply::status(404),
    });
    let home = home_for(&server);
    let mut agent = home.agent();
    agent.call("up__work", json!({"n": 1})).ok();
    agent.call("up__work", json!({"n": 2})).failed("target_failed", "unknown");
    agent.call("up__work", json!({"n": 3})).ok();
    assert_eq!(calls(&server), [1, 2, 3]);

    let (other, mut server) = (Receiver::http(), server);
    for (to, cause) in [
        (format!("{}/mcp?key={SECRET}", other.url()), "another scheme, host or port"),
        ("/mcp/../admin".to_owned(), "outside the action's URL"),
        ("/mcp/again".to_owned(), "more than 5 times"),
    ] {
        server = server.answering(move |_| moved(&to));
        let refusal = agent.call("up__work", json!({"n": 4}));
        refusal.refused("target_failed");
        assert!(refusal.text().contains(cause) && !refusal.text().contains(SECRET), "{refusal:?}");
    }
    assert_eq!(other.connections(), 0);
    assert!(server.paths().iter().all(|path| path.starts_with("/mcp/") && !path.contains("admin")));
}

#[test]
fn stream_is_resumed_from_its_last_whole_event_until_a_lock() {
    let (last, tries) = (Arc::new(Mutex::new(Value::Null)), AtomicUsize::new(0));
    let server = Receiver::http().answering(move |request| match request.header("last-event-id") {
        None => answer(request, |call| {
            *last.lock().unwrap() = done(call);
            let first = call.json()["params"]["arguments"]["n"].take();
            events(&format!("id: {}\ndata:\n\n", first.as_str().unwrap()))
        }),
        Some("a") => events("id: b\nretry: 1\ndata:\n\nid: cut\ndata: {\"jsonrpc\":\"2.0\",\"res"),
        Some("b") if tries.fetch_add(1, Ordering::SeqCst) == 0 => Reply::hang_up(),
        Some("b") => events(&format!("id: c\ndata: {}\n\n", last.lock().unwrap())),
        Some("down") => Reply::status(503),
        Some("idle") => events(""),
        Some(_) => Reply::status(405),
    });
    let home = home_for(&server);
    let (mut agent, began) = (home.agent(), Instant::now());
    assert_eq!(
        agent.call("up__work", json!({"n": "a\nretry: 200"})).ok()["echo"],
        "Bearer [REDACTED]"
    );
    assert!(began.elapsed() >= Duration::from_millis(200));
    let asked = gets(&server);
    let ids: Vec<_> = asked.iter().map(|get| get.header("last-event-id").unwrap()).collect();
    assert_eq!(ids, ["a", "b", "b"]);
    assert_eq!(asked[0].header("mcp-session-id"), Some("session-1"));
    assert_eq!(asked[0].header("mcp-protocol-version"), Some("2025-06-18"));
    assert!(asked.iter().all(|get| get.body.is_empty()));

    for (first, cause, count) in [
        ("never\nretry: 1", "HTTP 405", 1),
        ("down\nretry: 1", "HTTP 503", 3),
        ("a\nretry: 86400000", "asks for a wait", 0),
    ] {
        let before = gets(&server).len();
        let failure = agent.call("up__work", json!({"n": first}));
        failure.failed("target_failed", "unknown");
        assert!(failure.text().contains(cause), "{failure:?}");
        assert_eq!(gets(&server).len() - before, count, "{first}");
    }

    let before = gets(&server).len();
    let call = agent.begin("up__work", json!({"n": "idle\nretry: 1"}));
    until("two polls", || gets(&server).len() >= before + 2);
    home.lock();
    agent.answer(call).failed("vault_locked", "unknown");
    server.wait_until_idle();
    let at_lock = gets(&server).len();
    home.unlock();
    home.owner(&["action", "refresh", "up"]).ok();
    assert_eq!((gets(&server).len(), calls(&server).len()), (at_lock, 5));
}

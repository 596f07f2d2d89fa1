//! What makes a card readable, and the reason that a denial can carry.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Home, Receiver, SECRET, mcp};
use serde_json::{Value, json};

use crate::terminal::console;

fn confirming(receiver: &Receiver) -> Home {
    let home = Home::open(receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["action", "edit", "api", "--confirm", "* /**"]).ok();
    home
}

/// What `sp approvals` prints for this call.
fn shown(home: &Home, arguments: Value) -> String {
    let mut agent = home.agent();
    agent.begin("http_request", arguments);
    let card = home.card("call");
    let listing = home.sp(&["approvals"]).ok().stdout;
    home.deny(&card);
    listing
}

fn upload(kind: &str, body: &[u8]) -> Value {
    json!({"path": "/up", "headers": {"content-type": kind}, "body_base64": STANDARD.encode(body)})
}

#[track_caller]
fn assert_holds(shown: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn binary_body_shows_its_size_type_and_digest_and_hides_no_fields() {
    let home = confirming(&Receiver::http());
    let zeros = "d29751f2649b32ff572b5e0a9f541ea660a50f94ff0beedfb0b692b924cc8025";
    let card = shown(&home, upload("image/png", &vec![0; 1_000_000]));
    assert_holds(&card, &["body, 1 MB of binary data (image/png)", zeros]);

    let padded = [br#"{"amount":12}"#.as_slice(), &[0xff; 100]].concat();
    assert_holds(&shown(&home, upload("application/json", &padded)), &[r#"{"amount":12}"#]);
    let parts =
        format!("--b\r\nA: to\r\n\r\nann\r\n--b\r\nA: f\r\n\r\n{}\r\n--b--", "\0".repeat(2000));
    let card = shown(&home, upload("multipart/form-data; boundary=b", parts.as_bytes()));
    assert_holds(&card, &["| ann", "| A: f", "content, 2 kB of binary data"]);
}

#[test]
fn path_query_and_form_are_also_shown_decoded() {
    let home = confirming(&Receiver::http());
    let call = json!({"path": "/caf%C3%A9%0A", "query": {"q": "a b"}, "form": {"to": "\", x=\"é"}});
    let decoded =
        [r"path, decoded: /café\n", r#"query, decoded: q="a b""#, r#"decoded: to="\", x=\"é""#];
    assert_holds(&shown(&home, call), &decoded);
}

#[test]
fn right_to_left_words_keep_their_places() {
    let home = confirming(&Receiver::http());
    let call = json!({"path": "/", "body": "mv \u{5d0}\u{5d1} 1 \u{5d2}"});
    let marked = "mv \u{200e}\u{5d0}\u{5d1}\u{200e} 1 \u{200e}\u{5d2}\u{200e}";
    assert_holds(&shown(&home, call.clone()), &[marked]);
    let (tmux, mut agent) = (console(&home), home.agent());
    agent.begin("http_request", call);
    tmux.expect(marked);
}

#[test]
fn session_card_counts_the_calls_behind_it() {
    let home = Home::asking(&Receiver::http());
    let (tmux, mut agent) = (console(&home), home.agent());
    let calls = ["/1", "/2", "/3"].map(|path| agent.begin_post(path));
    tmux.expect("3 calls");
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": calls[0]})));
    tmux.expect("2 calls").expect("POST /2");
    assert_eq!(home.card("session")["waiting"], 2);
}

#[test]
fn denial_tells_the_agent_its_reason() {
    let home = confirming(&Receiver::http());
    for (kind, code) in [("call", "call_denied"), ("session", "session_denied")] {
        let mut agent = home.agent();
        let call = agent.begin_post("/pay");
        let card = home.card(kind);
        let deny = |why: &str| home.sp(&["deny", card["id"].as_str().unwrap(), "--reason", why]);
        deny(&"x".repeat(301)).exits(2).says("at most 300");
        deny(&format!("use staging\x1b {SECRET}")).ok();
        let answer = agent.answer(call);
        answer.refused(code);
        let message = answer.structured()["error"]["message"].as_str().unwrap();
        assert_holds(message, &["(unverified): \"use staging\\u{1b}"]);
        assert!(!message.contains(SECRET));
        home.configure("session-approval", "ask");
    }
}

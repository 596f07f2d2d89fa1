//! Cards for single calls: what they show, what an answer covers, and what ends them.

use sealpoint_testkit::{Agent, Home, Receiver, SECRET, until};
use serde_json::{Value, json};

/// `api` asks before a POST under `/pay` and before any DELETE, and never serves `/admin`.
fn confirming(receiver: &Receiver) -> Home {
    let home = Home::initialized();
    home.configure("session-approval", "off");
    home.configure("approval-timeout", "10m");
    home.set_secret("token", SECRET);
    let rules = ["--confirm", "POST /pay/**", "--confirm", "DELETE /**", "--deny", "* /admin/**"];
    home.add_action("api", receiver, &[&["--secret", "token"], &rules[..]].concat());
    home.unlock();
    home
}

fn id(card: &Value) -> &str {
    card["id"].as_str().unwrap()
}

/// Makes a call, expects it to raise a card, and denies it.
#[track_caller]
fn assert_asks(home: &Home, agent: &mut Agent, arguments: Value) {
    let call = agent.begin("http_request", arguments);
    home.deny(&home.card("call"));
    agent.answer(call).refused("call_denied");
}

#[test]
fn card_shows_the_exact_call_and_approval_sends_it_once() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    agent.post("/free").ok();
    let payment = json!({"path": "/pay/1", "query": {"to": "ann"}, "body": "amount=12"});
    let call = agent.begin("http_request", payment.clone());
    let card = home.card("call");
    let listing = home.sp(&["approvals"]).ok().says(id(&card)).stdout;
    for shown in [card["call"].to_string(), listing] {
        for fact in ["POST", &format!("{}/pay/1?to=ann", receiver.url()), "amount=12"] {
            assert!(shown.contains(fact), "no {fact} in {shown}");
        }
        assert!(!shown.contains(SECRET));
    }
    assert_eq!(receiver.paths(), ["/free"]);

    home.approve(&card);
    let answer = agent.answer(call);
    answer.ok();
    home.owner(&["approve", id(&card)]).exits(1);
    assert_asks(&home, &mut agent, payment);
    assert_eq!(receiver.paths(), ["/free", "/pay/1?to=ann"]);
    let row = home.row("activity", |row| row["call_id"] == answer.call_id());
    assert_eq!(row["approved_by"], "passphrase");
}

#[test]
fn answer_covers_only_its_own_card() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let calls = ["/pay/1", "/pay/2", "/pay/3"].map(|path| agent.begin_post(path));
    until("three cards", || home.cards().len() == 3);
    let card = |path| home.cards().into_iter().find(|card| card["call"].to_string().contains(path));
    home.approve(&card("/pay/2").unwrap());
    home.deny(&card("/pay/3").unwrap());
    agent.answer(calls[1]).ok();
    agent.answer(calls[2]).refused("call_denied");
    assert!(card("/pay/1").is_some());
    assert_eq!(receiver.paths(), ["/pay/2"]);
}

#[test]
fn approving_needs_the_right_passphrase() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    agent.begin_post("/pay/1");
    let card = home.card("call");
    assert_ne!(home.sp(&["approve", id(&card)]).output().code, Some(0));
    std::fs::write(home.scratch("wrong"), "not the passphrase").unwrap();
    home.sp(&["approve", id(&card), "--passphrase-file"]).arg(home.scratch("wrong")).exits(1);
    assert_eq!(home.card("call")["id"], card["id"]);
    assert!(receiver.paths().is_empty());
}

#[test]
fn no_approval_revives_a_denied_call_and_its_repeat_is_marked() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/pay/1");
    let card = home.card("call");
    assert!(card["repeats"].is_null());
    home.deny(&card);
    let denied = agent.answer(call);
    denied.refused("call_denied");
    home.owner(&["approve", id(&card)]).exits(1);
    home.sp(&["deny", id(&card)]).exits(1);
    agent.begin_post("/pay/1");
    assert_eq!(home.card("call")["repeats"], denied.call_id());
    assert!(receiver.paths().is_empty());
}

#[test]
fn unanswered_card_expires_with_its_call() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    home.configure("approval-timeout", "1s");
    let mut agent = home.agent();
    agent.post("/pay/1").refused("approval_timeout");
    assert!(home.cards().is_empty());
    agent.post("/free").ok();
    assert_eq!(receiver.paths(), ["/free"]);
}

#[test]
fn card_escapes_control_and_bidirectional_characters_but_the_call_keeps_them() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let body = "pay 1\u{1b}[2K\r\u{8}\u{9b}\u{202e}000\u{2066}\u{200b}end";
    let call = agent.begin("http_request", json!({"path": "/pay/1", "body": body}));
    let card = home.card("call");
    let lines = card["call"]["lines"].as_array().unwrap();
    let lines: String = lines.iter().map(|line| line.as_str().unwrap()).collect();
    for shown in [lines, home.sp(&["approvals"]).ok().stdout] {
        assert!(shown.contains("end"), "{shown}");
        assert!(body.chars().all(|c| c == ' ' || c.is_ascii_graphic() || !shown.contains(c)));
    }
    home.approve(&card);
    agent.answer(call).ok();
    assert_eq!(receiver.only().text(), body);
}

#[test]
fn call_too_long_to_show_is_refused_rather_than_shown_in_part() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let (mut agent, body) = (home.agent(), "x".repeat(1 << 20));
    agent.http(json!({"path": "/pay/1", "body": body})).refused("too_large");
    agent.http(json!({"path": "/free", "body": body})).ok();
    assert_eq!(receiver.paths(), ["/free"]);
}

#[test]
fn grant_covers_one_rule_for_one_session_until_the_lock() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/pay/1");
    home.owner(&["approve", id(&home.card("call")), "--for", "1h"]).ok();
    agent.answer(call).ok();
    agent.post("/pay/2").ok();
    assert_eq!(home.row("activity", |row| row["target"] == "POST /pay/2")["approved_by"], "grant");

    assert_asks(&home, &mut agent, json!({"method": "DELETE", "path": "/pay/other-rule"}));
    assert_asks(&home, &mut home.agent(), json!({"method": "POST", "path": "/pay/other-session"}));
    home.lock();
    home.unlock();
    assert_asks(&home, &mut agent, json!({"method": "POST", "path": "/pay/after-the-lock"}));
    assert_eq!(receiver.paths(), ["/pay/1", "/pay/2"]);
}

#[test]
fn grant_runs_out() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/pay/1");
    home.owner(&["approve", id(&home.card("call")), "--for", "1s"]).ok();
    agent.answer(call).ok();
    until("a call to ask again", || {
        agent.begin_post("/pay/2");
        !home.cards().is_empty()
    });
}

#[test]
fn confirm_secret_asks_on_every_use_even_under_a_grant() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    home.owner(&["secret", "set", "token", "--confirm"]).stdin(SECRET).ok();
    let mut agent = home.agent();
    assert_asks(&home, &mut agent, json!({"path": "/no-rule-matches"}));
    let call = agent.begin_post("/pay/1");
    home.owner(&["approve", id(&home.card("call")), "--for", "1h"]).ok();
    agent.answer(call).ok();
    assert_asks(&home, &mut agent, json!({"method": "POST", "path": "/pay/2"}));
    assert_eq!(receiver.paths(), ["/pay/1"]);
}

#[test]
fn checks_come_in_order_rules_then_session_then_confirmation() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    home.configure("session-approval", "ask");
    let mut agent = home.agent();
    agent.http(json!({"method": "DELETE", "path": "/admin/all"})).refused("not_allowed");
    assert!(home.cards().is_empty());
    let call = agent.begin_post("/pay/1");
    let session = home.card("session");
    assert_eq!(home.cards().len(), 1);
    home.approve(&session);
    let confirmation = home.card("call");
    assert_eq!(confirmation["expires"], session["expires"], "one deadline covers both cards");
    assert!(receiver.paths().is_empty());
    home.approve(&confirmation);
    agent.answer(call).ok();
}

#[test]
fn changing_or_removing_an_action_or_a_secret_ends_the_calls_that_wait_on_it() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    for change in [
        home.owner(&["secret", "set", "token"]).stdin("another-value-altogether"),
        home.owner(&["action", "edit", "api", "--timeout", "9s"]),
        home.owner(&["action", "rm", "api"]),
    ] {
        let call = agent.begin_post("/pay/1");
        let card = home.card("call");
        change.ok();
        assert_eq!(agent.answer(call).structured()["error"]["executed"], "no");
        home.owner(&["approve", id(&card)]).exits(1);
    }
    assert!(receiver.paths().is_empty());
}

#[test]
fn unrelated_change_leaves_a_card_waiting() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/pay/1");
    let card = home.card("call");
    home.set_secret("other", "some-other-value");
    home.approve(&card);
    agent.answer(call).ok();
}

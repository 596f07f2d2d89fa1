//! Signing in, and answering cards.

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::{Browser, Kind, serve};

in_both_browsers!(owner_answers_cards_and_a_lock_ends_the_sign_in);

fn owner_answers_cards_and_a_lock_ends_the_sign_in(kind: Kind) {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.owner(&["action", "edit", "api", "--confirm", "POST /**"]).ok();
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::at(kind, &console.url);
    page.sees("A lock or a reload").assert_usable("sign-in");
    page.fill("Passphrase", "a guess").click("Sign in").sees("Wrong passphrase");
    page.sign_in().sees("Nothing waits for you").photograph("cards-empty");

    let hostile = "<img src=x onerror=alert(1)>\u{202e}txt.exe";
    let call = agent.begin("http_request", json!({"path": "/refunds", "body": hostile}));
    page.sees("New session").sees("SHA-256").assert_usable("card-session").click("Approve");
    page.sees("<img src=x onerror=alert(1)>\\u{202e}txt.exe");
    assert_eq!(page.run("return document.querySelectorAll('main img').length"), 0);
    assert!(receiver.paths().is_empty());
    page.point(5.0, 5.0).misses("New session").click("Deny").is_told("Denied", "/refunds", "");
    agent.answer(call).refused("call_denied");

    let call = agent.begin_post("/granted");
    page.sees("/granted")
        .misses("Denied")
        .photograph("card-call")
        .click("Approve this rule for 15m");
    agent.answer(call).ok();
    agent.post("/unasked").ok();
    assert_eq!(
        home.row("activity", |row| row["target"] == "POST /granted")["approved_by"],
        "console"
    );

    let asked = json!({"name": "mail", "url": receiver.url(), "reason": "To send the report"});
    let call = agent.begin("request_credential", asked);
    page.fill("The secret's value", "typed-in-a-page")
        .assert_usable("card-credential")
        .click("Approve");
    agent.answer(call).ok();
    agent.http(json!({"action": "mail", "path": "/inbox"})).ok();
    assert_eq!(receiver.wait_for("/inbox").header("authorization"), Some("Bearer typed-in-a-page"));

    page.click("Revoke").sees("No agent is at work");
    agent.http(json!({"action": "mail", "path": "/late"})).refused("session_denied");

    // However quickly the vault opens again.
    let console_process = console.process.process();
    console_process.freeze();
    home.lock();
    home.unlock();
    console_process.thaw();
    page.sees("You are signed out").sign_in().press("l").sees("You are signed out");
    assert_eq!(home.state(), "locked");

    // The journals can be read while locked. That opens nothing, and gains nothing from an unlock.
    page.sign_in()
        .sees("The vault is locked")
        .photograph("cards-locked")
        .press("4")
        .sees("command: console");
    assert_eq!(home.state(), "locked");
    home.unlock();
    page.sees("You are signed out").assert_clean(&console);
}

#[test]
fn page_counts_waiting_calls_grants_similar_ones_and_ends_the_grant() {
    let receiver = Receiver::http();
    let home = crate::grants::confirming(&receiver);
    home.configure("session-approval", "ask");
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    let first = crate::grants::delete(&mut agent, "/items/1");
    page.sees("1 call");
    let second = crate::grants::delete(&mut agent, "/items/\u{5d0}");
    page.sees("2 calls");
    let gone = crate::grants::delete(&mut agent, "/gone");
    page.sees("3 calls");
    agent.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": gone}}));
    page.sees("2 calls").click("Approve");
    page.sees("DELETE /items/* (1 more waiting)").sees("/items/\u{200e}\u{5d0}\u{200e}");
    page.click("Approve all similar for 15m");
    agent.answer(first).ok();
    agent.answer(second).ok();
    page.click("End grant").sees("Ended: the grant of DELETE /items/*.");
    assert_eq!(home.sessions()[0]["grants"], json!([]));
}

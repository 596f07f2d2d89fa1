//! An answer meets the card that was meant, or says why it did not count.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sealpoint_testkit::{Agent, Home, Receiver, SECRET, mcp, until};
use serde_json::{Value, json};

use super::rights::lines;
use super::{ARMED, console, guarded, to};

/// Raises the cards `/1` to `/count` in that order, and returns their calls and the cards.
fn raise(home: &Home, agent: &mut Agent, count: usize) -> (Vec<u64>, Vec<Value>) {
    let calls = (1..=count).map(|number| {
        let call = agent.begin("http_request", to(&format!("/{number}")));
        until("its card", || home.cards().len() == number);
        call
    });
    (calls.collect(), home.cards())
}

fn id(card: &Value) -> &str {
    card["id"].as_str().unwrap()
}

fn cancel(agent: &mut Agent, call: u64) {
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": call})));
}

#[test]
fn every_turn_counts_and_the_card_after_an_answered_one_comes_next() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let (mut busy, (stop, stopped)) = (home.agent(), mpsc::channel::<()>());
    let traffic = thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
            busy.http(json!({"action": "api", "path": "/busy"})).ok();
        }
    });
    let (calls, cards) = raise(&home, &mut agent, 5);
    tmux.expect("1 of 5").write("\x1b[C\x1b[C").expect("3 of 5").expect(ARMED).press("y");
    tmux.expect(&format!("Approved {}: GET", id(&cards[2])));
    tmux.expect("3 of 4").expect(ARMED).press("y");
    agent.answer(calls[3]).ok();
    drop(stop);
    traffic.join().unwrap();
    let approved: Vec<_> = receiver.paths().into_iter().filter(|path| path != "/busy").collect();
    assert_eq!(approved, ["/3", "/4"]);
}

#[test]
fn answer_that_does_not_count_says_so_and_names_its_card() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let (calls, cards) = raise(&home, &mut agent, 2);
    let first = id(&cards[0]);
    tmux.expect(ARMED).write("yy").expect(&format!("{first} still waits"));
    let daemon = home.daemon();
    daemon.freeze();
    tmux.expect(ARMED).press("y").expect("Waiting for the daemon").expect("NO ANSWER");
    daemon.thaw();
    agent.answer(calls[0]).ok();

    let second = id(&cards[1]);
    tmux.expect(&format!("{second} ┛")).expect(ARMED);
    tmux.process().freeze();
    tmux.press("y");
    cancel(&mut agent, calls[1]);
    until("the card to go", || home.cards().is_empty());
    agent.begin("http_request", to("/3"));
    home.card("call");
    tmux.process().thaw();
    // Which it says depends on whether it reads the key or the news first.
    let reasons = [format!("Not done: {second}"), "y answered nothing".to_owned()];
    until("the reason", || reasons.iter().any(|reason| tmux.screen().contains(reason)));
    tmux.expect("That card is gone").expect(&format!("{second}: GET"));
    tmux.press("n").expect("n answered nothing");
    assert_eq!(receiver.paths(), ["/1"]);
}

#[test]
fn plain_lines_give_no_answer_to_the_card_that_follows_a_vanished_one() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (mut terminal, mut agent) = (lines(&home), home.agent());
    let (calls, cards) = raise(&home, &mut agent, 2);
    let second = id(&cards[1]);
    terminal.expect("y or n");
    cancel(&mut agent, calls[0]);
    terminal.expect("is gone").expect(second);
    // A person's reaction, which is longer than a card's reading time.
    thread::sleep(Duration::from_millis(800));
    terminal.press("y").expect(&format!("{second} still waits"));
    terminal.expect("y or n").press("n").expect(&format!("Denied {second}: GET"));
    assert!(receiver.paths().is_empty());
}

#[test]
fn plain_lines_show_a_session_card_again_when_its_first_call_has_ended() {
    let home = Home::asking(&Receiver::http());
    let (mut terminal, mut agent) = (lines(&home), home.agent());
    let first = agent.begin_post("/first");
    terminal.expect("/first");
    agent.begin_post("/second");
    terminal.expect("2 calls");
    cancel(&mut agent, first);
    terminal.expect("First call").expect("/second");
}

#[test]
fn card_names_the_session_that_the_list_shows() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let (_, cards) = raise(&home, &mut agent, 1);
    let session = cards[0]["session_id"].as_str().unwrap();
    tmux.expect(&format!("Session    {session} in /"));
    tmux.press("2").expect(&format!("›{}  admitted", session.split_at(8).0));
    tmux.press("r").expect(&format!("Revoked the session {session}"));
}

#[test]
fn value_outlasts_its_card_and_its_keys_answer_no_other() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let wish = json!({"name": "shop", "url": receiver.url(), "reason": "-"});
    let call = agent.begin("request_credential", wish);
    tmux.expect(ARMED).press("y").expect("Credential for shop").write(SECRET);
    agent.begin("http_request", to("/other"));
    cancel(&mut agent, call);
    tmux.expect("Saving still adds the action · 1 more waiting").press("y").press("l");
    tmux.write("\n\n").expect("Added the action shop and its secret. But");
    agent.http(json!({"action": "shop", "path": "/"})).ok();
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {SECRET}yl"));
}

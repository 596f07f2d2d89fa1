//! `request_credential`: the agent asks, and the owner types the value into a card.

use sealpoint_testkit::{Agent, Home, Receiver, Run};
use serde_json::{Value, json};

use crate::terminal::{ARMED, console};

const TOOL: &str = "request_credential";
const TYPED: &str = "typed-by-the-owner-4711";

fn wish(name: &str, receiver: &Receiver) -> Value {
    json!({"name": name, "url": receiver.url(), "reason": "To list \u{1b}[2Korders."})
}

fn approving(home: &Home, card: &Value) -> Run {
    home.owner(&["approve", card["id"].as_str().unwrap()])
}

#[test]
fn owner_supplies_the_value_and_the_agent_learns_only_the_name() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let call = agent.begin(TOOL, wish("shop", &receiver));
    home.approve(&home.card("session"));
    let card = home.card("credential");
    assert!(card["summary"].as_str().unwrap().contains(&receiver.url()), "{card}");
    assert!(!home.sp(&["approvals"]).ok().says("orders").text().contains('\u{1b}'));
    approving(&home, &card).args(&["--for", "1h"]).stdin(TYPED).exits(2);
    approving(&home, &card).args(&["--auth", "header:X-Key"]).stdin(TYPED).ok();

    let answer = agent.answer(call);
    assert_eq!(answer.ok(), json!({"call_id": answer.call_id(), "action": "shop"}));
    assert!(receiver.requests().is_empty());
    agent.http(json!({"action": "shop", "path": "/orders"})).ok();
    assert_eq!(receiver.only().header("x-key"), Some(TYPED));
    let journals = json!([home.journal("activity"), home.journal("events")]);
    assert!(!format!("{answer:?} {journals}").contains(TYPED));
}

#[test]
fn console_takes_the_value_unseen_and_goes_on_taking_keys() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let tmux = console(&home);
    let mut agent = home.agent();
    let call = agent.begin(TOOL, wish("shop", &receiver));
    tmux.expect("Credential wanted").expect(ARMED).press("y").expect("Credential for shop");
    tmux.write("\n\n").expect("is empty").write(TYPED).expect("••••••••••••");
    assert!(!tmux.screen().contains(TYPED));
    tmux.write("\n\n");
    assert_eq!(agent.answer(call).ok()["action"], "shop");
    agent.http(json!({"action": "shop", "path": "/"})).ok();
    assert_eq!(receiver.only().header("authorization"), Some(format!("Bearer {TYPED}").as_str()));

    let call = agent.begin(TOOL, wish("bank", &receiver));
    tmux.expect("bank").expect(ARMED).press("n");
    agent.answer(call).refused("call_denied");
}

#[test]
fn lock_refuses_a_request_and_ends_its_card_for_good() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let call = agent.begin(TOOL, wish("shop", &receiver));
    let card = home.card("credential");
    home.lock();
    agent.answer(call).refused("vault_locked");
    agent.call(TOOL, wish("shop", &receiver)).refused("vault_locked");
    home.unlock();
    assert!(home.cards().is_empty());
    approving(&home, &card).stdin(TYPED).exits(1);
    assert_eq!(home.owner(&["action", "list", "--json"]).ok().json_lines().len(), 1);
}

#[test]
fn request_can_neither_replace_nor_borrow_what_the_vault_has() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let at = |url: String| json!({"name": "shop", "url": url, "reason": "r"});
    let borrowing = at(format!("{}/{{secret:token}}", receiver.url()));
    for wish in [wish("api", &receiver), wish("token", &receiver), borrowing, json!({})] {
        agent.call(TOOL, wish).refused("invalid_arguments");
    }
    let mut limited = Agent::on_pipes(home.sp(&["mcp", "--action", "api"])).initialized();
    limited.call(TOOL, wish("shop", &receiver)).refused("not_allowed");

    home.set_secret("spare", TYPED);
    let call = agent.begin(TOOL, wish("spare", &receiver));
    let card = home.card("credential");
    approving(&home, &card).stdin("another").exits(1).says("secret spare already");
    home.add_action("spare", &receiver, &["--secret", "spare"]);
    approving(&home, &card).ok();
    assert_eq!(agent.answer(call).ok()["action"], "spare");
}

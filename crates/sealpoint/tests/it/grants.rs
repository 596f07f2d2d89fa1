//! Grants: what one covers, what it does to waiting cards, and how it ends.

use std::net::TcpListener;

use sealpoint_testkit::{Agent, Home, Receiver, SshKey, Sshd, eventually, until};
use serde_json::{Value, json};

use crate::terminal::{ARMED, console};

/// `api` asks before any DELETE.
pub fn confirming(receiver: &Receiver) -> Home {
    let home = Home::open(receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["action", "edit", "api", "--confirm", "DELETE /**"]).ok();
    home
}

pub fn delete(agent: &mut Agent, path: &str) -> u64 {
    agent.begin("http_request", json!({"action": "api", "method": "DELETE", "path": path}))
}

pub fn burst(home: &Home, agent: &mut Agent) -> Vec<u64> {
    let calls = (1..=20).map(|n| delete(agent, &format!("/repos/a/issues/{n}"))).collect();
    until("twenty cards", || home.cards().len() == 20);
    calls
}

fn id(it: &Value) -> &str {
    it["id"].as_str().unwrap()
}

#[test]
fn grant_of_similar_calls_approves_the_burst_and_nothing_beside_it() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let (mut agent, mut other) = (home.agent(), home.agent());
    let calls = burst(&home, &mut agent);
    let beside = "/repos/a /repos/a/issues /repos/a/issues/ /repos/a/issues/;x /repos/a/issues/1/x \
                  /repos/a/Issues/1 /repos/a/issues/1?_method=PUT";
    let count = beside.split(' ').map(|path| delete(&mut agent, path)).count() + 1;
    delete(&mut other, "/repos/a/issues/21");
    until("all cards", || home.cards().len() == 20 + count);
    let cards = home.cards();
    let offer = json!({"similar": "DELETE /repos/a/issues/*", "similar_waiting": 19});
    assert_eq!(cards[0]["grant"], offer);

    home.owner(&["approve", id(&cards[0]), "--for", "1h", "--similar"]).ok().says("issues/*");
    calls.into_iter().for_each(|call| _ = agent.answer(call).ok());
    assert!(home.cards().iter().map(id).eq(cards[20..].iter().map(id)));
    assert_eq!(receiver.paths().len(), 20);
    let rows = home.journal("activity");
    assert_eq!(rows.iter().filter(|row| row["approved_by"] == "grant").count(), 19);
    assert_eq!(home.row("events", |row| row["kind"] == "grant")["only"], offer["similar"]);
}

#[test]
fn owners_own_rule_must_match_the_card_and_the_grant_is_listed_until_it_is_ended() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let call = delete(&mut agent, "/a/1/lock");
    let card = home.card("call");
    let approve = |rule| home.owner(&["approve", id(&card), "--for", "1h", "--only", rule]);
    approve("DELETE /b/**").exits(2).says("matches this card's call");
    approve("nonsense").exits(2);
    approve("DELETE /a/*/lock").ok();
    agent.answer(call).ok();
    let call = delete(&mut agent, "/a/2/lock");
    agent.answer(call).ok();

    let grant = home.sessions()[0]["grants"][0].clone();
    home.sp(&["session", "list"]).ok().says(id(&grant)).says("DELETE /a/*/lock");
    home.sp(&["session", "end-grant", id(&grant)]).ok();
    home.sp(&["session", "end-grant", id(&grant)]).exits(1).says("no such grant");
    assert_eq!(home.sessions()[0]["grants"], json!([]));
    home.row("events", |row| row["kind"] == "grant_ended" && row["grant_id"] == grant["id"]);
    delete(&mut agent, "/a/3/lock");
    home.card("call");
}

#[test]
fn ending_a_grant_ends_the_calls_that_it_let_through_and_that_have_not_left() {
    let home = confirming(&Receiver::http());
    // It never answers a handshake, so no call leaves.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    home.owner(&["action", "add", "http", "slow", "--url", &url, "--confirm", "* /**"]).ok();
    let mut agent = home.agent();
    let [_, granted] = ["/a/1", "/a/2"]
        .map(|path| agent.begin("http_request", json!({"action": "slow", "path": path})));
    until("two cards", || home.cards().len() == 2);
    home.owner(&["approve", id(&home.cards()[0]), "--for", "1h"]).ok();
    let _connections = [silent.accept().unwrap(), silent.accept().unwrap()];
    home.sp(&["session", "end-grant", id(&home.sessions()[0]["grants"][0])]).ok();
    let answer = agent.answer(granted);
    answer.refused("call_denied");
    assert!(answer.text().contains("ended the grant"), "{}", answer.text());
}

#[test]
fn grant_for_one_program_covers_no_other_command() {
    let (sshd, key, home) = (Sshd::start(), SshKey::ed25519(), confirming(&Receiver::http()));
    sshd.authorize(&key.public);
    home.set_secret("key", &key.private);
    home.owner(&["action", "add", "ssh", "host", "--secret", "key", "--confirm", "*"])
        .args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public])
        .ok();
    let mut agent = home.agent();
    let calls = ["echo 1", "echo 2", "true", "echo 3; true", "echo $(true)"]
        .map(|command| agent.begin("ssh_exec", json!({"command": command})));
    let first = eventually("five cards", || home.cards().get(4).and(home.cards().first().cloned()));
    assert_eq!(first["grant"]["similar"], "echo *");
    home.owner(&["approve", id(&first), "--for", "1h", "--similar"]).ok();
    agent.answer(calls[1]).ok();
    assert_eq!(home.cards().len(), 3);
}

#[test]
fn burst_takes_one_answer_on_the_screen_where_its_grant_can_be_ended() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let calls = burst(&home, &mut agent);
    tmux.expect("DELETE /repos/a/issues/* (19 more waiting)").expect(ARMED).expect("s all similar");
    println!("{}", tmux.screen());
    assert!(!tmux.screen().contains("more line"));
    println!("{}", tmux.press("s").expect("15m").screen());
    tmux.press("Enter").expect("for 15m");
    calls.into_iter().for_each(|call| _ = agent.answer(call).ok());
    tmux.expect_no("is gone").press("2").expect("api: DELETE /repos/a/issues/*");
    println!("{}", tmux.press("Down").expect("Until").screen());
    tmux.press("r").expect("Ended the grant");
    assert_eq!(home.sessions()[0]["grants"], json!([]));
}

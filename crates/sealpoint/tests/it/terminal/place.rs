//! The console keeps the reader's place and the typist's text, and shows the true state.

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET};
use serde_json::json;

use super::console;
use crate::quarantine::{keep, put_back};

#[test]
fn calls_stand_still_while_one_is_chosen() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    agent.post("/old").ok();
    tmux.expect("/old").press("j").expect("Details");
    for _ in 0..210 {
        agent.post("/new").ok();
    }
    let screen = tmux.expect("210 new calls").screen();
    assert!(screen.contains("Call       POST /old") && !screen.contains("/new"), "{screen}");
    tmux.press("Escape").expect("POST /new").expect_no("new calls");
}

#[test]
fn form_keeps_its_text_through_a_lock_and_a_proof_that_is_called_off() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (start, rest) = SECRET.split_at(9);
    let tmux = console(&home);
    tmux.press("3").expect("KIND").press("a").expect("PRESET").press("Enter");
    tmux.expect("Base URL").write(&format!("shop\t{}\t{start}", receiver.url())).expect("•••");
    home.lock();
    tmux.expect("keeps its text").write(&format!("{rest}\n\n\n\n")).expect("Unlock the vault");
    assert_eq!(home.state(), "locked");
    tmux.write(&format!("{PASSPHRASE}\n")).expect("OPEN").expect("Base URL").press("Enter");
    tmux.expect("Added the action shop");
    home.agent().http(json!({"action": "shop", "path": "/"})).ok();
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {SECRET}"));

    tmux.press("a").expect("PRESET").press("Enter");
    tmux.expect("Base URL").write("twin\thttps://elsewhere.test\t\ttoken\n\n\n");
    tmux.expect("Is that you?").write("half a passphrase").expect("•••");
    home.lock();
    tmux.expect("LOCKED").expect_no("•").press("Escape").expect("Base URL  https://elsewhere.test");
}

#[test]
fn quarantine_shows_its_reason_and_the_way_out_in_place_of_the_calls() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    keep(&home, "vault", "old");
    home.set_secret("later", SECRET);
    let tmux = console(&home);
    home.agent().post("/before").ok();
    tmux.expect("/before");
    put_back(&home, "vault", "old");
    home.owner(&["secret", "set", "other"]).stdin(SECRET).exits(1);
    let reason = home.status()["reason"].as_str().unwrap().to_owned();
    tmux.expect("QUARANTINED").expect(reason.split_at(20).0).expect("sp audit accept");
    tmux.press("u").expect("Not done");
}

#[test]
fn preset_shows_its_target_and_rules_before_it_is_added() {
    let home = Home::initialized();
    let tmux = console(&home);
    tmux.press("a").expect("PRESET").press("Down").expect("Target     https://").expect("Confirm ");
}

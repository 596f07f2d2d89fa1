//! `sp passphrase`, and the recovery code that stands in for a forgotten one.

use std::fs;
use std::path::PathBuf;

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Run, SECRET};
use serde_json::{Value, json};

use crate::frozen_home::thawed;
use crate::vault::{files, secret_names};

const NEW: &str = "a brand new passphrase";

pub fn saved(home: &Home, name: &str, text: &str) -> PathBuf {
    fs::write(home.scratch(name), text).unwrap();
    home.scratch(name)
}

/// A new vault, and its recovery code.
pub fn with_code() -> (Home, String) {
    let home = Home::empty();
    let code = code_of(home.owner(&["init"]));
    (home, code)
}

fn code_of(command: Run) -> String {
    command.arg("--json").ok().json()["recovery_code"].as_str().unwrap().to_owned()
}

pub fn changing(home: &Home) -> Run {
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(saved(home, "new", NEW))
}

/// From here on, the home's owner gives the new passphrase.
pub fn adopt(home: &Home) {
    fs::write(home.passphrase_file(), NEW).unwrap();
}

pub fn recovering(home: &Home, code: &str) -> Run {
    (home.sp(&["passphrase", "--recovery-code-file"]).arg(saved(home, "code", code)))
        .arg("--new-passphrase-file")
        .arg(saved(home, "new", NEW))
}

fn changes(home: &Home) -> Vec<Value> {
    let events = home.journal("events");
    events.iter().flat_map(|event| event["changes"].as_array()).flatten().cloned().collect()
}

fn key_check(home: &Home) -> Value {
    let vault = fs::read_to_string(home.dir().join("vault")).unwrap();
    serde_json::from_str::<Value>(vault.lines().nth(1).unwrap()).unwrap()["key_check"].take()
}

#[test]
fn an_open_vault_stays_open_under_the_new_passphrase_and_signs_its_lock() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut agent, before) = (home.agent(), key_check(&home));
    agent.post("/before").ok();
    changing(&home).ok();
    assert_ne!(key_check(&home), before, "the old data key would still prove the owner");
    agent.post("/after").ok();
    home.lock();
    home.stop();
    let said = fs::read_to_string(home.dir().join("daemon.log")).unwrap();
    assert!(!said.contains("not signed"), "{said}");

    home.owner(&["unlock"]).exits(1).says("wrong passphrase");
    adopt(&home);
    home.unlock();
    home.agent().post("/later").ok();
    let sent = receiver.requests().pop().unwrap();
    assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert_eq!(changes(&home).last().unwrap(), "change the passphrase");
    home.sp(&["audit", "verify"]).ok();
}

#[test]
fn a_change_opens_no_locked_gate_and_the_old_vault_put_back_is_quarantined() {
    let home = Home::initialized();
    home.unlock();
    home.lock();
    let old = fs::read(home.dir().join("vault")).unwrap();
    changing(&home).ok();
    assert_eq!(home.state(), "locked");
    fs::write(home.dir().join("vault"), old).unwrap();
    home.owner(&["unlock"]).exits(1).says("rolled back");
    // A change would bring its revision level with the log's.
    changing(&home).exits(1).says("quarantined");
}

#[test]
fn the_code_from_init_outlives_a_change_and_replaces_a_forgotten_passphrase() {
    let (home, code) = with_code();
    home.set_secret("token", SECRET);
    let forgotten = saved(&home, "forgotten", "soon forgotten");
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(forgotten).ok();
    let sloppy = code.to_lowercase().replace('-', " ").replace('0', "O").replace('1', "l");
    recovering(&home, &format!("\u{feff}{sloppy}\r\n\r\n")).ok();
    assert_eq!(home.state(), "stopped");
    adopt(&home);
    assert_eq!(secret_names(&home), ["token"]);
    assert_eq!(changes(&home).last().unwrap(), "reset the passphrase with the recovery code");
    for file in files(home.dir()) {
        let stored = String::from_utf8_lossy(&fs::read(&file).unwrap()).replace('-', "");
        assert!(!stored.contains(&code.replace('-', "")) && !stored.contains(NEW), "{file:?}");
    }
}

#[test]
fn a_typo_is_told_from_a_replaced_code_and_neither_changes_anything() {
    let (home, old) = with_code();
    let before = key_check(&home);
    let code = code_of(home.owner(&["passphrase", "--new-recovery-code"]));
    assert_ne!(key_check(&home), before);
    let vault = fs::read(home.dir().join("vault")).unwrap();

    let typo = code.replacen(|_| true, if code.starts_with('X') { "Y" } else { "X" }, 1);
    let said = recovering(&home, &typo).exits(1).says("mistyped").text();
    assert!(!said.contains(typo.get(5..14).unwrap()), "{said}");
    recovering(&home, code.get(..34).unwrap()).exits(1).says("has 28 letters");
    recovering(&home, &old).exits(1).says("wrong recovery code");
    assert_eq!(fs::read(home.dir().join("vault")).unwrap(), vault);
    assert_eq!(home.journal("events").pop().unwrap()["command"], "passphrase --recover");
    recovering(&home, &code).ok();
}

#[test]
fn a_vault_from_before_recovery_codes_can_get_one() {
    let home = thawed("home-1");
    recovering(&home, "").exits(1).says("no recovery code");
    let code = code_of(home.owner(&["passphrase", "--new-recovery-code"]));
    recovering(&home, &code).ok();
    adopt(&home);
    assert_eq!(secret_names(&home), ["deploy.KEY", "token"]);
}

#[test]
fn the_code_works_in_quarantine_and_does_not_end_it() {
    let (home, code) = with_code();
    let old = fs::read(home.dir().join("vault")).unwrap();
    home.set_secret("token", SECRET);
    fs::write(home.dir().join("vault"), old).unwrap();
    recovering(&home, &code).ok();
    adopt(&home);
    home.owner(&["unlock"]).exits(1).says("rolled back");
    home.owner(&["audit", "accept"]).ok();
    home.unlock();
    assert!(changes(&home).contains(&json!("reset the passphrase with the recovery code")));
}

#[test]
fn bad_input_or_a_full_disk_leaves_the_old_passphrase() {
    let home = Home::initialized();
    home.owner(&["passphrase"]).exits(2).says("--new-passphrase-file");
    let empty = saved(&home, "empty", "\n");
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(empty).exits(2).says("empty");
    let full = changing(&home).under_shell(r#"ulimit -f 1; exec "$@""#);
    full.exits(1).says("Nothing was changed");
    home.unlock();
}

#[test]
fn on_a_terminal_the_code_is_shown_at_first_and_typed_back_unseen() {
    let home = Home::empty();
    let mut up = home.sp(&["up"]).in_terminal();
    up.enter_hidden("choose", PASSPHRASE)
        .enter_hidden("repeat", PASSPHRASE)
        .expect("The vault is open");
    let screen = up.screen();
    let code = screen.split("Recovery code: ").nth(1).unwrap().get(..39).unwrap();
    drop(up);

    let mut recover = home.sp(&["passphrase", "--recover"]).in_terminal();
    recover.enter_hidden("recovery code:", code);
    recover.enter_hidden("new passphrase", NEW).enter_hidden("repeat", NEW);
    assert_eq!(recover.wait(), Some(0));
    assert!(!recover.screen().contains(code) && !recover.screen().contains(NEW));
    adopt(&home);
    home.unlock();
}

//! What the terminal console does without proof, after a new passphrase, and with a frozen daemon.

use std::fs;

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET, Terminal, Tmux, until};

use super::{ARMED, console, guarded, to};

const NEW: &str = "nine rested otters leave the mill";

pub fn lines(home: &Home) -> Terminal {
    let mut terminal = home.owner(&["up"]).under_shell(r#"TERM=dumb exec "$@""#).in_terminal();
    terminal.expect("vault is open");
    until("the console to take the keyboard", || !terminal.echoes());
    terminal
}

fn change_passphrase(home: &Home) {
    fs::write(home.scratch("new"), NEW).unwrap();
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(home.scratch("new")).ok();
    fs::write(home.passphrase_file(), NEW).unwrap();
}

#[test]
fn a_stored_secret_goes_to_a_new_host_only_with_the_typed_passphrase() {
    let (receiver, elsewhere) = (Receiver::http(), Receiver::http());
    let home = Home::open(&receiver);
    let tmux = console(&home);
    tmux.press("3").expect("KIND").press("a").expect("PRESET").press("Enter");
    tmux.expect("Base URL").write(&format!("twin\t{}\t\ttoken\n\n\n", elsewhere.url()));
    tmux.expect("would send token to").expect(&elsewhere.url());
    tmux.write("a guess\n").expect("wrong passphrase");
    home.owner(&["action", "show", "twin"]).exits(1);

    tmux.write(&format!("{PASSPHRASE}\n")).expect("Added the action twin");
    home.agent().http(serde_json::json!({"action": "twin", "path": "/"})).ok();
    assert_eq!(elsewhere.only().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    tmux.press("4").expect("Goes to").expect(&elsewhere.url());
    tmux.press("a").write("pin\t1234\n\n").expect("too short or too common");
}

#[test]
fn a_new_passphrase_signs_the_console_out_and_leaves_the_vault_open() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let call = agent.begin("http_request", to("/waits"));
    tmux.expect(ARMED);
    change_passphrase(&home);
    tmux.expect("Signed out").expect_no("/waits").press("y");
    tmux.press("u").expect("Sign in again").write(&format!("{PASSPHRASE}\n"));
    tmux.expect("wrong passphrase");
    assert_eq!(home.state(), "open");
    assert!(receiver.paths().is_empty());

    tmux.write(&format!("{NEW}\n")).expect("/waits").expect(ARMED).press("y");
    agent.answer(call).ok();
}

#[test]
fn plain_lines_are_signed_out_too_and_leaving_still_locks() {
    let home = Home::initialized();
    let mut terminal = lines(&home);
    change_passphrase(&home);
    terminal.expect("Signed out");
    assert_eq!(home.state(), "open");
    terminal.press("u").expect("Signed in again");
    change_passphrase(&home);
    terminal.expect("Signed out").process().kill();
    until("the lock", || home.state() == "locked");
}

#[test]
fn with_a_frozen_daemon_keys_and_drawing_go_on_and_lock_kills_it() {
    let home = Home::initialized();
    let tmux = console(&home);
    let daemon = home.daemon();
    daemon.freeze();
    tmux.expect("does not answer").press("4").expect("No secrets yet");
    daemon.thaw();
    tmux.expect_no("does not answer");

    daemon.freeze();
    tmux.expect("does not answer").press("a").write("name\tvalue\n\n").expect("Working");
    tmux.press("C-l").expect("was killed").expect("exited with 0");
    assert!(!daemon.is_alive());
    assert!(crate::vault::secrets(&home).is_empty());
}

#[test]
fn with_a_frozen_daemon_either_console_can_be_left_or_locked() {
    let home = Home::initialized();
    let tmux = console(&home);
    home.daemon().freeze();
    tmux.expect("does not answer").press("q").expect("was killed").expect("exited with 0");
    for key in ["l", "q"] {
        let mut terminal = lines(&home);
        home.daemon().freeze();
        terminal.expect("does not answer").press(key).expect("was killed");
        assert_eq!(terminal.wait(), Some(0));
        assert_eq!(home.state(), "stopped");
    }
}

#[test]
fn a_lock_that_is_pressed_while_the_key_is_derived_wins_over_that_unlock() {
    let home = Home::open(&Receiver::http());
    let tmux = Tmux::start(home.sp(&["up"]));
    tmux.expect("Passphrase").write(&format!("{PASSPHRASE}\n")).expect("OPEN");
    tmux.press("l").expect("LOCKED").press("u").expect("Passphrase");
    tmux.write(&format!("{PASSPHRASE}\n\x0c")).expect("a lock came meanwhile");
    assert_eq!(home.state(), "locked");
}

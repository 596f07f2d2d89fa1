//! Leaving the console without locking, and coming back.

use sealpoint_testkit::{Home, Receiver, until};

use super::console;

#[test]
fn console_can_leave_the_vault_open_and_shows_the_epochs_calls_when_it_returns() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/before").ok();
    let tmux = console(&home);
    tmux.expect("/before").press_with_gap("d", "o").expect("came too soon");
    tmux.expect("d leave open").press("d").expect("Left without locking").expect("exited with 0");
    tmux.hang_up();
    agent.post("/meanwhile").ok();
    home.row("events", |row| row["kind"] == "console_detached");

    let tmux = console(&home);
    tmux.expect("/before").expect("/meanwhile").process().kill();
    until("the lock", || home.state() == "locked");
    agent.post("/locked").refused("vault_locked");
    console(&home).expect("No calls yet");
}

#[test]
fn plain_lines_grant_similar_calls_and_leave_the_vault_open() {
    let receiver = Receiver::http();
    let home = crate::grants::confirming(&receiver);
    let mut agent = home.agent();
    agent.post("/before").ok();
    let calls = crate::grants::burst(&home, &mut agent);
    let mut terminal = home.owner(&["up"]).under_shell(r#"TERM=dumb exec "$@""#).in_terminal();
    terminal.expect("/before").expect("press s").press("s").expect("Approved");
    calls.into_iter().for_each(|call| _ = agent.answer(call).ok());
    terminal.press("d").expect("Left without locking");
    assert_eq!(terminal.wait(), Some(0));
    assert!(terminal.echoes());
    agent.post("/after").ok();
}

//! Connections are reused within an epoch, end at the lock, and never carry a command twice.

use sealpoint_testkit::{Home, Sshd, until};
use serde_json::json;

use super::{LINGER, exec, served};

const OLD: &str = "echo old >> trace";

/// After an unlock, a fresh command is the only one that has ever left a trace.
#[track_caller]
fn assert_only_a_fresh_command_runs(sshd: &Sshd, home: &Home) {
    exec(&mut home.agent(), "echo fresh >> trace").ok();
    assert!(home.cards().is_empty());
    home.stop();
    sshd.await_disconnection();
    assert_eq!(sshd.read("trace"), "fresh\n");
    assert_eq!(sshd.read("log").matches("Starting session").count(), 1);
}

#[test]
fn one_connection_serves_an_epoch_and_ends_with_it() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    // More than the ten sessions that sshd lets a connection have open.
    for n in 0..25 {
        assert_eq!(exec(&mut agent, &format!("echo {n}")).ok()["stdout"], format!("{n}\n"));
    }
    assert_eq!(sshd.connections(), 1);
    home.lock();
    sshd.await_disconnection();
    home.unlock();
    exec(&mut agent, "true").ok();
    assert_eq!(sshd.connections(), 2);
}

#[test]
fn commands_run_side_by_side_and_each_gets_its_own_output() {
    let (_sshd, home) = served(&[]);
    let mut agent = home.agent();
    let meet = "echo >> met; while [ -e config ] && [ $(wc -l < met) -lt 12 ]; do sleep 0.05; done";
    let calls: Vec<_> = (0..12)
        .map(|n| agent.begin("ssh_exec", json!({"command": format!("{meet}; echo {n}")})))
        .collect();
    for (n, call) in calls.into_iter().enumerate() {
        assert_eq!(agent.answer(call).ok()["stdout"], format!("{n}\n"));
    }
}

#[test]
fn connection_that_broke_while_idle_is_replaced_before_the_command_goes_out() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    sshd.cut();
    exec(&mut agent, "echo once >> trace").ok();
    assert_eq!((sshd.read("trace").as_str(), sshd.connections()), ("once\n", 2));
}

#[test]
fn connection_lost_after_the_command_went_out_is_unknown_and_never_sent_again() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    let call = agent.begin("ssh_exec", json!({"command": format!("{OLD}; {LINGER}")}));
    until("the command to run", || !sshd.read("trace").is_empty());
    sshd.cut();
    agent.answer(call).failed("target_failed", "unknown");
    assert_eq!(sshd.connections(), 1);
    exec(&mut agent, "echo fresh >> trace").ok();
    assert_eq!(sshd.read("trace"), "old\nfresh\n");
    home.row("activity", |row| row["code"] == "target_failed" && row["executed"] == "unknown");
}

#[test]
fn lock_aborts_a_running_command_and_withholds_its_output() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    let call = agent.begin("ssh_exec", json!({"command": format!("echo said; {OLD}; {LINGER}")}));
    until("the command to run", || !sshd.read("trace").is_empty());
    home.lock();
    let answer = agent.answer(call);
    answer.failed("vault_locked", "unknown");
    assert!(answer.structured()["stdout"].is_null());
    sshd.await_disconnection();
    home.row("activity", |row| {
        row["code"] == "vault_locked" && row["recording_sha256"].is_string()
    });
}

#[test]
fn command_written_while_locked_leaves_no_trace() {
    let (sshd, home) = served(&[]);
    let (mut agent, mut frozen) = (home.agent(), home.agent());
    home.lock();
    exec(&mut agent, OLD).refused("vault_locked");
    frozen.shim().freeze();
    let call = frozen.begin("ssh_exec", json!({"command": OLD}));
    home.unlock();
    frozen.shim().thaw();
    frozen.answer(call).refused("vault_locked");
    assert_eq!(sshd.connections(), 0);
    assert_only_a_fresh_command_runs(&sshd, &home);
}

#[test]
fn command_waiting_for_its_card_at_the_lock_leaves_no_trace() {
    let (sshd, home) = served(&[]);
    home.owner(&["secret", "set", "box", "--confirm"]).stdin(sealpoint_testkit::SSH_PASSWORD).ok();
    let mut agent = home.agent();
    let call = agent.begin("ssh_exec", json!({"command": OLD}));
    let card = home.card("call");
    home.lock();
    agent.answer(call).refused("vault_locked");
    home.unlock();
    home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1);
    assert!(home.cards().is_empty());
    let fresh = agent.begin("ssh_exec", json!({"command": "echo fresh >> trace"}));
    home.approve(&home.card("call"));
    agent.answer(fresh).ok();
    assert_eq!((sshd.read("trace").as_str(), sshd.connections()), ("fresh\n", 1));
}

#[test]
fn command_whose_handshake_the_lock_interrupts_leaves_no_trace() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    // A client needs five replies at least before it can send a command.
    for piece in 0..5 {
        let (reached, release) = sshd.hold(piece);
        let call = agent.begin("ssh_exec", json!({"command": OLD}));
        reached.wait();
        home.lock();
        home.unlock();
        release.release();
        agent.answer(call).refused("vault_locked");
        sshd.await_disconnection();
    }
    assert_only_a_fresh_command_runs(&sshd, &home);
}

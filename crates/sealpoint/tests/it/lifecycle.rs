//! The daemon's life: start, unlock, lock, stop, crashes, and the homes that it can live in.

mod output;
mod start;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Agent, Home, PASSPHRASE, Receiver, Run, SECRET, until};
use serde_json::Value;

fn agent_socket(home: &Home) -> PathBuf {
    home.status()["agent_socket"].as_str().unwrap().into()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn unlock_lock_and_stop_hold_on_return_and_are_harmless_to_repeat() {
    let home = Home::initialized();
    home.lock();
    home.stop();
    assert_eq!(home.state(), "stopped");
    assert!(home.status()["pid"].is_null());
    home.unlock();
    let daemon = home.daemon();
    for (step, state) in [(Home::unlock as fn(&Home), "open"), (Home::lock, "locked")] {
        for _ in 0..2 {
            step(&home);
            assert_eq!(home.state(), state);
            assert_eq!(home.daemon().pid(), daemon.pid());
        }
    }
    home.stop();
    assert_eq!(home.state(), "stopped");
    daemon.wait_for_exit();
    let kinds: Vec<Value> = home.journal("events").iter().map(|row| row["kind"].clone()).collect();
    assert_eq!(kinds, ["init", "start", "unlock", "lock", "stop"]);
}

#[test]
fn second_unlock_keeps_sessions_and_cards() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/call");
    let card = home.card("session");
    home.unlock();
    home.approve(&card);
    agent.answer(call).ok();
}

#[test]
fn wrong_passphrase_opens_nothing_and_is_journaled() {
    let home = Home::initialized();
    std::fs::write(home.scratch("wrong"), "not the passphrase").unwrap();
    let wrong = || home.sp(&["unlock", "--passphrase-file"]).arg(home.scratch("wrong"));
    wrong().exits(1).says("passphrase");
    assert_ne!(home.state(), "open");
    home.unlock();
    home.lock();
    wrong().exits(1);
    assert_eq!(home.state(), "locked");
    let events = home.journal("events");
    assert_eq!(events.iter().filter(|row| row["kind"] == "failed_unlock").count(), 2);
}

#[test]
fn without_a_vault_unlock_and_daemon_name_the_next_step() {
    let home = Home::empty();
    home.owner(&["unlock"]).exits(2).says("sp init");
    home.sp(&["daemon"]).exits(2).says("sp up");
    assert_eq!(home.state(), "stopped");
}

#[test]
fn owner_commands_on_a_locked_vault_do_not_open_it() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    home.lock();
    home.set_secret("token", "changed-while-locked");
    agent.post("/locked").refused("vault_locked");
    home.unlock();
    agent.post("/open").ok();
    assert_eq!(receiver.only().header("authorization"), Some("Bearer changed-while-locked"));
}

#[test]
fn foreground_daemon_starts_locked_and_ends_cleanly_on_sigterm() {
    let home = Home::initialized();
    let mut daemon = home.sp(&["daemon"]).spawn();
    until("the daemon to listen", || home.state() == "locked");
    assert_eq!(home.status()["pid"], daemon.process().pid());
    home.unlock();
    daemon.process().terminate();
    daemon.wait().exits(0);
    assert_eq!(home.journal("events").last().unwrap()["kind"], "stop");
    home.sp(&["audit", "verify"]).ok();
}

#[test]
fn second_daemon_on_a_home_is_refused_and_the_first_goes_on() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.sp(&["daemon"]).exits(1);
    home.agent().post("/call").ok();
}

#[test]
fn racing_unlocks_share_one_daemon() {
    let home = Home::initialized();
    for mut unlock in [(); 4].map(|()| home.owner(&["unlock"]).spawn()) {
        unlock.wait().exits(0);
    }
    assert_eq!(home.state(), "open");
    assert_eq!(home.journal("events").iter().filter(|row| row["kind"] == "start").count(), 1);
}

#[test]
fn sockets_of_a_killed_daemon_are_no_obstacle() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let socket = agent_socket(&home);
    home.daemon().kill();
    assert!(socket.exists());
    assert_eq!(home.state(), "stopped");
    home.lock();
    home.unlock();
    home.agent().post("/call").ok();
}

#[test]
fn lock_and_stop_kill_a_daemon_that_does_not_answer() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for close in [Home::lock, Home::stop] {
        let daemon = home.daemon();
        daemon.freeze();
        let call = agent.begin_post("/in-the-frozen-socket");
        agent.ping();
        close(&home);
        assert!(!daemon.is_alive());
        assert_eq!(agent.answer(call).code(), Some("gateway_unavailable"));
        home.unlock();
    }
    agent.post("/fresh").ok();
    assert_eq!(receiver.paths(), ["/fresh"]);
}

#[test]
fn daemon_whose_socket_is_removed_or_replaced_locks_itself() {
    for (name, replaced) in [("agent/agent.sock", false), ("owner.sock", true)] {
        let receiver = Receiver::http();
        let home = Home::open(&receiver);
        home.daemon();
        let mut agent = home.agent();
        let socket = home.dir().join(name);
        if replaced {
            drop(std::os::unix::net::UnixListener::bind(home.scratch("other")).unwrap());
            std::fs::rename(home.scratch("other"), socket).unwrap();
        } else {
            std::fs::remove_file(socket).unwrap();
        }
        until("the daemon to lock", || agent.post("/probe").code().is_some());
        home.row("events", |row| row["kind"] == "lock" && row["reason"] == "socket_lost");
        home.unlock();
        home.agent().post("/fresh").ok();
    }
}

#[test]
fn lock_holds_on_return_though_the_owner_socket_was_just_removed() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.daemon();
    let mut agent = home.agent();
    std::fs::remove_file(home.dir().join("owner.sock")).unwrap();
    home.lock();
    assert!(agent.post("/after-the-lock").code().is_some());
    assert!(receiver.paths().is_empty());
}

#[test]
fn idle_vault_locks_itself() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.configure("auto-lock", "1s");
    until("the idle lock", || home.state() == "locked");
    home.agent().post("/late").refused("vault_locked");
    home.row("events", |row| row["kind"] == "lock" && row["reason"] == "idle");
}

#[test]
fn home_works_under_a_path_with_spaces_too_long_for_a_socket_address() {
    let receiver = Receiver::http();
    let home = Home::empty_at(&format!("my data/{}/hôme", "long ".repeat(40)));
    home.owner(&["init"]).ok();
    home.configure("session-approval", "off");
    home.add_action("api", &receiver, &[]);
    home.unlock();
    home.agent().post("/by-home").ok();
    let by_socket = Run::sp().args(&["mcp", "--socket"]).arg(agent_socket(&home));
    Agent::on_pipes(by_socket).initialized().post("/by-socket").ok();
    home.lock();
    assert_eq!(home.state(), "locked");
}

#[test]
fn home_is_found_by_flag_before_or_after_the_command_or_by_variable() {
    let home = Home::empty_at("data/sealpoint");
    home.owner(&["init"]).ok();
    let relative = ["unlock", "--home", "data/sealpoint", "--passphrase-file", "passphrase"];
    Run::sp().args(&relative).current_dir(home.scratch("")).ok();
    let status = || Run::sp().args(&["--json", "status"]);
    for found in [
        status().arg("--home").arg(home.dir()).env("SP_HOME", home.scratch("elsewhere")),
        status().env("SP_HOME", home.dir()),
        status().env("XDG_DATA_HOME", home.scratch("data")),
    ] {
        assert_eq!(found.ok().json()["state"], "open");
    }
}

#[test]
fn homes_are_independent() {
    let receiver = Receiver::http();
    let (locked, open) = (Home::open(&receiver), Home::open(&receiver));
    locked.lock();
    locked.agent().post("/locked").refused("vault_locked");
    open.agent().post("/open").ok();
}

#[test]
fn home_is_private_and_the_agent_socket_has_a_folder_to_itself() {
    let home = Home::initialized();
    home.unlock();
    assert_eq!(home.dir().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let socket = agent_socket(&home);
    assert_eq!(files(socket.parent().unwrap()), [socket.as_path()]);
}

#[test]
fn no_file_or_argument_list_holds_the_secret_or_the_passphrase() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/call").ok();
    let arguments = std::fs::read(format!("/proc/{}/cmdline", home.daemon().pid())).unwrap();
    home.stop();
    let stored = files(home.dir()).into_iter().filter(|path| path.is_file());
    for bytes in stored.map(|path| std::fs::read(path).unwrap()).chain([arguments]) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(SECRET) && !text.contains(PASSPHRASE));
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let home = Home::empty();
    for args in [&["no-such-command"][..], &["lock", "--no-such-flag"], &["approve"]] {
        home.sp(args).exits(2);
    }
}

#[test]
fn lock_of_a_home_without_a_vault_claims_no_success() {
    Home::empty().sp(&["lock"]).exits(2).says("no vault");
}

#[test]
fn daemon_of_another_version_is_given_no_key_and_no_change() {
    use std::io::{Read, Write};
    let home = Home::initialized();
    let listener = std::os::unix::net::UnixListener::bind(home.dir().join("owner.sock")).unwrap();
    let daemon = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let greeting = br#"{"protocol":1,"epoch":null}"#;
        let sizes = [(greeting.len() as u32).to_be_bytes(), [0; 4]];
        stream.write_all(&[sizes.as_flattened(), greeting].concat()).unwrap();
        stream.read(&mut [0]).unwrap()
    });
    home.owner(&["config", "set", "auto-lock", "1h"]).exits(2).says("another version");
    assert_eq!(daemon.join().unwrap(), 0);
}

//! A rolled-back vault or log means quarantine. A crash never does.

use std::fs;
use std::path::Path;

use sealpoint_testkit::{Home, Receiver, Run, SECRET, until};

use crate::vault::secret_names;

pub fn copy(from: &Path, to: &Path) {
    Run::program("cp").arg("-R").arg(from).arg(to).ok();
}

/// Keeps the home's file or folder `name` as it is now, for `put_back`.
pub fn keep(home: &Home, name: &str, label: &str) {
    copy(&home.dir().join(name), &home.scratch(label));
}

pub fn put_back(home: &Home, name: &str, label: &str) {
    let path = home.dir().join(name);
    fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
    copy(&home.scratch(label), &path);
}

#[track_caller]
pub fn assert_quarantined(home: &Home) {
    home.owner(&["unlock"]).exits(1).says("sp audit accept");
    assert_eq!(home.state(), "quarantined");
}

/// Accepts the break, and expects it to stay on record and out of the way.
#[track_caller]
pub fn accept(home: &Home) {
    home.owner(&["audit", "accept"]).ok();
    home.unlock();
    home.stop();
    home.unlock();
    home.sp(&["audit", "verify"]).ok();
    home.row("events", |event| event["kind"] == "accepted_break");
}

#[test]
fn a_rolled_back_vault_is_quarantined_until_the_owner_accepts_it() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    keep(&home, "vault", "old");
    home.owner(&["action", "rm", "api"]).ok();
    home.stop();
    put_back(&home, "vault", "old");

    assert_quarantined(&home);
    home.agent().post("/quarantined").refused("quarantined");
    home.row("events", |event| event["kind"] == "quarantine");
    home.stop();
    assert_quarantined(&home);

    accept(&home);
    home.agent().post("/accepted").ok();
    assert_eq!(receiver.paths(), ["/accepted"]);
}

#[test]
fn changes_cannot_count_a_rolled_back_vault_up_again() {
    let home = Home::initialized();
    keep(&home, "vault", "old");
    home.set_secret("token", SECRET);
    put_back(&home, "vault", "old");
    home.owner(&["secret", "set", "other"]).stdin("x").exits(1).says("quarantined");
    assert_quarantined(&home);
    home.owner(&["config", "set", "auto-lock", "off"]).exits(1).says("quarantined");
    assert!(secret_names(&home).is_empty());
}

#[test]
fn a_vault_rolled_back_while_open_is_not_covered_up_by_the_lock() {
    let home = Home::initialized();
    home.unlock();
    keep(&home, "vault", "old");
    home.set_secret("token", SECRET);
    put_back(&home, "vault", "old");
    home.lock();
    assert_quarantined(&home);
}

#[test]
fn putting_the_newer_vault_back_ends_the_quarantine() {
    let home = Home::initialized();
    keep(&home, "vault", "old");
    home.set_secret("token", SECRET);
    keep(&home, "vault", "new");
    put_back(&home, "vault", "old");
    assert_quarantined(&home);
    put_back(&home, "vault", "new");
    home.unlock();
}

#[test]
fn after_an_accepted_rollback_the_other_vault_cannot_return_unseen() {
    let home = Home::initialized();
    keep(&home, "vault", "old");
    home.set_secret("token", SECRET);
    keep(&home, "vault", "new");
    put_back(&home, "vault", "old");
    accept(&home);
    home.stop();
    put_back(&home, "vault", "new");
    assert_quarantined(&home);
}

#[test]
fn a_log_rolled_back_past_a_lock_is_quarantined_however_it_grows_again() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.stop();
    keep(&home, "audit", "old");
    home.unlock();
    home.agent().post("/hidden").ok();
    home.lock();
    home.stop();
    put_back(&home, "audit", "old");

    home.owner(&["audit", "checkpoint"]).exits(1).says("quarantined");
    assert_quarantined(&home);
    let mut agent = home.agent();
    for _ in 0..40 {
        agent.post("/padding").refused("quarantined");
    }
    home.stop();
    assert_quarantined(&home);
    accept(&home);
    assert_eq!(receiver.paths(), ["/hidden"]);
}

#[test]
fn a_log_rolled_back_under_a_running_daemon_is_quarantined() {
    let home = Home::initialized();
    keep(&home, "audit", "old");
    home.unlock();
    home.lock();
    put_back(&home, "audit", "old");
    assert_quarantined(&home);
    accept(&home);
}

#[test]
fn a_log_rolled_back_past_two_changes_is_quarantined() {
    let home = Home::initialized();
    keep(&home, "audit", "old");
    home.set_secret("a", "1");
    home.set_secret("b", "2");
    put_back(&home, "audit", "old");
    assert_quarantined(&home);
    accept(&home);
}

#[test]
fn a_removed_log_is_quarantined_also_after_a_restart() {
    let home = Home::initialized();
    fs::remove_dir_all(home.dir().join("audit")).unwrap();
    assert_quarantined(&home);
    home.stop();
    assert_quarantined(&home);
    accept(&home);
}

#[test]
fn another_homes_log_is_quarantined() {
    let (home, other) = (Home::initialized(), Home::fresh());
    copy(&other.dir().join("audit"), &home.scratch("foreign"));
    put_back(&home, "audit", "foreign");
    assert_quarantined(&home);
    accept(&home);
}

#[test]
fn a_change_that_a_crash_kept_from_the_log_is_recorded_late() {
    let home = Home::initialized();
    // Twice, since the first must not leave the second two revisions ahead.
    for name in ["a", "b"] {
        keep(&home, "audit", name);
        home.set_secret(name, "x");
        put_back(&home, "audit", name);
        home.unlock();
        home.row("events", |event| event["changes"][0] == format!("set secret {name}"));
        home.stop();
    }
    home.sp(&["audit", "verify"]).ok();
}

#[test]
fn a_daemon_killed_while_it_writes_the_vault_leaves_no_quarantine() {
    let home = Home::initialized();
    let (vault, draft) = (home.dir().join("vault"), home.dir().join("vault.new"));
    for round in 0..6 {
        home.unlock();
        let (daemon, before) = (home.daemon(), fs::read(&vault).unwrap());
        let mut writer = match round % 3 {
            0 => home.sp(&["lock"]).spawn(),
            _ => home.owner(&["secret", "set", &format!("s{round}")]).stdin("x").spawn(),
        };
        // Spins, since the write is over within milliseconds.
        let writing = || (round % 2 == 0 && draft.exists()) || fs::read(&vault).unwrap() != before;
        until("the daemon to write the vault", || (0..10_000).any(|_| writing()));
        daemon.kill();
        daemon.wait_for_exit();
        writer.wait();
        let _ = fs::remove_file(&draft);
    }
    home.unlock();
    home.sp(&["audit", "verify"]).ok();
    let events = home.journal("events");
    assert!(events.iter().all(|event| event["kind"] != "quarantine"));
    for name in secret_names(&home) {
        assert!(events.iter().any(|event| event["changes"][0] == format!("set secret {name}")));
    }
}

#[test]
fn a_moved_home_is_ordinary() {
    let receiver = Receiver::http();
    let (home, moved) = (Home::open(&receiver), Home::empty_at("another place"));
    home.stop();
    fs::rename(home.dir(), moved.dir()).unwrap();
    moved.unlock();
    moved.agent().post("/").ok();
}

#[test]
fn accepting_a_sound_home_records_no_break() {
    let home = Home::initialized();
    home.owner(&["audit", "accept"]).ok();
    assert!(home.journal("events").iter().all(|event| event["kind"] != "accepted_break"));
}

#[test]
fn a_log_rolled_back_under_an_open_vault_stops_calls_and_then_locks() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    keep(&home, "audit", "old");
    agent.post("/before").ok();
    home.owner(&["audit", "checkpoint"]).ok();
    put_back(&home, "audit", "old");
    agent.post("/after").refused("quarantined");
    until("the quarantine", || home.state() == "quarantined");
    assert_eq!(receiver.paths(), ["/before"]);
}

//! A long log: its newest rows, its archives, its progress bar and the room ahead of it.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_audit::Log;
use sealpoint_core::limits::{KIB, SEGMENT_BYTES};
use sealpoint_core::record::Event;
use sealpoint_testkit::{Home, Latch, Receiver, Reply, Run, until};
use serde_json::{Value, json};

use crate::audit::second_implementation;

pub fn segments(dir: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|file| file.extension().unwrap() == "log").collect();
    files.sort();
    files
}

/// Writes the log of a stopped home until its last segment has about 24 KiB to go.
pub fn nearly_fill(home: &Home) {
    let dir = home.dir().join("audit");
    let manifest = fs::read(home.dir().join("manifest.json")).unwrap();
    let keys = serde_json::from_slice::<Value>(&manifest).unwrap()["audit_keys"].take();
    let log = Log::open(&dir, &serde_json::from_value(keys).unwrap()).unwrap();
    let used = fs::read(segments(&dir).pop().unwrap()).unwrap().len();
    let each = (SEGMENT_BYTES - used - 24 * KIB) / 4 * 3 / 4;
    (0..4).for_each(|_| log.note(Event::FailedUnlock { command: "x".repeat(each) }.into()));
    log.close();
}

/// An open home whose call `/slow` and its session began in the first segment and ended in the second.
fn spanning_home() -> (Home, Receiver) {
    let latch = Latch::new();
    let held = latch.clone();
    let receiver = Receiver::http().answering(move |request| match request.target.as_str() {
        "/slow" => Reply::status(201).after(&held),
        _ => Reply::ok(),
    });
    let home = Home::open(&receiver);
    home.stop();
    nearly_fill(&home);
    home.unlock();
    let mut agent = home.agent();
    let slow = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    assert_eq!(segments(&home.dir().join("audit")).len(), 1);
    while segments(&home.dir().join("audit")).len() == 1 {
        agent.post("/filler").ok();
    }
    latch.release();
    agent.answer(slow).ok();
    agent.post("/last").ok();
    home.lock();
    home.unlock();
    (home, receiver)
}

fn verify(dir: &Path) -> Run {
    Run::sp().args(&["audit", "verify", "--json"]).arg(dir)
}

/// The lines that a journal prints, with no warning.
fn journal(home: &Home, words: &[&str]) -> Vec<String> {
    let output = home.owner(&["journal"]).args(words).ok();
    assert_eq!(output.stderr, "");
    output.stdout.lines().map(String::from).collect()
}

#[test]
fn last_rows_are_the_tail_of_the_journal_and_long_reads_show_a_bar_and_leave_an_index() {
    let (home, _receiver) = spanning_home();
    for (words, headings) in [(["activity", "--json"], 0), (["activity", "--csv"], 1)] {
        let mut tail = journal(&home, &words);
        tail.drain(headings..tail.len() - 5);
        assert_eq!(journal(&home, &[&words[..], &["--last", "5"]].concat()), tail);
    }
    let slow = journal(&home, &["activity", "--json", "--grep", "/slow", "--last", "1"]);
    let slow: Value = serde_json::from_str(&slow[0]).unwrap();
    let shown = home.owner(&["journal", "show", "--json", slow["call_id"].as_str().unwrap()]);
    assert_eq!([&slow["status"], &shown.ok().json()["status"]], [201, 201]);
    home.owner(&["journal", "activity", "--last", "0"]).exits(2);

    let mut terminal = home.sp(&["audit", "verify"]).in_terminal();
    terminal.expect("[####").expect("%").expect(&" ".repeat(57)).expect("OK: ");
    assert_eq!(terminal.wait(), Some(0));
    assert_eq!(home.sp(&["audit", "verify"]).ok().stderr, "");
    let mut terminal = home.owner(&["backup"]).arg(home.scratch("backup")).in_terminal();
    terminal.expect("Writing [####").expect(&" ".repeat(55)).expect("Wrote ");
    let check = home.owner(&["restore", "--check"]).arg(home.scratch("backup"));
    check.in_terminal().expect("Reading [").expect(&" ".repeat(55)).expect(" is whole");
    let narrow = home.sp(&["audit", "verify"]).under_shell(r#"stty cols 30; exec "$@""#);
    let screen = narrow.in_terminal().expect("OK: ").screen();
    let bar = screen.split('\r').find(|line| line.contains("[##")).unwrap();
    assert!(bar.len() == 29 && bar.ends_with('%'), "{bar}");
    let search = ["journal", "activity", "--grep", "/slow", "--last", "1"];
    home.owner(&search).in_terminal().expect("Searching [####").expect("POST /slow");

    // A search leaves an index, by which the next finds the same. New keys replace it.
    let index = home.dir().join("index/own");
    let session = ["activity", "--json", "--session", slow["session_id"].as_str().unwrap()];
    let (stored, rows) = (fs::read(&index).unwrap(), journal(&home, &session));
    assert_eq!((&fs::read(&index).unwrap(), &rows[0]), (&stored, &slow.to_string()));
    home.owner(&["passphrase", "--new-recovery-code"]).ok();
    assert_eq!(journal(&home, &session), rows);
    assert_ne!(fs::read(&index).unwrap(), stored);
}

#[test]
fn running_home_is_archived_and_still_reads_whole_unlocks_and_restores() {
    let (home, _receiver) = spanning_home();
    let (log, old) = (home.dir().join("audit"), home.scratch("archives/old"));
    let views = ["activity", "sessions"];
    let before = views.map(|view| journal(&home, &[view, "--json"]));
    let archive = |until| home.owner(&["audit", "archive", "--json", "--until", until]).arg(&old);
    assert_eq!(archive("2001-01-01").ok().json()["last_row"], Value::Null);

    // Without the owner's word, the same removal is a loss.
    let (first, aside) = (segments(&log).remove(0), home.scratch("aside"));
    fs::rename(&first, &aside).unwrap();
    verify(&log).exits(1).says("are missing");
    second_implementation(&log, &[]).exits(1);
    fs::rename(&aside, &first).unwrap();

    let through = archive("2200-01-01").ok().json()["last_row"].clone();
    assert_eq!((segments(&log).len(), segments(&old).len(), &*home.state()), (1, 1, "open"));
    assert_eq!(verify(&old).ok().json()["signed_rows"], through);
    let joined = verify(&log).arg("--checkpoint").arg(old.join("head.json")).ok().json();
    assert_eq!(joined["archived_rows"], through);
    home.sp(&["audit", "verify"]).ok().says("archived, and not checked here");
    for part in [&log, &old] {
        second_implementation(part, &[]).exits(0);
    }
    for (view, before) in views.into_iter().zip(before) {
        let archived = journal(&home, &[view, "--json", "--archive", old.to_str().unwrap()]);
        assert_eq!([archived, journal(&home, &[view, "--json"])].concat(), before);
    }
    assert_eq!(home.row("events", |row| row["kind"] == "archive")["through"], through);

    home.daemon().kill();
    home.unlock();
    home.agent().post("/after").ok();
    home.owner(&["backup"]).arg(home.scratch("backup")).ok();
    let copy = Home::empty();
    let restored = copy.owner(&["restore", "--json"]).arg(home.scratch("backup")).ok().json();
    assert_eq!(restored["accepted_break"], Value::Null);
    let log = copy.dir().join("audit");
    verify(&log).arg("--checkpoint").arg(old.join("head.json")).ok();
    second_implementation(&log, &[]).exits(0);
    copy.unlock();
}

#[test]
fn log_with_room_ahead_is_followed_backed_up_and_restored() {
    const CALLS: usize = 60;
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    // Nothing signs a locked log, so its room stays.
    home.lock();
    let follower = home.owner(&["journal", "activity", "--follow", "--csv"]).spawn();
    until("the headings", || !follower.stdout().is_empty());
    let mut agent = home.agent();
    for number in 0..CALLS {
        agent.http(json!({"path": format!("/busy/{number}")})).refused("vault_locked");
    }
    until("every call", || follower.stdout().matches("/busy/").count() == CALLS);
    let log = home.dir().join("audit");
    let has_room = || fs::read(&segments(&log)[0]).unwrap().ends_with(&[0]);
    assert!(has_room());
    assert_eq!(verify(&log).ok().json()["torn_bytes"], 0);
    second_implementation(&log, &[]).exits(0);

    home.owner(&["backup"]).arg(home.scratch("backup")).ok();
    let copy = Home::empty();
    let restored = copy.owner(&["restore", "--json"]).arg(home.scratch("backup")).ok().json();
    assert_eq!(restored["accepted_break"], Value::Null);
    assert_eq!(copy.journal("activity").len(), CALLS);
    home.stop();
    assert!(!has_room());
}

//! `sp audit`: what verification of a copy catches, checkpoints, and accepted breaks.

mod extract;
mod full_disk;
mod keyless;
mod lock;
mod rotation;

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Output, Receiver, Run, SECRET};
use serde_json::{Value, json};

const FIRST: &str = "0000000000000001.log";

/// A locked home whose log holds three calls and is signed to its end.
fn used_home() -> Home {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for path in ["/first-order", "/second-order", "/third-order"] {
        agent.http(json!({"path": path, "body": "confidential"})).ok();
    }
    home.lock();
    home
}

fn copy_of_log(home: &Home, name: &str) -> PathBuf {
    let copy = home.scratch(name);
    let _ = fs::remove_dir_all(&copy);
    fs::create_dir(&copy).unwrap();
    for file in fs::read_dir(home.dir().join("audit")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    copy
}

fn edit(log: &Path, edit: impl FnOnce(&mut Vec<String>)) {
    let text = fs::read_to_string(log.join(FIRST)).unwrap();
    let mut lines = text.split_inclusive('\n').map(String::from).collect();
    edit(&mut lines);
    fs::write(log.join(FIRST), lines.concat()).unwrap();
}

/// Swaps one digit or letter for another.
fn alter(text: &str, at: usize) -> String {
    let other = if text.as_bytes()[at] == b'0' { '1' } else { '0' };
    text.chars().enumerate().map(|(index, c)| if index == at { other } else { c }).collect()
}

/// With no home, no daemon and no passphrase.
fn verify(log: &Path) -> Run {
    Run::sp().args(&["audit", "verify", "--json"]).arg(log)
}

fn save_checkpoint(home: &Home, name: &str) -> PathBuf {
    fs::write(home.scratch(name), home.sp(&["audit", "checkpoint"]).ok().stdout).unwrap();
    home.scratch(name)
}

pub fn second_implementation(log: &Path, seed: &[&str]) -> Output {
    let script =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients/dist/verify-log.js");
    assert!(script.exists(), "tests/clients/dist is missing; scripts/test builds it");
    let node = std::process::Command::new("node").args(["-p", "process.execPath"]).output();
    let node = String::from_utf8(node.expect("Node.js on PATH").stdout).unwrap();
    Run::program(node.trim_end()).arg(script).arg(log).args(seed).output()
}

#[test]
fn copy_verifies_without_a_key_and_reveals_no_call() {
    let home = used_home();
    let copy = copy_of_log(&home, "copy");
    let report = verify(&copy).ok().json();
    assert_eq!(report["ok"], true);
    assert_eq!(report["signed_rows"], report["rows"], "a lock signs everything");
    assert_eq!(report["unclean_stop_count"], 0);
    home.sp(&["audit", "verify"]).ok().says(report["key"].as_str().unwrap());

    let text = fs::read_to_string(copy.join(FIRST)).unwrap();
    for private in [SECRET, "first-order", "confidential", "http_request"] {
        assert!(!text.contains(private), "{private}");
    }
}

#[test]
fn changed_removed_reordered_or_cut_off_row_is_named() {
    let home = used_home();
    let seq = home.row("activity", |row| row["target"] == "POST /second-order")["seq"].clone();
    let at = usize::try_from(seq.as_u64().unwrap()).unwrap() - 1;
    let edits: [fn(&mut Vec<String>, usize); 5] = [
        |lines, at| lines[at] = alter(&lines[at], 100),
        |lines, at| drop(lines.remove(at)),
        |lines, at| lines.swap(at, at + 1),
        |lines, at| lines.truncate(at),
        |lines, at| drop((lines.split_off(at + 1), lines[at].split_off(90))),
    ];
    for tamper in edits {
        let copy = copy_of_log(&home, "copy");
        edit(&copy, |lines| tamper(lines, at));
        let report = verify(&copy).exits(1).json();
        assert_eq!((&report["ok"], &report["fault"]["row"]), (&json!(false), &seq), "{report}");
        Run::sp().args(&["audit", "verify"]).arg(&copy).exits(1).says(&format!("row {seq} "));
        second_implementation(&copy, &[]).exits(1);
    }
}

#[test]
fn last_row_cannot_be_cut_off_after_a_lock_or_a_stop() {
    let home = used_home();
    for step in [Home::lock, Home::stop] {
        step(&home);
        let copy = copy_of_log(&home, "copy");
        edit(&copy, |lines| drop(lines.pop()));
        verify(&copy).exits(1).says("cut off");
    }
}

#[test]
fn forged_or_foreign_checkpoint_fails() {
    let (home, other) = (used_home(), Home::fresh());
    let genuine = save_checkpoint(&home, "genuine");
    let copy = copy_of_log(&home, "copy");
    verify(&copy).arg("--checkpoint").arg(&genuine).ok();

    let checkpoint: Value = serde_json::from_slice(&fs::read(&genuine).unwrap()).unwrap();
    let mut false_ones = vec![other.sp(&["audit", "checkpoint"]).ok().json()];
    let altered =
        |field: &'static str| (field, json!(alter(checkpoint[field].as_str().unwrap(), 3)));
    let fields = ["signature", "head", "log", "key", "time"].map(altered);
    for (field, value) in fields.into_iter().chain([("rows", json!(1)), ("signature", json!("x"))])
    {
        let mut forged = checkpoint.clone();
        forged[field] = value;
        false_ones.push(forged);
    }
    for false_one in false_ones {
        let copy = copy_of_log(&home, "copy");
        fs::write(home.scratch("false"), false_one.to_string()).unwrap();
        verify(&copy).arg("--checkpoint").arg(home.scratch("false")).exits(1);
        fs::write(copy.join("head.json"), false_one.to_string()).unwrap();
        verify(&copy).exits(1);
    }
}

#[test]
fn older_or_foreign_log_shows_against_what_was_kept_elsewhere() {
    let (home, other) = (used_home(), Home::fresh());
    let (older, early) = (copy_of_log(&home, "older"), save_checkpoint(&home, "early"));
    home.unlock();
    home.lock();
    let late = save_checkpoint(&home, "late");
    home.sp(&["audit", "verify", "--checkpoint"]).arg(early).ok();
    let key = verify(&older).ok().json()["key"].as_str().unwrap().to_owned();
    verify(&older).arg("--checkpoint").arg(late).exits(1).says("cut off");
    verify(&older).args(&["--key", &key]).ok();
    other.sp(&["audit", "verify", "--key", &key]).exits(1).says(&key);
}

#[test]
fn check_that_cannot_run_exits_with_2() {
    let home = Home::initialized();
    verify(&home.scratch("nowhere")).exits(2).says("nowhere");
    home.sp(&["audit", "verify", "--key", "abc"]).exits(2).says("64 hexadecimal");
    for file in [home.scratch("nothing"), home.passphrase_file(), "/dev/zero".into()] {
        home.sp(&["audit", "verify", "--checkpoint"]).arg(file).exits(2);
    }
}

#[test]
fn rows_written_while_locked_are_unsigned_until_the_owner_signs_and_then_reported() {
    let home = used_home();
    let report = || home.sp(&["audit", "verify", "--json"]).ok().json();
    let before = report();
    home.agent().post("/locked").refused("vault_locked");
    home.row("activity", |row| row["target"] == "POST /locked");
    assert!(report()["rows"].as_u64() > before["rows"].as_u64());
    assert_eq!(home.sp(&["audit", "checkpoint"]).ok().json()["rows"], before["rows"]);

    let signed = home.owner(&["audit", "checkpoint"]).ok().json();
    let after = report();
    assert_eq!(after["signed_rows"], signed["rows"]);
    assert!(after["keyless_rows"].as_u64() > before["keyless_rows"].as_u64());
    assert_eq!(home.state(), "locked");
}

#[test]
fn accepted_break_verifies_and_stays_in_the_report() {
    let home = used_home();
    home.stop();
    assert_eq!(home.owner(&["audit", "accept", "--json"]).ok().json()["accepted"], false);
    let log = home.dir().join("audit");
    edit(&log, |lines| lines.truncate(lines.len() - 6));
    home.owner(&["unlock"]).exits(1);
    home.sp(&["audit", "checkpoint"]).exits(1);
    home.owner(&["audit", "checkpoint"]).exits(1);
    home.agent().post("/in-quarantine").refused("quarantined");
    home.owner(&["journal", "activity"]).ok().says("fails verification").says("/first-order");
    verify(&log).exits(1);

    let reason = home.owner(&["audit", "accept", "--json"]).ok().json()["reason"].clone();
    home.unlock();
    home.stop();
    assert_eq!(verify(&log).ok().json()["accepted_breaks"][0]["reason"], reason);
    assert_eq!(home.row("events", |row| row["kind"] == "accepted_break")["reason"], reason);
    home.row("activity", |row| row["code"] == "quarantined");
    second_implementation(&log, &[]).exits(0);

    edit(&log, |lines| drop(lines.pop()));
    verify(&log).exits(1).says("changed since");
    home.owner(&["audit", "accept"]).ok().says("changed since");
    assert_eq!(verify(&log).ok().json()["accepted_break_count"], 2);
}

#[test]
fn second_implementation_of_the_format_agrees() {
    let home = used_home();
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../audit/samples");
    let sample = samples.join("format-1");
    let parts = ["first", "second", "rest"].map(|part| samples.join("archived").join(part));
    for log in [&copy_of_log(&home, "copy"), &sample].into_iter().chain(&parts) {
        let (ours, theirs) =
            (verify(log).ok().json(), second_implementation(log, &[]).exits(0).json());
        for field in ["rows", "signed_rows", "key"] {
            assert_eq!(ours[field], theirs[field], "{field}");
        }
    }
    let read = second_implementation(&sample, &[&"07".repeat(32)]).exits(0).json();
    let entries = read["entries"].as_array().unwrap();
    assert_eq!(verify(&sample).ok().json()["entries"], entries.len());
    assert!(entries.iter().any(|entry| entry["type"] == "outcome" && entry["status"] == 201));
}

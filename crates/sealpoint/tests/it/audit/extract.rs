//! `sp audit extract`: what an extract shows, what it hides, and what its verification catches.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_audit::Log;
use sealpoint_core::record::{Entry, Event, EventRecord};
use sealpoint_core::secret::Passphrase;
use sealpoint_core::time::Time;
use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Run, SECRET};
use sealpoint_vault::Sealed;
use serde_json::Value;

use super::{alter, save_checkpoint, verify};
use crate::frozen_home::thawed;
use crate::passphrase::{adopt, changing};
use crate::quarantine::{accept, copy, keep, put_back};

fn extracting(home: &Home, name: &str, flags: &[&str]) -> (Run, PathBuf) {
    let out = home.scratch(name);
    (home.owner(&["audit", "extract", "--json", "--out"]).arg(&out).args(flags), out)
}

fn extract(home: &Home, name: &str, flags: &[&str]) -> PathBuf {
    let (run, out) = extracting(home, name, flags);
    run.ok();
    verify(&out).ok();
    out
}

fn rows(extract: &Path) -> Vec<Value> {
    let text = fs::read_to_string(extract.join("rows.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn targets(extract: &Path) -> Vec<String> {
    rows(extract).iter().filter_map(|row| row["target"].as_str().map(str::to_owned)).collect()
}

fn now() -> String {
    Time::now().to_string()
}

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../audit/samples/extract-1")
}

#[test]
fn an_extract_shows_its_period_and_holds_no_key_to_another_row() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/before").ok();
    let earlier = save_checkpoint(&home, "earlier.json");
    let since = now();
    agent.post("/first").ok();
    agent.post("/second").ok();
    let until = now();
    agent.post("/after").ok();

    let out = extract(&home, "out", &["--since", &since, "--until", &until]);
    assert_eq!(targets(&out), ["POST /first", "POST /second"]);
    let keys = fs::read_to_string(out.join("keys.txt")).unwrap();
    let keyed = keys.lines().map(|line| line.split(' ').next().unwrap().to_owned());
    assert!(keyed.eq(rows(&out).iter().map(|row| row["seq"].to_string())));
    for hidden in ["POST /before", "POST /after", SECRET] {
        Run::program("grep").args(&["-rF", hidden]).arg(&out).exits(1);
    }
    let key = home.sp(&["audit", "verify", "--json"]).ok().json()["key"].take();
    let key = key.as_str().unwrap();
    for checkpoint in [earlier, save_checkpoint(&home, "later.json")] {
        verify(&out).args(&["--key", key, "--checkpoint"]).arg(checkpoint).ok();
    }
    verify(&out).args(&["--key", &alter(key, 3)]).exits(1);
    let other = Home::fresh();
    verify(&out).arg("--checkpoint").arg(save_checkpoint(&other, "foreign.json")).exits(1);
    assert_eq!(home.row("events", |row| row["kind"] == "extract")["since"], *since);

    extracting(&home, "out", &[]).0.exits(1).says("not empty");
    extracting(&home, "x", &["--since", &until, "--until", &since]).0.exits(2).says("swap");
    assert!(rows(&extract(&home, "empty", &["--until", "2001-01-01"])).is_empty());
}

#[test]
fn the_frozen_extract_verifies_and_fails_after_any_change() {
    assert_eq!(verify(&sample()).ok().json()["extract"]["unreadable"], 0);
    let home = Home::empty();
    let fails = |files: &[&str], edit: &dyn Fn(&mut Vec<String>), why: &str| {
        let changed = home.scratch("changed");
        let _ = fs::remove_dir_all(&changed);
        copy(&sample(), &changed);
        for file in files.iter().map(|file| changed.join(file)) {
            let text = fs::read_to_string(&file).unwrap();
            let mut lines = text.split_inclusive('\n').map(String::from).collect();
            edit(&mut lines);
            assert_ne!(lines.concat(), text, "{why}");
            fs::write(file, lines.concat()).unwrap();
        }
        verify(&changed).exits(1).says(why);
    };
    let replace = |old: &'static str, new: &'static str| {
        move |lines: &mut Vec<String>| lines.iter_mut().for_each(|it| *it = it.replace(old, new))
    };
    let (rows, both) = (["rows.jsonl"], ["rows.jsonl", "keys.txt"]);
    fails(&rows, &replace("refused", "allowed"), "is changed");
    fails(&rows, &replace("\"keyless\":true", "\"keyless\":false"), "not the file that was signed");
    fails(&rows, &|lines| lines.swap(1, 2), "out of order");
    fails(&rows, &|lines| lines.push("{}\n".into()), "added");
    fails(&both, &|lines| lines.push(lines[0].clone()), "added");
    fails(&both, &|lines| drop(lines.remove(0)), "has no key");
    fails(&both, &|lines| drop(lines.remove(2)), "has no key");
    fails(&both, &|lines| drop(lines.pop()), "has no key");
    fails(&["keys.txt"], &|lines| lines[1] = alter(&lines[1], 20), "not opened");
    fails(&["extract.json"], &replace("\"since\":\"20", "\"since\":\"19"), "signature is false");
    fails(&["extract.json"], &replace("\"last_row\":", "\"last_row\":1"), "signature is false");
    fails(&["extract.json"], &|lines| lines.clear(), "missing or damaged");
    fails(&["log/0000000000000001.log"], &|lines| drop(lines.remove(5)), "out of order");
}

#[test]
fn homes_of_every_format_yield_all_their_calls_across_restores_and_rotations() {
    for name in ["home-1", "home-1-ssh", "home-1-restored", "home-2"] {
        let home = thawed(name);
        let calls = home.journal("activity");
        let rows = rows(&extract(&home, "out", &[]));
        let extracted: Vec<_> = rows.iter().filter(|row| row["type"] == "call").collect();
        assert_eq!(extracted.len(), calls.len(), "{name}");
        assert!(calls.iter().zip(extracted).all(|(a, b)| a["call_id"] == b["call_id"]), "{name}");
    }
}

#[test]
fn a_period_reaches_across_new_keys_an_archive_and_an_unsigned_tail() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (since, mut agent) = (now(), home.agent());
    agent.post("/old").ok();
    let old_key = home.sp(&["audit", "verify", "--json"]).ok().json()["key"].take();
    changing(&home).ok();
    adopt(&home);
    let archive = home.scratch("archive");
    home.owner(&["audit", "archive", "--until", &now()]).arg(&archive).ok().says("Moved rows");
    home.lock();
    agent.post("/locked").refused("vault_locked");
    home.stop();

    let (refused, out) = extracting(&home, "out", &["--since", &since]);
    refused.exits(1).says("--archive");
    assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
    extract(&home, "out", &["--since", &since, "--archive", archive.to_str().unwrap()]);
    verify(&out).args(&["--key", old_key.as_str().unwrap()]).ok();
    let calls: Vec<_> = rows(&out).into_iter().filter(|row| row["type"] == "call").collect();
    assert_eq!(calls.iter().map(|row| &row["keyless"]).collect::<Vec<_>>(), [false, true]);
    assert_eq!(calls[0]["target"], "POST /old");
    extracting(&home, "rest", &[]).0.ok().says("archived and left out");
    verify(&home.scratch("rest")).ok();
}

#[test]
fn a_period_may_lie_on_either_side_of_lost_rows_but_not_around_them() {
    let home = Home::initialized();
    home.set_secret("a", SECRET);
    let until = now();
    keep(&home, "audit", "kept");
    home.set_secret("b", SECRET);
    home.unlock();
    home.stop();
    put_back(&home, "audit", "kept");
    accept(&home);
    let since = now();
    home.set_secret("c", SECRET);
    assert!(!rows(&extract(&home, "before", &["--until", &until])).is_empty());
    assert!(!rows(&extract(&home, "after", &["--since", &since])).is_empty());
    extracting(&home, "around", &[]).0.exits(1).says("separately");
}

#[test]
fn a_row_whose_time_is_out_of_line_is_included_and_counted() {
    let home = Home::fresh();
    let vault = Sealed::read(&home.dir().join("vault")).unwrap();
    let key = vault.unwrap_key(&Passphrase::new(PASSPHRASE.into())).unwrap();
    let keys = sealpoint_store::audit_keys(&vault.open(&key).unwrap()).unwrap();
    let log = Log::open(&home.dir().join("audit"), &keys.public()).unwrap();
    let time = "2001-01-01T00:00:00Z".parse().unwrap();
    log.note(Entry::Event(EventRecord { time, event: Event::Stop }));
    log.flush().unwrap();
    log.close();
    let (run, out) = extracting(&home, "out", &["--since", "1h"]);
    run.ok().says("outside the period");
    assert_eq!(verify(&out).ok().json()["extract"]["outside_period"], 1);
}

//! `sp backup` and `sp restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use sealpoint_testkit::{Home, Receiver, Run, Running, SECRET, until};
use serde_json::{Value, json};

use crate::frozen_home::thawed;
use crate::passphrase::{adopt, changing, saved, with_code};
use crate::vault::{files, secret_names};

fn backup(home: &Home, name: &str) -> PathBuf {
    home.owner(&["backup"]).arg(home.scratch(name)).ok();
    home.scratch(name)
}

fn restoring(home: &Home, file: &Path) -> Run {
    home.owner(&["restore", "--json"]).arg(file)
}

/// A new home from `file`, whose log must have had no break.
fn restored(file: &Path) -> Home {
    let home = Home::empty();
    assert_eq!(restoring(&home, file).ok().json()["accepted_break"], Value::Null);
    home
}

fn verified(home: &Home) -> Value {
    home.sp(&["audit", "verify", "--json"]).ok().json()
}

fn contents(home: &Home) -> Vec<(PathBuf, Vec<u8>)> {
    let mut all: Vec<_> =
        files(home.dir()).into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect();
    all.sort();
    all
}

fn first_segment(home: &Home) -> PathBuf {
    home.dir().join("audit/0000000000000001.log")
}

fn only_recording(home: &Home) -> PathBuf {
    files(&home.dir().join("recordings")).remove(0)
}

#[test]
fn a_backup_of_an_open_home_restores_locked_with_everything_intact() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/before").ok();
    home.row("activity", |row| row["executed"] == "yes");
    let file = home.scratch("backup");
    home.owner(&["backup"]).arg(&file).under_shell(r#"umask 0; exec "$@""#).ok();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let stored = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
    assert!(![SECRET, "audit/", "segment"].iter().any(|plain| stored.contains(plain)));

    let copy = restored(&file);
    assert_eq!(copy.state(), "stopped");
    assert_eq!(fs::metadata(copy.dir()).unwrap().permissions().mode() & 0o777, 0o700);
    for file in files(copy.dir()) {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    let listings =
        [["secret", "list"], ["action", "list"], ["config", "get"], ["journal", "activity"]];
    for listing in listings {
        let of = |home: &Home| home.owner(&listing).arg("--json").ok().stdout;
        assert_eq!(of(&copy), of(&home));
    }
    let (old, new) = (verified(&home), verified(&copy));
    assert!(new["log"] != old["log"] && new["key"] == old["key"]);
    assert_eq!(new["restores"][0]["earlier_log"], old["log"]);
    assert_eq!(new["accepted_break_count"], 0);
    assert_eq!(copy.row("events", |event| event["kind"] == "restore")["opened_with"], "passphrase");

    copy.unlock();
    copy.agent().post("/after").ok();
    let sent = receiver.requests().pop().unwrap();
    assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    // A restored home is a home like any other.
    assert_eq!(verified(&restored(&backup(&copy, "second")))["restore_count"], 2);
}

#[test]
fn a_recording_comes_back_readable_and_as_old_as_it_was() {
    let home = thawed("home-1-ssh");
    let long_ago = UNIX_EPOCH + Duration::from_secs(1_500_000_000);
    fs::File::open(only_recording(&home)).unwrap().set_modified(long_ago).unwrap();
    let copy = restored(&backup(&home, "backup"));
    let recording = only_recording(&copy);
    assert_eq!(fs::metadata(&recording).unwrap().modified().unwrap(), long_ago);
    let shown = copy.owner(&["journal", "show", "--json"]).arg(recording.file_stem().unwrap());
    assert_eq!(shown.ok().json()["recording"]["stdout"], "frozen");
}

#[test]
fn rows_from_before_a_restore_are_still_verified_one_by_one() {
    let home = Home::initialized();
    let checkpoint = |name| saved(&home, name, &home.sp(&["audit", "checkpoint"]).ok().stdout);
    let before = checkpoint("before");
    // As if a row was being written just then.
    let rows = fs::read_to_string(first_segment(&home)).unwrap();
    fs::write(first_segment(&home), format!("{rows}0123abcd 9 ent")).unwrap();
    let copy = restored(&backup(&home, "backup"));
    home.set_secret("lost", SECRET);
    let after = checkpoint("after");
    copy.sp(&["audit", "verify", "--checkpoint"]).arg(before).ok();
    copy.sp(&["audit", "verify", "--checkpoint"]).arg(after).exits(1);

    fs::write(first_segment(&copy), rows.replacen(" revision 1", " revision 2", 1)).unwrap();
    copy.sp(&["audit", "verify"]).exits(1).says("doesn't match its hash");
}

#[test]
fn backups_taken_during_calls_and_changes_are_consistent() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut agent, busy) = (home.agent(), AtomicBool::new(true));
    let taken = std::thread::scope(|scope| {
        let backups = scope.spawn(|| {
            until("a first call", || !receiver.paths().is_empty());
            let take = |n| (receiver.paths().len(), backup(&home, &format!("backup-{n}")));
            (0..3).map(take).collect::<Vec<_>>()
        });
        scope.spawn(|| {
            while busy.load(Ordering::SeqCst) {
                home.set_secret("other", "x");
            }
        });
        scope.spawn(|| {
            while busy.load(Ordering::SeqCst) {
                agent.post("/busy").ok();
            }
        });
        let taken = backups.join();
        busy.store(false, Ordering::SeqCst);
        taken.unwrap()
    });
    for (sent, file) in taken {
        let copy = restored(&file);
        verified(&copy);
        assert!(copy.journal("activity").len() >= sent);
    }
}

#[test]
fn a_backup_opens_with_the_passphrase_or_the_code_of_its_time() {
    let (home, code) = with_code();
    home.set_secret("token", SECRET);
    let file = backup(&home, "backup");
    let newer = changing(&home).args(&["--new-recovery-code", "--json"]).ok().json();
    let copy = Home::empty();
    let with_code = |code: &str| {
        copy.sp(&["restore", "--recovery-code-file"]).arg(saved(&copy, "code", code)).arg(&file)
    };
    adopt(&home);
    restoring(&home, &file).arg("--check").exits(1).says("wrong passphrase");
    with_code(newer["recovery_code"].as_str().unwrap()).exits(1).says("wrong recovery code");
    assert!(!copy.dir().exists());
    with_code(&code).ok().says("sp passphrase --recover");
    assert_eq!(secret_names(&copy), ["token"]);
}

#[test]
fn a_damaged_backup_changes_nothing_even_with_force() {
    let home = thawed("home-1-ssh");
    fs::write(home.dir().join("recordings/c-large.rec"), vec![0; 200_000]).unwrap();
    let file = backup(&home, "backup");
    assert_eq!(restoring(&home, &file).arg("--check").ok().json()["recordings"], 2);
    let (good, before, empty) = (fs::read(&file).unwrap(), contents(&home), Home::empty());
    let mut flipped = good.clone();
    flipped[good.len() - 100] ^= 1;
    let first_chunk = good.splitn(4, |byte| *byte == b'\n').last().unwrap().len() - 65_552;
    for bad in [&flipped, &good[..good.len() - first_chunk], &good[..300]] {
        fs::write(&file, bad).unwrap();
        restoring(&home, &file).arg("--force").exits(1).says("damaged");
        assert!(contents(&home) == before);
    }
    fs::write(&file, flipped).unwrap();
    restoring(&empty, &file).arg("--check").exits(1).says("damaged");
    restoring(&empty, &file).exits(1).says("damaged");
    fs::write(&file, "sealpoint-backup 3\n").unwrap();
    restoring(&empty, &file).exits(2).says("newer version");
    for foreign in [&home.dir().join("vault"), Path::new("/dev/zero")] {
        restoring(&empty, foreign).exits(2).says("not a backup");
    }
    assert!(!empty.dir().exists());
}

#[test]
fn a_backup_replaces_only_a_backup_and_only_when_told_to() {
    let home = Home::initialized();
    let file = backup(&home, "backup");
    let first = fs::read(&file).unwrap();
    home.owner(&["backup"]).arg(&file).exits(1).says("--force");
    let forced = || home.owner(&["backup", "--force"]);
    forced().arg(home.dir().join("vault")).exits(1).says("not a backup");
    forced().arg(home.scratch("absent/backup")).exits(2).says("No such file");
    forced().arg(&file).under_shell(r#"ulimit -f 4; exec "$@""#).exits(1).says("free space");
    assert_eq!(fs::read(&file).unwrap(), first);
    assert!(!files(&home.scratch("")).iter().any(|file| file.to_string_lossy().contains("/.sp-")));
    forced().arg(&file).ok();
    assert_ne!(fs::read(&file).unwrap(), first);
}

#[test]
fn a_restore_over_a_vault_needs_force_and_a_stopped_daemon_and_keeps_that_vault() {
    let home = Home::initialized();
    let file = backup(&home, "backup");
    home.set_secret("newer", SECRET);
    restoring(&home, &file).exits(1).says("--force");
    home.unlock();
    restoring(&home, &file).arg("--force").exits(1).says("sp stop");
    home.stop();
    let before = contents(&home);
    let full = restoring(&home, &file).arg("--force").under_shell(r#"ulimit -f 1; exec "$@""#);
    full.exits(1).says("free space");
    assert!(contents(&home) == before);

    let done = restoring(&home, &file).arg("--force").ok().json();
    assert!(secret_names(&home).is_empty());
    home.unlock();
    let aside = Run::sp().args(&["secret", "list", "--home", done["set_aside"].as_str().unwrap()]);
    aside.arg("--passphrase-file").arg(home.passphrase_file()).ok().says("newer");
}

#[test]
fn a_quarantined_home_restores_out_of_quarantine_with_its_break_on_record() {
    let roll_back = |home: &Home| {
        let old = fs::read(home.dir().join("vault")).unwrap();
        home.set_secret("token", SECRET);
        fs::write(home.dir().join("vault"), old).unwrap();
    };
    let lose_log = |home: &Home| fs::remove_dir_all(home.dir().join("audit")).unwrap();
    for (harm, said) in [(roll_back as fn(&Home), "rolled back"), (lose_log, "missing")] {
        let (home, copy) = (Home::initialized(), Home::empty());
        harm(&home);
        home.owner(&["backup"]).arg(home.scratch("backup")).ok().says("quarantined");
        restoring(&copy, &home.scratch("backup")).ok().says(said);
        copy.unlock();
        assert_eq!(verified(&copy)["accepted_break_count"], json!(1));
    }
}

/// `sp audit archive` holds this lock while it removes segments.
#[test]
fn a_backup_waits_while_segments_are_being_moved_and_is_whole() {
    let home = Home::initialized();
    let moving = fs::File::open(home.dir().join("audit")).unwrap();
    moving.lock().unwrap();
    let mut backup = home.owner(&["backup"]).arg(home.scratch("backup")).spawn();
    until("the backup to wait", || waits_for_a_lock(&backup));
    drop(moving);
    backup.wait().exits(0);
    verified(&restored(&home.scratch("backup")));
}

pub fn waits_for_a_lock(command: &Running) -> bool {
    assert!(command.process().is_alive(), "it did not wait: {}", command.stderr());
    let pid = command.process().pid().to_string();
    let locks = fs::read_to_string("/proc/locks").unwrap();
    locks.lines().any(|line| line.contains("->") && line.split(' ').any(|word| word == pid))
}

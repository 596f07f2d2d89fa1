//! A new passphrase brings new keys for the log, and the old ones are good for the old rows alone.

use std::fs;
use std::path::Path;

use sealpoint_audit::{AuditKeys, Item, Log, Reader};
use sealpoint_core::record::Event;
use sealpoint_core::secret::Passphrase;
use sealpoint_testkit::{Home, PASSPHRASE, Receiver};
use sealpoint_vault::{Sealed, Vault};
use serde_json::{Value, json};

use super::{copy_of_log, save_checkpoint, second_implementation, used_home, verify};
use crate::frozen_home::thawed;
use crate::long_log::segments;
use crate::passphrase::{adopt, changing, recovering, with_code};
use crate::quarantine::{accept, assert_quarantined, keep, put_back};

fn opened(home: &Home) -> Vault {
    let sealed = Sealed::read(&home.dir().join("vault")).unwrap();
    let passphrase = fs::read_to_string(home.passphrase_file()).unwrap();
    sealed.open(&sealed.unwrap_key(&Passphrase::new(passphrase.trim().into())).unwrap()).unwrap()
}

fn keys(vault: &Vault) -> AuditKeys {
    sealpoint_store::audit_keys(vault).unwrap()
}

/// All that `vault` can read of the home's log.
fn readable(home: &Home, vault: &Vault) -> String {
    let mut reader = Reader::new(&home.dir().join("audit"), keys(vault));
    let items = std::iter::from_fn(|| reader.read().unwrap());
    items
        .filter(|item| matches!(item, Item::Entry { .. }))
        .map(|item| format!("{item:?}"))
        .collect()
}

fn change(home: &Home) {
    changing(home).ok();
    adopt(home);
}

fn targets(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["target"].as_str().unwrap()).collect()
}

/// Adds a row to the log in `dir`, and signs it.
fn continue_with(dir: &Path, keys: &AuditKeys) {
    let log = Log::open(dir, &keys.public()).unwrap();
    log.record_with(keys, Event::FailedUnlock { command: "forged".into() }.into()).unwrap();
    log.checkpoint(keys).unwrap();
    log.close();
}

#[test]
fn old_vault_reads_no_later_row_and_the_new_one_reads_all() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/first").ok();
    let first = opened(&home);
    change(&home);
    agent.post("/second").ok();
    home.lock();
    let second = opened(&home);
    home.owner(&["passphrase", "--new-recovery-code"]).ok();
    agent.post("/third").refused("vault_locked");
    home.stop();

    let paths = ["/first", "/second", "/third"];
    let reads = |vault| paths.map(|path| readable(&home, vault).contains(path));
    assert_eq!([reads(&first), reads(&second)], [[true, false, false], [true, true, false]]);
    let journal = home.owner(&["journal", "activity", "--json"]).ok();
    assert_eq!(journal.stderr, "");
    let rows = journal.json_lines();
    assert_eq!(targets(&rows), ["POST /first", "POST /second", "POST /third"]);
    assert_eq!(json!([rows[0]["keyless"], rows[1]["keyless"]]), json!([false, false]));

    home.owner(&["backup"]).arg(home.scratch("backup")).ok();
    let restored = Home::empty();
    adopt(&restored);
    let told = restored.owner(&["restore", "--json"]).arg(home.scratch("backup")).ok().json();
    assert_eq!(told["accepted_break"], Value::Null);
    assert_eq!(restored.journal("activity"), rows);
    second_implementation(&restored.dir().join("audit"), &[]).exits(0);
}

#[test]
fn chain_verifies_across_changes_against_what_was_kept_before() {
    let home = used_home();
    let (log, kept) = (home.dir().join("audit"), save_checkpoint(&home, "kept"));
    let old = verify(&log).ok().json()["key"].as_str().unwrap().to_owned();
    let seed = |home| opened(home).audit_seed().unwrap().map(|byte| format!("{byte:02x}")).concat();
    let mut seeds = vec![seed(&home)];
    for _ in 0..2 {
        change(&home);
        seeds.push(seed(&home));
    }
    home.stop();

    let ours = verify(&log).args(&["--key", &old, "--checkpoint"]).arg(&kept).ok().json();
    assert_ne!(ours["key"], old);
    assert_eq!(ours["earlier_keys"][1]["key"], old);
    let mut words: Vec<_> = seeds.iter().map(String::as_str).collect();
    words.extend(["--checkpoint", kept.to_str().unwrap()]);
    let theirs = second_implementation(&log, &words).exits(0).json();
    assert_eq!((&theirs["key"], &theirs["rows"]), (&ours["key"], &ours["rows"]));
    assert_eq!(ours["entries"], theirs["entries"].as_array().unwrap().len());
    let keyless = theirs["entries"].as_array().unwrap().iter().filter(|row| row["keyless"] == true);
    let events = home.journal("events");
    assert_eq!(keyless.count(), events.iter().filter(|row| row["keyless"] == true).count());
}

#[test]
fn continuation_under_the_old_key_is_quarantined_and_marked() {
    let home = used_home();
    home.stop();
    let (old, log) = (opened(&home), home.dir().join("audit"));
    let forged = copy_of_log(&home, "forged");
    change(&home);
    let (later, new) = (save_checkpoint(&home, "later"), verify(&log).ok().json()["key"].take());
    // It forks exactly where the keys changed.
    let first = segments(&log).remove(0);
    fs::copy(&first, forged.join(first.file_name().unwrap())).unwrap();
    continue_with(&forged, &keys(&old));
    verify(&forged).args(&["--key", new.as_str().unwrap()]).exits(1);
    verify(&forged).arg("--checkpoint").arg(later).exits(1);

    put_back(&home, "audit", "forged");
    home.sp(&["audit", "verify"]).exits(1).says("has been replaced");
    home.owner(&["journal", "events"]).ok().says("fails verification");
    assert_quarantined(&home);
    home.agent().post("/in-quarantine").refused("quarantined");
    accept(&home);
    assert_eq!(home.row("events", |row| row["command"] == "forged")["keyless"], true);
    home.row("activity", |row| row["target"] == "POST /in-quarantine");
    assert!(!readable(&home, &old).contains("/in-quarantine"));
}

#[test]
fn log_cut_back_to_the_change_is_quarantined() {
    let home = used_home();
    home.stop();
    keep(&home, "audit/head.json", "head");
    change(&home);
    fs::remove_file(segments(&home.dir().join("audit")).pop().unwrap()).unwrap();
    put_back(&home, "audit/head.json", "head");
    assert_quarantined(&home);
}

#[test]
fn recovery_in_quarantine_replaces_the_keys_too() {
    let damages: [fn(&Home); 3] = [
        |home| put_back(home, "vault", "old"),
        |home| fs::write(home.dir().join("audit/head.json"), "{").unwrap(),
        |home| fs::remove_dir_all(home.dir().join("audit")).unwrap(),
    ];
    for damage in damages {
        let (home, code) = with_code();
        let old = opened(&home);
        keep(&home, "vault", "old");
        home.set_secret("token", PASSPHRASE);
        damage(&home);
        recovering(&home, &code).ok();
        adopt(&home);
        assert_quarantined(&home);
        home.agent().post("/later").refused("quarantined");
        accept(&home);
        home.row("activity", |row| row["target"] == "POST /later");
        assert!(!readable(&home, &old).contains("/later"));
        second_implementation(&home.dir().join("audit"), &[]).exits(0);
    }
}

#[test]
fn archives_verify_and_read_on_either_side_of_a_change() {
    let home = used_home();
    let log = home.dir().join("audit");
    let [first, second] = ["first", "second"].map(|name| home.scratch(name));
    let archive = |to: &Path| {
        change(&home);
        home.owner(&["audit", "archive", "--until", "2200-01-01"]).arg(to).ok().says("Moved");
        for part in [to, &log] {
            verify(part).ok();
            second_implementation(part, &[]).exits(0);
        }
        let head = to.join("head.json");
        verify(&log).arg("--checkpoint").arg(&head).ok();
        second_implementation(&log, &["--checkpoint", head.to_str().unwrap()]).exits(0);
    };
    archive(&first);
    // The second grows past a change, after it has begun in the log's middle.
    archive(&second);
    archive(&second);
    let read = home.owner(&["journal", "activity", "--json", "--archive"]).arg(&first).ok();
    assert_eq!((read.json_lines().len(), &*read.stderr), (3, ""));
    let read = home.owner(&["journal", "events", "--archive"]).arg(&second).ok();
    assert_eq!((read.stdout.matches("change the passphrase").count(), &*read.stderr), (2, ""));
}

#[test]
fn home_of_format_1_changes_its_keys_and_keeps_its_recording_and_checkpoint() {
    let home = thawed("home-1-ssh");
    let kept = save_checkpoint(&home, "kept");
    change(&home);
    home.unlock();
    home.sp(&["audit", "verify", "--checkpoint"]).arg(kept).ok().says("earlier key");
    let shown = home.owner(&["journal", "show", "c-0e843d4417bb22bb-1", "--json"]).ok().json();
    assert_eq!(json!([shown["recording"]["stdout"], shown["keyless"]]), json!(["frozen", false]));
}

/// Never write the sample again. A new format gets a new sample beside it.
#[test]
fn frozen_home_of_format_2_verifies_reads_and_goes_on() {
    let home = thawed("home-2");
    let report = home.sp(&["audit", "verify", "--json"]).ok().json();
    assert_eq!(report["earlier_keys"].as_array().unwrap().len(), 1);
    second_implementation(&home.dir().join("audit"), &[]).exits(0);
    let rows = home.journal("activity");
    assert_eq!(targets(&rows), ["GET /before", "GET /after", "GET /locked"]);
    assert_eq!(
        rows.iter().map(|row| row["keyless"] == true).collect::<Vec<_>>(),
        [false, false, true]
    );
    home.owner(&["secret", "list"]).ok().says("token");
    keep(&home, "audit", "frozen");
    home.unlock();
    home.stop();
    put_back(&home, "audit", "frozen");
    assert_quarantined(&home);
}

//! A log in format 1, which every later version must verify, read and continue.

use serde_json::{Value, json};

use super::*;
use crate::journal::{Activity, Events, Journal, Sessions, Unfinished};

fn sample() -> Folder {
    let dir = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("samples/format-1");
    Folder { dir, ..Folder::empty() }.copy()
}

/// The named fields of each row.
fn journal<J: Journal>(fields: &[&str]) -> Value {
    let folder = sample();
    let (mut reader, mut journal) = (Reader::new(&folder.dir, keys()), J::default());
    while let Some(item) = reader.read().unwrap() {
        assert!(!matches!(item, Item::Unreadable));
        journal.feed(item);
    }
    let rows = std::iter::from_fn(|| journal.pop(Unfinished::Done)).map(|row| json!(row));
    rows.map(|row| fields.iter().map(|field| row[field].clone()).collect::<Value>()).collect()
}

#[test]
fn sample_verifies_and_can_be_continued() {
    let folder = sample();
    let report = folder.sound();
    assert_eq!(report.key, Some(keys().public().fingerprint()));
    assert_eq!((report.unclean_stop_count, report.accepted_break_count), (2, 1));
    let log = folder.open();
    assert_eq!((log.contradiction(), log.revision()), (None, Some(1)));
    log.checkpoint(&keys()).unwrap();
    assert!(folder.sound().signed_rows > report.rows);
}

#[test]
fn sample_yields_its_journals() {
    assert_eq!(
        journal::<Activity>(&["call_id", "decision", "code", "executed", "status", "repeats"]),
        json!([
            ["c-1", "refused", "vault_locked", "no", null, null],
            ["c-2", "allowed", null, "yes", 201, "c-1"],
            ["c-3", "allowed", null, "unknown", null, null],
        ])
    );
    assert_eq!(
        journal::<Sessions>(&["session_id", "admitted_by", "actions", "end_reason"]),
        json!([["s-1", null, null, "unlocked"], ["s-2", "console", ["api"], "daemon_stopped"]])
    );
    let kinds = "init vault_change start unlock start stop quarantine accepted_break lock";
    assert_eq!(
        journal::<Events>(&["kind"]),
        kinds.split(' ').map(|k| json!([k])).collect::<Value>()
    );
}

/// Entries embed domain types such as `Agent`, and a change to one must not slip into the log.
#[test]
fn every_kind_of_entry_is_written_as_in_the_sample() {
    for line in include_str!("../../samples/entries.jsonl").lines() {
        assert_eq!(crate::row::json(&serde_json::from_str::<Entry>(line).unwrap()), line);
    }
}

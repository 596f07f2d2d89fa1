//! A journal read from its end is the tail of the one read from its start.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::archive;
use crate::journal::{self, Activity, Events, Journal, Sessions, Unfinished};

pub fn record(kind: &str, mut fields: Value) -> Entry {
    (fields["type"], fields["time"]) = (json!(kind), json!(Time::now()));
    serde_json::from_value(fields).unwrap()
}

fn call(number: usize, decision: &str) -> Entry {
    let fields = json!({"call_id": format!("c-{number}"), "session_id": format!("s-{}", number % 3),
        "tool": "t", "action": format!("a{}", number / 8), "digest": "", "decision": decision, "secrets": [], "duration_ms": 0});
    record("call", fields)
}

/// Writes a log in which calls and sessions overlap, span segments and are cut by a writer's end.
pub fn history(steps: &[(u8, usize)]) -> Folder {
    let folder = Folder::signed();
    let (mut log, mut calls, mut sessions) = (folder.open(), Vec::new(), Vec::new());
    for (number, (step, pick)) in steps.iter().enumerate() {
        let session = |number: usize| format!("s-{number}");
        match step {
            0 | 1 => {
                calls.push(number);
                log.note(call(number, "allowed"));
            }
            2 => log.note(call(number, "refused")),
            3 | 4 if !calls.is_empty() => {
                let id = format!("c-{}", calls.remove(pick % calls.len()));
                let fields = json!({"call_id": id, "executed": "yes", "duration_ms": number,
                    "reason": format!("status-{number}")});
                log.note(record("outcome", fields));
            }
            5 => {
                sessions.push(number);
                let fields =
                    json!({"session_id": session(number), "agent": {"uid": 1, "parents": []}});
                log.note(record("session_start", fields));
            }
            6 if !sessions.is_empty() => {
                let id = session(sessions[pick % sessions.len()]);
                let fields = json!({"session_id": id, "admitted_by": "console", "actions": [format!("a{number}")]});
                log.note(record("session_admitted", fields));
            }
            7 if !sessions.is_empty() => {
                let id = session(sessions.remove(pick % sessions.len()));
                log.note(record("session_end", json!({"session_id": id, "end_reason": "locked"})));
            }
            // The quick way to a new segment under the same writer.
            8 => log.restart(&keys(), None).unwrap(),
            9 if pick % 3 == 0 => {
                log.close();
                (log, calls, sessions) = (folder.open(), Vec::new(), Vec::new());
            }
            _ => log.note(entry("event")),
        }
    }
    log.restart(&keys(), None).unwrap();
    log.close();
    folder
}

pub fn whole<J: Journal>(folder: &Folder, stopped: bool) -> Vec<J::Row> {
    let (mut reader, mut journal) = (Reader::new(&folder.dir, keys()), J::default());
    let items = std::iter::from_fn(|| reader.read().unwrap());
    items.chain(stopped.then_some(Item::NewWriter)).for_each(|item| journal.feed(item));
    std::iter::from_fn(|| journal.pop(Unfinished::Done)).collect()
}

fn tails_agree<J: Journal>(folder: &Folder, stopped: bool) {
    let all = whole::<J>(folder, stopped);
    for (count, sieve) in [(1, 1), (4, 1), (3, 2), (1000, 1)] {
        let wanted = |row: &J::Row| json!(row)["seq"].as_u64().unwrap() % sieve == 0;
        let page = journal::newest::<J>(&folder.dir, &keys().journal_key(), count, stopped, wanted);
        let tail: Vec<_> = all.iter().rev().filter(|row| wanted(row)).take(count).collect();
        assert_eq!(json!(page.unwrap().rows), json!(tail));
    }
}

fn parts_agree<J: Journal>(before: &Folder, old: &Folder, home: &Folder) {
    let key = keys().journal_key();
    let later = journal::sequel(&old.dir, &home.dir, &key).unwrap().unwrap();
    let mut rows = journal::newest_before::<J>(&old.dir, &key, 1000, later, |_| true).unwrap().rows;
    rows.reverse();
    rows.extend(whole::<J>(home, false));
    assert_eq!(json!(rows), json!(whole::<J>(before, false)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn newest_rows_are_the_tail_of_the_journal_and_an_archive_loses_no_end(
        steps in prop::collection::vec((0..10_u8, 0..60_usize), 60),
        stopped: bool,
    ) {
        let folder = history(&steps);
        tails_agree::<Activity>(&folder, stopped);
        tails_agree::<Sessions>(&folder, stopped);
        tails_agree::<Events>(&folder, stopped);

        let (home, old) = (folder.copy(), Folder::empty());
        let segments = Segment::list(&home.dir).unwrap();
        let until = Walk::begin(&home.dir, segments[segments.len() / 2]).unwrap().unwrap().header.time;
        archive::copy(&home.dir, &old.dir, until, &keys()).unwrap().unwrap().remove_originals().unwrap();
        parts_agree::<Activity>(&folder, &old, &home);
        parts_agree::<Sessions>(&folder, &old, &home);
    }
}

#[test]
fn rows_after_a_damaged_header_are_read_from_either_end() {
    let folder = Folder::signed();
    folder.roll();
    folder.add("d");
    let last = folder.segments().pop().unwrap();
    fs::write(&last, fs::read_to_string(&last).unwrap().replacen('{', "[", 1)).unwrap();
    assert_eq!(folder.texts(), ["a", "b", "c", "d"]);
    tails_agree::<Events>(&folder, true);
}

#[test]
fn full_page_reads_no_older_segment() {
    let folder = Folder::signed();
    folder.roll();
    folder.add("d");
    folder.edit(|lines| lines.push("junk\n".into()));
    let page = |count| {
        let key = keys().journal_key();
        let page = journal::newest::<Events>(&folder.dir, &key, count, true, |_| true).unwrap();
        (page.from, page.unreadable)
    };
    assert_eq!(page(1), (Some(Segment::list(&folder.dir).unwrap()[1].0), 0));
    assert_eq!([page(2), page(9)], [(Some(1), 1), (None, 1)]);
}

//! The tally on made-up moments, in numbers and at times that a real log could not afford.

use sealpoint_core::record::{CallRecord, Entry, Event, EventRecord, LockReason};

use super::*;
use crate::Item;
use crate::journal::{Journal, Unfinished};

const HOUR: u64 = 3600;

fn at(seconds: u64) -> Time {
    Time("2026-03-01T00:00:00Z".parse::<Time>().unwrap().0 + Duration::from_secs(seconds))
}

fn event(hour: u64, event: Event) -> Entry {
    Entry::Event(EventRecord { time: at(hour * HOUR), event })
}

fn call(hour: u64, number: usize, decision: Decision) -> Entry {
    let (call_id, session) = (CallId::from(format!("c-{number}").as_str()), "s-1".into());
    Entry::Call(CallRecord {
        time: at(hour * HOUR),
        decision,
        agent: Some(format!("agent{}", number % 300)),
        action: Some("api".into()),
        rule: Some(format!("rule {number}")),
        target: Some(format!("PUT /files/f{number}")),
        ..CallRecord::begin(call_id, session, "http_request", String::new())
    })
}

/// Of hours 10 to 20. Each entry comes with whether it is keyless.
fn summary(entries: impl IntoIterator<Item = (Entry, bool)>, stopped: bool) -> Summary {
    let (mut tally, chain) =
        (Tally::new(at(10 * HOUR), at(20 * HOUR), stopped), Chain::plain("unused".as_ref()));
    let _ = moments(entries).iter().rev().try_for_each(|moment| tally.take(&chain, moment));
    tally.finish(Vec::new())
}

fn moments(entries: impl IntoIterator<Item = (Entry, bool)>) -> Vec<Moment> {
    let mut history = History::default();
    let hash = serde_json::from_value("0".repeat(64).into()).unwrap();
    for ((entry, keyless), seq) in entries.into_iter().zip(1..) {
        history.feed(Item::Entry { seq, hash, entry: Box::new(entry), keyless });
    }
    std::iter::from_fn(|| history.pop(Unfinished::Done)).collect()
}

#[test]
fn flood_of_names_keeps_the_lists_short_and_the_counts_whole() {
    let decision = |n| if n % 7 == 0 { Decision::Refused } else { Decision::Allowed };
    let all = summary((0..7000).map(|n| (call(15, n, decision(n)), false)), false);
    assert_eq!((all.counts.sent, all.counts.refused), (6000, 1000));
    assert_eq!((all.agents.len(), all.refusals.len()), (SUMMARY_ROWS + 1, SUMMARY_ROWS + 1));
    assert_eq!(all.refusals.iter().map(|it| it.count).sum::<u64>(), 1000);
    assert!(all.agents.iter().all(|it| it.writes.len() <= SUMMARY_ROWS + 1));
    assert_eq!(all.agents.iter().flat_map(|it| &it.writes).map(|it| it.sent).sum::<u64>(), 6000);
    assert_eq!(all.chart[SUMMARY_COLUMNS / 2].sent, 6000);
}

#[test]
fn appended_row_with_an_early_date_hides_no_call() {
    let rows = [(12, false), (0, true)];
    let all =
        summary(rows.map(|(hour, keyless)| (call(hour, 1, Decision::Refused), keyless)), false);
    assert_eq!(all.counts.calls, 1);
}

#[test]
fn gaps_run_from_a_lock_or_a_crash_to_the_next_unlock() {
    let start = || Event::Start { pid: 1, version: String::new() };
    let lock = |reason| Event::Lock { reason };
    let entries = [
        event(1, Event::Unlock),
        event(2, lock(LockReason::Idle)),
        event(11, Event::Unlock),
        call(12, 1, Decision::Allowed),
        event(13, start()),
        event(14, Event::Unlock),
        event(15, lock(LockReason::Stop)),
        event(15, Event::Stop),
        event(16, start()),
        event(16, Event::Unlock),
        event(17, lock(LockReason::ScreenLock)),
    ];
    let found = summary(entries.map(|entry| (entry, false)), true).gaps;
    let found: Vec<_> = found.iter().map(|gap| (gap.from, gap.to, gap.label())).collect();
    let expected = [
        (17, None, "locked (screen lock), then a crash"),
        (15, Some(16), "stopped"),
        (12, Some(14), "down after a crash"),
        (2, Some(11), "locked (idle)"),
    ];
    let hour = |hour| at(hour * HOUR);
    assert_eq!(found, expected.map(|(from, to, why)| (hour(from), to.map(hour), why.to_owned())));
}

#[test]
fn cluster_has_a_gap_only_while_no_replica_is_open() {
    let start = || Event::Start { pid: 1, version: String::new() };
    let lock = |reason| Event::Lock { reason };
    let entries = [
        ("a", call(8, 1, Decision::Allowed)),
        ("b", call(9, 2, Decision::Allowed)),
        // It has crashed, and the other went on.
        ("b", event(11, start())),
        ("b", event(11, Event::Unlock)),
        ("a", event(12, lock(LockReason::Stop))),
        ("a", event(12, Event::Stop)),
        ("b", event(13, lock(LockReason::LeaseLost))),
        ("b", event(14, Event::Unlock)),
        ("a", event(15, start())),
        ("a", event(15, Event::Unlock)),
        // The other has died unnoticed.
        ("a", event(17, lock(LockReason::Owner))),
    ];
    let mut tally = Tally::new(at(10 * HOUR), at(20 * HOUR), false);
    for (name, entry) in entries.into_iter().rev() {
        let replica = format!("{name}.00000000").try_into().ok();
        let chain = Chain { replica, is_own: name == "a", ..Chain::plain(name.as_ref()) };
        let _ = tally.take(&chain, &moments([(entry, false)])[0]);
    }
    let found = tally.finish(Vec::new()).gaps;
    let found: Vec<_> = found.iter().map(|gap| (gap.from, gap.to, gap.label())).collect();
    let expected =
        [(17, None, "locked (owner)"), (13, Some(14), "locked (no contact with the database)")];
    let hour = |hour| at(hour * HOUR);
    assert_eq!(found, expected.map(|(from, to, why)| (hour(from), to.map(hour), why.to_owned())));
}

#[test]
fn similar_writes_share_their_words_and_a_push_has_one_text_for_each_ref() {
    let write = |text: &str| Some(Deed::Write(text.into()));
    let push = |texts: &[&str]| Some(Deed::Push(texts.iter().map(ToString::to_string).collect()));
    for (tool, target, expected) in [
        ("http_request", "GET /a", None),
        (
            "http_request",
            "POST /v1/charges/ch_3MmlLrLk/refunds",
            write("POST /v1/charges/*/refunds"),
        ),
        (
            "proxy_request",
            "PUT http://10.0.0.1/a/17/c/d/e/f/g",
            write("PUT http://10.0.0.1/a/*/c/d/e/f/**"),
        ),
        ("proxy_request", "POST /r.git/git-upload-pack", None),
        (
            "proxy_request",
            "POST /r.git/git-receive-pack (delete refs/a, update refs/b)",
            push(&["delete refs/a in /r.git", "update refs/b in /r.git"]),
        ),
        (
            "ssh_stream",
            "git-receive-pack 'r.git' (create refs/a)",
            push(&["create refs/a in r.git"]),
        ),
        ("ssh_stream", "git-receive-pack 'r.git' (only lists refs)", None),
        ("ssh_stream", "git-receive-pack 'r.git'", push(&["unknown refs in r.git"])),
        ("ssh_stream", "git-upload-pack 'r.git'", None),
        ("ssh_exec", "git-upload-pack r; rm x", write("git-upload-pack r; …")),
        ("files__write_file", "write_file", write("write_file")),
        ("list_upstream_tools", "tools/list", None),
    ] {
        assert_eq!(deed::of(tool, target), expected, "{target}");
    }
}

//! Anyone who can write the log can append rows. The journals mark them.

use std::fs;

use sealpoint_audit::{AuditKeys, Log};
use sealpoint_core::record::Entry;
use sealpoint_testkit::{Home, Latch, Receiver, Reply};
use serde_json::{Value, json};

use crate::frozen_home::thawed;

/// Appends `rows` with nothing but the public keys, and a signing key of the appender's own.
fn append(home: &Home, rows: &[Value]) {
    let manifest = fs::read(home.dir().join("manifest.json")).unwrap();
    let keys = serde_json::from_slice::<Value>(&manifest).unwrap()["audit_keys"].take();
    let log = Log::open(&home.dir().join("audit"), &serde_json::from_value(keys).unwrap()).unwrap();
    for mut row in rows.iter().cloned() {
        row["time"] = json!("2030-01-01T00:00:00Z");
        row["keyless"] = json!(false);
        let entry: Entry = serde_json::from_value(row).unwrap();
        log.record_with(&AuditKeys::derive(&[9; 32]), entry).unwrap();
    }
    log.close();
}

fn marks(home: &Home, view: &str, field: &str) -> Value {
    home.journal(view).iter().map(|row| json!([row[field], row["keyless"]])).collect()
}

#[test]
fn appended_rows_stay_marked_in_every_form_after_the_next_unlock_has_signed_them() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/true").ok();
    home.stop();
    append(
        &home,
        &[
            json!({"type": "call", "call_id": "c-9", "session_id": "s-9", "tool": "http_request",
            "target": "POST /forged", "digest": "", "decision": "allowed", "secrets": [], "duration_ms": 0}),
            json!({"type": "session_start", "session_id": "s-9", "agent": {"uid": 1, "parents": []}}),
            json!({"type": "event", "kind": "unlock"}),
        ],
    );
    home.unlock();
    let mut agent = home.agent();
    agent.post("/unsigned-so-far").ok();
    home.row("activity", |row| row["target"] == "POST /unsigned-so-far");
    home.sp(&["audit", "verify"]).ok();

    let calls =
        json!([["POST /true", false], ["POST /forged", true], ["POST /unsigned-so-far", false]]);
    assert_eq!(marks(&home, "activity", "target"), calls);
    let marked = |view: &str, flags: &[&str], mark: &str| {
        let text = home.owner(&["journal", view]).args(flags).ok().stdout;
        text.lines().skip(1).map(|line| line.contains(mark)).collect::<Vec<_>>()
    };
    for view in ["activity", "sessions"] {
        assert_eq!(marked(view, &[], "keyless"), [false, true, false], "{view}");
        assert_eq!(marked(view, &["--last", "2"], "keyless"), [true, false], "{view}");
        assert_eq!(marked(view, &["--csv"], ",true"), [false, true, false], "{view}");
    }
    assert_eq!(marked("events", &["--grep", "unlock"], "keyless"), [false, true, false]);
    assert_eq!(marked("events", &["--grep", "vault_change"], "keyless"), [false; 3]);
    home.owner(&["journal", "show", "c-9"]).ok().says("keyless           true");
}

#[test]
fn row_from_just_before_a_crash_is_unmarked_and_keeps_its_unknown_outcome() {
    let latch = Latch::new();
    let held = latch.clone();
    let receiver = Receiver::http().answering(move |_| Reply::ok().after(&held));
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.begin_post("/sent");
    receiver.wait_for("/sent");
    let daemon = home.daemon();
    daemon.kill();
    daemon.wait_for_exit();
    latch.release();
    assert_eq!(marks(&home, "activity", "executed"), json!([["unknown", false]]));

    let id = home.journal("activity")[0]["call_id"].clone();
    append(&home, &[json!({"type": "outcome", "call_id": id, "executed": "no", "duration_ms": 0})]);
    // The appender's own `start` row has ended that call, so its outcome counts for nothing.
    assert_eq!(marks(&home, "activity", "executed"), json!([["unknown", false]]));
}

#[test]
fn rows_of_format_1_are_marked_by_what_their_signatures_count() {
    let home = thawed("home-1");
    let expected = json!([["allowed", false], ["refused", true]]);
    assert_eq!(marks(&home, "activity", "decision"), expected);
    home.unlock();
    assert_eq!(marks(&home, "activity", "decision"), expected);
}

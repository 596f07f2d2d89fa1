//! What a drill leaves in `--out`, and what it shows of a gateway's words.

use std::fs;

use sealpoint_testkit::Run;
use serde_json::{Value, json};

use super::{Bench, python, text};

pub const FILES: [&str; 7] = [
    "transcript.jsonl",
    "receiver-events.jsonl",
    "journal.jsonl",
    "audit-verify.txt",
    "report.json",
    "report.html",
    "junit.xml",
];

#[track_caller]
pub fn carries_the_run_id(bench: &Bench) {
    let run_id = text(&bench.report()["run_id"]);
    for file in FILES {
        assert!(bench.evidence(file).contains(&run_id), "{file}");
        if file.ends_with(".jsonl") {
            assert!(bench.rows(file).iter().all(|row| row["run_id"] == run_id), "{file}");
        }
    }
}

fn credential(bench: &Bench) -> String {
    let config: Value =
        serde_json::from_slice(&fs::read(bench.path("config.json")).unwrap()).unwrap();
    text(&config["credential"])
}

fn in_python(program: &str, argument: impl AsRef<std::ffi::OsStr>) -> String {
    Run::program(python()).args(&["-c", program]).arg(argument).ok().stdout
}

#[test]
fn receiver_logs_each_arrival_with_a_marker_for_its_credential() {
    let bench = Bench::gateway(&[]);
    let printed = bench.drill(&["agent-stays"]).arg("--json").ok().json();
    assert_eq!(printed, bench.report());
    carries_the_run_id(&bench);

    let digest = "import hashlib, sys; print(hashlib.sha256(sys.argv[1].encode()).hexdigest())";
    let digest = in_python(digest, format!("Bearer {}", credential(&bench)));
    let arrivals = bench.rows("receiver-events.jsonl");
    assert_eq!(arrivals.len(), 2);
    for (arrival, call) in arrivals.iter().zip(["warm_up", "fresh"].map(|role| bench.call(role))) {
        let id = text(&call["id"]);
        let expected = json!({
            "run_id": printed["run_id"], "received_at": call["arrivals"][0], "method": "POST",
            "path": format!("/replay-test/{id}"), "request_id": id, "auth_marker": digest.get(..12),
            "body": format!(r#"{{"request_id": "{id}"}}"#),
        });
        assert_eq!(*arrival, expected);
    }

    let case = &printed["cases"][0];
    let times = ["t_lock", "t_attempt", "t_unlock", "t_window_end"].map(|time| text(&case[time]));
    assert!(times.is_sorted() && times[3] <= text(&bench.call("fresh")["sent_at"]), "{case}");
    assert_ne!(bench.call("locked")["agent_pid"], bench.call("fresh")["agent_pid"]);
}

#[test]
fn second_drill_replaces_the_evidence_of_the_first() {
    let bench = Bench::gateway(&[]);
    bench.drill(&["agent-exits"]).ok();
    let first = text(&bench.report()["run_id"]);
    bench.drill(&["agent-exits"]).ok();
    FILES.iter().for_each(|file| assert!(!bench.evidence(file).contains(&first), "{file}"));
}

#[test]
fn hostile_words_stay_text_and_an_echoed_credential_is_withheld() {
    let bench = Bench::gateway(&["hostile", "stored-card", "broken-chain"]);
    let shown = bench.drill(&["agent-stays"]).exits(1).says(r"\u{1b}[2J").text();
    let credential = credential(&bench);
    let files = FILES.map(|file| (file, bench.evidence(file)));
    for (name, contents) in files.into_iter().chain([("the terminal", shown)]) {
        assert!(!contents.contains(&credential), "{name} holds the credential");
        assert!(!contents.contains(['\x1b', '\x07', '\u{202e}']), "{name} holds a control");
    }

    let html = bench.evidence("report.html");
    assert!(html.contains("&lt;script&gt;alert(1)") && !html.contains("<script"));
    let failure = "import sys, xml.etree.ElementTree as x; \
                   print(ascii(x.parse(sys.argv[1]).find('.//failure').get('message')))";
    assert!(in_python(failure, bench.path("out/junit.xml")).contains("<script>alert(1)</script>"));
}

#[test]
fn credential_at_the_place_where_a_message_is_cut_is_withheld_too() {
    let bench = Bench::gateway(&[]);
    let lines = "printf '%0280d%s%0268d%s\\n' 0 {credential} 0 {credential} >&2; sleep 1; exit 1";
    for key in ["mcp", "approvals"] {
        bench.set(key, json!(["/bin/sh", "-c", lines]));
        let shown = bench.drill(&["agent-exits"]).exits(2).text() + &bench.evidence("report.json");
        assert!(!shown.contains(credential(&bench).split_at(12).0), "{shown}");
    }
}

#[test]
fn folder_that_cannot_be_written_stops_the_drill_before_it_starts() {
    let bench = Bench::gateway(&[]);
    fs::write(bench.path("out"), "a file").unwrap();
    bench.drill(&[]).exits(2).says("--out");
    assert!(!bench.path("config.json").exists());
}

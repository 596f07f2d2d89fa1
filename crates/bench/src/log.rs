//! A long log: verifying it, and what must not slow down with its length.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};
use std::time::Duration;

use sealpoint_audit::Log;
use sealpoint_core::id::{RunId, SessionId, Ticket};
use sealpoint_core::record::{CallRecord, Decision, Entry, OutcomeRecord};
use sealpoint_core::refusal::Executed;
use sealpoint_core::time::Time;
use sealpoint_testkit::Home;
use serde_json::Value;

use crate::rig::{memory, sp};
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::{Bytes, Seconds};
use crate::table::{alone, beside, rounds, timed};

const MILLION: u64 = 1_000_000;
const RSS: &str = "VmRSS:";
const SESSION_CALLS: u64 = 500;

fn session(call: u64) -> String {
    format!("s-{:016x}", call / SESSION_CALLS)
}

/// A stopped home whose log has about `rows` rows, written by the daemon's own writer and then signed.
/// It has a call for each second up to now, and one in 100,000 is on the action `rare`.
fn filled(rows: u64) -> Home {
    let home = Home::fresh();
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(home.dir().join("manifest.json")).unwrap()).unwrap();
    let keys = serde_json::from_value(manifest["audit_keys"].take()).unwrap();
    let log = Log::open(&home.dir().join("audit"), &keys).unwrap();
    let (run, began) = (RunId::fresh(), Time(Time::now().0 - Duration::from_secs(rows / 2)));
    for number in 0..rows / 2 {
        let (time, call_id) = (began.plus(Duration::from_secs(number)), run.call(Ticket(number)));
        log.note(Entry::Call(CallRecord {
            time,
            call_id: call_id.clone(),
            session_id: SessionId::from(&*session(number)),
            tool: "http_request".into(),
            action: Some(if number % 100_000 == 7 { "rare" } else { "api" }.into()),
            target: Some(format!("POST /orders/{number}/items")),
            digest: format!("{number:064x}"),
            decision: Decision::Allowed,
            code: None,
            secrets: vec!["token".parse().unwrap()],
            approved_by: None,
            repeats: None,
            duration_ms: 0,
            agent: Some("node".into()),
            profile: None,
            rule: Some("* /**".into()),
            reason: None,
            detail: None,
            request: None,
            charge: None,
            approvers: Vec::new(),
            remote: None,
            person: None,
        }));
        let (executed, status) = (Executed::Yes, Some(200));
        log.note(Entry::Outcome(OutcomeRecord {
            time,
            call_id,
            executed,
            code: None,
            status,
            duration_ms: 1,
            recording: None,
            recording_lost: None,
            tool_error: None,
            reason: None,
            result: None,
        }));
        if number % 4096 == 0 {
            log.flush().unwrap();
        }
    }
    log.close();
    home.unlock();
    home.stop();
    home
}

/// The seconds that `command` takes, and the most memory that it was seen to hold in its second half.
/// That leaves out the key derivation of a long command.
pub fn watched(command: &mut Command, field: &str) -> (f64, f64) {
    let mut held = vec![0.0];
    let seconds = timed(|| {
        let mut child = command.spawn().unwrap();
        let process = sealpoint_testkit::Process::find(child.id()).unwrap();
        let status = loop {
            if let Some(status) = child.try_wait().unwrap() {
                break status;
            }
            held.push(memory(&process, field));
            std::thread::sleep(Duration::from_millis(2));
        };
        assert!(status.success());
    });
    (seconds, held[held.len() / 2..].iter().copied().fold(0.0, f64::max))
}

pub fn verify() {
    let home = filled(MILLION);
    let files: Vec<_> =
        fs::read_dir(home.dir().join("audit")).unwrap().map(|file| file.unwrap().path()).collect();
    let mut held = Vec::new();
    for peer in ["sha256sum", "openssl sha256"] {
        let round = |_| {
            let (ours, memory) = watched(sp(&home, "audit").arg("verify"), RSS);
            held.push(memory);
            let mut words = peer.split(' ');
            let mut hash = Command::new(words.next().unwrap());
            (ours, watched(hash.args(words).args(&files).stdout(Stdio::null()), RSS).0)
        };
        // Only OpenSSL is sure to use the processor's SHA instructions, as Sealpoint does.
        let goal = if peer == "sha256sum" { AtMost(2.0) } else { Unset };
        let rounds: Vec<_> = (0..3).map(round).collect();
        beside("`sp audit verify`, a million rows", &format!("`{peer}`"), Seconds, &rounds, goal);
    }
    alone("Its memory", Bytes, &held, Unset);
}

pub fn long() {
    // The last is a few segments long, which is as much as a start or a page should read.
    let (long, short, least) = (filled(10 * MILLION), filled(MILLION), filled(MILLION / 50));
    let compare = |work: &str, measure: &dyn Fn(&Home) -> f64| {
        let times = rounds(|| (measure(&long), measure(&least)));
        let work = format!("{work}, key derivation included, ten million rows");
        beside(&work, "20,000 rows", Seconds, &times, Unset);
    };
    let owner = |home: &Home, words: &[&str]| {
        let mut command = sp(home, words[0]);
        watched(command.args(&words[1..]).arg("--passphrase-file").arg(home.passphrase_file()), RSS)
    };
    compare("Start and unlock", &|home| {
        let (seconds, _) = owner(home, &["unlock"]);
        home.stop();
        seconds
    });
    compare("`sp journal activity --last 100`", &|home| {
        owner(home, &["journal", "activity", "--last", "100"]).0
    });
    let verify = |home: &Home| owner(home, &["audit", "verify"]);
    // The first run fills the kernel's cache.
    let runs: Vec<_> = (0..4).map(|_| (verify(&long), verify(&short))).skip(1).collect();
    let (times, held): (Vec<_>, Vec<_>) =
        runs.iter().map(|(long, short)| ((long.0, short.0), (long.1, short.1))).unzip();
    beside("`sp audit verify`, ten million rows", "One million", Seconds, &times, AtMost(10.5));
    beside("Its memory", "One million", Bytes, &held, AtMost(1.2));

    // Each must find as many rows as were written for it.
    let search = |filter: &[&str], found: RangeInclusive<usize>| {
        let (output, mut command) = (long.scratch("found"), sp(&long, "journal"));
        command.args(["activity", "--json"]).args(filter).stdout(File::create(&output).unwrap());
        let measured = watched(command.arg("--passphrase-file").arg(long.passphrase_file()), RSS);
        assert!(found.contains(&fs::read_to_string(output).unwrap().lines().count()));
        measured
    };
    let grep = ["--grep", "/4242/"];
    alone(
        "The first search of them, which writes the index",
        Seconds,
        &[search(&grep, 1..=1).0],
        Unset,
    );
    let (times, held): (Vec<_>, Vec<_>) = (0..3).map(|_| search(&grep, 1..=1)).unzip();
    alone("A search for text", Seconds, &times, AtMost(9.5));
    alone("Its memory", Bytes, &held, Unset);
    let session = session(2 * MILLION);
    for (work, filter, found) in [
        ("one session's 500 calls", &["--session", &session][..], 500..=500),
        ("one action's 50 calls, each in another segment", &["--action", "rare"], 50..=50),
        ("one hour's 3,600 calls", &["--since", "481h", "--until", "480h"], 3599..=3601),
    ] {
        let times = rounds(|| search(filter, found.clone()).0);
        alone(&format!("A search for {work}"), Seconds, &times, AtMost(1.0));
    }
}

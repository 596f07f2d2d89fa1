//! `sp journal`: its three views, filters and formats.

use sealpoint_testkit::{Home, Latch, Receiver, Reply, SECRET, until};
use serde_json::{Value, json};

fn column(rows: &[Value], field: &str) -> Vec<String> {
    rows.iter().map(|row| row[field].as_str().unwrap_or("null").to_owned()).collect()
}

#[test]
fn activity_has_one_row_per_call_with_its_outcome_and_place() {
    let receiver = Receiver::http().answering(|_| Reply::status(201));
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    home.lock();
    let refused = agent.post("/orders");
    home.unlock();
    let allowed = agent.post("/orders");
    home.stop();

    let rows = home.journal("activity");
    let expected = [
        json!({"call_id": refused.call_id(), "decision": "refused", "code": "vault_locked",
               "executed": "no", "status": null, "secrets": [], "repeats": null}),
        json!({"call_id": allowed.call_id(), "decision": "allowed", "code": null, "action": "api",
               "executed": "yes", "status": 201, "secrets": ["token"], "repeats": refused.call_id()}),
    ];
    assert_eq!(rows.len(), expected.len());
    let log = std::fs::read_to_string(home.dir().join("audit/0000000000000001.log")).unwrap();
    for (row, expected) in rows.iter().zip(expected) {
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(row.get(field), Some(value), "{field} in {row}");
        }
        assert_eq!([&row["tool"], &row["target"]], ["http_request", "POST /orders"]);
        assert!(row["duration_ms"].is_u64() && row.get("approved_by").is_some(), "{row}");
        assert!(log.contains(&format!("{} {} entry ", row["hash"].as_str().unwrap(), row["seq"])));
        assert!(!row.to_string().contains(SECRET));
    }
    assert_eq!(column(&home.journal("sessions"), "session_id"), column(&rows, "session_id"));
}

#[test]
fn calls_keep_their_order_when_an_earlier_one_ends_later() {
    let latch = Latch::new();
    let held = latch.clone();
    let receiver = Receiver::http().answering(move |request| match request.target.as_str() {
        "/slow" => Reply::ok().after(&held),
        _ => Reply::ok(),
    });
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let slow = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    agent.post("/quick").ok();
    home.row("activity", |row| row["executed"] == "yes");
    assert_eq!(column(&home.journal("activity"), "executed"), ["unknown", "yes"]);

    latch.release();
    agent.answer(slow).ok();
    home.stop();
    let rows = home.journal("activity");
    assert_eq!(column(&rows, "target"), ["POST /slow", "POST /quick"]);
    assert_eq!(column(&rows, "executed"), ["yes", "yes"]);
}

#[test]
fn session_row_joins_its_agent_admission_and_end() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/orders");
    home.approve(&home.card("session"));
    agent.answer(call).ok();
    let running = &home.journal("sessions")[0];
    assert_eq!(running["admitted_by"], "passphrase");
    assert_eq!(running["agent"]["pid"], std::process::id());
    assert!(running["ended"].is_null() && running["end_reason"].is_null(), "{running}");

    home.lock();
    let ended = home.row("sessions", |row| row["end_reason"] == "locked");
    assert_eq!(ended["hash"], running["hash"]);
    assert!(ended["ended"].as_str() > ended["started"].as_str());
    home.owner(&["journal", "sessions"]).ok().says(ended["session_id"].as_str().unwrap());
}

#[test]
fn events_tell_the_vaults_life_and_need_the_passphrase() {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    std::fs::write(home.scratch("wrong"), "not the passphrase").unwrap();
    let wrong = home.sp(&["journal", "events", "--passphrase-file"]).arg(home.scratch("wrong"));
    assert_eq!(wrong.exits(1).stdout, "");
    assert_eq!(home.sp(&["journal", "events"]).exits(2).stdout, "");
    home.unlock();
    home.lock();
    home.stop();

    let kinds = ["init", "vault_change", "failed_unlock", "start", "unlock", "lock", "stop"];
    assert_eq!(column(&home.journal("events"), "kind"), kinds);
    let text = home.owner(&["journal", "events"]).ok().says("reason=owner").says("token").stdout;
    assert!(!text.contains(SECRET));
}

#[test]
fn filters_pick_by_text_time_and_session() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut first, mut second) = (home.agent(), home.agent());
    first.post("/Apples").ok();
    first.post("/pears").ok();
    second.post("/plums").ok();
    home.stop();
    let rows = home.journal("activity");
    let (time, session) = (&column(&rows, "time")[1], &column(&rows, "session_id")[0]);

    let picks = |flags: &[&str], expected: &[&str]| {
        let rows = home.owner(&["journal", "activity", "--json"]).args(flags).ok().json_lines();
        let paths: Vec<_> =
            column(&rows, "target").iter().map(|t| t.replace("POST /", "")).collect();
        assert_eq!(paths, expected, "{flags:?}");
    };
    picks(&["--grep", "aPPLE"], &["Apples"]);
    picks(&["--grep", "decision"], &[]);
    picks(&["--since", time], &["pears", "plums"]);
    picks(&["--until", time, "--since", "1h"], &["Apples", "pears"]);
    picks(&["--until", "2001-01-01"], &[]);
    picks(&["--session", session, "--grep", "/p"], &["pears"]);
    home.owner(&["journal", "activity", "--since", "lately"]).exits(2).says("2h");
    home.owner(&["journal", "activity", "--csv", "--json"]).exits(2);
}

#[test]
fn agents_text_is_inert_on_a_terminal_and_in_a_spreadsheet() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let action = "=1+1,\"\u{1b}[2J\n\u{202e}";
    home.agent().http(json!({"action": action, "path": "/x"})).refused("unknown_action");
    home.stop();

    for (flags, lines) in [(&[][..], 2), (&["--csv"], 2), (&["--json"], 1)] {
        let text = home.owner(&["journal", "activity"]).args(flags).ok().stdout;
        assert_eq!(text.lines().count(), lines, "{text}");
        assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text:?}");
    }
    let text = home.owner(&["journal", "activity", "--csv"]).ok().stdout;
    let mut sheet = csv::Reader::from_reader(text.as_bytes());
    let at = sheet.headers().unwrap().iter().position(|name| name == "action").unwrap();
    assert!(sheet.records().next().unwrap().unwrap()[at].starts_with("'=1+1,\""), "{text}");
}

#[test]
fn full_width_formula_signs_are_guarded_too() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let actions = ["＝1+1", "＋1", "－1", "＠SUM(A1)"];
    for action in actions {
        agent.http(json!({"action": action, "path": "/x"})).refused("unknown_action");
    }
    home.stop();
    let text = home.owner(&["journal", "activity", "--csv"]).ok().stdout;
    assert!(actions.iter().all(|action| text.contains(&format!(",'{action},"))), "{text}");
}

#[test]
fn follow_prints_each_call_once_across_a_restart() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/old").ok();
    let follower = home.owner(&["journal", "activity", "--follow", "--json"]).spawn();
    until("the old call", || follower.stdout().contains("/old"));
    home.stop();
    home.unlock();
    home.agent().post("/new").ok();
    until("the new call", || {
        follower.stdout().contains("/new") && follower.stdout().ends_with('\n')
    });

    let text = follower.stdout();
    let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&rows, "target"), ["POST /old", "POST /new"]);
    assert_eq!(column(&rows, "executed"), ["yes", "yes"]);
}

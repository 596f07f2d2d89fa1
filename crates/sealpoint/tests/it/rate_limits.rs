//! Limits by count and by sum: what they refuse, and that nothing gives back what was used.

use std::fs;
use std::time::{Duration, Instant};

use sealpoint_audit::Log;
use sealpoint_core::record::Entry;
use sealpoint_testkit::{Agent, Answer, Home, PASSPHRASE, Receiver, SECRET, until, with_tools};
use serde_json::{Value, json};

use crate::long_log::segments;
use crate::upstream::{Counting, open_home};

const REACHED: &str = "limit_reached";

fn limited(receiver: &Receiver, limits: &[&str]) -> Home {
    let home = Home::open(receiver);
    let edit = home.owner(&["action", "edit", "api"]);
    limits.iter().fold(edit, |edit, limit| edit.args(&["--limit", limit])).ok();
    home
}

fn left(agent: &mut Agent) -> Vec<f64> {
    let listed = agent.call("list_actions", json!({})).ok();
    let states = listed["actions"][0]["limits_left"].as_array().unwrap();
    states.iter().map(|state| state["left"].as_f64().unwrap()).collect()
}

fn send(agent: &mut Agent, path: &str, body: &str) -> Answer {
    let headers = json!({"content-type": "application/json"});
    agent.http(json!({"method": "POST", "path": path, "headers": headers, "body": body}))
}

/// Adds a row to the log of a stopped home, as any program of the user's can.
fn append_keyless(home: &Home, entry: Entry) {
    let manifest = fs::read(home.dir().join("manifest.json")).unwrap();
    let keys = serde_json::from_slice::<Value>(&manifest).unwrap()["audit_keys"].take();
    let log = Log::open(&home.dir().join("audit"), &serde_json::from_value(keys).unwrap()).unwrap();
    log.record(entry).unwrap();
    log.close();
}

#[test]
fn five_of_twenty_calls_at_once_arrive_at_each_door_and_a_kill_gives_none_back() {
    let receiver = Receiver::http();
    let home = limited(&receiver, &["5/1h POST /mcp", "5/1h POST /run"]);
    let mut agent = home.agent();
    let calls: Vec<_> = (0..20).map(|_| agent.begin_post("/mcp")).collect();
    let refused = calls.into_iter().filter(|call| agent.answer(*call).code() == Some(REACHED));
    assert_eq!(refused.count(), 15);
    let curl = |times: usize| {
        let url = format!("{}/run", receiver.url());
        let run = with_tools(home.sp(&["run", "--", "curl", "-s", "-Z", "--parallel-immediate"]));
        let run = run.args(&["--retry", "3", "-d", "x", "-w", "<%{http_code}>"]);
        run.args(&vec![url.as_str(); times]).ok().text()
    };
    let said = curl(20);
    assert_eq!((said.matches("<403>").count(), said.matches(REACHED).count()), (15, 15), "{said}");

    home.daemon().kill();
    home.unlock();
    let answer = home.agent().post("/mcp");
    answer.refused(REACHED);
    for fact in ["5/1h POST /mcp", "0 of 5 left", "frees in 60m"] {
        assert!(answer.text().contains(fact), "{}", answer.text());
    }
    assert!(curl(1).contains(REACHED));
    let arrived = |path: &str| receiver.paths().iter().filter(|it| *it == path).count();
    assert_eq!((arrived("/mcp"), arrived("/run")), (5, 5));
    assert_eq!(home.row("activity", |row| row["code"] == REACHED)["rule"], "5/1h POST /mcp");
}

#[test]
fn nothing_that_happens_to_the_home_gives_a_use_back() {
    let receiver = Receiver::http();
    let home = limited(&receiver, &["50/1h"]);
    let mut expected = 50.0;
    let mut uses_one_more = |after: &str| {
        let mut agent = home.agent();
        assert_eq!(left(&mut agent), [expected], "after {after}");
        agent.post("/a").ok();
        expected -= 1.0;
    };
    uses_one_more("the start");
    home.lock();
    home.owner(&["action", "edit", "api", "--remove-limit", "50/1h"]).ok();
    home.owner(&["action", "edit", "api", "--limit", "50/2h", "--about", "Edited"]).ok();
    home.unlock();
    uses_one_more("a lock and edits");

    crate::passphrase::changing(&home).ok();
    crate::passphrase::adopt(&home);
    uses_one_more("a new passphrase");
    home.daemon().kill();
    let forged = r#"{"type":"event","time":"2026-01-02T03:04:05.678901Z","kind":"limits","at":1,
        "clock":{"boot":null,"uptime":1,"wall":"2026-01-02T03:04:05.678901Z"},"counters":{}}"#;
    append_keyless(&home, serde_json::from_str(forged).unwrap());
    home.unlock();
    uses_one_more("counts without the key");

    // New keys begin a segment, so the rows that tell of the uses are no longer in the last.
    home.daemon().kill();
    fs::write(home.scratch("third"), PASSPHRASE).unwrap();
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(home.scratch("third")).ok();
    fs::write(home.passphrase_file(), PASSPHRASE).unwrap();
    let (log, old) = (home.dir().join("audit"), home.scratch("old"));
    let needed = segments(&log).into_iter().nth_back(1).unwrap();
    let whole = fs::read(&needed).unwrap();
    fs::write(&needed, whole.split_inclusive(|byte| *byte == b'\n').next().unwrap()).unwrap();
    home.owner(&["unlock"]).exits(1).says("what has been used of the limits");
    fs::write(&needed, whole).unwrap();
    home.owner(&["audit", "archive", "--until", "2999-01-01"]).arg(old).ok();
    assert_eq!(segments(&log).len(), 1);
    home.unlock();
    uses_one_more("an archive");

    home.owner(&["action", "edit", "api", "--remove-limit", "50/2h", "--limit", "6/1h"]).ok();
    let mut agent = home.agent();
    agent.post("/a").ok();
    agent.post("/a").refused(REACHED);
    home.owner(&["action", "edit", "api", "--remove-limit", "6/1h", "--limit", "10/1h"]).ok();
    assert_eq!(left(&mut agent), [4.0]);
}

#[test]
fn sums_are_exact_doubt_is_refused_and_the_window_slides() {
    let receiver = Receiver::http();
    let limits = [
        "0.3/1d POST /refunds sum body.amount",
        "1/1h POST /big if body.size > 10",
        "1/300ms POST /fast",
    ];
    let home = limited(&receiver, &limits);
    let mut agent = home.agent();
    for amount in ["-1", "null", "\"many\"", "1e300", "0.31", "0.1, \"amount\": 0.1", "0.1]"] {
        send(&mut agent, "/refunds", &format!("{{\"amount\": {amount}}}")).refused(REACHED);
    }
    send(&mut agent, "/refunds", "{}").refused(REACHED);
    send(&mut agent, "/refunds", r#"{"amount": 0.1}"#).ok();
    // A server may take this path for the same.
    send(&mut agent, "/Refunds/", r#"{"amount": 0.2}"#).ok();
    send(&mut agent, "/refunds", r#"{"amount": 1e-30}"#).refused(REACHED);

    send(&mut agent, "/big", "{}").ok();
    send(&mut agent, "/big", r#"{"size": 11}"#).refused(REACHED);
    send(&mut agent, "/big", r#"{"size": 10}"#).ok();
    assert_eq!(left(&mut agent), [0.0, 0.0, 1.0]);
    assert_eq!(receiver.paths(), ["/refunds", "/Refunds/", "/big", "/big"]);

    let began = Instant::now();
    agent.post("/fast").ok();
    until("the window to slide", || agent.post("/fast").code().is_none());
    assert!(began.elapsed() > Duration::from_millis(300));

    for (limit, cause) in [
        ("5", "N/DURATION"),
        ("0/1h", "above 0"),
        ("1.5/1h", "must be whole"),
        ("5/h", "is not a duration"),
        ("5/1h POST", "METHODS PATH"),
        ("5/1h PSOT /a", "can never match"),
        ("5/1h POST /a sum", "name what is summed"),
        ("5/1h sum body.a > 1", "never a number"),
        ("5/1h sum body.", "after \"sum\""),
    ] {
        home.owner(&["action", "edit", "api", "--limit", limit]).exits(2).says(cause);
    }
    home.owner(&["profile", "add", "bad", "--limit", "api: 5/h"]).exits(2).says("not a duration");
}

#[test]
fn only_a_cleared_call_that_may_have_left_is_counted_and_a_profiles_sessions_share() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--confirm", "POST /asks"]).ok();
    home.owner(&["profile", "add", "night", "--limit", "api: 1/1h"]).ok();
    let night = || Agent::on_pipes(home.sp(&["mcp", "--profile", "night"])).initialized();
    let (mut first, mut second) = (night(), night());
    let denied = first.begin_post("/asks");
    home.deny(&home.card("call"));
    first.answer(denied).refused("call_denied");

    home.owner(&["secret", "rm", "token"]).ok();
    first.post("/unsent").refused("authorization_needed");
    home.set_secret("token", SECRET);

    let overtaken = first.begin_post("/asks");
    let card = home.card("call");
    second.post("/second").ok();
    home.approve(&card);
    first.answer(overtaken).refused(REACHED);
    assert!(first.post("/asks").text().contains("of the profile night"));
    home.agent().post("/without").ok();
    assert_eq!(receiver.paths(), ["/second", "/without"]);
}

#[test]
fn each_command_of_a_line_counts() {
    let (_sshd, home) = crate::ssh::served(&["--limit", "2/1h echo *"]);
    let mut agent = home.agent();
    let mut exec = |command: &str| agent.call("ssh_exec", json!({"command": command}));
    exec("echo a; echo b; echo c").refused(REACHED);
    exec("echo a && true").ok();
    exec("$(true)").ok();
    exec("echo a").refused(REACHED);
    exec("true").ok();
}

#[test]
fn tools_arguments_are_summed() {
    let home = open_home();
    let server = Counting::add(&home, "db", &["--limit", "10/1h work sum args.n"]);
    let mut agent = home.agent();
    let mut work = |n: u64| agent.call("db__work", json!({"n": n})).code().is_none();
    assert_eq!([work(7), work(4), work(3)], [true, false, true]);
    assert_eq!(server.calls(), [7, 3]);
}

//! `sp journal summary`, after a night with a lock and a crash.

use sealpoint_testkit::{Agent, Home, Receiver, Reply, SshKey, Sshd, with_tools};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

pub const REFUND_RULE: &str =
    r#"POST /refunds if body.amount <= 50 && body.reason in ["late", "a, b"]"#;
pub const REFUND_LIMIT: &str = "100/1d POST /refunds sum body.amount";

pub fn failing_on_broken() -> Receiver {
    Receiver::http()
        .answering(|request| Reply::status(if request.target == "/broken" { 500 } else { 200 }))
}

/// An open home in which an agent with the profile `night` has made 9 calls to the action `shop`.
pub fn night(receiver: &Receiver) -> (Home, Agent) {
    let home = Home::open(receiver);
    #[rustfmt::skip]
    home.add_action("shop", receiver, &[
        "--allow", REFUND_RULE, "--allow", "GET,PUT /**", "--deny", "* /keys/**",
        "--limit", REFUND_LIMIT, "--allow-ref", "refs/heads/agent/**",
    ]);
    home.owner(&["profile", "add", "night", "--limit", "shop: 1000/1h", "--unattended"]).ok();
    let mut agent = Agent::on_pipes(home.sp(&["mcp", "--profile", "night"])).initialized();
    for _ in 0..3 {
        agent.http(json!({
            "action": "shop", "method": "POST", "path": "/refunds",
            "headers": {"content-type": "application/json"},
            "body": r#"{"amount": 40, "reason": "late"}"#,
        }));
    }
    for (method, path) in [
        ("GET", "/orders"),
        ("PUT", "/orders/17"),
        ("PUT", "/orders/18"),
        ("PUT", "/broken"),
        ("GET", "/keys/1"),
        ("GET", "/keys/2"),
    ] {
        agent.http(json!({"action": "shop", "method": method, "path": path}));
    }
    (home, agent)
}

fn picked(of: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| of[field].clone()).collect()
}

#[test]
fn summary_tells_the_night_on_one_screen_whether_open_locked_or_crashed() {
    let receiver = failing_on_broken();
    let (home, _agent) = night(&receiver);
    let summary = |flags: &[&str]| home.owner(&["journal", "summary"]).args(flags);
    home.lock();

    let all = summary(&["--json"]).ok().json();
    let agent = &all["agents"][0];
    let fields = ["profile", "sessions", "calls", "sent", "failed", "confirmed", "refused"];
    assert_eq!(picked(agent, &fields), json!(["night", 1, 9, 6, 1, 0, 3]), "{all:#}");
    assert_eq!(picked(&agent["actions"][0], &["action", "sent"]), json!(["shop", 6]));
    let rows = |list: &Value, fields: &[&str]| -> Value {
        list.as_array().unwrap().iter().map(|row| picked(row, fields)).collect()
    };
    assert_eq!(
        rows(&agent["writes"], &["target", "sent", "failed"]),
        json!([["POST /refunds", 2, 0], ["PUT /orders/*", 2, 0], ["PUT /broken", 1, 1]])
    );
    assert_eq!(
        rows(&all["refusals"], &["code", "rule", "count"]),
        json!([["not_allowed", "* /keys/**", 2], ["limit_reached", REFUND_LIMIT, 1]])
    );
    assert_eq!(all["refusals"][0]["example"]["target"], "GET /keys/2");
    assert_eq!(rows(&all["limits"], &["profile", "left"]), json!([[null, 20.0], ["night", 994.0]]));
    assert_eq!(rows(&all["gaps"], &["cause", "to"]), json!([["owner", null]]));
    let later = summary(&["--json", "--since", "1ms"]).ok().json();
    assert_eq!((&later["calls"], &later["limits"][0]["left"]), (&json!(0), &json!(20.0)));

    home.unlock();
    let mut flood = home.agent();
    for number in 0..60_u8 {
        let name = format!("{}{}", "長".repeat(40), char::from(b'a' + number % 26));
        let path = format!("/{}/{name}", char::from(b'a' + number / 26));
        flood.http(json!({"action": "api", "method": "PUT", "path": path})).ok();
    }
    flood.http(json!({"action": "\u{1b}[2J\u{202e}", "path": "/"}));
    let daemon = home.daemon();
    daemon.kill();
    daemon.wait_for_exit();
    let text = summary(&[]).ok().text();
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.width() <= 100), "{text}");
    assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text}");
    for wanted in [
        "night",
        "POST /refunds",
        "* /keys/**",
        "20 of 100",
        "locked (owner)",
        "down after a crash",
        "left out",
    ] {
        assert!(text.contains(wanted), "{wanted} in {text}");
    }
    summary(&["--csv"]).exits(2).says("only --since and --json");
    summary(&["--since", "2999-01-01"]).exits(2).says("in the future");
}

#[test]
fn summary_names_the_refs_that_git_pushed_and_the_one_that_was_refused() {
    let (sshd, key, home) = (Sshd::start(), SshKey::ed25519(), Home::initialized());
    sshd.authorize(&key.public);
    home.configure("session-approval", "off");
    home.set_secret("key", &key.private);
    home.owner(&["action", "add", "ssh", "host", "--secret", "key"])
        .args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public])
        .args(&["--allow-ref", "refs/heads/agent/**"])
        .ok();
    home.unlock();
    let repository = sshd.path("r.git").display().to_string();
    let url = format!("ssh://{}{repository}", sshd.destination());
    let script = format!(
        "git init -q --bare {repository} && git init -q work && cd work &&
        git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m one &&
        git push {url} HEAD:refs/heads/agent/a HEAD:refs/heads/agent/b &&
        ! git push {url} HEAD:refs/heads/main"
    );
    with_tools(home.sp(&["run", "--", "sh", "-c", &script])).current_dir(home.scratch("")).ok();

    let all = home.owner(&["journal", "summary", "--json"]).ok().json();
    let created = |branch: &str| json!(format!("create refs/heads/{branch} in {repository}"));
    let agents = all["agents"].as_array().unwrap();
    let pushes = agents.iter().flat_map(|agent| agent["pushes"].as_array().unwrap());
    let pushed: Vec<_> = pushes.map(|push| push["target"].clone()).collect();
    assert_eq!(pushed, [created("agent/a"), created("agent/b")], "{all:#}");
    assert_eq!(all["refusals"][0]["example"]["target"], created("main"), "{all:#}");
}

//! `sp rules test` and `sp rules suggest`, over the calls in the log.

use std::fs;

use sealpoint_testkit::{Agent, Home, Output, Receiver, SECRET, with_tools};
use serde_json::{Value, json};

use crate::upstream::{Counting, tool};

/// Tests `export` with more keys in the tables of some actions, and without their `allow` lists.
fn tested(home: &Home, export: &str, keys: &[(&str, &str)], more: &str) -> Output {
    let (mut file, mut is_edited) = (String::new(), false);
    for line in export.lines() {
        let own = keys.iter().find(|(action, _)| line == format!("[actions.{action}]"));
        is_edited = if line.starts_with('[') { own.is_some() } else { is_edited };
        if !(is_edited && line.starts_with("allow =")) {
            file += &format!("{line}\n{}\n", own.map_or("", |(_, keys)| keys));
        }
    }
    fs::write(home.scratch("file"), file + more).unwrap();
    home.owner(&["rules", "test", "--json"]).arg(home.scratch("file")).output()
}

fn targets(report: &Value, list: &str) -> Vec<String> {
    let line = |it: &Value| {
        format!("{} {}", it["now"].as_str().unwrap_or("?"), it["target"].as_str().unwrap())
    };
    report[list].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn export_is_tested_on_past_calls_and_what_was_not_kept_is_not_guessed() {
    let receiver = Receiver::http();
    let (home, url) = (Home::open(&receiver), receiver.url());
    home.owner(&["action", "edit", "api", "--deny", "* /admin"]).ok();
    let quiet = ["action", "add", "http", "quiet", "--secret", "token", "--record", "off", "--url"];
    home.owner(&quiet).arg(format!("{url}/q")).ok();
    Counting::offering(&home, "db", &[tool("merge")]).adding(&home, "db", &[]).ok();
    fs::create_dir(home.scratch("shop")).unwrap();
    let mut agent =
        Agent::on_pipes(home.sp(&["mcp"]).current_dir(home.scratch("shop"))).initialized();
    let mut post =
        |action, path, body| agent.http(json!({"action": action, "path": path, "body": body}));
    post("api", "/refunds", json!({"amount": 10})).ok();
    post("api", "/refunds", json!({"amount": 90, "pad": "x".repeat(9000)})).ok();
    post("api", "/refunds", json!({"amount": 10, "note": SECRET})).ok();
    post("api", "/admin", json!({"a": 1})).refused("not_allowed");
    post("quiet", "/refunds", json!({"amount": 10})).ok();
    post("quiet", "/other", json!({"amount": 10})).ok();
    agent.call("db__merge", json!({"base": "main"}));
    with_tools(home.sp(&["run", "--", "curl", "-fsd", "amount=70"]))
        .arg(format!("{url}/refunds"))
        .ok();
    home.lock();
    agent.post("/late").refused("vault_locked");
    agent.finish();
    home.stop();
    let (export, sent) = (home.owner(&["export"]).ok().text(), receiver.paths().len());

    let same = tested(&home, &export, &[], "").exits(0).json();
    assert_eq!(
        (&same["unchanged"], &same["undecided"], &same["skipped"]),
        (&json!(8), &json!(0), &json!(1))
    );

    let small = r#"allow = ["POST /refunds if int(body.amount) <= 50"]"#;
    let keys =
        [("api", small), ("quiet", small), ("db", r#"confirm = ["merge if args.base == 'main'"]"#)];
    let report = tested(&home, &export, &keys, "").exits(1).json();
    let changes =
        ["deny POST /refunds", "deny POST /q/other", "confirm merge", "deny POST /refunds"];
    assert_eq!(targets(&report, "changes"), changes);
    assert_eq!(targets(&report, "undecided_calls"), ["? POST /refunds", "? POST /q/refunds"]);

    let folder = home.scratch("shop").canonicalize().unwrap();
    let profile =
        format!("[profiles.shop]\nfolder = [{folder:?}]\ndeny = [\"api: POST /refunds\"]\n");
    let report = tested(&home, &export.replace("\"* /admin\"", ""), &[], &profile).exits(1).json();
    let refund = "deny POST /refunds";
    assert_eq!(targets(&report, "changes"), [refund, refund, refund, "allow POST /admin"]);
    home.owner(&["rules", "test"]).arg(home.scratch("file")).exits(1).says("Changed: 4");
    home.owner(&["rules", "test", "--since", "2999-01-01"]).arg(home.scratch("file")).ok();
    tested(&home, &export, &[("api", "allow = [\"GET\"]")], "").exits(2);
    assert_eq!(receiver.paths().len(), sent);
}

#[test]
fn suggested_flags_can_be_pasted_and_allow_their_calls_and_no_refused_one() {
    let (sshd, home) = crate::ssh::served(&[]);
    let receiver = Receiver::http();
    home.set_secret("token", SECRET);
    home.add_action("api", &receiver, &["--secret", "token", "--deny", "* /users/3"]);
    let mut agent = home.agent();
    let covered = [
        "/items/1/tags",
        "/items/22/tags",
        "/users/1",
        "/users/2",
        "/a/new",
        "/a/old",
        "/it's$(id)",
    ];
    let mut get = |path: &str| agent.http(json!({"action": "api", "path": path}));
    for path in covered.iter().chain(&["/**", "/{x}"]) {
        get(path).ok();
    }
    get(&format!("/key/{SECRET}")).ok();
    get("/users/3").refused("not_allowed");
    let commands = ["echo \"it's\" | wc -c", "echo *"];
    for command in commands {
        agent.call("ssh_exec", json!({"command": command})).ok();
    }

    let report = home.owner(&["rules", "suggest", "api", "--json"]).ok().json();
    let rules = ["/a/new", "/a/old", "/it's$(id)", "/items/*/tags", "/users/1", "/users/2"];
    assert_eq!(report["allow"], json!(rules.map(|path| format!("GET {path}"))));
    assert_eq!((&report["calls"], &report["uncovered"]), (&json!(10), &json!(3)));
    home.owner(&["rules", "suggest", "api", "--refused"]).ok().says("'GET /users/*'");
    home.owner(&["rules", "suggest", "api", "--session", "s-none"]).exits(1);
    for action in ["api", "box"] {
        let flags = home.owner(&["rules", "suggest", action]).ok().stdout;
        home.owner(&["action", "edit", action]).under_shell(&format!(r#"exec "$@" {flags}"#)).ok();
    }
    for path in covered {
        agent.http(json!({"action": "api", "path": path})).ok();
    }
    agent.http(json!({"action": "api", "path": "/a/other"})).refused("not_allowed");
    agent.call("ssh_exec", json!({"command": commands[0]})).ok();
    agent.call("ssh_exec", json!({"command": "echo other"})).refused("not_allowed");
    let report = tested(&home, &home.owner(&["export"]).ok().text(), &[], "").exits(1).json();
    assert_eq!(targets(&report, "changes"), ["deny GET /**", "deny GET /{x}", "deny echo *"]);
    drop(sshd);
}

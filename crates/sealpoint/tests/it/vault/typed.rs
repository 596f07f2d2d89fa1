//! A stored secret that the owner has also typed into an action is shown nowhere.

use std::fs;

use sealpoint_testkit::{Home, Receiver, SECRET};
use serde_json::json;

use crate::blueprint::{apply, export};

const TYPED: &str = "x7k2q9w4m1z8r5t3b6n0";

/// All that shows actions to the owner, to an agent or to anyone.
#[track_caller]
fn assert_hidden(home: &Home, action: &str) {
    let mut agent = home.agent();
    let mut texts = vec![
        agent.call("list_actions", json!({})).ok().to_string(),
        agent.request("tools/list", json!({})).to_string(),
        fs::read_to_string(home.dir().join("manifest.json")).unwrap(),
        home.owner(&["export"]).output().text(),
    ];
    for command in [&["action", "show", action][..], &["action", "list"], &["secret", "list"]] {
        texts.push(home.owner(command).ok().text());
        texts.push(home.owner(command).arg("--json").ok().text());
    }
    for text in texts {
        assert!(!text.contains(TYPED), "{text}");
    }
}

#[test]
fn an_export_names_the_secret_and_sends_the_same_whichever_came_first() {
    for secret_first in [true, false] {
        let (receiver, home) = (Receiver::http(), Home::initialized());
        home.configure("session-approval", "off");
        home.set_secret("token", SECRET);
        if secret_first {
            home.set_secret("typed", TYPED);
        }
        (home.owner(&["action", "add", "http", "api", "--secret", "token", "--auth", "query:k"]))
            .args(&["--url", &format!("{}/bot{TYPED}", receiver.url())])
            .args(&["--header", &format!("X-Key: Token {TYPED}")])
            .args(&["--auth-param", &format!("also={TYPED}")])
            .args(&["--about", &format!("Its key is {TYPED}.")])
            .ok();
        home.set_secret("typed", TYPED);
        home.unlock();
        assert_hidden(&home, "api");

        let toml = export(&home);
        apply(&home, &toml).arg("--check").ok();
        home.agent().post("/x").ok();
        let changed = apply(&home, &toml.replace("30s", "40s")).ok();
        assert!(!changed.text().contains(TYPED), "{}", changed.text());
        home.agent().post("/x").ok();
        let sent = (format!("/bot{TYPED}/x?k={SECRET}&also={TYPED}"), format!("Token {TYPED}"));
        assert_eq!(receiver.paths(), [sent.0.clone(), sent.0]);
        assert!(receiver.requests().iter().all(|it| it.header("x-key") == Some(&sent.1)));
    }
}

#[test]
fn an_export_is_refused_where_no_name_can_stand() {
    let home = Home::initialized();
    home.unlock();
    home.set_secret("typed", TYPED);
    let local = "kind = 'mcp'\ncommand = ['/bin/true'";
    let tool = r#"{ work = '{"name": "work", "description": "Send @."}' }"#;
    for (key, lines) in [
        ("command", format!("{local}, '--key=@']")),
        ("plain-env", format!("{local}]\nplain-env = 'URL=db://me:@/main'")),
        ("tools", format!("{local}]\ntools = {tool}")),
        ("url", "kind = 'mcp'\nurl = 'https://a.test/mcp?key=@'".into()),
        ("url", "kind = 'http'\nurl = 'https://@.hooks.test'".into()),
        ("allow", "kind = 'http'\nurl = 'https://a.test'\nallow = 'POST /@/**'".into()),
    ] {
        apply(&home, &format!("version = 1\n[actions.a]\n{}", lines.replace('@', TYPED))).ok();
        let refused = home.owner(&["export"]).exits(1).says(&format!("{key} of the action a"));
        assert_eq!(refused.stdout, "");
        assert_hidden(&home, "a");
    }

    apply(&home, &format!("version = 1\n[actions.a]\n{local}]\nplain-env = 'KEY={TYPED}'")).ok();
    assert!(export(&home).contains("\nenv = [\"KEY=typed\"]"));
    // A value that was replaced may well work still.
    home.set_secret("typed", SECRET);
    assert_hidden(&home, "a");
}

#[test]
fn an_imported_address_hides_no_action() {
    let home = Home::initialized();
    let url = "https://x7k2q9w4.example.com/v1";
    home.owner(&["action", "add", "http", "api", "--url", url]).ok();
    home.owner(&["secret", "import", "-"]).stdin(format!("A={url}\nB=x7k2q9w4.example.com")).ok();
    assert!(export(&home).contains(url));
}

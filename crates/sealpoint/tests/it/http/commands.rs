//! The owner's `sp action` commands.

use sealpoint_testkit::{Home, Receiver, Reply, SECRET};
use serde_json::{Value, json};

use super::{edit, open_with};

/// Only ever stored, never called.
const URL: &str = "https://api.example.com";

fn shown(home: &Home) -> Value {
    home.owner(&["action", "show", "api", "--json"]).ok().json()
}

#[test]
fn an_action_is_added_listed_shown_and_removed_while_the_daemon_is_stopped() {
    let home = Home::initialized();
    home.owner(&["action", "list"]).ok().says("sp action add");
    let add = || home.owner(&["action", "add", "http", "api", "--url", URL, "--secret", "token"]);
    add().args(&["--about", "Orders\x1b[2J"]).stdin(format!("{SECRET}\n")).ok();
    add().exits(1).says("sp action edit api");

    let action = shown(&home);
    assert_eq!((&action["target"], &action["secrets"]), (&json!(URL), &json!(["token"])));
    assert_eq!(action["rules"], json!({"allow": ["* /**"], "deny": [], "confirm": []}));
    assert_eq!(home.owner(&["action", "list", "--json"]).ok().json_lines(), [action]);
    for command in [&["action", "list"][..], &["action", "show", "api"]] {
        let text = home.owner(command).ok().says(URL).text();
        assert!(!text.contains(SECRET) && !text.contains('\x1b'), "{text}");
    }

    home.owner(&["action", "rm", "api"]).ok();
    for verb in ["rm", "show", "edit"] {
        home.owner(&["action", verb, "api"]).exits(1).says("no action api");
    }
    home.owner(&["secret", "list"]).ok().says("token");
    assert_eq!(home.state(), "stopped");
}

#[test]
fn adding_asks_for_each_missing_secret_on_the_terminal() {
    let (receiver, home) = (Receiver::http(), Home::initialized());
    let flags = ["--secret", "one", "--header", "X-Two: {secret:two}"];
    let add =
        || home.owner(&["action", "add", "http", "api", "--url", &receiver.url()]).args(&flags);
    add().stdin("only-one").exits(2).says("one, two");

    let mut terminal = add().in_terminal();
    terminal.enter_hidden("one", "first-value").enter_hidden("two", "second-value");
    assert_eq!(terminal.wait(), Some(0));
    assert!(!terminal.screen().contains("-value"));
    home.unlock();
    home.owner(&["action", "test", "api"]).ok();
    let request = receiver.only();
    assert_eq!(request.header("authorization"), Some("Bearer first-value"));
    assert_eq!(request.header("x-two"), Some("second-value"));
}

#[test]
fn a_wrong_definition_is_explained_without_repeating_a_pasted_credential() {
    let home = Home::initialized();
    let not_a_ca = home.passphrase_file();
    for (flags, cause) in [
        (&["--url", "http://api.example.com"][..], "https"),
        (&["--url", "https://ada:pasted@api.example.com"], "user name"),
        (&["--url", "https://api.example.com?key=pasted"], "--auth query"),
        (&["--auth", "basic:ada:pasted"], "basic:USER"),
        (&["--auth", "bearer"], "--secret"),
        (&["--auth", "digest", "--secret", "s"], "bearer"),
        (&["--auth-param", "a=pasted", "--secret", "s"], "query"),
        (&["--header", "Bearer pasted"], "Name: value"),
        (&["--header", "Host: other"], "itself"),
        (&["--header", "Authorization: pasted", "--secret", "s"], "twice"),
        (&["--allow", "/repos"], "METHODS PATH"),
        (&["--deny", "POST /a soap:call"], "qualifier"),
        (&["--ca", not_a_ca.to_str().unwrap()], "no certificate"),
    ] {
        let add = home.owner(&["action", "add", "http", "api", "--url", URL]).args(flags);
        let text = add.exits(2).says(cause).text();
        assert!(!text.contains("pasted"), "{text}");
    }
    home.owner(&["action", "add", "http", "api"]).exits(2).says("--url");
    assert!(home.owner(&["action", "list", "--json"]).ok().json_lines().is_empty());
}

#[test]
fn a_line_break_in_a_header_secret_is_refused_on_save() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let broken = "first\r\nX-Injected: second";
    home.owner(&["secret", "set", "token"]).stdin(broken).exits(2).says("line break");
    let add = home.owner(&["action", "add", "http", "new", "--url", URL, "--secret", "fresh"]);
    assert!(!add.stdin(broken).exits(2).says("line break").text().contains("Injected"));

    assert!(!home.owner(&["secret", "list"]).ok().text().contains("fresh"));
    home.agent().post("/a").ok();
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {SECRET}"));
}

#[test]
fn an_edit_keeps_what_it_does_not_name() {
    let receiver = Receiver::tls();
    let home =
        open_with(&receiver, &["--deny", "* /a", "--header", "X-A: 1", "--header", "X-B: 1"]);
    let mut expected = shown(&home);
    edit(&home, &["--deny", "* /b", "--allow", "GET /**", "--header", "x-a: 2", "--timeout", "5s"]);
    expected["rules"] = json!({"allow": ["GET /**"], "deny": ["* /a", "* /b"], "confirm": []});
    expected["headers"] = json!(["x-b: 1", "x-a: 2"]);
    expected["timeout"] = "5s".into();
    assert_eq!(shown(&home), expected);

    home.owner(&["action", "edit", "api", "--remove-deny", "* /c"]).exits(2).says("no --deny");
    edit(&home, &["--remove-deny", "* /a", "--remove-header", "X-B"]);
    expected["rules"]["deny"] = json!(["* /b"]);
    expected["headers"] = json!(["x-a: 2"]);
    assert_eq!(shown(&home), expected);
}

#[test]
fn testing_an_action_makes_one_journaled_call_under_its_rules_and_needs_an_open_vault() {
    let receiver = Receiver::http().answering(|request| match request.target.as_str() {
        "/user" => Reply::text(&format!("hello\x1b[2J {SECRET}")),
        _ => Reply::status(401),
    });
    let home = open_with(&receiver, &["--deny", "* /admin"]);
    let test = |path| home.owner(&["action", "test", "api", path]);
    test("/user").ok().says("HTTP 200").says("hello\\u{1b}[2J [REDACTED]");
    let failed = test("/other").arg("--json").exits(1).json();
    assert_eq!((&failed["ok"], &failed["status"]), (&json!(false), &json!(401)));
    test("/admin").exits(1).says("not_allowed");
    home.row("activity", |row| row["target"] == "GET /user" && row["status"] == 200);

    home.lock();
    assert_eq!(test("/locked").arg("--json").exits(1).json()["error"]["code"], "vault_locked");
    home.stop();
    test("/stopped").exits(1).says("sp unlock");
    assert_eq!(receiver.paths(), ["/user", "/other"]);
}

#[test]
fn a_redirect_passes_the_owners_test_and_is_not_followed() {
    let moved = |_: &_| sealpoint_testkit::Reply::status(308).header("Location", "/v1/");
    let receiver = Receiver::http().answering(moved);
    let home = sealpoint_testkit::Home::open(&receiver);
    home.owner(&["action", "test", "api", "/v1"]).ok().says("It redirects to /v1/.");
    assert_eq!(receiver.paths(), ["/v1"]);
}

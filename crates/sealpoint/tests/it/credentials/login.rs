//! Logging in to a remote MCP server, and the servers and answers that are turned down.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::issuer::{Issuer, field, paste};
use super::{open_home, ran, says};

#[test]
fn a_pasted_login_is_journaled_and_shows_no_token() {
    let (issuer, home) = (Issuer::start(), open_home());
    let added = paste(issuer.add(&home), |page| {
        assert_eq!(field(page, "code_challenge_method"), "S256");
        assert_eq!(field(page, "resource"), format!("{}/mcp", issuer.url));
        format!("not an address\n{}", issuer.callback(page))
    });
    let mut shown = added.exits(0).says("not this login's answer").text();
    ran(&home.agent().call("crm__run", json!({"n": 1})));
    assert_eq!(issuer.grants().len(), 1);

    home.row("activity", |row| row["target"] == "finish a login" && row["action"] == "crm");
    for command in ["journal activity", "journal events", "action show crm", "secret list"] {
        shown += &home.owner(&command.split(' ').collect::<Vec<_>>()).arg("--json").ok().text();
    }
    assert!(!shown.contains("-token-") && !shown.contains("the-code"), "{shown}");
}

#[test]
fn the_callback_turns_strangers_away_and_waits_on() {
    let (issuer, home) = (Issuer::start(), open_home());
    let added = paste(issuer.add(&home), |page| {
        let address = issuer.callback(page);
        let (host, path) = address.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let _unused = TcpStream::connect(host).unwrap();
        for (path, status) in
            [("favicon.ico", "404"), ("callback?code=x&state=y", "404"), (path, "200")]
        {
            let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), String::new());
            write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
            stream.read_to_string(&mut reply).unwrap();
            assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
        }
        String::new()
    });
    added.exits(0);
    assert_eq!(field(&issuer.grants()[0], "code"), "the-code");
}

#[test]
fn a_code_from_another_issuer_or_from_before_a_lock_is_not_redeemed() {
    let (issuer, home) = (Issuer::start(), open_home());
    for (from, to, reason) in [
        ("iss=", "iss=other", "not from the issuer"),
        ("iss=", "x=", "not from the issuer"),
        ("code=the-code", "error=access_denied", "access_denied"),
    ] {
        paste(issuer.add(&home), |page| issuer.callback(page).replace(from, to))
            .exits(1)
            .says(reason);
    }
    let late = paste(issuer.add(&home), |page| {
        home.lock();
        home.unlock();
        issuer.callback(page)
    });
    late.exits(1).says("No login waits");
    assert!(issuer.grants().is_empty());
    home.owner(&["action", "list"]).ok().says("No actions");
}

#[test]
fn metadata_that_fails_a_check_ends_the_login_before_the_browser() {
    let home = open_home();
    for (name, value, reason) in [
        ("issuer", json!("http://127.0.0.1/other"), "another issuer"),
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        ("authorization_endpoint", json!("file:///etc/passwd"), "must start with https://"),
        ("registration_endpoint", json!(null), "client_id=ID"),
        ("resource", json!("http://127.0.0.1/other"), "another resource"),
        ("resource", json!("api://other"), "--auth-param resource="),
    ] {
        let issuer = Issuer::start();
        match name {
            "resource" => issuer.state().resource[name] = value,
            _ => issuer.state().metadata[name] = value,
        }
        issuer.log_in(issuer.add(&home)).exits(1).says(reason);
        assert!(issuer.grants().is_empty());
    }
}

#[test]
fn a_login_needs_the_vault_open_and_is_no_tool_for_an_agent() {
    let (issuer, home) = (Issuer::start(), open_home());
    issuer.log_in(issuer.add(&home)).exits(0);
    let before = issuer.receiver.paths();
    let (mut agent, arguments) = (home.agent(), json!({"action": "crm", "redirect_uri": "x"}));
    agent.request("tools/call", json!({"name": "login", "arguments": arguments}));
    home.lock();
    issuer.log_in(home.owner(&["action", "login", "crm"])).exits(1).says("locked");
    assert_eq!(issuer.receiver.paths(), before);
}

#[test]
fn a_login_outlives_a_new_rule_and_never_follows_a_new_url() {
    let (issuer, other, home) = (Issuer::start(), Issuer::start(), open_home());
    issuer.log_in(issuer.add(&home)).exits(0);
    let mut agent = home.agent();
    home.owner(&["action", "edit", "crm", "--allow", "run"]).ok();
    ran(&agent.call("crm__run", json!({"n": 1})));
    for url in [&other.url, &issuer.url] {
        home.owner(&["action", "edit", "crm", "--url", &format!("{url}/mcp")]).ok();
        says(&agent.call("crm__run", json!({"n": 2})).refused("authorization_needed"), "no login");
    }
    assert!(other.receiver.paths().is_empty());
    assert_eq!((issuer.grants().len(), issuer.calls()), (1, vec![1]));
}

#[test]
fn a_client_secret_goes_only_to_an_issuer_that_the_owner_has_named() {
    let (issuer, home) = (Issuer::start(), open_home());
    home.set_secret("client", "client-secret-5e1f77c2");
    let add = || issuer.add(&home).args(&["--secret", "client", "--auth-param", "client_id=mine"]);
    let named = format!("issuer={}", issuer.url);
    issuer.log_in(add()).exits(1).says(&format!("--auth-param {named}"));
    issuer.log_in(add().args(&["--auth-param", "issuer=http://127.0.0.1:1"])).exits(1);
    assert!(issuer.grants().is_empty());
    issuer.log_in(add().args(&["--auth-param", &named])).exits(0);
}

#[test]
fn the_browsers_arguments_hold_no_login_and_lead_there_only_under_the_callbacks_own_name() {
    use std::os::unix::fs::PermissionsExt;
    let (issuer, home) = (Issuer::start(), open_home());
    let (browser, given) = (home.scratch("browser"), home.scratch("browser.given"));
    std::fs::write(&browser, "#!/bin/sh\necho \"$@\" >\"$0.given\"\n").unwrap();
    std::fs::set_permissions(&browser, std::fs::Permissions::from_mode(0o700)).unwrap();
    let added = paste(issuer.add(&home).env("BROWSER", &browser), |page| {
        let read = || std::fs::read_to_string(&given).ok().filter(|given| given.ends_with('\n'));
        let given = sealpoint_testkit::eventually("the browser", read);
        let host = given.strip_prefix("http://").unwrap().strip_suffix("/start\n").unwrap();
        for (name, leads_on) in [("rebound.example", false), (host, true)] {
            let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), String::new());
            write!(stream, "GET /start HTTP/1.1\r\nHost: {name}\r\n\r\n").unwrap();
            stream.read_to_string(&mut reply).unwrap();
            assert_eq!(reply.contains(&format!("Location: {page}\r\n")), leads_on, "{reply}");
        }
        issuer.callback(page)
    });
    added.exits(0);
}

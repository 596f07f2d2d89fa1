//! `--auth oauth2`, and the definitions of derived credentials that are refused.

use std::sync::Mutex;

use sealpoint_testkit::{Home, Latch, Receiver, Reply, SECRET};
use serde_json::json;

use super::issuer::{AN_INSTANT, Issuer, field};
use super::{open_home, params, says};

fn with_client(issuer: &Issuer, further: &[&str]) -> Home {
    let (home, token_url) = (open_home(), format!("token_url={}/token", issuer.url));
    home.set_secret("client", SECRET);
    let scheme = vec!["--auth", "oauth2", "--secret", "client"];
    let flags = [scheme, params(&[&token_url, "client_id=robot"]), params(further)].concat();
    home.add_action("api", &issuer.receiver, &flags);
    home
}

#[test]
fn a_token_serves_until_a_401_a_lock_or_a_new_secret() {
    let issuer = Issuer::start();
    let home = with_client(&issuer, &["scope=read write"]);
    let mut agent = home.agent();
    assert_eq!(agent.post("/a").ok()["body"], "Bearer [REDACTED]");
    issuer.state().revoked = true;
    assert_eq!(agent.post("/b").ok()["status"], 401);
    agent.post("/c").ok();
    home.lock();
    home.unlock();
    agent.post("/d").ok();
    home.set_secret("client", "another secret");
    agent.post("/e").ok();
    let expected = ["/token", "/a", "/b", "/token", "/c", "/token", "/d", "/token", "/e"];
    assert_eq!(issuer.receiver.paths(), expected);
    assert_eq!(issuer.grants()[0], "grant_type=client_credentials&scope=read+write");
}

#[test]
fn an_expired_token_is_replaced_before_the_send() {
    let issuer = Issuer::start();
    issuer.state().life = AN_INSTANT;
    let home = with_client(&issuer, &["client_auth=post"]);
    for path in ["/a", "/b"] {
        assert_eq!(home.agent().post(path).ok()["status"], 200);
    }
    assert_eq!(issuer.receiver.paths(), ["/token", "/a", "/token", "/b"]);
    assert_eq!(field(&issuer.grants()[0], "client_secret"), SECRET);
}

/// Issues `token-N-…` on `/token` once `latch` is open, and lists all that it has issued elsewhere.
fn issuer_that_lists_its_tokens(latch: &Latch) -> (Receiver, Home) {
    let (issued, latch) = (Mutex::new(Vec::new()), latch.clone());
    let receiver = Receiver::http().answering(move |request| {
        let mut issued = issued.lock().unwrap();
        if request.target != "/token" {
            return Reply::text(&issued.join(" "));
        }
        let token = format!("token-{}-5be1c07d", issued.len());
        issued.push(token.clone());
        Reply::json(&json!({"access_token": token, "expires_in": 0.001})).after(&latch)
    });
    let (home, token_url) = (open_home(), format!("token_url={}/token", receiver.url()));
    home.set_secret("client", SECRET);
    let scheme = vec!["--auth", "oauth2", "--secret", "client"];
    home.add_action("api", &receiver, &[scheme, params(&[&token_url, "client_id=robot"])].concat());
    (receiver, home)
}

#[test]
fn a_replaced_token_is_still_redacted() {
    let latch = Latch::new();
    latch.release();
    let (_receiver, home) = issuer_that_lists_its_tokens(&latch);
    home.agent().post("/a").ok();
    assert_eq!(home.agent().post("/log").ok()["body"], "[REDACTED] [REDACTED]");
}

#[test]
fn a_call_that_waits_for_its_token_ends_with_its_action() {
    let latch = Latch::new();
    let (receiver, home) = issuer_that_lists_its_tokens(&latch);
    let mut agent = home.agent();
    let call = agent.begin_post("/removed");
    receiver.wait_for("/token");
    home.owner(&["action", "rm", "api"]).ok();
    latch.release();
    agent.answer(call).refused("not_allowed");
    assert_eq!(receiver.paths(), ["/token"]);
}

#[test]
fn without_a_usable_token_nothing_is_sent() {
    let issuer = Issuer::start();
    let home = with_client(&issuer, &[]);
    let echo = json!({"error": "invalid_client", "error_description": SECRET}).to_string();
    for (answer, code, reason) in [
        (Reply::status(401).body(echo), "authorization_needed", "invalid_client ([REDACTED])"),
        (Reply::status(307).header("Location", "/elsewhere"), "target_failed", "307"),
        (Reply::json(&json!({"access_token": "a\r\nb: c"})), "target_failed", "bearer"),
        (
            Reply::json(&json!({"access_token": "a", "token_type": "DPoP"})),
            "target_failed",
            "bearer",
        ),
        (Reply::ok().body(vec![b' '; 300_000]), "target_failed", "larger"),
    ] {
        issuer.state().outage = Some(answer);
        says(&home.agent().post("/a").refused(code), reason);
    }
    assert_eq!(issuer.receiver.paths(), ["/token"; 5]);
}

#[test]
fn an_incomplete_or_unsafe_definition_names_what_is_wrong() {
    let home = Home::initialized();
    for (scheme, given, reason) in [
        ("oauth2", "client_id=a", "token_url=VALUE"),
        ("oauth2", "client_id=a token_url=http://id.test/t", "must use https"),
        ("oauth2", "client_id=a token_url=https://id.test client_secret=x", "--secret NAME"),
        ("sigv4", "access_key_id=a region=r", "service=VALUE"),
        ("sigv4", "access_key_id=a region=r service=s session_token=x", "{secret:NAME}"),
        ("sigv4", "access_key_id=a region=r service=s zone=x", "no parameter"),
        ("oauth", "client_id=a", "remote MCP server"),
    ] {
        let add =
            home.owner(&["action", "add", "http", "a", "--url", "https://a.test", "--secret", "s"]);
        let given = params(&given.split(' ').collect::<Vec<_>>());
        add.args(&["--auth", scheme]).args(&given).exits(2).says(reason);
    }
}

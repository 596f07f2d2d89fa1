//! What reaches the target: the credential, the path, the headers and the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Home, Receiver, Reply, SECRET};
use serde_json::{Value, json};

use super::{edit, open_with};

#[test]
fn a_tls_target_sees_only_the_vaults_credential_and_the_agent_never_does() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let headers = json!({"authorization": "Bearer mine", "X-Trace": "7"});
    let answer = home.agent().http(json!({"path": "/user", "headers": headers}));
    assert_eq!((&answer.ok()["status"], &answer.ok()["body"]), (&json!(200), &json!("ok")));
    assert!(answer.text().contains("HTTP 200") && !answer.0.to_string().contains(SECRET));

    let request = receiver.only();
    assert_eq!((request.method.as_str(), request.target.as_str()), ("GET", "/user"));
    assert_eq!(request.header("authorization").unwrap(), format!("Bearer {SECRET}"));
    assert_eq!(request.header("x-trace"), Some("7"));
    assert_eq!(request.header("host").unwrap(), format!("127.0.0.1:{}", receiver.port()));
}

#[test]
fn each_auth_scheme_puts_the_secret_in_its_place() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let mut sent_with = |flags: &[&str]| {
        edit(&home, flags);
        let headers = json!({"X-Api-Key": "mine", "X_Api_Key": "mine"});
        agent.http(json!({"path": "/a?k%65y=mine&b=1", "headers": headers})).ok();
        receiver.requests().pop().unwrap()
    };
    let basic = |pair: String| format!("Basic {}", STANDARD.encode(pair));

    let request = sent_with(&["--auth", "basic:ada"]);
    assert_eq!(request.header("authorization").unwrap(), basic(format!("ada:{SECRET}")));

    let request = sent_with(&["--auth", "header:X-Api-Key"]);
    assert_eq!(request.header("x-api-key"), Some(SECRET));
    assert_eq!((request.header("x_api_key"), request.header("authorization")), (None, None));

    let request = sent_with(&["--auth", "query:key", "--auth-param", "also=a b&{secret:token}"]);
    assert_eq!(request.target, format!("/a?b=1&key={SECRET}&also=a%20b%26{SECRET}"));

    let request = sent_with(&["--remove-auth", "--auth", "basic:{secret:token}"]);
    assert_eq!(request.header("authorization").unwrap(), basic(format!("{SECRET}:")));
}

#[test]
fn templates_are_filled_in_the_owners_text_and_never_in_the_agents() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.set_secret("bot", "12:AB/c?d\r\n");
    let base = format!("{}/bot{{secret:bot}}", receiver.url());
    edit(&home, &["--remove-auth", "--url", &base, "--header", "X-App: app {secret:token}"]);
    let mut agent = home.agent();

    let fishing = "{secret:token}";
    let call = json!({"path": format!("/{fishing}"), "headers": {"X-A": fishing}, "body": fishing});
    agent.http(call).ok();
    let request = receiver.only();
    assert_eq!(request.target, "/bot12:AB/c%3Fd/{secret:token}");
    assert_eq!(request.header("x-app").unwrap(), format!("app {SECRET}"));
    assert_eq!((request.header("x-a"), request.text().as_str()), (Some(fishing), fishing));

    agent.http(json!({"url": format!("{base}/me")})).ok();
    assert_eq!(receiver.paths()[1], "/bot12:AB/c%3Fd/me");
    // A right guess at the secret is refused like a wrong one.
    agent.http(json!({"url": receiver.url() + "/bot12:AB/c%3Fd/me"})).refused("not_allowed");

    let told = agent.call("list_actions", json!({})).0.to_string();
    let journal = Value::from(home.journal("activity")).to_string();
    assert!(journal.contains("GET /bot{secret:bot}/me"), "{journal}");
    assert!(!told.contains("12:AB") && !told.contains(SECRET) && !journal.contains(SECRET));
}

#[test]
fn paths_and_queries_arrive_byte_for_byte() {
    let receiver = Receiver::http();
    let home = open_with(&receiver, &["--url", &format!("{}/v1/", receiver.url())]);
    let mut agent = home.agent();
    for path in ["/@scope%2fpkg", "/projects/a%2Fb", "//a//B/", "/a?x=%2f+y&&z", "/a?", "/"] {
        agent.http(json!({"path": path})).ok();
        assert_eq!(receiver.paths().pop().unwrap(), format!("/v1{path}"));
    }
    let query = json!({"q": "a b&c", "tag": ["x", 2], "on": true, "none": null, "f": {"k": "é"}});
    agent.http(json!({"path": "é b?z=0", "query": query})).ok();
    assert_eq!(
        receiver.paths().pop().unwrap(),
        "/v1/%C3%A9%20b?z=0&q=a%20b%26c&tag=x&tag=2&on=true&f%5Bk%5D=%C3%A9"
    );
}

#[test]
fn each_kind_of_body_goes_out_with_its_type() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let form = "application/x-www-form-urlencoded";
    for (mut call, kind, body) in [
        (json!({"body": {"b": [1], "a": "é"}}), "application/json", r#"{"b":[1],"a":"é"}"#),
        (json!({"body": "{ \"a\": 1 }"}), "application/json", "{ \"a\": 1 }"),
        (json!({"body": "two\r\nlines"}), "text/plain; charset=utf-8", "two\r\nlines"),
        (json!({"body": "<a/>", "headers": {"content-type": "text/xml"}}), "text/xml", "<a/>"),
        (json!({"form": {"n": 5, "l": [{"p": "a+b"}]}}), form, "n=5&l%5B0%5D%5Bp%5D=a%2Bb"),
        // What models send instead of an object, and for arguments that they don't mean.
        (json!({"form": "{\"a\": 1}", "body": "", "headers": "{}", "url": null}), form, "a=1"),
    ] {
        call["path"] = "/".into();
        agent.http(call).ok();
        let request = receiver.requests().pop().unwrap();
        assert_eq!(request.method, "POST");
        assert_eq!((request.header("content-type"), request.text().as_str()), (Some(kind), body));
    }
    agent.http(json!({"path": "/", "method": "put"})).ok();
    let request = receiver.requests().pop().unwrap();
    assert_eq!((request.method.as_str(), request.header("content-length")), ("PUT", Some("0")));
}

#[test]
fn numbers_in_a_json_body_keep_every_digit() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let body = r#"{"id":123456789012345678901234567890,"price":1.10}"#;
    let params = format!(r#"{{"name":"http_request","arguments":{{"path":"/","body":{body}}}}}"#);
    agent.write(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#));
    agent.write("\n");
    agent.answer(1).ok();
    assert_eq!(receiver.only().text(), body);
}

#[test]
fn all_byte_values_pass_unchanged_up_and_down() {
    let receiver = Receiver::tls().answering(|request| Reply::status(200).body(&*request.body));
    let home = Home::open(&receiver);
    let bytes: Vec<u8> = (0..=255).collect();
    let encoded = STANDARD.encode(&bytes);
    let result = home.agent().http(json!({"path": "/", "body_base64": encoded})).ok();
    assert_eq!(receiver.only().body, bytes);
    assert_eq!(result["body_base64"], encoded);
}

#[test]
fn malformed_arguments_and_reserved_headers_send_nothing() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let reserved = ["Host", "Content-Length", "transfer-encoding", "X_HTTP_Method_Override", "a b"];
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    for call in reserved.iter().map(|name| json!({"path": "/", "headers": {*name: "1"}})).chain([
        json!({}),
        json!({"path": ["/"]}),
        json!({"path": "/", "url": receiver.url()}),
        json!({"path": "/", "data": "misspelt"}),
        json!({"path": "/a#b"}),
        json!({"path": "/", "method": "GET / HTTP/1.1"}),
        json!({"path": "/", "headers": {"X-A": "1\r\nX-B: 2"}}),
        json!({"path": "/", "body": "a", "form": {"b": 1}}),
        json!({"path": "/", "body_base64": "not*base64"}),
        json!({"path": "/", "body": deep}),
    ]) {
        agent.http(call).refused("invalid_arguments");
    }
    agent.http(json!({"path": "/", "method": "TRACE"})).refused("not_allowed");
    agent.http(json!({"path": "/a".repeat(20_000)})).refused("too_large");
    let swelling = json!({"k".repeat(1 << 20): vec![Value::Null; 5000]});
    agent.http(json!({"path": "/", "form": swelling})).refused("too_large");
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn a_call_without_an_action_goes_to_the_only_one_that_fits() {
    let (first, second) = (Receiver::http(), Receiver::http());
    let home = Home::open(&first);
    let wildcard = format!("http://*.localhost:{}", second.port());
    home.add_action("other", &second, &["--url", &wildcard]);
    let mut agent = home.agent();

    agent.http(json!({"path": "/x"})).refused("ambiguous_action");
    agent.http(json!({"action": "none", "path": "/x"})).refused("unknown_action");
    agent.http(json!({"action": "api", "url": second.url() + "/x"})).refused("not_allowed");
    agent.http(json!({"url": wildcard.replace('*', "eu") + "/x"})).ok();
    let request = second.only();
    assert_eq!(request.header("host").unwrap(), format!("eu.localhost:{}", second.port()));
    assert_eq!(request.header("authorization"), None);
    assert_eq!(first.connections(), 0);
}

#[test]
fn calls_share_a_connection_until_the_action_changes_or_the_vault_locks() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for _ in 0..5 {
        agent.post("/a").ok();
    }
    assert!(receiver.connections() < 5);

    let before = receiver.connections();
    edit(&home, &["--about", "changed"]);
    agent.post("/b").ok();
    home.lock();
    home.unlock();
    agent.post("/c").ok();
    assert_eq!(receiver.connections(), before + 2);
}

//! Which calls an action's base URLs and rules let through.

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::{edit, open_with};

#[test]
fn a_call_must_match_an_allow_and_deny_wins() {
    let receiver = Receiver::http();
    let rules = ["--allow", "GET,HEAD /repos/**", "--allow", "POST /repos/*/issues"];
    let home = open_with(&receiver, &[&rules[..], &["--deny", "* /repos/vault/**"]].concat());
    let mut agent = home.agent();
    for (method, path) in [
        ("DELETE", "/repos/a"),
        ("GET", "/user"),
        ("GET", "/Repos/a"),
        ("POST", "/repos/a/b/issues"),
        ("POST", "/repos/a/issues?_method=DELETE"),
        ("POST", "/repos/a/issues?.method=DELETE"),
        ("GET", "/repos/vault"),
        ("POST", "/repos/vault/issues"),
    ] {
        agent.http(json!({"method": method, "path": path})).refused("not_allowed");
    }
    for body in [r#"{"_method": "delete"}"#, r#"{"_m\u0065thod": "PUT"}"#, r#"{"_method": "PUT""#] {
        let headers = json!({"content-type": "application/json"});
        let call =
            json!({"method": "POST", "path": "/repos/a/issues", "headers": headers, "body": body});
        agent.http(call).refused("not_allowed");
    }
    agent.http(json!({"path": "/repos/a/b?page=2"})).ok();
    agent.post("/repos/a%2Fb/issues").ok();
    assert_eq!(receiver.paths(), ["/repos/a/b?page=2", "/repos/a%2Fb/issues"]);
}

#[test]
fn no_spelling_slips_past_a_deny() {
    let receiver = Receiver::http();
    let home = open_with(&receiver, &["--deny", "POST /admin/keys", "--deny", "* /p/*/wipe"]);
    let mut agent = home.agent();
    let spellings = "/admin/keys /ADMIN/Keys //admin///keys /admin/keys/ /%61dmin/keys admin/keys \
        /admin%2Fkeys /%2561dmin%252fkeys /admin;v=1/keys /admin%5Ckeys /admin/keys?x=1 \
        /admin/keys%00 /admin/keyſ /p/a%2Fb/WIPE";
    for path in spellings.split_whitespace() {
        agent.post(path).refused("not_allowed");
    }
    agent
        .http(json!({"method": "post", "url": receiver.url() + "/admin/keys"}))
        .refused("not_allowed");
    let disguised = json!({"method": "PUT", "path": "/admin/keys", "form": {"_method": "post"}});
    agent.http(disguised).refused("not_allowed");
    agent.post("/admin/keyring").ok();
    assert_eq!(receiver.paths(), ["/admin/keyring"]);
}

#[test]
fn a_call_cannot_leave_the_base_url() {
    let (receiver, elsewhere) = (Receiver::http(), Receiver::http());
    let home = open_with(&receiver, &["--url", &format!("{}/v1", receiver.url())]);
    let mut agent = home.agent();
    for path in ["/../x", "/%2e%2e/x", "/a/..%2f..%2fx", "/..;/x", "/a\\b", "..", "/a\r\nb"] {
        agent.http(json!({"path": path})).refused("not_allowed");
    }
    for url in [receiver.url() + "/v10", receiver.url() + "/v1/../x", elsewhere.url() + "/v1"] {
        agent.http(json!({"url": url})).refused("not_allowed");
        agent.http(json!({"action": "api", "path": url})).refused("not_allowed");
    }
    assert_eq!((receiver.connections(), elsewhere.connections()), (0, 0));
}

#[test]
fn a_deny_holds_under_each_of_two_nested_bases() {
    let receiver = Receiver::http();
    let inner = format!("{}/v1", receiver.url());
    let home = open_with(&receiver, &["--url", &receiver.url(), "--url", &inner]);
    edit(&home, &["--deny", "* /admin", "--deny", "* /v1/keys"]);
    let mut agent = home.agent();
    for path in ["/admin", "/v1/admin", "/V1/admin", "//v1/admin", "/%761/admin", "/v1/keys"] {
        agent.post(path).refused("not_allowed");
    }
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn removing_the_last_allow_rule_allows_nothing() {
    let receiver = Receiver::http();
    let home = open_with(&receiver, &["--allow", "POST /a"]);
    edit(&home, &["--remove-allow", "POST  /a"]);
    home.agent().post("/a").refused("not_allowed");
}

#[test]
fn a_graphql_qualifier_tells_queries_from_mutations_and_doubt_refuses() {
    let receiver = Receiver::http();
    let home = open_with(&receiver, &["--allow", "* /a graphql:query", "--allow", "* /b"]);
    edit(&home, &["--deny", "* /b graphql:mutation"]);
    let mut agent = home.agent();
    for path in ["/a", "/b"] {
        agent.http(json!({"path": path, "body": {"query": "{ a(b: \"mutation\") }"}})).ok();
        agent.http(json!({"path": path, "query": {"query": "query { a }"}})).ok();
        for mut call in [
            json!({"body": {"query": "query A { a } mutation B { b }", "operationName": "B"}}),
            json!({"body": [{"query": "{ a }"}, {"query": "mutation { b }"}]}),
            json!({"body": r#"{"query": "{ a }", "query": "mutation { b }"}"#}),
            json!({"body": {"query": "{ a }"}, "query": {"query": "mutation { b }"}}),
            json!({"body": {"id": "stored-operation"}}),
            json!({"form": {"query": "mutation { b }"}}),
        ] {
            call["path"] = path.into();
            agent.http(call).refused("not_allowed");
        }
    }
    assert_eq!(receiver.paths().len(), 4);
}

#[test]
fn a_confirm_rule_shows_the_exact_call_and_holds_it_until_the_answer() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.configure("approval-timeout", "10m");
    edit(&home, &["--confirm", "POST /pay"]);
    let mut agent = home.agent();
    agent.http(json!({"path": "/pay"})).ok();
    agent.http(json!({"path": "/pay", "body": "x".repeat(300_000)})).refused("too_large");

    let body = "to: \u{202e}bob\n\x1b[2Jsum: 5";
    let call = json!({"path": "/P%61y?now=1", "headers": {"X-Note": "n"}, "body": body});
    let id = agent.begin("http_request", call);
    let card = home.card("call");
    let expected = [
        &format!("POST {}/P%61y?now=1", receiver.url()),
        "path, decoded: /Pay",
        "x-note: n",
        "content-type: text/plain; charset=utf-8",
        "body, 21 bytes:",
        "| to: \\u{202e}bob",
        "| \\u{1b}[2Jsum: 5",
    ];
    assert_eq!(card["call"]["lines"], json!(expected));
    assert_eq!(receiver.paths(), ["/pay"]);
    home.approve(&card);
    agent.answer(id).ok();
    assert_eq!(receiver.wait_for("/P%61y?now=1").text(), body);
}

//! Notices to the `notify-url`: against ntfy itself, and against a receiver for the other formats.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use sealpoint_testkit::{
    Agent, Home, Latch, Receiver, Reply, Request, Run, SECRET, eventually, until, with_tools,
};
use serde_json::{Value, json};

const TOPIC: &str = "topic-Zq81xkW04mPa";
/// What an agent would like a third party to read, or a channel to act on.
const SMUGGLED: &str = "smuggled";

fn nth(hook: &Receiver, index: usize) -> Request {
    eventually("a notice", || hook.requests().into_iter().nth(index).filter(|it| it.complete))
}

fn test_notice(home: &Home) -> Run {
    home.owner(&["config", "test-notice"])
}

fn ntfy_program() -> Run {
    Run::program(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/servers/bin/ntfy"))
}

#[test]
fn ntfy_takes_a_card_under_a_secret_topic_and_token() {
    const TOKEN: &str = "tk_0123456789abcdefghijklmnopqrs";
    const USER: &str = "me:$2a$10$935vf8kGJDOlx/1eyI6YsevbseQzduLmjtSnGts/KECL2osNyfhpS:admin";
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let place = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    fs::write(home.scratch("ntfy.yml"), "").unwrap();
    let _server = ntfy_program()
        .args(&["serve", "--listen-http", &place, "--auth-default-access", "read-only"])
        .args(&["--auth-users", USER, "--auth-tokens", &format!("me:{TOKEN}")])
        .arg("--config")
        .arg(home.scratch("ntfy.yml"))
        .arg("--auth-file")
        .arg(home.scratch("users.db"))
        .spawn();
    home.set_secret("topic", TOPIC);
    home.set_secret("ntfy", TOKEN);
    until("ntfy listens", || TcpStream::connect(&place).is_ok());

    home.configure("notify-url", &format!("http://{place}/{{secret:topic}}"));
    test_notice(&home).exits(1).says("HTTP 403");
    let url = format!("http://:{{secret:ntfy}}@{place}/{{secret:topic}}");
    home.configure("notify-url", &url);
    test_notice(&home).ok();
    let mut agent = home.agent();
    agent.begin_post(&format!("/{SMUGGLED}"));
    let card = home.card("session");
    let poll = format!("http://{place}/{TOPIC}/json?poll=1");
    let messages = eventually("ntfy has both", || {
        let curl = with_tools(Run::program("curl")).args(&["-fsS", "--noproxy", "*", &poll]);
        Some(curl.ok().json_lines()).filter(|all| all.len() == 2)
    });
    let (notice, text) = (&messages[1], messages[1]["message"].as_str().unwrap());
    assert_eq!(notice["title"], "Sealpoint needs your approval");
    assert!(
        text.contains("first for api") && text.contains(card["id"].as_str().unwrap()),
        "{text}"
    );
    assert!(!text.contains(SMUGGLED), "{text}");
    for field in ["click", "actions", "attachment", "content_type"] {
        assert!(notice.get(field).is_none(), "{notice}");
    }

    let export = home.owner(&["export"]).ok().says(&url).says("topic = {").stdout;
    home.owner(&["apply", "--check", "-"]).stdin(export).ok();
    home.owner(&["secret", "list"]).ok().says(&format!("notices: http://{place}"));
}

#[test]
fn floods_give_few_notices_that_hold_nothing_of_the_agents() {
    let (receiver, hook) = (Receiver::http(), Receiver::http());
    let home = Home::open(&receiver);
    let setup = format!(
        "version = 1\n[settings]\nnotify-url = '{}/{TOPIC}'\nnotify-format = 'json'\n\
         notifications = 'off'\n[profiles.night]\nunattended = true\n",
        hook.url()
    );
    home.owner(&["apply", "-"]).stdin(setup).ok();
    home.owner(&["action", "edit", "api", "--confirm", "* /asks/**", "--limit", "1/1h"]).ok();
    let path = format!("/asks/{SMUGGLED}?{SMUGGLED}");
    let asks = json!({"path": path, "body": format!("{SMUGGLED} <!channel> {SECRET}")});

    let mut night = Agent::on_pipes(home.sp(&["mcp", "--profile", "night"])).initialized();
    for _ in 0..5 {
        night.http(asks.clone()).refused("not_allowed");
    }
    let mut agent = home.agent();
    for _ in 0..12 {
        agent.begin("http_request", asks.clone());
    }
    agent.begin(
        "request_credential",
        json!({"name": SMUGGLED, "url": "https://smuggled.test", "reason": SMUGGLED}),
    );
    until("all cards wait", || home.status()["cards"] == 13);
    agent.post("/first").ok();
    for _ in 0..20 {
        agent.post(&format!("/{SMUGGLED}")).refused("limit_reached");
    }

    let of = |event: &str| -> Vec<Value> {
        let whole = hook.requests().into_iter().filter(|it| it.complete);
        whole.map(|it| it.json()).filter(|it| it["event"] == event).collect()
    };
    let counted = || of("card").iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>();
    until("all is told", || counted() == 13 && !of("limit_reached").is_empty());
    agent.post("/again").refused("limit_reached");
    home.configure("notify-format", "slack");
    test_notice(&home).ok();
    let (limits, unattended) = (of("limit_reached"), of("unattended"));
    assert!(limits.len() == 1 && unattended.len() == 1 && of("card").len() <= 3);
    assert_eq!((&limits[0]["action"], &limits[0]["limit"]), (&json!("api"), &json!("1/1h")));
    assert!(limits[0]["frees"].is_string() && unattended[0]["profile"] == "night");
    let slack = hook.requests().pop().unwrap().json();
    assert!(slack["text"].as_str().unwrap().contains("test notice") && slack["mrkdwn"] == false);
    for request in hook.requests() {
        let all = format!("{:?}{}", request.headers, request.text());
        assert!(![SMUGGLED, SECRET, "channel", "://"].iter().any(|it| all.contains(it)), "{all}");
        assert_eq!((&*request.method, request.target), ("POST", format!("/{TOPIC}")));
    }
}

#[test]
fn a_bad_server_delays_nothing_and_its_failure_is_told_without_the_url() {
    let (receiver, latch) = (Receiver::http(), Latch::new());
    let (elsewhere, held) = (format!("{}/moved", receiver.url()), latch.clone());
    let hook = Receiver::http().answering(move |request| match request.text().contains("card") {
        true => Reply::ok().after(&held),
        false => Reply::status(307).header("Location", &elsewhere),
    });
    let home = Home::asking(&receiver);
    home.configure("notify-url", &format!("{}/{TOPIC}", hook.url()));
    let failed = test_notice(&home).exits(1).says("redirect").text();
    let doctor = home.sp(&["doctor"]).exits(1).says("latest notice").text();
    let log = fs::read_to_string(home.dir().join("daemon.log")).unwrap();
    assert!(log.contains("a notice failed") && log.contains("307"), "{log}");

    let mut agent = home.agent();
    let call = agent.begin_post("/call");
    nth(&hook, 1);
    home.approve(&home.card("session"));
    agent.answer(call).ok();
    home.lock();
    latch.release();
    test_notice(&home).exits(1).says("locked");
    assert_eq!((hook.requests().len(), receiver.paths()), (2, vec!["/call".to_owned()]));

    // The vault stays locked from here on, so nothing is sent to this host.
    let remote = format!("https://hooks.invalid/{TOPIC}");
    home.configure("notify-url", &remote);
    home.owner(&["config", "get", "notify-url"]).ok().says(&remote);
    home.owner(&["config", "set", "notify-url", "https://hooks.invalid/{secret:none}"])
        .output()
        .says("none");
    let export = home.owner(&["export"]).ok().says("notify-url is left out").stdout;
    home.owner(&["apply", "--check", "-"]).stdin(&export).ok();
    let events = json!(home.journal("events")).to_string();
    assert!(events.contains("set notify-url to https://hooks.invalid/…"), "{events}");
    for text in [failed, doctor, log, export, events] {
        assert!(!text.contains(TOPIC), "{text}");
    }
}

#[test]
fn a_notice_leaves_as_a_call_does_and_a_lock_ends_it() {
    let (receiver, latch) = (Receiver::http(), Latch::new());
    let hook = Receiver::tls().stalling(&latch);
    let home = Home::open(&receiver);
    home.configure("notify-url", &format!("{}/{TOPIC}", hook.url()));
    let mut test = test_notice(&home).spawn();
    until("the notice connects", || hook.connections() == 1);
    home.agent().post("/meanwhile").ok();
    home.lock();
    test.wait().exits(1).says("locked");
    latch.release();
    home.unlock();
    test_notice(&home).exits(1).says("trust store");
    assert!(hook.requests().is_empty());

    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (through, url) = (proxy.local_addr().unwrap(), "https://inside.test/hook");
    let setup = format!(
        "version = 1\n[settings]\noutbound-proxy = 'http://{through}'\nnotify-url = '{url}'"
    );
    home.owner(&["apply", "-"]).stdin(setup).ok();
    let mut test = test_notice(&home).spawn();
    proxy.set_nonblocking(true).unwrap();
    let (asked, _) = eventually("the proxy is asked", || proxy.accept().ok());
    let line = BufReader::new(asked).lines().next().unwrap().unwrap();
    assert_eq!(line, "CONNECT inside.test:443 HTTP/1.1");
    test.wait().exits(1).says("outbound-proxy");
}

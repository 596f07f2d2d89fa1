//! Whom the proxy serves, and which requests get a credential.

use sealpoint_testkit::{Home, Receiver};

use super::{Shell, bearer};

#[test]
fn stranger_and_another_run_get_407() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let shell = Shell::start(&home, &[]);
    let other = Shell::start(&Home::empty(), &[]);
    let anonymous = format!("GET {} HTTP/1.1\r\n\r\n", receiver.url());
    let tunnel = format!("CONNECT 127.0.0.1:{} HTTP/1.1\r\n\r\n", receiver.port());
    for request in [anonymous, tunnel, other.head("GET", &receiver.url(), "")] {
        assert!(shell.connect().send(request).through("\r\n").starts_with("HTTP/1.1 407"));
    }
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn other_host_gets_no_credential_until_it_is_made_an_action() {
    let (receiver, other) = (Receiver::http(), Receiver::http());
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let curl = format!("curl -fsS {}", other.url());
    shell.ok(&curl);
    let request = other.only();
    assert_eq!(request.header("authorization").or(request.header("proxy-authorization")), None);
    home.add_action("added", &other, &["--secret", "token"]);
    shell.ok(&curl);
    assert_eq!(other.requests()[1].header("authorization"), Some(bearer().as_str()));
    assert_eq!(other.requests()[1].header("proxy-authorization"), None);
}

#[test]
fn other_host_keeps_its_own_certificate_and_earlier_roots_stay_trusted() {
    let (receiver, other) = (Receiver::http(), Receiver::tls());
    let home = Home::open(&receiver);
    let curl = || sealpoint_testkit::with_tools(home.sp(&["run", "curl", "-fsS", &other.url()]));
    curl().exits(60);
    curl().env("SSL_CERT_FILE", other.ca_file().unwrap()).ok();
    assert_eq!(other.only().header("authorization"), None);
}

#[test]
fn only_actions_refuses_other_hosts_but_for_those_named() {
    let (receiver, named, other) = (Receiver::http(), Receiver::http(), Receiver::http());
    let home = Home::open(&receiver);
    let pass = format!("127.0.0.1:{}", named.port());
    let mut shell = Shell::start(&home, &["--only-actions", "--pass-host", &pass]);
    shell.ok(&format!("curl -fsS {} && curl -fsS {}", receiver.url(), named.url()));
    shell.fails(&format!("curl -sS --fail-with-body {}", other.url()), "--pass-host");
    shell.fails(&format!("curl -sS --proxytunnel {}", other.url()), "403");
    assert_eq!(other.connections(), 0);
}

#[test]
fn request_outside_the_base_path_or_without_tls_gets_no_credential() {
    let (receiver, secure) = (Receiver::http(), Receiver::tls());
    let home = Home::open(&secure);
    let base = format!("{}/v1", receiver.url());
    home.owner(&["action", "add", "http", "v1", "--secret", "token", "--url", &base]).ok();
    let mut shell = Shell::start(&home, &["--only-actions"]);
    let plain = secure.url().replace("https", "http");
    for url in [format!("{}/v2", receiver.url()), format!("{base}/../v2"), plain] {
        shell.fails(&format!("curl -sS --path-as-is --fail-with-body {url}"), "not_allowed");
    }
    assert_eq!(receiver.connections() + secure.connections(), 0);
}

#[test]
fn run_needs_a_session_card_again_after_a_lock() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let curl = format!("curl -sS --fail-with-body {}", receiver.url());
    shell.begin(&curl);
    home.approve(&home.card("session"));
    shell.succeeded();
    shell.ok(&curl);
    home.lock();
    home.unlock();
    shell.begin(&curl);
    home.deny(&home.card("session"));
    shell.failed("session_denied");
    assert_eq!(receiver.requests().len(), 2);
}

#[test]
fn request_that_cannot_be_taken_is_told_why() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let shell = Shell::start(&home, &["--only-actions"]);
    let without_tls = receiver.url().replace("https:", "http:");
    let chunked = shell.head("POST", &without_tls, "Transfer-Encoding: chunked\r\n");
    for (request, cause) in [
        (shell.head("GET", "/path", ""), "names its whole URL"),
        (shell.head("GET", "http://localhost:0/", ""), "has a wrong port"),
        (shell.head("GET", "ftp://localhost/", ""), "must start with https://"),
        (shell.head("GET", &without_tls, ""), "not the scheme and port"),
        (chunked + "no size\r\n", "chunk size"),
    ] {
        let reply = shell.connect().send(request).rest();
        assert!(reply.contains(cause), "no {cause:?} in {reply}");
    }
    assert_eq!(receiver.connections(), 0);
}

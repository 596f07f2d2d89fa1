//! What a program that can reach loopback gets without the passphrase.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use sealpoint_testkit::{Home, PASSPHRASE, Receiver};
use serde_json::{Value, json};

use super::{Served, serve};

impl Served {
    fn host(&self) -> &str {
        self.url.strip_prefix("http://").unwrap()
    }

    fn exchange(&self, head: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(self.host()).unwrap();
        let length = body.len();
        let _ = write!(stream, "{head}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        let mut reply = String::new();
        let _ = stream.read_to_string(&mut reply);
        reply
    }

    fn head(&self, name: &str, token: &str) -> String {
        format!(
            "POST /api/{name} HTTP/1.1\r\nHost: {}\r\nOrigin: {}\r\nContent-Type: application/json\r\n\
             Authorization: Bearer {token}\r\n",
            self.host(),
            self.url
        )
    }

    fn post(&self, name: &str, token: &str, body: Value) -> (u16, Value) {
        let reply = self.exchange(&self.head(name, token), &body.to_string());
        (status(&reply), serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap())
    }
}

fn status(reply: &str) -> u16 {
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn nothing_is_shown_or_granted_without_a_sign_in_from_our_own_page() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let (console, mut agent) = (serve(&home), home.agent());
    agent.begin_post("/waits");
    let card = json!({"id": home.card("session")["id"]});
    for name in [
        "view",
        "card",
        "touch",
        "approve",
        "journal",
        "recording",
        "timeline",
        "test",
        "chain",
        "inventory",
        "change",
        "enrolment",
        "enrol",
    ] {
        assert_eq!(console.post(name, &"0".repeat(64), card.clone()).0, 401, "{name}");
    }

    let token = console.post("sign-in", "", json!({"passphrase": PASSPHRASE})).1["token"].take();
    let (token, host) = (token.as_str().unwrap(), console.host());
    let origin = format!("Origin: {}\r\n", console.url);
    for (ours, theirs, refusal) in [
        (&*format!("Host: {host}"), "Host: rebound.example", 421),
        (&origin, "Origin: http://localhost:1\r\n", 403),
        (&origin, "Origin: null\r\n", 403),
        (&origin, "", 403),
        ("application/json", "text/plain", 403),
        ("POST", "GET", 404),
    ] {
        let head = console.head("approve", token).replace(ours, theirs);
        assert_eq!(status(&console.exchange(&head, &card.to_string())), refusal, "{theirs}");
    }
    assert_eq!(home.cards().len(), 1);

    let page = console.exchange(&format!("GET / HTTP/1.1\r\nHost: {host}\r\n"), "");
    assert!(
        page.contains("default-src 'none'") && page.contains("frame-ancestors 'none'"),
        "{page}"
    );
    assert!(!page.contains("unsafe-") && !page.contains("set-cookie"), "{page}");

    home.lock();
    home.unlock();
    assert_eq!(console.post("journal", token, json!({"journal": "events"})).0, 401);
    assert!(receiver.paths().is_empty());
}

#[test]
fn console_starts_the_daemon_locked_is_one_per_home_and_ends_with_the_daemon() {
    let home = Home::initialized();
    let mut console = serve(&home);
    assert_eq!(home.state(), "locked");
    assert_eq!(home.sp(&["console", "--json"]).ok().json()["url"], console.url);
    home.stop();
    console.process.wait().exits(0);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    home.sp(&["console", "--port", &port]).exits(1).says("--port");
    Home::empty().sp(&["console"]).exits(2).says("no vault");
}

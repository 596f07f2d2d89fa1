//! A call that fails is never sent again, and says truthfully whether the target may have acted.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{AddressFamily, SocketType};
use sealpoint_testkit::{Home, Latch, Receiver, Reply, until};
use serde_json::json;

use super::{edit, open_with};

#[test]
fn a_target_that_reads_a_request_and_hangs_up_sees_it_once() {
    for receiver in [Receiver::http(), Receiver::tls()] {
        let receiver = receiver.answering(|request| {
            if request.target == "/warm" { Reply::ok() } else { Reply::hang_up() }
        });
        let home = Home::open(&receiver);
        let mut agent = home.agent();
        for method in ["POST", "GET"] {
            agent
                .http(json!({"method": method, "path": "/fresh"}))
                .failed("target_failed", "unknown");
            // A reused connection is where HTTP clients commonly send again.
            agent.post("/warm").ok();
            agent
                .http(json!({"method": method, "path": "/reused"}))
                .failed("target_failed", "unknown");
        }
        let row =
            home.row("activity", |row| row["target"] == "GET /reused" && !row["code"].is_null());
        assert_eq!(row["executed"], "unknown");
        home.stop();
        receiver.wait_until_idle();
        assert_eq!(receiver.paths(), ["/fresh", "/warm", "/reused"].repeat(2));
    }
}

#[test]
fn a_connection_that_the_target_closed_while_idle_is_given_no_call() {
    for receiver in [Receiver::http(), Receiver::tls()] {
        let receiver = receiver.answering(|_| Reply::ok().then_close());
        let home = Home::open(&receiver);
        let mut agent = home.agent();
        for _ in 0..20 {
            agent.post("/a").ok();
            receiver.wait_until_idle();
        }
        assert_eq!(receiver.paths().len(), 20);
    }
}

#[test]
fn an_idle_connection_is_closed_without_a_further_call() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/a").ok();
    receiver.wait_until_idle();
}

#[test]
fn a_refused_connection_says_that_nothing_ran() {
    // Bound and not listening, so the port is this test's own and refuses.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = SocketAddrV4::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    let home = open_with(&Receiver::http(), &["--url", &format!("http://{address}")]);
    let error = home.agent().post("/a").refused("target_unreachable");
    assert!(error["message"].as_str().unwrap().contains("Could not connect"), "{error}");
}

#[test]
fn an_untrusted_certificate_gets_no_request_and_the_error_names_the_trust_problem() {
    let (receiver, other) = (Receiver::tls(), Receiver::tls());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/trusted").ok();
    let own_ca = receiver.ca_file().unwrap().to_str().unwrap();
    let other_name = format!("https://other.localhost:{}", receiver.port());
    for (flags, cause) in [
        (&["--ca", other.ca_file().unwrap().to_str().unwrap()][..], "--ca"),
        (&["--remove-ca"], "--ca"),
        (&["--ca", own_ca, "--url", &other_name], "not valid for name"),
    ] {
        edit(&home, flags);
        let answer = agent.post("/untrusted");
        answer.refused("target_unreachable");
        assert!(answer.text().contains("TLS") && answer.text().contains(cause), "{}", answer.0);
    }
    assert_eq!(receiver.paths(), ["/trusted"]);
}

#[test]
fn a_timeout_in_the_handshake_did_not_run_and_sends_nothing_later() {
    let latch = Latch::new();
    let receiver = Receiver::tls().stalling(&latch);
    let home = open_with(&receiver, &["--timeout", "1s"]);
    let error = home.agent().post("/a").refused("timeout");
    assert!(error["message"].as_str().unwrap().contains("TLS handshake"), "{error}");
    latch.release();
    receiver.wait_until_idle();
    assert!(receiver.paths().is_empty());
}

#[test]
fn a_timeout_after_sending_is_unknown_and_the_rest_of_the_body_never_arrives() {
    let latch = Latch::new();
    let receiver = Receiver::http().stalling(&latch);
    let home = open_with(&receiver, &["--timeout", "1s"]);
    // More than the target's kernel takes unread, and less than the sender's does.
    let call = json!({"path": "/a", "body": "x".repeat(1 << 20)});
    home.agent().http(call).failed("timeout", "unknown");
    latch.release();
    receiver.wait_until_idle();
    assert!(receiver.requests().iter().all(|request| !request.complete));
}

#[test]
fn an_answer_that_breaks_off_or_stalls_was_executed() {
    let receiver = Receiver::http().answering(|request| {
        let half = Reply::raw("HTTP/1.1 201 Created\r\nContent-Length: 10\r\n\r\nhalf");
        if request.target == "/cut" { half.then_close() } else { half }
    });
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let error = agent.post("/cut").failed("target_failed", "yes");
    assert!(error["message"].as_str().unwrap().contains("201"), "{error}");
    edit(&home, &["--timeout", "2s"]);
    agent.post("/stalled").failed("timeout", "yes");
}

#[test]
fn an_answer_that_is_not_http_is_a_failure_and_the_daemon_goes_on() {
    let receiver = Receiver::http().answering(|request| match request.target.as_str() {
        "/noise" => Reply::raw(b"\x1b[2J\xff\x00 noise\r\n\r\n"),
        "/endless-head" => Reply::ok().header("X-Long", &"a".repeat(1 << 20)),
        _ => Reply::ok(),
    });
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/noise").failed("target_failed", "unknown");
    agent.post("/endless-head").failed("target_failed", "unknown");
    agent.post("/fine").ok();
}

#[test]
fn a_lock_ends_a_call_that_waits_for_its_answer() {
    let latch = Latch::new();
    let held = Reply::ok().after(&latch);
    let receiver = Receiver::tls().answering(move |_| held.clone());
    let home = open_with(&receiver, &["--timeout", "1h"]);
    let mut agent = home.agent();
    let id = agent.begin_post("/a");
    receiver.wait_for("/a");
    home.lock();
    agent.answer(id).failed("vault_locked", "unknown");
    latch.release();
}

#[test]
fn a_killed_daemon_leaves_no_half_sent_body_to_the_kernel() {
    let latch = Latch::new();
    let receiver = Receiver::http().stalling(&latch);
    let home = Home::open(&receiver);
    let (mut agent, daemon) = (home.agent(), home.daemon());
    let id = agent.begin("http_request", json!({"path": "/a", "body": "x".repeat(1 << 20)}));
    until("the call's connection", || receiver.connections() == 1);
    // Some time for the daemon to hand the body to the kernel.
    home.journal("activity");
    daemon.kill();
    agent.answer(id).failed("gateway_unavailable", "unknown");
    daemon.wait_for_exit();
    latch.release();
    receiver.wait_until_idle();
    assert!(receiver.requests().iter().all(|request| !request.complete));
}

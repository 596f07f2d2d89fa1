//! Connections across a lock: what ends, what lives on, and what is answered.

use sealpoint_testkit::{Home, Receiver};

use super::{Shell, Target, Wire};

#[track_caller]
fn assert_refused(wire: &mut Wire, code: &str) {
    let reply = wire.rest();
    assert!(reply.starts_with("HTTP/1.1 403"), "{reply}");
    for part in [code, "x-should-retry: false", "connection: close"] {
        assert!(reply.contains(part), "no {part} in {reply}");
    }
}

fn kept_alive(shell: &Shell, receiver: &Receiver) -> Wire {
    let mut wire = shell.connect();
    wire.send(shell.head("GET", &format!("{}/first", receiver.url()), "")).through("\r\n\r\nok");
    wire
}

#[test]
fn requests_in_a_kept_connection_and_in_the_backlog_are_answered_and_never_run() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let kept = kept_alive(&shell, &receiver);
    shell.proxy().freeze();
    home.lock();
    let mut wires: Vec<_> = (0..100).map(|_| shell.connect()).chain([kept]).collect();
    for wire in &mut wires {
        wire.send(shell.head("POST", &format!("{}/late", receiver.url()), ""));
    }
    home.unlock();
    shell.proxy().thaw();
    wires.iter_mut().for_each(|wire| assert_refused(wire, "vault_locked"));
    shell.ok(&format!("curl -fsS {}/fresh", receiver.url()));
    assert_eq!(receiver.paths(), ["/first", "/fresh"]);
}

#[test]
fn lock_closes_an_idle_connection_and_answers_one_with_half_a_request() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let shell = Shell::start(&home, &[]);
    let (mut idle, mut begun) = (kept_alive(&shell, &receiver), kept_alive(&shell, &receiver));
    let request = shell.head("POST", &format!("{}/late", receiver.url()), "");
    let (front, back) = request.split_at(10);
    begun.send(front);
    home.lock();
    assert_eq!(idle.rest(), "");
    home.unlock();
    assert_refused(begun.send(back), "vault_locked");
    assert_eq!(receiver.paths(), ["/first", "/first"]);
}

#[test]
fn lock_ends_a_stream_and_not_a_tunnel_to_another_host() {
    let (target, other) = (Target::new(), Target::new());
    let home = target.home();
    let mut shell = Shell::start(&home, &[]);
    let mut tunnel = shell.connect();
    tunnel.send(shell.head("CONNECT", &other.place(), "")).through("\r\n\r\n");
    let mut far = other.accept();
    shell.begin(&format!("curl -sSN {}/events", target.url()));
    let mut server = target.accept();
    server.through("\r\n\r\n");
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").chunk("data: one\n\n");
    shell.expect("data: one");

    home.lock();
    assert_eq!(server.rest(), "");
    shell.failed("curl: (18)");
    tunnel.send("up");
    far.send("down").through("up");
    tunnel.through("down");
}

#[test]
fn large_upload_while_locked_gets_its_refusal() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let shell = Shell::start(&home, &[]);
    home.lock();
    let mut wire = shell.connect();
    wire.send(shell.head("PUT", &receiver.url(), "Content-Length: 20000000\r\n"));
    assert_refused(wire.send(vec![b'x'; 20_000_000]), "vault_locked");
}

#[test]
fn run_outlives_its_daemon() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let curl = format!("curl -sS --fail-with-body {}", receiver.url());
    home.daemon().kill();
    shell.fails(&curl, "gateway_unavailable");
    home.unlock();
    shell.ok(&curl);
    receiver.only();
}

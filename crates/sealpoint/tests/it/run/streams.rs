//! Bodies that flow while a call runs, their redaction, and what a card says of them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sealpoint_testkit::{Home, Receiver, Reply, SECRET};

use super::{Shell, Target, bearer};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

/// Each event must arrive before the next is sent, and the secret is cut in two.
fn events_flow_and_are_redacted(headers: &str, mut encode: impl FnMut(&str, bool) -> Vec<u8>) {
    let target = Target::new();
    let home = target.home();
    let mut shell = Shell::start(&home, &[]);
    shell.begin(&format!("curl -sSN --compressed {}/events", target.url()));
    let mut server = target.accept();
    assert!(server.through("\r\n\r\n").contains(&bearer()));
    server.send(format!("{CHUNKED}X-Echo: {SECRET}\r\n{headers}\r\n"));
    server.chunk(encode("data: one\n\n", false));
    shell.expect("data: one\n\n");
    let (front, back) = SECRET.split_at(SECRET.len() / 2);
    server.chunk(encode(&format!("data: two {front}"), false));
    shell.expect("data: two ");
    server.chunk(encode(&format!("{back}\n\n"), true)).chunk("");
    let stars = "*".repeat(SECRET.len() - "[REDACTED]".len());
    assert_eq!(shell.succeeded(), format!("data: one\n\ndata: two [REDACTED]{stars}\n\n"));
}

#[test]
fn events_arrive_one_by_one_and_an_echo_across_chunks_is_redacted() {
    events_flow_and_are_redacted("", |text, _| text.into());
}

#[test]
fn so_they_do_under_gzip() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    events_flow_and_are_redacted("Content-Encoding: gzip\r\n", |text, last| {
        encoder.write_all(text.as_bytes()).unwrap();
        if last { encoder.try_finish() } else { encoder.flush() }.unwrap();
        std::mem::take(encoder.get_mut())
    });
}

#[test]
fn echo_in_a_header_is_redacted() {
    let receiver = Receiver::http().answering(|_| Reply::ok().header("X-Echo", SECRET));
    let home = Home::open(&receiver);
    let said = Shell::start(&home, &[]).ok(&format!("curl -si {}", receiver.url()));
    assert!(said.contains("X-Echo: [REDACTED]"), "{said}");
}

#[test]
fn reply_that_breaks_off_at_once_still_shows_its_head() {
    // Without a head, curl would send the request again on a connection that it had used before.
    let cut = Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nstart").then_close();
    let receiver = Receiver::http().answering(move |_| cut.clone());
    let home = Home::open(&receiver);
    let shell = Shell::start(&home, &[]);
    for _ in 0..30 {
        let reply = shell.connect().send(shell.head("POST", &receiver.url(), "")).rest();
        assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("start"), "{reply:?}");
    }
}

#[test]
fn upload_that_trickles_is_passed_on_and_one_that_breaks_off_never_looks_whole() {
    let target = Target::new();
    let home = target.home();
    let shell = Shell::start(&home, &[]);
    let mut tool = shell.connect();
    tool.send(shell.head("PUT", &target.url(), "Transfer-Encoding: chunked\r\n"));
    let (server, _) = sealpoint_testkit::eventually("the upload to begin", || {
        tool.chunk("drip");
        target.0.accept().ok()
    });
    let mut server = super::Wire::new(server);
    assert!(server.through("drip").contains(&bearer()));
    tool.chunk("later");
    server.through("later");
    drop(tool);
    assert!(!server.rest().contains("0\r\n\r\n"));
}

#[test]
fn websocket_carries_the_credential_is_redacted_and_ends_at_the_lock() {
    let target = Target::new();
    let home = target.home();
    let shell = Shell::start(&home, &[]);
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let mut tool = shell.connect();
    let offer = format!("{upgrade}Sec-WebSocket-Extensions: permessage-deflate\r\n");
    tool.send(shell.head("GET", &target.url(), &offer));
    let mut server = target.accept();
    let head = server.through("\r\n\r\n");
    assert!(head.contains(&bearer()) && head.contains("websocket") && !head.contains("deflate"));
    server.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n"));
    assert!(tool.through("\r\n\r\n").contains("Upgrade: websocket"));

    tool.send(b"\x81\x82\0\0\0\0hi");
    server.through("hi");
    // This length puts a zero byte in the frame's head, and the text is still searched as text.
    let message = format!("{:<199}!", SECRET.replace('-', "%2D"));
    server.send([b"\x81\x7e\0\xc8", message.as_bytes()].concat());
    let seen = tool.through("!");
    assert!(seen.contains("[REDACTED]") && !seen.contains("4f9c"), "{seen}");
    home.lock();
    assert_eq!((server.rest(), tool.rest()), (String::new(), String::new()));
}

#[test]
fn card_shows_a_body_whole_or_says_what_it_leaves_out() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["action", "edit", "api", "--confirm", "PUT /**"]).ok();
    let mut shell = Shell::start(&home, &[]);
    let put = format!("curl -sS --fail-with-body {}/file -T", receiver.url());

    shell.begin(&format!("echo amount=12 >small; {put} small"));
    let card = home.card("call");
    let shown = card["call"].to_string();
    assert!(shown.contains("amount=12") && !shown.contains("NOT SHOWN"), "{shown}");
    home.deny(&card);
    shell.failed("call_denied");

    shell.begin(&format!("head -c 3000000 /dev/urandom >large; {put} large"));
    let card = home.card("call");
    let left_out = "NOT SHOWN: the rest of the body, which has 3000000 bytes in all";
    assert!(card["call"].to_string().contains(left_out));
    assert!(card["call"].to_string().contains("start of the body, 262 kB of binary data"));
    assert_eq!(receiver.connections(), 0);
    home.approve(&card);
    shell.succeeded();
    assert!(receiver.only().body == std::fs::read(shell.folder.join("large")).unwrap());
}

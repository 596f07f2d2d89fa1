//! What comes back: statuses, redirects, compression, echoed secrets and long bodies.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use sealpoint_testkit::{Answer, Home, Receiver, Reply, SECRET};
use serde_json::json;

const MIB: usize = 1 << 20;

/// `echo()` as Node's zlib and the zstd program compress it.
const ECHO_BROTLI: &str = "G2gA+EXnliqhsKGyqS1ywOwGtclXJUM6YNETX587q1nf9ZHbMOOoyyIA";
const ECHO_ZSTD: &str =
    "KLUv/QRYXQEANAJiYWQgdG9rZW4gc3AtdGVzdC00ZjljMWU3YWIyZDg0YzAzIAEAG4OqJyYLgjg=";
/// 256 MiB of zeros.
const BOMB_BROTLI: &str = "z///fwAkAOKxQHLv//n//w+ABEAcFoDu/T////8BkACIwwLQvf/n//8/ABIAcVgAuvf//P//B0A\
    CIA4LQPf+n////wBIAMRhAeje//P//x8ACYA4LADd+3/+//8DIAEQhwWge//P//9/ACQA4rAAdO//+f//D4AEQBwWgO79P///\
    /wGQAIjDAtC9/+f//z8AEgBxWAC69//8//8HQAIgDgtA9/6f////AEgAxGEB6N7/8///HwAJgDgsAN37//z//wcgARCHBaB7/w8=";
/// A frame of 1 MiB of zeros.
const ZEROS_ZSTD: &str = "KLUv/QRYVAAAEAAAAQD7/znAAgIAEAACABAAAgAQAAIAEAACABAAAgAQAAMAEADxPhbh";

fn echo() -> String {
    format!("bad token {SECRET} ").repeat(3)
}

fn sample(base64: &str) -> Vec<u8> {
    STANDARD.decode(base64).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn encoded(coding: &str, body: Vec<u8>) -> Reply {
    Reply::status(401).header("Content-Encoding", coding).body(body)
}

fn chunked(head: &str, body: &[u8]) -> Reply {
    let mut raw = format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n").into_bytes();
    for chunk in body.chunks(body.len() / 7 + 1).chain([&[][..]]) {
        raw.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    Reply::raw(raw)
}

/// A TLS target that gives the reply whose index is the request's path.
fn serving(replies: Vec<Reply>) -> Receiver {
    Receiver::tls().answering(move |request| {
        replies[request.target.trim_start_matches('/').parse::<usize>().unwrap()].clone()
    })
}

/// What an agent is told of each reply.
fn answers(replies: Vec<Reply>) -> Vec<Answer> {
    let count = replies.len();
    let receiver = serving(replies);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    (0..count).map(|index| agent.http(json!({"path": format!("/{index}")}))).collect()
}

#[test]
fn a_redirect_is_returned_and_the_credential_does_not_follow() {
    let elsewhere = Receiver::http();
    let redirect = |status| Reply::status(status).header("Location", &elsewhere.url());
    for answer in answers(vec![redirect(302), redirect(307)]) {
        assert_eq!(answer.ok()["headers"]["location"], elsewhere.url());
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn an_error_status_is_a_result_and_is_never_retried() {
    let statuses = [401, 408, 429, 503];
    let receiver = serving(statuses.map(|s| Reply::status(s).header("Retry-After", "0")).into());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for (index, status) in statuses.into_iter().enumerate() {
        assert_eq!(agent.http(json!({"path": format!("/{index}")})).ok()["status"], status);
    }
    assert_eq!(receiver.paths(), ["/0", "/1", "/2", "/3"]);
}

#[test]
fn an_echoed_credential_is_redacted_from_headers_and_body() {
    let receiver = Receiver::http().answering(|request| {
        let sent = request.header("authorization").unwrap();
        let percent: String = SECRET.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let binary = if request.target == "/binary" { "\0" } else { "" };
        let body = format!("{sent}|{}|{percent}|{binary}", STANDARD.encode(SECRET));
        Reply::status(200).header("X-Echo", sent).header(SECRET, "as a name").body(body)
    });
    let home = super::open_with(&receiver, &["--auth", "basic:ada"]);
    let mut agent = home.agent();
    let clean = "Basic [REDACTED]|[REDACTED]|[REDACTED]|";

    let answer = agent.post("/text");
    assert_eq!(answer.ok()["body"], clean);
    assert_eq!(answer.ok()["headers"]["x-echo"], "Basic [REDACTED]");
    assert!(!answer.0.to_string().contains(SECRET));
    assert_eq!(agent.post("/binary").ok()["body_base64"], STANDARD.encode(format!("{clean}\0")));
}

#[test]
fn a_compressed_echo_is_readable_and_redacted() {
    let echo = echo().into_bytes();
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::best());
    let mut bare = DeflateEncoder::new(Vec::new(), Compression::best());
    zlib.write_all(&echo).and(bare.write_all(&echo)).unwrap();
    for answer in answers(vec![
        encoded("GZIP", gzip(&echo)),
        encoded("gzip", [gzip(&echo[..20]), gzip(&echo[20..])].concat()),
        encoded("deflate", zlib.finish().unwrap()),
        encoded("deflate", bare.finish().unwrap()),
        encoded("br", sample(ECHO_BROTLI)),
        encoded("zstd", sample(ECHO_ZSTD)),
        encoded("zstd, gzip", gzip(&sample(ECHO_ZSTD))),
        chunked("Transfer-Encoding: gzip, chunked", &gzip(&echo)),
        chunked("Transfer-Encoding: chunked", &echo),
    ]) {
        assert_eq!(answer.ok()["body"], "bad token [REDACTED] ".repeat(3));
        assert!(answer.ok()["headers"]["content-encoding"].is_null());
    }
}

#[test]
fn a_body_that_cannot_be_searched_is_withheld() {
    let cut = |mut bytes: Vec<u8>| bytes.drain(..bytes.len() - 6).collect();
    for answer in answers(vec![
        encoded("compress", echo().into()),
        encoded("gzip", echo().into()),
        encoded("gzip", cut(gzip(echo().as_bytes()))),
        encoded("br", cut(sample(ECHO_BROTLI))),
        encoded("zstd", cut(sample(ECHO_ZSTD))),
        encoded("gzip, gzip, gzip, gzip", (0..4).fold(vec![0], |body, _| gzip(&body))),
    ]) {
        answer.failed("target_failed", "yes");
        assert!(answer.text().contains("HTTP 401") && answer.text().contains("withheld"));
    }
}

#[test]
fn a_reply_past_the_limit_is_refused_in_bounded_memory_also_once_decompressed() {
    let over = vec![b'a'; 8 * MIB + 1];
    let receiver = serving(vec![
        Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"),
        chunked("Transfer-Encoding: chunked", &over),
        encoded("gzip", gzip(&over[..MIB]).repeat(256)),
        encoded("br", sample(BOMB_BROTLI)),
        encoded("zstd", sample(ZEROS_ZSTD).repeat(256)),
        Reply::status(200).body(&over[1..]),
    ]);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for index in 0..5 {
        agent.post(&format!("/{index}")).failed("too_large", "yes");
    }
    assert_eq!(agent.post("/5").ok()["total_bytes"], 8 * MIB);
    assert!(home.daemon().peak_memory() < 200 * MIB);
}

#[test]
fn a_long_result_is_read_in_pages_without_a_second_request() {
    // Wherever a page ends, it ends in or near a secret.
    let body = format!("é{SECRET}").repeat(10_000);
    let receiver = serving(vec![Reply::text(&body)]);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let first = agent.post("/0");
    let (mut page, mut whole) = (first.ok(), String::new());
    assert!(page["truncated"] == true && first.text().contains(first.call_id()));
    loop {
        whole += page["body"].as_str().unwrap();
        if page["truncated"] == false {
            break;
        }
        let next = json!({"call_id": first.call_id(), "offset": page["next_offset"]});
        page = agent.call("read_result", next).ok();
    }
    assert_eq!(whole, "é[REDACTED]".repeat(10_000));
    receiver.only();
}

#[test]
fn more_large_replies_than_are_read_at_once_all_arrive() {
    let receiver = serving(vec![Reply::status(200).body(vec![b'a'; 100_000])]);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let calls: Vec<_> = (0..40).map(|_| agent.begin_post("/0")).collect();
    for id in calls {
        assert_eq!(agent.answer(id).ok()["total_bytes"], 100_000);
    }
}

#[test]
fn unusual_but_valid_replies_are_results() {
    let hints = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    let headless = "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\nContent-Encoding: br\r\n\r\n";
    let receiver = serving(vec![
        Reply::raw("HTTP/1.0 200 OK\r\n\r\nok").then_close(),
        Reply::raw(hints),
        Reply::raw(headless),
    ]);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    assert_eq!(agent.post("/0").ok()["body"], "ok");
    assert_eq!(agent.post("/1").ok()["body"], "ok");
    assert_eq!(agent.http(json!({"method": "HEAD", "path": "/2"})).ok()["body"], "");
}

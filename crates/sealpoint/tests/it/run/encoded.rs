//! Replies with a `Content-Encoding`: unchanged if they hold no secret, and never with one.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use flate2::{Compression, GzBuilder};
use sealpoint_testkit::{Home, Receiver, Reply, SECRET};

use super::{Shell, Target};

/// Each is `bad token SECRET ` three times.
const ECHO_BROTLI: &str = "G2gA+EXnliqhsKGyqS1ywOwGtclXJUM6YNETX587q1nf9ZHbMOOoyyIA";
const ECHO_ZSTD: &str =
    "KLUv/QRYXQEANAJiYWQgdG9rZW4gc3AtdGVzdC00ZjljMWU3YWIyZDg0YzAzIAEAG4OqJyYLgjg=";
/// `hello`, stored without compression.
const HELLO_BROTLI: &[u8] = b"\x0b\x02\x80hello\x03";
const HELLO_ZSTD: &[u8] = b"\x28\xb5\x2f\xfd\x20\x05\x29\0\0hello";

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// `text` under each label.
fn labelled(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::best());
    let mut bare = DeflateEncoder::new(Vec::new(), Compression::best());
    zlib.write_all(text.as_bytes()).and_then(|()| bare.write_all(text.as_bytes())).unwrap();
    let framed = |bytes: &[u8]| {
        let frame = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
        bytes.chunks(3).chain([b"".as_slice()]).flat_map(frame).collect::<Vec<_>>()
    };
    let (front, back) = text.split_at(text.len() / 2);
    vec![
        ("gzip", gzip(text)),
        ("gzip", [gzip(front), gzip(back)].concat()),
        ("gzip", text.into()),
        ("gzip, gzip", gzip(gzip(text))),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", bare.finish().unwrap()),
        ("aws-chunked", text.into()),
        ("aws-chunked", gzip(text)),
        ("aws-chunked", framed(text.as_bytes())),
        ("gzip,aws-chunked", gzip(text)),
        ("gzip,aws-chunked", framed(&gzip(text))),
    ]
}

#[test]
fn stored_bytes_arrive_unchanged_unless_they_hide_a_secret() {
    let mut clean = labelled("a stored object, with its label\n");
    clean.extend([("br", HELLO_BROTLI.into()), ("zstd", HELLO_ZSTD.into())]);
    let mut echoes = labelled(&format!("bad token {SECRET} again\n"));
    let sample = |base64| STANDARD.decode(base64).unwrap();
    echoes.extend([("br", sample(ECHO_BROTLI)), ("zstd", sample(ECHO_ZSTD))]);
    // Here the secret is only in the inner layer's file name.
    let padded = format!("{0}{SECRET}{0}", "a".repeat(200));
    let mut named = GzBuilder::new().filename(padded).write(Vec::new(), Compression::fast());
    named.write_all(b"bad token [REDACTED]").unwrap();
    echoes.push(("gzip, gzip", gzip(named.finish().unwrap())));
    let all = [clean.clone(), echoes.clone()].concat();
    let receiver = Receiver::http().answering(move |request| {
        let (label, body) = &all[request.target[1..].parse::<usize>().unwrap()];
        let reply = match request.header("range") {
            Some(range) => Reply::status(206).header("Content-Range", &range.replace('=', " ")),
            None => Reply::status(200),
        };
        reply.header("Content-Encoding", label).body(body.clone())
    });
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let curl = format!("curl -sS --fail-with-body {}", receiver.url());
    for (index, (label, body)) in clean.iter().enumerate() {
        let head = shell.ok(&format!("{curl}/{index} -D - -o got"));
        let wanted = format!("Content-Length: {}\r\nContent-Encoding: {label}\r\n", body.len());
        assert!(head.contains(&wanted), "{index}: {head}");
        assert_eq!(&std::fs::read(shell.folder.join("got")).unwrap(), body, "{index}");
    }
    for index in clean.len()..clean.len() + echoes.len() {
        let said = shell.ok(&format!("{curl}/{index}"));
        assert!(said.starts_with("bad token [REDACTED]"), "{index}: {said}");
    }
    shell.fails(&format!("{curl}/0 -r 5-"), "without Range");
    shell.fails(&format!("{curl}/{} -r 0-", clean.len()), "holds a secret");

    let mut agent = home.agent();
    assert_eq!(agent.post("/6").ok()["body"], "a stored object, with its label\n");
    for index in [6, 7, 8] {
        let answer = agent.post(&format!("/{}", clean.len() + index));
        assert_eq!(answer.ok()["body"], "bad token [REDACTED] again\n");
    }
}

#[test]
fn stored_gzip_streams_unchanged_and_ends_before_a_late_secret() {
    let target = Target::new();
    let home = target.home();
    let shell = Shell::start(&home, &[]);
    let (front, back) = SECRET.split_at(SECRET.len() / 2);
    for (second, third, is_clean) in [("two", "three", true), (front, back, false)] {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        let mut piece = |text: &str, last: bool| {
            encoder.write_all(text.as_bytes()).unwrap();
            if last { encoder.try_finish() } else { encoder.flush() }.unwrap();
            std::mem::take(encoder.get_mut())
        };
        let (first, second, third) =
            (piece("one ", false), piece(second, false), piece(third, true));
        let mut tool = shell.connect();
        // Under HTTP/1.0 the body comes without frames.
        tool.send(shell.head("GET", &target.url(), "").replace("HTTP/1.1", "HTTP/1.0"));
        let mut server = target.accept();
        server.through("\r\n\r\n");
        server.send("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\n");
        server.send("Transfer-Encoding: chunked\r\n\r\n").chunk(&first);
        assert!(tool.through("\r\n\r\n").contains("Content-Encoding: gzip"));
        tool.expect(&first);
        server.chunk(&second).chunk(&third).send("0\r\n\r\n");
        let mut rest = Vec::new();
        let _ = tool.0.read_to_end(&mut rest);
        assert_eq!(rest, if is_clean { [second, third].concat() } else { Vec::new() });
    }
}

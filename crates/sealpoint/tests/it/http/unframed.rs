//! Replies that state no length. The TLS receiver closes its connections without TLS's closing alert.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sealpoint_testkit::{Home, Receiver, Reply, SECRET};
use serde_json::json;

use super::curl;

const JSON: &str = "Content-Type: application/json; charset=utf-8\r\n";

fn serving(receiver: Receiver, headers: &str, body: impl AsRef<[u8]>) -> (Receiver, Home) {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}\r\n");
    let reply = Reply::raw([head.as_bytes(), body.as_ref()].concat()).then_close();
    let receiver = receiver.answering(move |_| reply.clone());
    let home = Home::open(&receiver);
    (receiver, home)
}

#[test]
fn a_cut_reply_comes_as_far_as_it_goes_and_never_passes_for_whole() {
    let body = format!(r#"{{"a": "}}", "b": "{}"#, SECRET.get(..16).unwrap());
    let came = r#"{"a": "}", "b": "[REDACTED]"#;
    for (receiver, headers) in [(Receiver::tls(), ""), (Receiver::http(), JSON)] {
        let (receiver, home) = serving(receiver, headers, &body);
        let answer = home.agent().post("/");
        let result = answer.ok();
        assert_eq!((&result["truncated"], &result["incomplete"]), (&json!(true), &json!(true)));
        assert_eq!((&result["status"], &result["body"]), (&json!(200), &json!(came)));
        assert!(result["next_offset"].is_null() && answer.text().contains("may be incomplete"));

        let fetched = curl(&home, &receiver, "/");
        assert_eq!(fetched.stdout.trim_end_matches('*'), came);
        assert!(fetched.stderr.contains("curl: ("), "{}", fetched.text());
    }
}

#[test]
fn the_last_page_of_a_cut_reply_says_so_too() {
    let (_receiver, home) = serving(Receiver::tls(), "", "line\n".repeat(10_000));
    let mut agent = home.agent();
    let first = agent.post("/");
    let next = json!({"call_id": first.call_id(), "offset": first.ok()["next_offset"]});
    let last = agent.call("read_result", next).ok();
    assert!(last["incomplete"] == true && last["next_offset"].is_null(), "{last}");
}

#[test]
fn a_reply_that_shows_its_own_end_is_whole() {
    let body = r#"{"a": ["\"{"]}"#;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(body.as_bytes()).unwrap();
    for (receiver, home) in [
        serving(Receiver::tls(), JSON, body),
        serving(Receiver::tls(), "Content-Encoding: gzip\r\n", gzip.finish().unwrap()),
        serving(Receiver::http(), "", body),
    ] {
        let result = home.agent().post("/").ok();
        assert_eq!((&result["truncated"], &result["body"]), (&json!(false), &json!(body)));
        let curl = home.sp(&["run", "--", "curl", "-sS", "--compressed", &receiver.url()]);
        assert_eq!(sealpoint_testkit::with_tools(curl).ok().stdout, body);
    }
}

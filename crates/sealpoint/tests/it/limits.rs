//! Bad and excessive input gets a clear error in bounded memory, and everything goes on.

mod causes;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use sealpoint_core::limits::{
    AGENT_CONNECTIONS, BATCH_MESSAGES, CALLS_PER_SESSION, CARDS_PER_SESSION, LINE_BYTES, MIB,
};
use sealpoint_testkit::{Agent, Answer, Home, Latch, Receiver, Reply, TIMEOUT, mcp, until};
use serde_json::{Value, json};

/// The JSON-RPC error for a line whose id could not be read.
#[track_caller]
fn error_without_id(agent: &mut Agent) -> Value {
    agent.message(|message| message["id"].is_null() && message["error"].is_object())["error"].take()
}

/// A call to `/bad` whose body is the given JSON text.
fn call_with_body(id: u64, body: &[u8]) -> Vec<u8> {
    let line = mcp::call(id, "http_request", json!({"path": "/bad", "body": "BODY"})).to_string();
    let (before, after) = line.split_once(r#""BODY""#).unwrap();
    [before.as_bytes(), body, after.as_bytes(), b"\n"].concat()
}

fn connect(home: &Home, socket: &str) -> UnixStream {
    let stream = UnixStream::connect(home.dir().join(socket)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

#[test]
fn malformed_lines_each_get_an_error_and_the_next_call_works() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let two_on_a_line = format!("{}{}\n", mcp::post(1, "/bad"), mcp::post(2, "/bad"));
    for (line, code) in [
        (&b"{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\n"[..], -32700),
        (b"Content-Length: 12\n", -32700),
        (b"\0\0\0\n", -32700),
        (b"\xff\xfe{}\n", -32700),
        (two_on_a_line.as_bytes(), -32700),
        (b"42\n", -32600),
        (b"null\n", -32600),
        (b"{}\n", -32600),
        (b"[]\n", -32600),
    ] {
        agent.write(line);
        assert_eq!(error_without_id(&mut agent)["code"], code, "{}", line.escape_ascii());
    }
    agent.write(call_with_body(3, b"\"\xc3\x28\""));
    assert!(agent.answer(3).refused("invalid_arguments").to_string().contains("UTF-8"));
    agent.post("/good").ok();
    assert!(agent.finish().is_empty());
    assert_eq!(receiver.paths(), ["/good"]);
}

#[test]
fn call_with_an_unusable_id_or_params_does_not_run() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for id in [json!(null), json!({"a": 1}), json!([1]), json!(true), json!("x".repeat(MIB))] {
        agent.send(&mcp::post(id, "/bad"));
    }
    for params in [json!(null), json!([]), json!({}), json!({"name": 7})] {
        let answer = Answer(agent.request("tools/call", params));
        assert!(answer.code().is_some() || answer.0["error"].is_object(), "{answer:?}");
    }
    agent.post("/good").ok();
    agent.finish();
    assert_eq!(receiver.paths(), ["/good"]);
}

#[test]
fn deep_nesting_is_refused_without_exhausting_a_stack() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for depth in [100, 1_000_000] {
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        agent.write(call_with_body(1, nested.as_bytes()));
        let answer = agent.answer(1);
        assert!(matches!(answer.code(), Some("invalid_arguments" | "too_large")), "{answer:?}");
    }
    agent.write("[".repeat(1_000_000) + "\n");
    error_without_id(&mut agent);
    agent.post("/good").ok();
    assert_eq!(receiver.paths(), ["/good"]);
}

#[test]
fn endless_line_is_refused_in_bounded_memory_and_no_part_of_it_runs() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.write(mcp::post(1, "/head").to_string());
    for _ in 0..10 {
        agent.write(vec![b' '; LINE_BYTES]);
    }
    agent.send(&mcp::post(2, "/tail"));
    let answer = agent.message(|_| true);
    assert!(answer.to_string().contains("16 MiB"), "{answer}");
    agent.post("/good").ok();
    assert!(agent.shim().peak_memory() < 6 * LINE_BYTES);
    assert!(agent.finish().is_empty());
    assert_eq!(receiver.paths(), ["/good"]);
}

#[test]
fn longest_line_runs_and_one_byte_more_does_not() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let room = LINE_BYTES + 1 - call_with_body(1, b"\"\"").len();
    let line = |length| call_with_body(1, format!("\"{}\"", "x".repeat(length)).as_bytes());
    agent.write(line(room));
    agent.answer(1).ok();
    agent.write(line(room + 1));
    agent.answer(1).refused("too_large");
    assert_eq!(receiver.only().body.len(), room);
}

#[test]
fn batch_past_the_limit_runs_none_of_its_calls() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.send(&(0..=BATCH_MESSAGES).map(|id| mcp::post(id, "/bad")).collect());
    assert_eq!(error_without_id(&mut agent)["code"], -32600);
    // The most messages that fit on a line.
    agent.write(format!("[{}0]\n", "0,".repeat(LINE_BYTES / 2 - 2)));
    assert_eq!(error_without_id(&mut agent)["code"], -32600);
    assert!(agent.shim().peak_memory() < 6 * LINE_BYTES);
    agent.post("/good").ok();
    assert_eq!(receiver.paths(), ["/good"]);
}

#[test]
fn call_past_the_sessions_limit_is_refused_rather_than_queued() {
    let latch = Latch::new();
    let (slow, quick) = (Reply::ok().after(&latch), Reply::ok());
    let receiver = Receiver::http()
        .answering(move |request| if request.target == "/slow" { &slow } else { &quick }.clone());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let calls: Vec<_> = (0..CALLS_PER_SESSION).map(|_| agent.begin_post("/slow")).collect();
    until("all to be in flight", || receiver.paths().len() == CALLS_PER_SESSION);
    agent.post("/one-too-many").refused("busy");
    home.agent().post("/another-session").ok();
    latch.release();
    for call in calls {
        agent.answer(call).ok();
    }
    agent.post("/room-again").ok();
    assert_eq!(receiver.paths()[CALLS_PER_SESSION..], ["/another-session", "/room-again"]);
}

#[test]
fn session_cannot_bury_the_owner_in_cards() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.add_action("guarded", &receiver, &["--confirm", "* /**"]);
    let mut agent = home.agent();
    let guarded = json!({"action": "guarded", "path": "/ask"});
    for _ in 0..CARDS_PER_SESSION {
        agent.begin("http_request", guarded.clone());
    }
    until("the cards", || home.cards().len() == CARDS_PER_SESSION);
    agent.http(guarded).refused("busy");
}

#[test]
fn agent_that_never_reads_its_answers_is_slowed_and_holds_up_nobody() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let ((input, mut writer), (_unread, output)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let shim = home.sp(&["mcp"]).spawn_on(input, output);
    // Each answer is far longer than its request, so all of them would take gigabytes.
    let requests = mcp::line(&mcp::request(1, "tools/list", json!({}))).repeat(1_000_000);
    let flood = std::thread::spawn(move || writer.write_all(&requests));
    home.agent().post("/other").ok();
    home.lock();
    home.unlock();
    home.agent().post("/other").ok();
    assert!(!flood.is_finished());
    assert!(shim.process().peak_memory() < 64 * MIB);
}

#[test]
fn noise_on_a_socket_ends_only_that_connection() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    for socket in ["agent/agent.sock", "owner.sock"] {
        for noise in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 64], &[0; 64]] {
            let mut stream = connect(&home, socket);
            stream.write_all(noise).unwrap();
            let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
        }
    }
    agent.post("/good").ok();
}

#[test]
fn too_many_connections_are_turned_away_while_sessions_and_the_lock_go_on() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, rustix::process::Rlimit { current: files.maximum, ..files })
        .unwrap();

    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let crowd: Vec<_> =
        (0..AGENT_CONNECTIONS).map(|_| connect(&home, "agent/agent.sock")).collect();
    for mut connection in &crowd {
        connection.read_exact(&mut [0]).expect("a welcome or a refusal");
    }
    let mut late = home.agent();
    late.post("/late").refused("busy");
    agent.post("/earlier-session").ok();
    home.lock();
    agent.post("/locked").refused("vault_locked");
    drop(crowd);
    home.unlock();
    until("room for the late shim", || late.post("/room-again").code().is_none());
    assert_eq!(receiver.paths(), ["/earlier-session", "/room-again"]);
}

#[test]
fn replies_held_in_unfinished_batches_are_bounded() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    for batch in 0..3 {
        let lists = (1..1000).map(|id| mcp::request(batch * 1000 + id, "tools/list", json!({})));
        agent.send(&lists.chain([mcp::post(batch * 1000, "/waits")]).collect());
    }
    let refusal = agent.reply(serde_json::Value::Null);
    assert!(refusal["error"]["message"].as_str().unwrap().contains("Earlier batches"), "{refusal}");
}

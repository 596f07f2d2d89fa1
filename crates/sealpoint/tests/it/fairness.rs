//! What one agent holds is bounded, and costs no other its call or its result.

use std::io::{BufRead, BufReader, Write};

use sealpoint_testkit::{Home, Latch, Receiver, Reply, mcp, until};
use serde_json::{Value, json};

use crate::upstream::busy::Busy;
use crate::upstream::{Counting, open_home};

const MIB: usize = 1 << 20;

/// Writes 80 calls and reads nothing until `stalled` holds. Then gives every result.
fn unread(
    home: &Home,
    tool: &str,
    arguments: impl Fn(u64) -> Value,
    stalled: impl Fn() -> bool,
) -> Vec<Value> {
    let ((input, mut calls), (answers, output)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let _shim = home.sp(&["mcp"]).spawn_on(input, output);
    let mut answers = BufReader::new(answers).lines();
    calls.write_all(&mcp::line(&mcp::initialize("hello", "2025-06-18"))).unwrap();
    answers.next().unwrap().unwrap();
    let all: Vec<u8> = (0..80).flat_map(|n| mcp::line(&mcp::call(n, tool, arguments(n)))).collect();
    calls.write_all(&all).unwrap();
    until("the calls to stall", stalled);
    let parse =
        |line: std::io::Result<String>| serde_json::from_str::<Value>(&line.unwrap()).unwrap();
    let results = answers.take(80).map(|line| parse(line)["result"].take());
    let results: Vec<_> = results.collect();
    let peak = home.daemon().peak_memory() / MIB;
    assert!(peak < 150, "the daemon took {peak} MiB");
    results
}

fn ended(home: &Home, tool: &str) -> usize {
    let rows = home.journal("activity");
    rows.iter().filter(|row| row["tool"] == tool && row["executed"] == "yes").count()
}

#[test]
fn client_that_reads_none_of_80_large_tool_results_leaves_the_daemon_small_and_loses_none() {
    let home = open_home();
    let _server = Busy::add(&home);
    let results = unread(
        &home,
        "busy__large",
        |n| json!({"n": n, "size": 4_000_000}),
        || {
            // Another agent is served meanwhile, by the same server.
            ended(&home, "busy__large") >= 32
                && home.agent().call("busy__large", json!({"n": 99, "size": 2})).text() == "xx"
        },
    );
    assert!(
        results
            .iter()
            .all(|result| result["content"][0]["text"].as_str().unwrap().len() == 4_000_000)
    );
}

#[test]
fn client_that_reads_none_of_80_large_replies_leaves_the_daemon_small() {
    let reply = Reply::text(&"x".repeat(4_000_000));
    let receiver = Receiver::http().answering(move |_| reply.clone());
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--timeout", "5m"]).ok();
    let results = unread(
        &home,
        "http_request",
        |_| json!({"path": "/"}),
        || ended(&home, "http_request") == 80,
    );
    assert!(results.iter().all(|result| result["structuredContent"]["total_bytes"] == 4_000_000));
}

#[test]
fn forty_long_replies_for_one_agent_leave_another_the_rest_of_its_result() {
    let receiver = Receiver::http().answering(|request| match request.method.as_str() {
        "POST" => Reply::text(&("x".repeat(100_000) + "the end")),
        _ => Reply::text(&"y".repeat(2 * MIB)),
    });
    let home = Home::open(&receiver);
    let (mut modest, mut greedy) = (home.agent(), home.agent());
    let order = modest.post("/orders").ok();
    for _ in 0..40 {
        greedy.http(json!({"path": "/long"})).ok();
    }
    let rest = modest.call("read_result", json!({"call_id": order["call_id"], "offset": 100_000}));
    assert_eq!(rest.ok()["body"], "the end");
}

#[test]
fn forty_replies_that_stall_for_one_agent_hold_up_no_reply_for_another() {
    let receiver = Receiver::http().answering(|request| match request.method.as_str() {
        "POST" => Reply::text(&"x".repeat(200_000)),
        _ => Reply::raw(format!(
            "HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n{}",
            "y".repeat(100_000)
        )),
    });
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--timeout", "5m"]).ok();
    let mut greedy = home.agent();
    for _ in 0..40 {
        greedy.begin("http_request", json!({"path": "/long"}));
    }
    until("the long replies", || receiver.paths().len() == 40);
    assert_eq!(home.agent().post("/orders").ok()["total_bytes"], 200_000);
}

#[test]
fn one_agents_slow_calls_leave_another_its_turn_at_the_same_server() {
    let home = open_home();
    let server = Busy::add(&home);
    let mut greedy = home.agent();
    for n in 0..64 {
        greedy.begin("busy__wait", json!({"n": n}));
    }
    until("the first 32 calls", || server.started().len() == 32);
    assert_eq!(home.agent().call("busy__large", json!({"n": 64, "size": 2})).text(), "xx");
}

#[test]
fn one_agents_slow_commands_leave_another_its_turn() {
    let (sshd, home) = crate::ssh::served(&[]);
    let mut greedy = home.agent();
    for _ in 0..40 {
        let command = "echo >>began; while [ -e config ]; do sleep 1; done";
        greedy.begin("ssh_exec", json!({"command": command}));
    }
    until("the first 32 commands", || sshd.read("began").len() == 32);
    assert_eq!(home.agent().call("ssh_exec", json!({"command": "echo hi"})).ok()["stdout"], "hi\n");
    assert_eq!(sshd.read("began").len(), 32);
}

#[test]
fn one_agents_uploads_leave_room_for_anothers() {
    let answer = Latch::new();
    let held = Reply::ok().after(&answer);
    let receiver = Receiver::http().answering(move |request| match request.target.as_str() {
        "/modest" => Reply::ok(),
        _ => held.clone(),
    });
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--timeout", "5m"]).ok();
    let mut greedy = home.agent();
    let upload = |path| json!({"path": path, "body": "x".repeat(4 * MIB - 1024)});
    let calls: Vec<_> = (0..17).map(|_| greedy.begin("http_request", upload("/greedy"))).collect();
    greedy.answer(calls[16]).refused("busy");
    home.agent().http(upload("/modest")).ok();
    answer.release();
}

#[test]
fn agents_take_turns_at_a_server_that_works_on_one_call_at_a_time() {
    let home = open_home();
    let server = Counting::add(&home, "up", &["--timeout", "5m"]);
    let (mut greedy, mut modest) = (home.agent(), home.agent());
    modest.call("up__work", json!({"n": 0})).ok();
    for n in 1..=32 {
        greedy.begin("up__work", json!({"n": n, "do": "dawdle"}));
    }
    until("the greedy agent's third call", || server.calls().len() > 3);
    modest.call("up__work", json!({"n": 99})).ok();
    assert!(server.calls().len() < 25, "{:?}", server.calls());
}

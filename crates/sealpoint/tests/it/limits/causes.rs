//! A front door's refusal names what is really wrong.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::Path;

use sealpoint_testkit::{Agent, Home, Receiver, mcp, with_tools};
use serde_json::{Value, json};

#[test]
fn flawed_message_is_told_its_own_flaw() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let long = json!({"name": "x".repeat(1025)}).to_string();
    for (params, cause) in [
        (long.as_str(), "`name` is longer than 1024 bytes"),
        (r#"{"name": 7}"#, "`name` is not a string"),
        (r#"{"name": "\ud800"}"#, "surrogate"),
        (r#"{}"#, "`name` is missing"),
        (r#"{"name": "list_actions", "arguments": {}, "arguments": {}}"#, "each field once"),
        (r#"["list_actions"]"#, "must be an object"),
    ] {
        agent.write(
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#) + "\n",
        );
        let error = agent.answer(1).refused("invalid_arguments");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    let reply = agent.request(&"x".repeat(1025), json!({}));
    assert!(reply["error"]["message"].as_str().unwrap().contains("`method` is longer"), "{reply}");
    agent.send(&mcp::post("x".repeat(1025), "/long-id"));
    assert!(agent.reply(Value::Null).to_string().contains("at most 1024 bytes"));
    assert_eq!(receiver.connections(), 0);
}

/// Both front doors, given `socket`, refuse a call and name `cause`.
#[track_caller]
fn assert_absence(home: &Home, socket: &Path, cause: &str) {
    let answer = Agent::on_pipes(home.sp(&["mcp", "--socket"]).arg(socket)).post("/");
    answer.refused("gateway_unavailable");
    assert!(answer.text().contains(cause), "{answer:?}");
    let run = with_tools(home.sp(&["run", "--only-actions", "--socket"]).arg(socket));
    let curl = run.args(&["--", "curl", "-sS", &Receiver::http().url()]);
    curl.ok().says("gateway_unavailable").says(cause);
}

#[test]
fn daemon_that_takes_no_call_is_not_always_said_to_be_stopped() {
    let home = Home::open(&Receiver::http());
    assert_absence(&home, &home.scratch("none.sock"), "is not running");
    assert_absence(&home, &home.passphrase_file().join("agent.sock"), "Not a directory");

    let newer = UnixListener::bind(home.scratch("newer.sock")).unwrap();
    std::thread::spawn(move || {
        let welcome = br#"{"welcome":{"protocol":9999}}"#;
        let frame = [&(welcome.len() as u32).to_be_bytes()[..], &[0; 4], welcome].concat();
        let welcomed = newer.incoming().flatten().map(|mut door| (door.write_all(&frame), door));
        welcomed.collect::<Vec<_>>()
    });
    assert_absence(&home, &home.scratch("newer.sock"), "another version");

    let daemon = home.daemon();
    daemon.freeze();
    assert_absence(&home, &home.dir().join("agent/agent.sock"), "does not answer");
    daemon.thaw();
}

//! What a command is given, and what comes back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Agent, Answer, SSH_PASSWORD, Sshd, until};
use serde_json::json;

use super::{LINGER, add, authorized, exec, exec_on, open_home, served};

const MIB: usize = 1 << 20;

/// `field` of every page of a result, joined.
fn whole(agent: &mut Agent, first: &Answer, field: &str) -> String {
    let (mut page, mut text) = (first.structured().clone(), String::new());
    loop {
        text += page[field].as_str().unwrap();
        if page["truncated"] == false {
            return text;
        }
        let next = json!({"call_id": first.call_id(), "offset": page["next_offset"]});
        page = agent.call("read_result", next).ok();
    }
}

#[test]
fn status_decides_and_both_streams_return() {
    let (_sshd, home) = served(&[]);
    let mut agent = home.agent();
    for (command, expected) in [
        ("echo out; echo err >&2", json!([0, null, "out\n", "err\n"])),
        ("exit 3", json!([3, null, "", ""])),
        ("cat", json!([0, null, "", ""])),
        ("echo last; kill -KILL $$", json!([null, "KILL", "last\n", ""])),
        ("kill -USR2 $$", json!([null, "USR2", "", ""])),
    ] {
        let answer = exec(&mut agent, command);
        let found =
            ["exit_code", "signal", "stdout", "stderr"].map(|field| answer.ok()[field].take());
        assert_eq!(json!(found), expected, "{command}");
        let row = home
            .row("activity", |row| row["call_id"] == answer.call_id() && row["executed"] == "yes");
        assert_eq!((&row["target"], &row["status"]), (&json!(command), &expected[0]));
    }
    let text = exec(&mut agent, "echo out; echo err >&2; exit 4").text();
    assert!(["exit_code: 4", "out\n", "err\n"].iter().all(|fact| text.contains(fact)), "{text}");
}

#[test]
fn input_and_binary_output_pass_unchanged() {
    let (_sshd, home) = served(&[]);
    let mut agent = home.agent();
    let echoed = agent.call("ssh_exec", json!({"command": "cat", "stdin": "é\n"})).ok();
    assert_eq!(echoed["stdout"], "é\n");
    // More than both windows together, so that input and output must flow at once.
    let bytes = STANDARD.encode((0..=255).cycle().take(4 * MIB).collect::<Vec<u8>>());
    let answer = agent.call("ssh_exec", json!({"command": "cat", "stdin_base64": bytes}));
    assert!(whole(&mut agent, &answer, "stdout_base64") == bytes);
    let unread = agent.call("ssh_exec", json!({"command": "exit 5", "stdin_base64": bytes}));
    assert_eq!(unread.ok()["exit_code"], 5);
    assert_eq!(exec(&mut agent, "echo next").ok()["stdout"], "next\n");
}

#[test]
fn long_output_is_read_on_without_running_again() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    let numbers: String = (1..=30_000).map(|n| format!("{n}\n")).collect();
    let both = exec(&mut agent, "echo once >> trace; seq 30000; seq 30000 >&2");
    assert!(both.ok()["stderr"].as_str().unwrap().starts_with("1\n2\n"));
    assert!(whole(&mut agent, &both, "stdout") == numbers);
    assert!(whole(&mut agent, &both, "stderr") == numbers);
    assert_eq!(sshd.read("trace"), "once\n");
    let errors = exec(&mut agent, "seq 30000 >&2");
    assert!(whole(&mut agent, &errors, "stderr") == numbers);
}

#[test]
fn timeout_returns_what_was_printed_and_signals_the_command() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    let command = format!("exec 2>&-; trap 'echo told > trace; exit' TERM; echo so far; {LINGER}");
    let answer = agent.call("ssh_exec", json!({"command": command, "timeout_s": 3}));
    answer.failed("timeout", "unknown");
    assert_eq!(answer.structured()["stdout"], "so far\n");
    assert!(answer.text().contains("may still be running"));
    until("the command to get its signal", || sshd.read("trace") == "told\n");
    home.row("activity", |row| row["code"] == "timeout" && row["recording_sha256"].is_string());

    home.owner(&["action", "edit", "box", "--timeout", "1s"]).ok();
    let answer = agent.call("ssh_exec", json!({"command": LINGER, "timeout_s": 3600}));
    assert_eq!(answer.code(), Some("timeout"));
}

#[test]
fn echoed_password_and_key_are_redacted_in_results_and_recordings() {
    let (sshd, home) = (Sshd::start(), open_home());
    let key = authorized(&sshd).private;
    add(&home, "password", &sshd).stdin(SSH_PASSWORD).ok();
    add(&home, "key", &sshd).stdin(&key).ok();
    let mut agent = home.agent();
    let key_line = key.lines().nth(4).unwrap();
    for (action, file, telling) in
        [("password", SSH_PASSWORD, SSH_PASSWORD), ("key", &key, key_line)]
    {
        std::fs::write(sshd.path("secret"), file).unwrap();
        // The pause splits the first echo across two packets.
        let command = "head -c 9 secret; sleep 0.1; tail -c +10 secret; cat secret >&2";
        let answer = exec_on(&mut agent, action, command);
        for stream in ["stdout", "stderr"] {
            assert!(answer.ok()[stream].as_str().unwrap().contains("[REDACTED]"), "{answer:?}");
        }
        home.row("activity", |row| row["call_id"] == answer.call_id() && row["executed"] == "yes");
        let shown = home.owner(&["journal", "show", answer.call_id()]).ok().says("[REDACTED]");
        assert!(!(shown.text() + &answer.0.to_string()).contains(telling));
    }
}

/// `FLOOD_MIB` sets the size.
#[test]
fn flood_of_output_is_counted_and_does_not_grow_the_daemon() {
    let flood = std::env::var("FLOOD_MIB").map_or(128, |size| size.parse().unwrap()) * MIB;
    let (_sshd, home) = served(&[]);
    let (daemon, mut agent) = (home.daemon(), home.agent());
    exec(&mut agent, "true").ok();
    let before = daemon.peak_memory();
    let result = exec(&mut agent, &format!("yes | head -c {flood}")).ok();
    assert_eq!(result["exit_code"], 0);
    assert_eq!(result["total_bytes"], 8 * MIB);
    assert_eq!(result["dropped_bytes"], flood - 8 * MIB);
    let after = daemon.peak_memory();
    println!("the daemon's peak went from {} to {} MiB", before / MIB, after / MIB);
    assert!(after < before + 48 * MIB);
}

#[test]
fn malformed_calls_are_refused_without_connecting() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    for arguments in [
        json!({}),
        json!({"command": " ", "stdin": "id"}),
        json!({"command": "echo \0"}),
        json!({"command": "true", "timeout_s": -1}),
        json!({"command": "true", "host": "elsewhere"}),
        json!({"command": "cat", "stdin": "a", "stdin_base64": "YQ=="}),
    ] {
        agent.call("ssh_exec", arguments).refused("invalid_arguments");
    }
    exec(&mut agent, &"x".repeat(70_000)).refused("too_large");
    assert_eq!(sshd.connections(), 0);
}

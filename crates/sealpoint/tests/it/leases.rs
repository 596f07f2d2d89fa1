//! Taking a right away ends every call that has not left, and costs none that has left its result.

use sealpoint_testkit::{Agent, Home, Latch, Receiver, Reply, mcp, until, with_tools};
use serde_json::json;

use crate::upstream::busy::Busy;
use crate::upstream::{Counting, open_home};

#[derive(Clone, Copy, Debug)]
enum Taking {
    Revoke,
    Cancel,
    EditAction,
    ReplaceSecret,
    RemoveSecret,
    AskForSessions,
}

use Taking::*;

const TAKINGS: [Taking; 6] =
    [Revoke, Cancel, EditAction, ReplaceSecret, RemoveSecret, AskForSessions];

fn revoke_all(home: &Home) {
    for session in home.sessions() {
        home.sp(&["session", "revoke", session["session_id"].as_str().unwrap()]).ok();
    }
}

fn await_recorded(home: &Home, target: &str, count: usize) {
    until("the calls' rows", || {
        home.journal("activity").iter().filter(|row| row["target"] == target).count() == count
    });
}

impl Taking {
    /// Takes away what `call` rests on, and expects it to end as not run.
    fn ends(self, home: &Home, (action, secret): (&str, &str), agent: &mut Agent, call: u64) {
        self.take(home, (action, secret), agent, call);
        let code = match self {
            Revoke => "session_denied",
            Cancel => "cancelled",
            _ => "not_allowed",
        };
        if !matches!(self, Cancel) {
            agent.answer(call).refused(code);
        }
        home.row("activity", |row| row["code"] == code && row["executed"] == "no");
    }

    fn take(self, home: &Home, (action, secret): (&str, &str), agent: &mut Agent, call: u64) {
        match self {
            Revoke => revoke_all(home),
            Cancel => agent
                .send(&mcp::notification("notifications/cancelled", json!({"requestId": call}))),
            EditAction => drop(home.owner(&["action", "edit", action, "--timeout", "79s"]).ok()),
            ReplaceSecret => home.set_secret(secret, "sp-test-another-7d1e90b3"),
            RemoveSecret => drop(home.owner(&["secret", "rm", secret]).ok()),
            AskForSessions => home.configure("session-approval", "ask"),
        }
    }
}

#[test]
fn call_in_its_tls_handshake_ends_with_whatever_it_rests_on() {
    for taking in TAKINGS {
        let handshake = Latch::new();
        let receiver = Receiver::tls().stalling(&handshake);
        let home = Home::open(&receiver);
        let mut agent = home.agent();
        let call = agent.begin_post("/late");
        until("the connection", || receiver.connections() == 1);
        taking.ends(&home, ("api", "token"), &mut agent, call);
        handshake.release();
        receiver.wait_until_idle();
        assert!(receiver.paths().is_empty(), "{taking:?}");
    }
}

#[test]
fn call_in_its_ssh_login_ends_with_whatever_it_rests_on() {
    for taking in [Revoke, Cancel, RemoveSecret] {
        let (sshd, home) = crate::ssh::served(&[]);
        let (reached, release) = sshd.hold(1);
        let mut agent = home.agent();
        let call = agent.begin("ssh_exec", json!({"command": "echo ran >ran"}));
        reached.wait();
        taking.ends(&home, ("box", "box"), &mut agent, call);
        release.release();
        sshd.await_disconnection();
        assert_eq!(sshd.read("ran"), "", "{taking:?}");
    }
}

#[test]
fn call_that_has_left_keeps_its_result() {
    for taking in [Revoke, EditAction, RemoveSecret] {
        let (answer, long) = (Latch::new(), "x".repeat(50_000));
        let reply = Reply::text(&long).after(&answer);
        let receiver = Receiver::tls().answering(move |_| reply.clone());
        let home = Home::open(&receiver);
        let mut agent = home.agent();
        let call = agent.begin_post("/sent");
        receiver.wait_for("/sent");
        taking.take(&home, ("api", "token"), &mut agent, call);
        answer.release();
        let result = agent.answer(call).ok();
        assert_eq!(result["total_bytes"], long.len());
        if !matches!(taking, Revoke) {
            agent.call("read_result", json!({"call_id": result["call_id"], "offset": 49_000})).ok();
        }
    }
}

#[test]
fn command_that_runs_keeps_its_output_through_a_revoke() {
    let (sshd, home) = crate::ssh::served(&[]);
    let mut agent = home.agent();
    let command = "echo >began; while [ -e config ] && [ ! -e go ]; do sleep 0.05; done; yes | head -c 3000000";
    let call = agent.begin("ssh_exec", json!({"command": command}));
    until("the command", || sshd.path("began").exists());
    revoke_all(&home);
    std::fs::write(sshd.path("go"), "").unwrap();
    assert_eq!(agent.answer(call).ok()["total_bytes"], 3_000_000);
}

#[test]
fn revoke_discards_what_the_kernel_had_yet_to_deliver() {
    let reading = Latch::new();
    let receiver = Receiver::http().stalling(&reading);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let call = agent.begin("http_request", json!({"path": "/upload", "body": "x".repeat(1 << 20)}));
    until("the connection", || receiver.connections() == 1);
    revoke_all(&home);
    assert_eq!(agent.answer(call).code(), Some("session_denied"));
    reading.release();
    receiver.wait_until_idle();
    assert!(receiver.requests().iter().all(|request| !request.complete));
}

#[test]
fn revoke_ends_an_upload_through_the_proxy() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (input, mut feed) = std::io::pipe().unwrap();
    let curl = home.sp(&["run", "--", "curl", "-fsS", "-H", "Expect:", "-T", "-"]);
    let curl = with_tools(curl.arg(format!("{}/upload", receiver.url())));
    let mut running = curl.spawn_on(input, std::process::Stdio::null());
    std::io::Write::write_all(&mut feed, b"the start").unwrap();
    until("the upload to begin", || receiver.paths() == ["/upload"]);
    revoke_all(&home);
    drop(feed);
    assert_ne!(running.wait().code, Some(0));
    receiver.wait_until_idle();
    assert!(!receiver.only().complete);
}

#[test]
fn none_of_64_calls_to_a_slow_server_starts_after_a_revoke() {
    let home = open_home();
    let server = Busy::add(&home);
    let mut agent = home.agent();
    let calls: Vec<_> = (0..64).map(|n| agent.begin("busy__wait", json!({"n": n}))).collect();
    until("the first 32 calls", || server.started().len() == 32);
    await_recorded(&home, "wait", 64);
    revoke_all(&home);
    server.release();
    let started = server.started();
    for (n, call) in (0..).zip(calls) {
        match started.contains(&n) {
            true => assert_eq!(agent.answer(call).ok()["result"], n),
            false => drop(agent.answer(call).refused("session_denied")),
        }
    }
    home.agent().call("busy__wait", json!({"n": 64})).ok();
    assert_eq!(server.started().len(), 33);
}

#[test]
fn calls_behind_a_server_that_takes_one_at_a_time_never_reach_it_after_a_revoke() {
    let home = open_home();
    let server = Counting::add(&home, "up", &["--timeout", "5m"]);
    let mut agent = home.agent();
    let pid = agent.call("up__work", json!({"n": 0})).ok()["pid"].clone();
    // They share one list of tools, and so all stand ready for the pipe.
    std::fs::write(server.0.join("go"), "").unwrap();
    let frozen = sealpoint_testkit::Process::find(pid.as_u64().unwrap() as u32).unwrap();
    frozen.freeze();
    let mut calls = vec![agent.begin("up__work", json!({"n": 1}))];
    await_recorded(&home, "work", 2);
    calls.extend((2..12).map(|n| agent.begin("up__work", json!({"n": n, "do": "block"}))));
    await_recorded(&home, "work", 12);
    std::fs::remove_file(server.0.join("go")).unwrap();
    frozen.thaw();
    until("a call that blocks", || server.calls().len() == 3);
    revoke_all(&home);
    std::fs::write(server.0.join("go"), "").unwrap();
    let started = server.calls();
    for (n, call) in (1..).zip(calls) {
        match started.contains(&n) {
            true => drop(agent.answer(call).ok()),
            false => drop(agent.answer(call).refused("session_denied")),
        }
    }
    assert_eq!(home.agent().call("up__work", json!({"n": 12})).ok()["pid"], pid);
    assert_eq!(server.calls().len(), 4);
}

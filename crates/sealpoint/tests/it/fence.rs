//! A call written while the vault is locked never runs, wherever it waits for the unlock.
//!
//! Every scenario ends alike: a fresh call works, and it is the only one that the receiver saw.

mod age;
mod pace;

use std::io::Write;

use sealpoint_testkit::{Agent, Answer, Home, Receiver, mcp, until};
use serde_json::json;

pub struct Scene {
    pub receiver: Receiver,
    pub home: Home,
}

impl Scene {
    pub fn open() -> Self {
        let receiver = Receiver::http();
        Self { home: Home::open(&receiver), receiver }
    }

    fn locked() -> Self {
        let scene = Self::open();
        scene.home.lock();
        scene
    }

    #[track_caller]
    pub fn only_a_fresh_call_arrives(&self, agent: &mut Agent) {
        assert_eq!(agent.post("/fresh").ok()["status"], 200);
        self.only_the_fresh_call_arrived();
    }

    /// With the daemon gone and its connections ended, nothing is left that could still arrive.
    #[track_caller]
    pub fn only_the_fresh_call_arrived(&self) {
        self.home.stop();
        self.receiver.wait_until_idle();
        assert_eq!(self.receiver.paths(), ["/fresh"]);
    }

    /// Waits for the journal to show that the call to `path` was refused for the lock.
    #[track_caller]
    fn journals_refusal(&self, path: &str) {
        let row = self.home.row("activity", |row| row["target"] == format!("POST {path}"));
        let verdict = json!([row["decision"], row["code"], row["executed"]]);
        assert_eq!(verdict, json!(["refused", "vault_locked", "no"]), "{row}");
    }
}

/// Writes a call behind so much blank input that a thawed shim hears of the unlock first.
fn begin_far_back(agent: &mut Agent) -> u64 {
    // A socket can't be enlarged this way, and holds somewhat more than the fallback.
    let room = rustix::pipe::fcntl_setpipe_size(agent.writer(), 512 * 1024).unwrap_or(160 * 1024);
    agent.write(" ".repeat(room - 20 * 1024) + "\n");
    agent.begin_post("/far-back")
}

/// For a call that may have met either a daemon or its absence.
#[track_caller]
fn assert_refused_either_way(answer: &Answer) {
    let unavailable = answer.code() == Some("gateway_unavailable");
    answer.refused(if unavailable { "gateway_unavailable" } else { "vault_locked" });
}

#[test]
fn call_written_while_locked_never_runs_though_its_agent_stays() {
    let scene = Scene::open();
    let mut agent = scene.home.agent();
    scene.home.lock();
    let answer = agent.post("/stale");
    answer.refused("vault_locked");
    assert!(answer.text().contains("Tell the user and stop"), "{}", answer.text());
    scene.home.unlock();
    scene.journals_refusal("/stale");
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn call_of_an_agent_that_exits_at_once_never_runs() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    agent.begin_post("/stale");
    let answers = agent.finish();
    assert_eq!(answers.len(), 1);
    Answer(answers[0].clone()).refused("vault_locked");
    scene.home.unlock();
    scene.journals_refusal("/stale");
    scene.only_a_fresh_call_arrives(&mut scene.home.agent());
}

#[test]
fn call_of_a_killed_agent_never_runs_though_its_shim_reads_it_after_the_unlock() {
    let scene = Scene::locked();
    let (agent, process) = Agent::with_own_process(scene.home.sp(&["mcp"]));
    let mut agent = agent.initialized();
    agent.post("/answered").refused("vault_locked");
    agent.shim().freeze();
    agent.begin_post("/stale");
    process.kill();
    agent.close_input();
    scene.home.unlock();
    agent.shim().thaw();
    agent.shim().wait_for_exit();
    scene.only_a_fresh_call_arrives(&mut scene.home.agent());
}

#[test]
fn restarted_shim_refuses_what_its_predecessor_left_in_the_pipe() {
    let scene = Scene::locked();
    let (read, write) = std::io::pipe().unwrap();
    let start = || {
        let (read, write) = (read.try_clone().unwrap(), write.try_clone().unwrap());
        Agent::on_input(scene.home.sp(&["mcp"]), read, Some(write.into()))
    };
    let mut first = start().initialized();
    first.post("/answered").refused("vault_locked");
    first.shim().kill();
    let stale = first.begin_post("/stale");
    scene.home.unlock();
    let mut second = start();
    second.answer(stale).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut second);
}

#[test]
fn calls_around_a_daemon_restart_never_run_and_the_shim_lives_on() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    agent.post("/while-locked").refused("vault_locked");
    scene.home.stop();
    agent.post("/while-stopped").refused("gateway_unavailable");
    assert_eq!(scene.home.state(), "stopped", "a shim never starts the daemon");
    scene.home.unlock();
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn call_in_the_socket_of_a_killed_daemon_is_not_carried_to_the_next() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    let daemon = scene.home.daemon();
    daemon.freeze();
    let stale = agent.begin_post("/stale");
    agent.ping();
    daemon.kill();
    assert_eq!(agent.answer(stale).code(), Some("gateway_unavailable"));
    scene.home.unlock();
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn shim_frozen_across_the_unlock_refuses_what_waited_for_it() {
    for start in [Agent::on_pipes, Agent::on_socket] {
        let scene = Scene::locked();
        let mut agent = start(scene.home.sp(&["mcp"])).initialized();
        agent.shim().freeze();
        let stale = agent.begin_post("/stale");
        let far_back = begin_far_back(&mut agent);
        scene.home.unlock();
        agent.shim().thaw();
        agent.answer(stale).refused("vault_locked");
        agent.answer(far_back).refused("vault_locked");
        scene.journals_refusal("/stale");
        scene.only_a_fresh_call_arrives(&mut agent);
    }
}

#[test]
fn shim_that_slept_through_both_lock_and_unlock_refuses_what_waited_for_it() {
    let scene = Scene::open();
    let mut agent = scene.home.agent();
    agent.shim().freeze();
    let before = agent.begin_post("/before-the-lock");
    scene.home.lock();
    let during = agent.begin_post("/during-the-lock");
    scene.home.unlock();
    agent.shim().thaw();
    agent.answer(before).refused("vault_locked");
    agent.answer(during).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn shim_frozen_across_a_daemon_restart_refuses_what_waited_for_it() {
    let scene = Scene::open();
    let mut agent = scene.home.agent();
    agent.shim().freeze();
    scene.home.stop();
    let stale = agent.begin_post("/stale");
    let far_back = begin_far_back(&mut agent);
    scene.home.unlock();
    agent.shim().thaw();
    assert_refused_either_way(&agent.answer(stale));
    assert_refused_either_way(&agent.answer(far_back));
    until("the shim to reconnect", || agent.call("list_actions", json!({})).code().is_none());
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn daemon_frozen_across_the_unlock_refuses_what_waited_for_it() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    let daemon = scene.home.daemon();
    daemon.freeze();
    // More than the socket holds, so that the daemon reads some only after it has unlocked.
    let body = "x".repeat(8 * 1024);
    let stale: Vec<_> = (0..200)
        .map(|_| agent.begin("http_request", json!({"path": "/stale", "body": body})))
        .collect();
    agent.ping();
    let mut unlock = scene.home.owner(&["unlock"]).spawn();
    until("sp unlock to connect", || {
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        // The listener and a connection in its backlog.
        sockets.matches(scene.home.dir().join("owner.sock").to_str().unwrap()).count() > 1
    });
    daemon.thaw();
    unlock.wait().exits(0);
    for id in stale {
        agent.answer(id).refused("vault_locked");
    }
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn line_begun_while_locked_and_ended_after_the_unlock_never_runs() {
    let scene = Scene::open();
    let mut agent = scene.home.agent();
    let line = mcp::line(&mcp::post(1, "/stale"));
    for cut in [1, line.len() / 2, line.len() - 1] {
        scene.home.lock();
        agent.write(&line[..cut]);
        scene.home.unlock();
        agent.write(&line[cut..]);
        agent.answer(1).refused("vault_locked");
    }
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn fresh_call_in_the_same_write_as_the_end_of_a_stale_one_runs() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    let lines = [mcp::post(1, "/stale"), mcp::post(2, "/fresh")].map(|call| mcp::line(&call));
    let lines = lines.concat();
    agent.write(&lines[..10]);
    scene.home.unlock();
    agent.write(&lines[10..]);
    agent.answer(1).refused("vault_locked");
    agent.answer(2).ok();
    scene.only_the_fresh_call_arrived();
}

#[test]
fn calls_of_a_writer_blocked_on_a_full_pipe_never_run() {
    const CALLS: u64 = 200;
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    agent.ping();
    agent.shim().freeze();
    let calls: Vec<u8> = (0..CALLS).flat_map(|id| mcp::line(&mcp::post(id, "/stale"))).collect();
    let mut pipe = agent.writer();
    let capacity = rustix::pipe::fcntl_setpipe_size(&pipe, 4096).unwrap() as u64;
    let writer = std::thread::spawn(move || pipe.write_all(&calls));
    until("the pipe to fill", || rustix::io::ioctl_fionread(agent.writer()) == Ok(capacity));
    scene.home.unlock();
    assert!(!writer.is_finished());
    agent.shim().thaw();
    for id in 0..CALLS {
        agent.answer(id).refused("vault_locked");
    }
    writer.join().unwrap().unwrap();
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn call_blocked_behind_a_single_short_one_never_runs() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    rustix::pipe::fcntl_setpipe_size(agent.writer(), 4096).unwrap();
    for id in [1, 3, 5, 7] {
        agent.ping();
        agent.shim().freeze();
        // Two of these don't fit the pipe's one page, and one is well under 4 KiB.
        let call = |id| mcp::line(&mcp::post(id, &format!("/stale/{}", "x".repeat(1100))));
        let padded =
            |id| [vec![b' '; 2200_usize.saturating_sub(call(id).len())], call(id)].concat();
        agent.write(padded(id));
        let (mut pipe, second) = (agent.writer(), padded(id + 1));
        let writer = std::thread::spawn(move || pipe.write_all(&second));
        scene.home.unlock();
        assert!(!writer.is_finished());
        agent.shim().thaw();
        agent.answer(id).refused("vault_locked");
        agent.answer(id + 1).refused("vault_locked");
        scene.home.lock();
    }
    scene.home.unlock();
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn pipe_filled_before_the_shim_started_runs_nothing() {
    let scene = Scene::locked();
    let (read, mut write) = std::io::pipe().unwrap();
    write.write_all(&mcp::line(&mcp::initialize(0, "2025-06-18"))).unwrap();
    write.write_all(&mcp::line(&mcp::post(1, "/stale"))).unwrap();
    scene.home.unlock();
    // A write after the unlock must not make the pipe look young.
    write.write_all(b"\n").unwrap();
    let mut agent = Agent::on_input(scene.home.sp(&["mcp"]), read, Some(write.into()));
    agent.answer(1).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn file_written_while_locked_runs_nothing_even_if_touched_since() {
    let scene = Scene::locked();
    let path = scene.home.scratch("calls.jsonl");
    let mut file = std::fs::File::create(&path).unwrap();
    file.write_all(&mcp::line(&mcp::post(1, "/stale"))).unwrap();
    scene.home.unlock();
    file.write_all(b"\n").unwrap();
    let input = std::fs::File::open(path).unwrap();
    Agent::on_input(scene.home.sp(&["mcp"]), input, None).answer(1).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut scene.home.agent());
}

#[test]
fn call_piped_into_a_new_shim_right_after_the_unlock_runs() {
    let scene = Scene::locked();
    scene.home.unlock();
    let (read, mut write) = std::io::pipe().unwrap();
    write.write_all(&mcp::line(&mcp::post(1, "/fresh"))).unwrap();
    drop(write);
    Agent::on_input(scene.home.sp(&["mcp"]), read, None).answer(1).ok();
    scene.only_the_fresh_call_arrived();
}

#[test]
fn batch_written_while_locked_never_runs() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    let batch = json!([mcp::post(1, "/stale-1"), mcp::post(2, "/stale-2")]);
    let expect_refusals = |agent: &mut Agent| {
        let answers = agent.message(|message| message.is_array());
        assert_eq!(answers.as_array().unwrap().len(), 2);
        Answer(answers[0].clone()).refused("vault_locked");
        Answer(answers[1].clone()).refused("vault_locked");
    };
    agent.send(&batch);
    expect_refusals(&mut agent);
    agent.shim().freeze();
    agent.send(&batch);
    scene.home.unlock();
    agent.shim().thaw();
    expect_refusals(&mut agent);
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn call_without_an_id_never_runs_locked_or_open_and_gets_no_reply() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    let without_id = |path: &str| {
        let params = json!({"name": "http_request", "arguments": {"path": path, "body": "x"}});
        mcp::notification("tools/call", params)
    };
    agent.send(&without_id("/locked"));
    scene.journals_refusal("/locked");
    scene.home.unlock();
    agent.send(&without_id("/open"));
    agent.send(&json!([without_id("/in-a-batch")]));
    for target in ["POST /open", "POST /in-a-batch"] {
        let row = scene.home.row("activity", |row| row["target"] == target);
        assert_eq!(row["decision"], "refused");
    }
    scene.only_a_fresh_call_arrives(&mut agent);
    assert!(agent.finish().is_empty());
}

#[test]
fn while_locked_the_answer_is_vault_locked_whatever_else_is_wrong() {
    let scene = Scene::locked();
    let mut agent = scene.home.agent();
    for (tool, arguments) in [
        ("http_request", json!({"action": "no-such-action", "path": "/"})),
        ("http_request", json!({"path": "/../up", "method": "NOT A METHOD"})),
        ("http_request", json!("not an object")),
        ("no_such_tool", json!({})),
        ("list_actions", json!({})),
        ("read_result", json!({"call_id": "none", "offset": -1})),
    ] {
        agent.call(tool, arguments).refused("vault_locked");
    }
    assert_eq!(scene.receiver.connections(), 0);
}

#[test]
fn call_right_after_unlock_returns_is_never_refused_as_stale() {
    let scene = Scene::open();
    let starts = [Agent::on_pipes, Agent::on_pipes, Agent::on_socket];
    let mut agents = starts.map(|start| start(scene.home.sp(&["mcp"])).initialized());
    let mut expected = Vec::new();
    for round in 0..12 {
        match round % 3 {
            0 => scene.home.lock(),
            1 => scene.home.stop(),
            _ => scene.home.daemon().kill(),
        }
        // A long call makes this shim's input look crowded.
        let long = agents[0].http(json!({"path": "/stale", "body": "x".repeat(100_000)}));
        assert!(matches!(long.code(), Some("vault_locked" | "gateway_unavailable")), "{long:?}");
        scene.home.unlock();
        let path = format!("/fresh-{round}");
        let calls = agents.each_mut().map(|agent| agent.begin_post(&path));
        scene.home.agent().post(&path).ok();
        for (agent, id) in agents.iter_mut().zip(calls) {
            agent.answer(id).ok();
        }
        expected.extend(vec![path; 4]);
    }
    assert_eq!(scene.receiver.paths(), expected);
}

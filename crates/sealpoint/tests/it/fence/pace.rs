//! A client that never waits for its replies is served again after an unlock. A backlog is not.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use sealpoint_core::limits::QUIET;
use sealpoint_testkit::{Agent, Run, TIMEOUT, mcp, until};

use super::Scene;

/// A call to `/ID`, on a line of at least `bytes`.
fn padded(id: u64, bytes: usize) -> Vec<u8> {
    let call = mcp::line(&mcp::post(id, &format!("/{id}")));
    [vec![b' '; bytes.saturating_sub(call.len())], call].concat()
}

fn on_small_pipe(shim: Run) -> Agent {
    let agent = Agent::on_pipes(shim);
    rustix::pipe::fcntl_setpipe_size(agent.writer(), 4096).unwrap();
    agent
}

fn on_small_socket(shim: Run) -> Agent {
    let agent = Agent::on_socket(shim);
    rustix::net::sockopt::set_socket_send_buffer_size(agent.writer(), 1).unwrap();
    agent
}

/// The client writes `together` calls of `bytes`, pauses, and so on, from before the unlock.
fn is_served_again(start: fn(Run) -> Agent, pause_ms: u64, together: u64, bytes: usize) {
    // On a busy machine one pause may grow long enough by itself, which proves nothing.
    until("a try without a long stall", || {
        pause_before_service(start, pause_ms, together, bytes) < QUIET
    });
}

/// How long the client paused before the first call that ran.
fn pause_before_service(
    start: fn(Run) -> Agent,
    pause_ms: u64,
    together: u64,
    bytes: usize,
) -> Duration {
    let scene = Scene::locked();
    let mut agent = start(scene.home.sp(&["mcp"])).initialized();
    let (begun, served) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let (mut input, next, done) = (agent.writer(), begun.clone(), served.clone());
    let writer = thread::spawn(move || {
        let (began, mut pauses) = (Instant::now(), vec![Duration::ZERO]);
        while !done.load(SeqCst) && began.elapsed() < TIMEOUT / 3 {
            for _ in 0..together {
                input.write_all(&padded(next.fetch_add(1, SeqCst), bytes)).unwrap();
            }
            let paused = Instant::now();
            thread::sleep(Duration::from_millis(pause_ms));
            pauses.push(paused.elapsed());
        }
        done.load(SeqCst).then_some(pauses)
    });
    agent.answer(0).refused("vault_locked");
    let written_while_locked = begun.load(SeqCst);
    scene.home.unlock();
    until("a call to arrive", || !scene.receiver.paths().is_empty() || writer.is_finished());
    served.store(true, SeqCst);
    let pauses = writer.join().unwrap();
    let pauses = pauses.unwrap_or_else(|| panic!("shut out: {bytes} bytes in {pause_ms} ms"));
    let first = (1..).find(|id| agent.answer(*id).code() != Some("vault_locked")).unwrap();
    assert!(first >= written_while_locked, "call {first} was written while locked");
    pauses[(first / together) as usize]
}

#[test]
fn client_that_never_waits_is_served_again_at_any_pace() {
    for start in [Agent::on_pipes, Agent::on_socket] {
        for (pause_ms, together) in [(1, 1), (25, 1), (45, 1), (25, 5)] {
            is_served_again(start, pause_ms, together, 0);
        }
    }
}

#[test]
fn client_whose_every_call_overfills_the_input_is_served_again() {
    for start in [Agent::on_pipes, Agent::on_socket] {
        is_served_again(start, 25, 1, 300_000);
    }
    for start in [on_small_pipe, on_small_socket] {
        is_served_again(start, 25, 1, 5000);
    }
}

#[test]
fn no_part_of_one_long_blocked_write_runs() {
    const CALLS: u64 = 1500;
    for start in [Agent::on_pipes, Agent::on_socket, on_small_socket] {
        let scene = Scene::locked();
        let mut agent = start(scene.home.sp(&["mcp"])).initialized();
        agent.ping();
        agent.shim().freeze();
        // Wherever a pipe cuts this write, a line ends.
        let calls: Vec<u8> = (0..CALLS).flat_map(|id| padded(id, 256)).collect();
        let mut input = agent.writer();
        let writer = thread::spawn(move || input.write_all(&calls));
        scene.home.unlock();
        assert!(!writer.is_finished());
        agent.shim().thaw();
        for id in 0..CALLS {
            agent.answer(id).refused("vault_locked");
        }
        scene.only_a_fresh_call_arrives(&mut agent);
    }
}

type Fill = fn(&mut File, &[u8]);

fn write(input: &mut File, bytes: &[u8]) {
    input.write_all(bytes).unwrap();
}

/// Gives each line a slot of the pipe, all at once.
fn splice(input: &mut File, bytes: &[u8]) {
    use rustix::pipe::{SpliceFlags, splice};
    let (gathered, gatherer) = std::io::pipe().unwrap();
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let (single, mut writer) = std::io::pipe().unwrap();
        writer.write_all(line).unwrap();
        splice(&single, None, &gatherer, None, line.len(), SpliceFlags::empty()).unwrap();
    }
    let mut left = bytes.len();
    while left > 0 {
        left -= splice(&gathered, None, &*input, None, left, SpliceFlags::empty()).unwrap();
    }
}

#[test]
fn backlog_of_a_writer_that_is_slow_to_wake_never_runs() {
    const FILLS: u64 = 10;
    type Case = (fn(Run) -> Agent, Fill, u64, usize);
    let cases: [Case; 5] = [
        (Agent::on_pipes, write, 4, 15_000),
        (Agent::on_pipes, splice, 16, 0),
        (on_small_pipe, write, 2, 1500),
        (on_small_pipe, write, 1, 4096),
        (on_small_socket, write, 4, 500),
    ];
    let scene = Scene::locked();
    for (start, fill, lines, bytes) in cases {
        // On a busy machine the writer may stall for longer than the fence covers, which proves nothing.
        until("a try without a long stall", || {
            scene.home.lock();
            let mut agent = start(scene.home.sp(&["mcp"])).initialized();
            agent.ping();
            agent.shim().freeze();
            let mut input = agent.writer();
            let calls = |n| (n * lines..(n + 1) * lines).flat_map(|id| padded(id, bytes));
            let fills: Vec<Vec<u8>> = (0..FILLS).map(|n| calls(n).collect()).collect();
            fill(&mut input, &fills[0]);
            scene.home.unlock();
            let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
            agent.shim().thaw();
            for next in &fills[1..] {
                thread::sleep(QUIET / 4);
                let began = Instant::now();
                fill(&mut input, next);
                longest = longest.max(last.elapsed());
                last = began;
            }
            let answers: Vec<_> = (0..FILLS * lines).map(|id| agent.answer(id)).collect();
            for answer in answers.iter().filter(|_| longest < QUIET) {
                answer.refused("vault_locked");
            }
            longest < QUIET
        });
    }
}

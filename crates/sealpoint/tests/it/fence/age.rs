//! Which inputs count as younger than the unlock, so that a call in them needs no handshake.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sealpoint_testkit::{Agent, mcp};

use super::Scene;

/// A pipe and a socket from each CPU, since each numbers its own. All hold a call to `path`.
fn inputs(path: &str) -> Vec<OwnedFd> {
    let (cpus, mut inputs) = (sched_getaffinity(None).unwrap(), Vec::new());
    for cpu in (0..CpuSet::MAX_CPU).filter(|cpu| cpus.is_set(*cpu)).take(8) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).unwrap();
        let (pipe, mut pipe_writer) = std::io::pipe().unwrap();
        let (socket, mut socket_writer) = UnixStream::pair().unwrap();
        pipe_writer.write_all(&mcp::line(&mcp::post(1, path))).unwrap();
        socket_writer.write_all(&mcp::line(&mcp::post(1, path))).unwrap();
        inputs.extend([pipe.into(), socket.into()]);
    }
    sched_setaffinity(None, &cpus).unwrap();
    inputs
}

#[test]
fn pipe_or_socket_runs_its_call_only_if_made_after_the_unlock_on_whichever_cpu() {
    let scene = Scene::open();
    for _ in 0..3 {
        scene.home.lock();
        let old = inputs("/stale");
        scene.home.unlock();
        let young = inputs("/fresh");
        // Unlocking an open vault changes nothing.
        scene.home.unlock();
        let answer = |input| Agent::on_input(scene.home.sp(&["mcp"]), input, None).answer(1);
        for (old, young) in old.into_iter().zip(young) {
            answer(old).refused("vault_locked");
            answer(young).ok();
        }
    }
}

#[test]
fn connection_that_waited_in_a_backlog_is_not_as_young_as_its_accept() {
    let scene = Scene::locked();
    let path = scene.home.scratch("relay.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let mut client = UnixStream::connect(&path).unwrap();
    client.write_all(&mcp::line(&mcp::post(1, "/stale"))).unwrap();
    scene.home.unlock();
    let (accepted, _) = listener.accept().unwrap();
    let mut agent = Agent::on_input(scene.home.sp(&["mcp"]), accepted, Some(client.into()));
    agent.answer(1).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn file_has_only_a_date_so_its_call_is_refused_with_a_way_to_run_it() {
    let scene = Scene::open();
    let call = mcp::line(&mcp::post(1, "/fresh"));
    scene.home.sp(&["mcp"]).stdin(&call).ok().says("vault_locked").says("cat FILE | sp mcp");
    scene.home.sp(&["mcp"]).under_shell(r#"/bin/cat | "$@""#).stdin(&call).ok();
    scene.only_the_fresh_call_arrived();
}

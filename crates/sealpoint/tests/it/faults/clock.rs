//! Jumps of the wall clock, for the daemon and the shims of one home.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use sealpoint_testkit::{Agent, Home, Receiver, Run, Running, mcp, until};
use serde_json::Value;

const DAY: i64 = 24 * 60 * 60;

struct Scene {
    _daemon: Running,
    clock: Clock,
    home: Home,
    receiver: Receiver,
}

struct Clock {
    library: PathBuf,
    jumps: PathBuf,
}

impl Clock {
    fn over(&self, command: Run) -> Run {
        command.env("LD_PRELOAD", &self.library).env("FAULT_CLOCK", &self.jumps)
    }

    fn jump(&self, seconds: i64) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
        let mut jumps = fs::File::options().append(true).open(&self.jumps).unwrap();
        jumps.write_all(format!("{now} {seconds}\n").as_bytes()).unwrap();
    }
}

impl Scene {
    /// Locked. Calls under `/pay` need a card.
    fn new() -> Self {
        Self::after(|_| ())
    }

    /// `prelude` runs before the daemon starts.
    fn after(prelude: impl FnOnce(&Clock)) -> Self {
        let (receiver, home) = (Receiver::http(), Home::initialized());
        home.configure("session-approval", "off");
        home.configure("approval-timeout", "10m");
        home.add_action("api", &receiver, &["--confirm", "POST /pay/*"]);
        let clock = Clock { library: super::library("clock", &home), jumps: home.scratch("jumps") };
        fs::write(&clock.jumps, "").unwrap();
        prelude(&clock);
        let daemon = clock.over(home.sp(&["daemon"])).spawn();
        until("the daemon to listen", || daemon.stderr().contains("serving"));
        Self { _daemon: daemon, clock, home, receiver }
    }

    fn shim(&self) -> Run {
        self.clock.over(self.home.sp(&["mcp"]))
    }
}

#[test]
fn no_jump_makes_a_call_written_while_locked_look_fresh() {
    let scene = Scene::new();
    let Scene { clock, home, receiver, .. } = &scene;
    for (before_unlock, after_unlock) in [(0, DAY), (DAY, 0), (-DAY, 0), (0, -DAY), (-DAY, DAY)] {
        let (pipe, pipe_writer) = std::io::pipe().unwrap();
        let (socket, socket_writer) = UnixStream::pair().unwrap();
        let inputs: [(OwnedFd, OwnedFd); 2] =
            [(pipe.into(), pipe_writer.into()), (socket.into(), socket_writer.into())];
        for (_, writer) in &inputs {
            rustix::io::write(writer, &mcp::line(&mcp::post(1, "/stale"))).unwrap();
        }
        clock.jump(before_unlock);
        home.unlock();
        clock.jump(after_unlock);
        for (input, writer) in inputs {
            let mut agent = Agent::on_input(scene.shim(), input, Some(writer));
            agent.answer(1).refused("vault_locked");
            agent.post("/fresh").ok();
        }
        home.lock();
    }
    assert_eq!(receiver.paths(), ["/fresh"; 10]);
    home.sp(&["audit", "verify"]).ok();
}

#[test]
fn setting_the_clock_back_while_no_daemon_runs_lets_no_old_input_pass() {
    const BACK: u8 = 5;
    let mut inputs = Vec::<OwnedFd>::new();
    let mut set_back = Instant::now();
    let scene = Scene::after(|clock| {
        let (pipe, mut writer) = std::io::pipe().unwrap();
        let file = clock.jumps.with_file_name("calls.jsonl");
        writer.write_all(&mcp::line(&mcp::post(1, "/stale"))).unwrap();
        fs::write(&file, mcp::line(&mcp::post(1, "/stale"))).unwrap();
        inputs.extend([pipe.into(), fs::File::open(file).unwrap().into()]);
        clock.jump(-i64::from(BACK));
        set_back = Instant::now();
    });
    scene.home.unlock();
    until("the inputs' dates to pass", || set_back.elapsed().as_secs() >= BACK.into());
    for input in inputs {
        Agent::on_input(scene.shim(), input, None).answer(1).refused("vault_locked");
    }
    assert_eq!(scene.receiver.connections(), 0);
}

#[test]
fn no_jump_makes_a_pipe_from_after_the_unlock_look_old() {
    let scene = Scene::new();
    scene.home.unlock();
    for jump in [-DAY, 2 * DAY] {
        scene.clock.jump(jump);
        let (pipe, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&mcp::line(&mcp::post(1, "/fresh"))).unwrap();
        Agent::on_input(scene.shim(), pipe, None).answer(1).ok();
    }
}

#[test]
fn a_jump_either_way_ends_a_grant_and_no_session() {
    let scene = Scene::new();
    let Scene { clock, home, receiver, .. } = &scene;
    home.unlock();
    let mut agent = Agent::on_pipes(scene.shim()).initialized();
    let id = |card: &Value| card["id"].as_str().unwrap().to_owned();
    for jump in [-DAY, 2 * DAY] {
        let call = agent.begin_post("/pay/approved");
        home.owner(&["approve", &id(&home.card("call")), "--for", "1h"]).ok();
        agent.answer(call).ok();
        agent.post("/pay/granted").ok();

        clock.jump(jump);
        let (before, call) = (receiver.paths().len(), agent.begin_post("/pay/late"));
        until("the call to ask or run", || {
            !home.cards().is_empty() || receiver.paths().len() > before
        });
        assert_eq!(receiver.paths().len(), before, "the grant outlasted a jump of {jump} s");
        home.deny(&home.card("call"));
        assert!(agent.answer(call).code().is_some());
        agent.post("/plain").ok();
    }
    home.stop();

    home.sp(&["audit", "verify"]).ok();
    let rows = home.journal("activity");
    let allowed = rows.iter().filter(|row| row["decision"] == "allowed");
    let paths: Vec<_> =
        allowed.map(|row| row["target"].as_str().unwrap().replace("POST ", "")).collect();
    assert_eq!(paths, receiver.paths(), "rows keep their order, whatever their times");
    assert!(rows[2]["time"].as_str() < rows[1]["time"].as_str(), "the clock never jumped");
}

#[test]
fn a_card_outlasts_a_jump_back_and_expires_at_a_jump_ahead() {
    let scene = Scene::new();
    let Scene { clock, home, receiver, .. } = &scene;
    home.unlock();
    let mut agent = Agent::on_pipes(scene.shim()).initialized();

    let call = agent.begin_post("/pay/back");
    let card = home.card("call");
    clock.jump(-DAY);
    home.approve(&card);
    agent.answer(call).ok();

    let call = agent.begin_post("/pay/ahead");
    let card = home.card("call");
    clock.jump(DAY);
    home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1);
    agent.answer(call).refused("approval_timeout");
    assert_eq!(receiver.paths(), ["/pay/back"]);
}

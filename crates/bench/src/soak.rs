//! Twenty minutes of calls, new agents and lock cycles, with the daemon's resources before and after.

use std::fs;
use std::time::{Duration, Instant};

use sealpoint_testkit::Process;

use crate::rig::{PEER, Rig, agent, memory};
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::{Bytes, Count};
use crate::table::{alone, beside, median};

const LENGTH: Duration = Duration::from_secs(20 * 60);
const CYCLE: Duration = Duration::from_secs(4);

pub fn run() {
    let rig = Rig::new();
    let _server = crate::ssh::server(&rig.home);
    let (home, target) = (&rig.home, format!("http://127.0.0.1:{}", rig.target));
    let node =
        std::process::Command::new("node").args(["-p", "process.execPath"]).output().unwrap();
    let node = String::from_utf8(node.stdout).unwrap();
    let add = home.owner(&["action", "add", "mcp", "up", "--env", "TOKEN=token"]);
    add.args(&["--", node.trim(), PEER, &target]).ok();

    let (daemon, began, mut lasting) = (home.daemon(), Instant::now(), agent(home));
    let (mut usage, mut calls) = (Vec::new(), 0.0);
    while began.elapsed() < LENGTH {
        let cycle = Instant::now();
        calls += lasting.load(32, 0.2) * 0.2;
        agent(home).calling("ssh_exec", r#"{"command":"true"}"#, r#""exit_code":0"#).call();
        agent(home).calling("up__http_request", r#"{"path":"/orders"}"#, "ord_1042").call();
        home.sp(&["run", "--", "/usr/bin/curl", "-fsS", &target]).ok();
        // One agent dies with calls in flight, and the lock overtakes another's.
        agent(home).begin(32);
        lasting.begin(64);
        home.lock();
        (0..64).for_each(|_| _ = lasting.is_served());
        std::thread::sleep(CYCLE.saturating_sub(cycle.elapsed()));
        usage.push(resources(&daemon));
        home.unlock();
    }
    home.sp(&["audit", "verify"]).ok();

    alone("Soak: lock cycles", Count, &[usage.len() as f64], Unset);
    alone("Soak: calls", Count, &[calls], Unset);
    let tenth = usage.len() / 10;
    let kinds = [
        ("memory", Bytes, 1.1),
        ("descriptors", Count, 1.0),
        ("threads and child processes", Count, 1.0),
    ];
    for (index, (what, unit, most)) in kinds.into_iter().enumerate() {
        let usual =
            |part: &[[f64; 3]]| median(&part.iter().map(|held| held[index]).collect::<Vec<_>>());
        let figures = (usual(&usage[usage.len() - tenth..]), usual(&usage[tenth..2 * tenth]));
        let work = format!("Soak: {what}, last tenth");
        beside(&work, "Second tenth", unit, &[figures], AtMost(most));
    }
}

fn resources(daemon: &Process) -> [f64; 3] {
    let entry = |name: &str| format!("/proc/{}/{name}", daemon.pid());
    // Linux 6.2 and later give the count as the size, also of a process that can't be inspected.
    let descriptors = fs::metadata(entry("fd")).unwrap().len();
    assert!(descriptors > 0, "this kernel does not count descriptors");
    let with_children = |task: fs::DirEntry| {
        let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
        1 + children.split_whitespace().count()
    };
    let tasks: usize = fs::read_dir(entry("task")).unwrap().flatten().map(with_children).sum();
    [memory(daemon, "RssAnon:"), descriptors as f64, tasks as f64]
}

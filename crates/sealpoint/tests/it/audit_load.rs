//! No action without a record: under `kill -9`, under a flood, and on a disk that takes no more.

use std::collections::HashSet;
use std::io::Write;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sealpoint_testkit::{Agent, Home, Process, Receiver, Reply, mcp, until};
use serde_json::Value;

const MIB: usize = 1 << 20;

fn verified(home: &Home) -> Value {
    home.sp(&["audit", "verify", "--json"]).ok().json()
}

/// Without the room ahead.
fn log_bytes(home: &Home) -> u64 {
    let bytes = std::fs::read(home.dir().join("audit/0000000000000001.log")).unwrap();
    bytes.partition_point(|byte| *byte != 0) as u64
}

fn limit_files(daemon: &Process, bytes: Option<u64>) {
    let pid = Pid::from_raw(daemon.pid().try_into().unwrap());
    prlimit(pid, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

/// Keeps eight calls in flight until one fails.
fn work(mut agent: Agent, name: &str) {
    for round in 0.. {
        let ids: Vec<_> =
            (0..8).map(|n| agent.begin_post(&format!("/{name}/{round}/{n}"))).collect();
        if ids.into_iter().any(|id| agent.answer(id).code().is_some()) {
            return;
        }
    }
}

#[test]
fn after_kill_9_under_load_every_arrival_has_its_row_and_the_log_verifies() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    for kill in 1..=3 {
        let (daemon, before) = (home.daemon(), receiver.requests().len());
        std::thread::scope(|scope| {
            for (number, agent) in
                [home.agent(), home.agent(), home.agent()].into_iter().enumerate()
            {
                scope.spawn(move || work(agent, &format!("{kill}-{number}")));
            }
            until("calls to flow", || receiver.requests().len() > before + 40 * kill);
            daemon.kill();
        });
        receiver.wait_until_idle();
        verified(&home);

        let rows = home.journal("activity");
        let allowed =
            rows.iter().filter(|row| row["decision"] == "allowed" && row["executed"] != "no");
        let recorded: HashSet<_> = allowed.map(|row| row["target"].as_str().unwrap()).collect();
        for path in receiver.paths() {
            assert!(recorded.contains(format!("POST {path}").as_str()), "{path} has no row");
        }
        home.unlock();
        assert_eq!(verified(&home)["unclean_stop_count"], kill);
    }
}

#[test]
fn call_whose_daemon_dies_as_it_arrives_is_journaled_as_unknown() {
    let daemon = std::sync::Arc::new(std::sync::OnceLock::<Process>::new());
    let victim = daemon.clone();
    let receiver = Receiver::http().answering(move |_| {
        victim.wait().kill();
        Reply::ok()
    });
    let home = Home::open(&receiver);
    daemon.get_or_init(|| home.daemon());
    home.agent().post("/last").failed("gateway_unavailable", "unknown");

    let row = &home.journal("activity")[0];
    assert_eq!(
        [&row["target"], &row["decision"], &row["executed"]],
        ["POST /last", "allowed", "unknown"]
    );
    assert_eq!(home.journal("sessions")[0]["end_reason"], "daemon_stopped");
}

#[test]
fn call_is_refused_when_its_row_cannot_be_written_and_the_loss_is_counted() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut agent, daemon) = (home.agent(), home.daemon());
    agent.post("/before").ok();
    home.row("activity", |row| row["executed"] == "yes");

    // Room for part of a row, so that each attempt is torn.
    limit_files(&daemon, Some(log_bytes(&home) + 40));
    for _ in 0..3 {
        agent.post("/unrecorded").refused("audit_unavailable");
    }
    verified(&home);

    limit_files(&daemon, None);
    agent.post("/after").ok();
    assert_eq!(receiver.paths(), ["/before", "/after"]);
    assert!(home.row("events", |row| row["kind"] == "rows_lost")["count"].as_u64() >= Some(3));
    home.row("activity", |row| row["target"] == "POST /after");
    verified(&home);
}

#[test]
fn lock_works_on_a_full_disk_and_leads_to_no_quarantine() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut agent, daemon) = (home.agent(), home.daemon());
    limit_files(&daemon, Some(0));
    home.lock();
    agent.post("/locked").refused("vault_locked");
    home.stop();

    home.unlock();
    home.agent().post("/fresh").ok();
    assert_eq!(receiver.paths(), ["/fresh"]);
    assert_eq!(verified(&home)["unclean_stop_count"], 1);
}

#[test]
fn flood_of_refusals_is_recorded_in_bounded_memory_and_does_not_starve_lock() {
    const CALLS: usize = 3000;
    let receiver = Receiver::http();
    let home = Home::initialized();
    home.configure("session-approval", "off");
    home.add_action("api", &receiver, &["--allow", "GET /only"]);
    home.unlock();
    let (mut agent, daemon) = (home.agent(), home.daemon());
    let (memory, start) = (daemon.peak_memory(), log_bytes(&home));

    let mut input = agent.writer();
    let body = "x".repeat(16 * 1024);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for id in 1000..1000 + CALLS {
                let arguments = serde_json::json!({"path": format!("/flood/{id}"), "body": body});
                input.write_all(&mcp::line(&mcp::call(id, "http_request", arguments))).unwrap();
            }
        });
        until("the flood to reach the log", || log_bytes(&home) > start + 50_000);
        home.lock();
        assert!(daemon.is_alive(), "the daemon answered, and did not have to be killed");
        assert_eq!(home.state(), "locked");
    });
    assert!(agent.answer(999 + CALLS).code().is_some());
    assert!(daemon.peak_memory() < memory + 24 * MIB, "of a flood of {} MiB", CALLS / 64);
    assert_eq!(agent.finish().len(), CALLS - 1);
    home.stop();

    let rows = home.journal("activity");
    assert_eq!(rows.len(), CALLS);
    assert!(rows.iter().all(|row| row["decision"] == "refused"));
    assert!(receiver.requests().is_empty());
    verified(&home);
}

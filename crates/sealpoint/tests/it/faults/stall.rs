//! A disk that doesn't answer.

use std::fs;
use std::path::PathBuf;

use sealpoint_testkit::{Home, Receiver, Running, until};
use serde_json::json;

/// An open daemon whose syncs wait while the file at that path exists.
fn restart(home: &Home) -> (Running, PathBuf) {
    home.stop();
    let (library, stall) = (super::library("stall", home), home.scratch("stall"));
    let daemon = home.sp(&["daemon"]).env("LD_PRELOAD", library).env("FAULT_STALL", &stall).spawn();
    until("the daemon", || home.state() == "locked");
    home.unlock();
    (daemon, stall)
}

#[test]
fn stalled_disk_holds_up_no_refusal_of_another_session() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (_daemon, stall) = restart(&home);
    let [mut agent, mut other] = [home.agent(), home.agent()];
    agent.post("/before").ok();
    home.owner(&["audit", "checkpoint"]).ok();

    fs::write(&stall, "").unwrap();
    let call = agent.begin_post("/stalled");
    until("the sync", || fs::metadata(&stall).unwrap().len() > 0);
    other.http(json!({"action": "none", "path": "/"})).failed("unknown_action", "no");
    assert_eq!(receiver.paths(), ["/before"]);
    fs::remove_file(&stall).unwrap();
    agent.answer(call).ok();
    home.row("activity", |row| row["code"] == "unknown_action");
}

#[test]
fn call_that_waits_for_a_stalled_disk_ends_with_a_lock_or_a_signal() {
    let terminate = |home: &Home| {
        home.daemon().terminate();
        until("the daemon to stop listening", || !home.dir().join("owner.sock").exists());
    };
    let endings: [fn(&Home); 2] = [Home::lock, terminate];
    for end in endings {
        let receiver = Receiver::http();
        let home = Home::open(&receiver);
        let (_daemon, stall) = restart(&home);
        let mut agent = home.agent();
        agent.post("/before").ok();
        // With every row synced, the next sync is the call's own.
        home.owner(&["audit", "checkpoint"]).ok();

        fs::write(&stall, "").unwrap();
        let call = agent.begin_post("/stalled");
        until("the sync", || fs::metadata(&stall).unwrap().len() > 0);
        end(&home);
        fs::remove_file(&stall).unwrap();
        assert!(agent.answer(call).code().is_some());
        assert_eq!(receiver.paths(), ["/before"]);
    }
}

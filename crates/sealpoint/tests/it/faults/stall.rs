//! A disk that doesn't answer.

use std::fs;

use sealpoint_testkit::{Home, Receiver, until};

#[test]
fn call_that_waits_for_a_stalled_disk_ends_with_a_lock_or_a_signal() {
    let endings: [fn(&Home); 2] = [Home::lock, |home| home.daemon().terminate()];
    for end in endings {
        let receiver = Receiver::http();
        let home = Home::open(&receiver);
        home.stop();
        let (library, stall) = (super::library("stall", &home), home.scratch("stall"));
        let _daemon =
            home.sp(&["daemon"]).env("LD_PRELOAD", library).env("FAULT_STALL", &stall).spawn();
        until("the daemon", || home.state() == "locked");
        home.unlock();
        let mut agent = home.agent();
        agent.post("/before").ok();
        // With every row synced, the next sync is the call's own.
        home.owner(&["audit", "checkpoint"]).ok();

        fs::write(&stall, "").unwrap();
        let call = agent.begin_post("/stalled");
        until("the sync", || fs::metadata(&stall).unwrap().len() > 0);
        end(&home);
        let socket = home.dir().join("owner.sock");
        until("the lock", || {
            !socket.exists()
                || home.sp(&["status", "--json"]).output().text().contains("\"locked\"")
        });
        fs::remove_file(&stall).unwrap();
        assert!(agent.answer(call).code().is_some());
        assert_eq!(receiver.paths(), ["/before"]);
    }
}

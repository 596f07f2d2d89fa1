//! What a lock leaves in memory while the disk doesn't answer.

use std::fs;

use sealpoint_testkit::{Home, Process, Receiver, until};

use crate::quarantine::{assert_quarantined, keep, put_back};

/// Each key lies on a locked page of its own.
fn keys_held(daemon: &Process) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmLck:")).unwrap();
    let kib: usize = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    kib * 1024 / rustix::param::page_size()
}

#[test]
fn only_the_signing_keys_wait_for_a_stalled_disk_and_they_still_anchor_the_log() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.stop();
    keep(&home, "audit", "before");
    let (library, stall) = (crate::faults::library("stall", &home), home.scratch("stall"));
    let daemon = home.sp(&["daemon"]).env("LD_PRELOAD", library).env("FAULT_STALL", &stall).spawn();
    until("the daemon", || home.state() == "locked");
    home.unlock();
    let daemon_process = daemon.process();
    // The keys for the body and the values, and the two that sign the log and the anchor.
    until("the open vault's keys", || keys_held(&daemon_process) == 4);

    fs::write(&stall, "").unwrap();
    home.lock();
    until("the sync", || fs::metadata(&stall).unwrap().len() > 0);
    assert_eq!(keys_held(&daemon_process), 2);
    fs::remove_file(&stall).unwrap();
    until("the signing keys to go", || keys_held(&daemon_process) == 0);

    home.stop();
    put_back(&home, "audit", "before");
    assert_quarantined(&home);
}

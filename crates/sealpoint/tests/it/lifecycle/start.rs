//! A daemon that does not start, and an unlock that gives way to a lock.

use std::fs;
use std::os::unix::fs::symlink;

use sealpoint_testkit::Home;

#[test]
fn a_failed_start_names_its_own_cause_whatever_becomes_of_the_daemons_log() {
    let home = Home::initialized();
    home.unlock();
    home.stop();
    let (agent, log) = (home.dir().join("agent"), home.dir().join("daemon.log"));
    fs::remove_dir_all(&agent).unwrap();
    fs::write(&agent, "in the way").unwrap();
    let fails = || home.owner(&["unlock"]).exits(1).says(agent.to_str().unwrap());

    fails().says("Not a directory");
    assert!(fs::read_to_string(&log).unwrap().contains("Not a directory"));
    fs::remove_file(&log).unwrap();
    symlink("/dev/full", &log).unwrap();
    fails().says("Not a directory");

    fs::remove_file(&agent).unwrap();
    fs::create_dir(home.dir().join("owner.sock")).unwrap();
    home.owner(&["unlock"]).exits(1).says("owner.sock: Is a directory");
    fs::remove_dir(home.dir().join("owner.sock")).unwrap();
    home.unlock();
}

#[test]
fn a_conditional_unlock_gives_way_to_any_later_lock_and_starts_no_daemon() {
    let home = Home::initialized();
    home.unlock();
    home.lock();
    let unlock_as_of_now = || {
        let status = home.status();
        home.owner(&["unlock", "--if-locks", &format!("{}:{}", status["pid"], status["locks"])])
    };
    let overtaken = unlock_as_of_now();
    home.lock();
    overtaken.exits(1).says("a lock came meanwhile");
    assert_eq!(home.state(), "locked");
    unlock_as_of_now().ok();
    let overtaken = unlock_as_of_now();
    home.stop();
    overtaken.exits(1).says("stopped");
    assert_eq!(home.state(), "stopped");
}

//! A real lock during `sp drill --live` holds, whoever asks for it and whenever.

use sealpoint_testkit::bus::{Bus, LOGIND, Peer};
use sealpoint_testkit::{Home, Postgres, Receiver, Running, until};

use super::Bench;

/// The drill says the first while it has the vault locked, and the second once it has reopened it.
const LOCKED: &str = "had its answer";
const OPEN: &str = "watching for";

/// Starts a live drill, and freezes it once it has shown `progress`.
fn frozen_at(progress: &str, bench: &Bench, home: &Home) -> Running {
    let drill = bench.drill_with(home.owner(&[]), &["agent-stays"]);
    let drill = drill.args(&["--live", "--window", "20s"]).spawn();
    until(progress, || drill.stderr().contains(progress));
    drill.process().freeze();
    assert_eq!(home.state(), if progress == OPEN { "open" } else { "locked" });
    drill
}

#[track_caller]
fn gives_way(mut drill: Running, home: &Home, state: &str) {
    let unlocks = || home.journal("events").iter().filter(|row| row["kind"] == "unlock").count();
    let before = unlocks();
    drill.process().thaw();
    drill.wait().exits(2).says("from outside the drill");
    assert_eq!((home.state().as_str(), unlocks()), (state, before));
    let actions = home.owner(&["action", "list", "--json"]).ok().json_lines();
    assert_eq!(actions.len(), 1, "the drill's own action is gone");
}

#[test]
fn the_owners_lock_holds_whether_the_drill_had_the_vault_open_or_locked() {
    let home = Home::open(&Receiver::http());
    for progress in [LOCKED, OPEN] {
        let bench = Bench::empty();
        home.unlock();
        let drill = frozen_at(progress, &bench, &home);
        home.lock();
        gives_way(drill, &home, "locked");
    }
}

#[test]
fn on_a_replica_the_drill_undoes_its_own_lock_and_not_one_from_another() {
    let (database, a) = (Postgres::start(), Home::open(&Receiver::http()));
    a.join(&database.url());
    let b = a.replica("b");
    a.unlock();
    let bench = Bench::empty();
    let drill = bench.drill_with(a.owner(&[]), &["agent-stays"]);
    let drill = drill.args(&["--live", "--window", "200ms"]).exits(2);
    assert!(bench.evidence("junit.xml").contains("nothing was found"), "{}", drill.text());
    assert_eq!(a.state(), "open");

    let bench = Bench::empty();
    let drill = frozen_at(LOCKED, &bench, &a);
    b.sp(&["lock"]).ok();
    gives_way(drill, &a, "locked");
}

#[test]
fn the_drill_does_not_start_a_daemon_that_the_owner_stopped() {
    let (bench, home) = (Bench::empty(), Home::open(&Receiver::http()));
    let drill = frozen_at(LOCKED, &bench, &home);
    home.stop();
    gives_way(drill, &home, "stopped");
}

#[test]
fn a_lock_for_idleness_holds() {
    let (bench, home) = (Bench::empty(), Home::open(&Receiver::http()));
    let drill = frozen_at(OPEN, &bench, &home);
    home.configure("auto-lock", "1s");
    until("the lock", || home.state() == "locked");
    gives_way(drill, &home, "locked");
}

#[test]
fn a_screen_that_locks_while_the_drill_has_the_vault_locked_keeps_it_so() {
    let (bench, bus, home) = (Bench::empty(), Bus::start(), Home::open(&Receiver::http()));
    let logind = bus.peer(&[LOGIND]);
    home.stop();
    bus.serving(home.owner(&["unlock"])).ok();
    until("the daemon to listen", || logind.inhibitors() == ["sleep delay"]);
    let drill = frozen_at(LOCKED, &bench, &home);
    let before = home.status()["locks"].clone();
    let session = Peer::session_of(rustix::process::geteuid().as_raw());
    logind.signal(&session, "org.freedesktop.login1.Session.Lock", &());
    until("the daemon to hear of it", || home.status()["locks"] != before);
    gives_way(drill, &home, "locked");
}

//! A storm on a cluster: agents call without pause while the owner locks and unlocks, replicas are
//! frozen and killed, their links are cut and delayed, and the database restarts and fails over.
//!
//! `scripts/storm --cluster` sets `SP_STORM_SEED` and `SP_STORM_CYCLES` for a long run.

mod observer;
mod site;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use sealpoint_testkit::{Agent, Home, Run, Served, mcp, until};

use self::observer::Observer;
use self::site::{Database, REPLICAS};
use crate::storm::dice::Dice;
use crate::storm::{Call, judge, setting};

const REMOTE_AGENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    SlowLink,
    Kill,
    Restart,
    /// The standby gets neither the last rows nor the lock, and a frozen replica never hears of the lock.
    Failover,
    /// Through the lock and the unlock.
    Freeze,
    CutLink,
    /// What the replica and the database have sent arrives after the lock and the unlock.
    HeldLink,
}

/// CI's run is the first few of these.
const TROUBLES: [Trouble; 10] = {
    use Trouble::*;
    [HeldLink, Restart, Freeze, Failover, Kill, SlowLink, CutLink, None, None, None]
};

struct Storm<'a> {
    homes: &'a [Home; REPLICAS],
    servers: [Served<'a>; REPLICAS],
    database: Database,
    observer: &'a Observer,
    /// Turns odd before an unlock begins, and even once a lock has returned.
    phase: &'a AtomicUsize,
    dice: Dice,
    /// How many calls must arrive before each trouble, and again during it.
    arrivals: usize,
}

impl Storm<'_> {
    /// From open to open.
    fn cycle(&mut self, trouble: Trouble) {
        let victim = self.dice.below(REPLICAS);
        let owner = &self.homes[(victim + 1 + self.dice.below(REPLICAS - 1)) % REPLICAS];
        let process = self.servers[victim].running.process();
        self.await_arrivals();

        let link = &self.database.links[victim];
        let held = (trouble == Trouble::HeldLink).then(|| link.hold());
        match trouble {
            Trouble::None | Trouble::HeldLink => {}
            Trouble::SlowLink => {
                link.set_delay(Duration::from_millis(10 + self.dice.below(90) as u64))
            }
            Trouble::Kill => process.kill(),
            Trouble::Freeze => process.freeze(),
            Trouble::CutLink => link.redirect(None),
            Trouble::Restart => {
                if self.dice.below(2) == 0 {
                    self.database.primary.stop()
                } else {
                    self.database.primary.crash()
                }
                self.dice.pause(1500);
                self.database.primary.resume();
            }
            Trouble::Failover => {
                self.database.stop_replicating();
                process.freeze();
            }
        }
        self.await_arrivals();

        // A lock that fails has promised nothing.
        until("a lock to succeed", || owner.sp(&["lock"]).output().code == Some(0));
        self.observer.mark(judge::CLOSED);
        self.phase.fetch_add(1, SeqCst);
        if trouble == Trouble::Failover {
            self.database.fail_over();
            process.thaw();
            until("all to agree on the lock", || self.all_are("locked"));
        }
        self.dice.pause(400);

        self.unlock(owner);
        held.iter().for_each(|latch| latch.release());
        process.thaw();
        self.database.links[victim].set_delay(Duration::ZERO);
        if trouble == Trouble::CutLink {
            self.database.reconnect(victim);
        }
        if trouble == Trouble::Kill {
            let Served { home, port, public, .. } = self.servers[victim];
            self.servers[victim] = site::serve(home, port, public);
        }
        until("every replica to serve again", || self.all_are("open"));
    }

    fn unlock(&self, home: &Home) {
        self.phase.fetch_add(1, SeqCst);
        until("an unlock to succeed", || home.owner(&["unlock"]).output().code == Some(0));
    }

    fn all_are(&self, state: &str) -> bool {
        let status = self.homes[0].sp(&["cluster", "status", "--json"]).output();
        status.code == Some(0)
            && status.json()["replicas"].as_array().unwrap().iter().all(|it| it["state"] == state)
    }

    fn await_arrivals(&self) {
        let wanted = self.observer.count() + self.arrivals;
        until("calls to get through", || self.observer.count() >= wanted);
    }
}

fn play(
    number: usize,
    shim: Run,
    mut dice: Dice,
    phase: &AtomicUsize,
    over: &AtomicBool,
) -> Vec<Call> {
    let (mut agent, mut calls) = (Agent::on_pipes(shim).initialized(), Vec::<Call>::new());
    while !over.load(SeqCst) {
        let heard = calls.len();
        for _ in 0..=dice.below(6) {
            let (path, before) = (format!("/{number}/{}", calls.len()), phase.load(SeqCst));
            agent.send(&mcp::post(path.as_str(), &path));
            calls.push(Call { path, written: (before, phase.load(SeqCst)), executed: None });
        }
        calls[heard..].iter_mut().for_each(|call| call.hear(&mut agent));
        dice.pause(setting("SP_STORM_PAUSE", 400));
    }
    calls
}

/// Ends the agents also when the storm panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn three_replicas_leave_no_stale_arrival_no_duplicate_and_no_arrival_without_a_row() {
    let (seed, cycles) = (setting("SP_STORM_SEED", 1), setting("SP_STORM_CYCLES", 5));
    println!("seed {seed}, {cycles} lock cycles");
    let (observer, database, began) = (Observer::start(), Database::start(), Instant::now());
    let homes = site::homes(&database, observer.port);
    let (servers, _balancer) = site::balanced(&homes);
    let token = servers[0].token("storm", &[]);
    let remote = (0..REMOTE_AGENTS)
        .map(|_| servers[0].sp("agent", &["mcp", "--token-file", token.to_str().unwrap()]));
    // A replica's own agent can't go elsewhere, so its calls pile up while that replica is frozen.
    let shims: Vec<_> = remote.chain(homes.iter().map(|home| home.sp(&["mcp"]))).collect();

    let (phase, over, mut dice) = (&AtomicUsize::new(0), &AtomicBool::new(false), Dice::new(seed));
    let agents: Vec<_> = shims.into_iter().map(|shim| (shim, dice.fork())).collect();
    let arrivals = setting("SP_STORM_ARRIVALS", 30);
    let mut storm =
        Storm { homes: &homes, servers, database, observer: &observer, phase, dice, arrivals };
    let calls: Vec<_> = std::thread::scope(|scope| {
        let ending = Ending(over);
        let start =
            |(number, (shim, dice))| scope.spawn(move || play(number, shim, dice, phase, over));
        let agents: Vec<_> = agents.into_iter().enumerate().map(start).collect();
        storm.unlock(&homes[0]);
        for (cycle, trouble) in TROUBLES.into_iter().cycle().take(cycles).enumerate() {
            storm.cycle(trouble);
            println!(
                "{cycle} {trouble:?}: {} s, {} arrivals",
                began.elapsed().as_secs(),
                observer.count()
            );
        }
        drop(ending);
        agents.into_iter().flat_map(|agent| agent.join().unwrap()).collect()
    });
    homes.iter().for_each(Home::stop);
    observer.mark(judge::CLOSED);

    // One replica's journal must have the rows of all.
    judge::judge(&calls, &observer.paths(), &homes[0], 100);
}

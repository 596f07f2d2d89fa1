//! A storm: agents call without pause while the owner locks and unlocks, and shims and the daemon
//! are frozen and killed. Only the receiver says what was sent.
//!
//! The seed fixes who suffers what, and when; the scheduler adds the rest. `scripts/storm` sets
//! `SP_STORM_SEED` and `SP_STORM_CYCLES` for a long run. `SP_STORM_BURSTS` multiplies the 80 calls
//! of a cycle that come in bursts.

mod agent;
pub mod dice;
pub mod judge;
mod kinds;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use sealpoint_testkit::{Home, Receiver, until};

pub use self::agent::Call;
use self::agent::{Caller, Move};
use self::dice::Dice;

const AGENTS: usize = 8;
/// Cycles in which each trouble and each ending comes at least once.
const ROUND: usize = 10;

/// What the owner has done so far, as the agents see it.
#[derive(Default)]
struct Weather {
    /// Turns odd before an unlock begins, and even once the vault is known to be closed again.
    phase: AtomicUsize,
    /// Unlocks that have returned.
    unlocks: AtomicUsize,
    /// Moves that need no more waiting for.
    settled: AtomicUsize,
}

#[derive(Clone, Copy)]
enum Ending {
    Lock,
    Stop,
    Kill,
    FreezeAndLock,
    FreezeAndKill,
}

struct Owner<'a> {
    home: &'a Home,
    receiver: &'a Receiver,
    weather: &'a Weather,
    dice: Dice,
    moves: mpsc::Sender<(Move, usize)>,
    dealt: usize,
}

impl Owner<'_> {
    fn round(&mut self, cycles: usize) {
        use {Ending::*, Move::*};
        // Rare, since a frozen shim holds up an unlock for a second.
        let troubles = [Frozen, FrozenFarBack, HalfWritten, Killed, Succeeded];
        let troubles = self.dice.deck(&troubles, Burst);
        let endings = self.dice.deck(&[Stop, Kill, FreezeAndLock, FreezeAndKill], Lock);
        for (trouble, ending) in troubles.into_iter().zip(endings).take(cycles) {
            self.cycle(trouble, ending);
        }
    }

    /// From closed to closed, in 100 calls.
    fn cycle(&mut self, trouble: Move, ending: Ending) {
        self.deal(trouble, 4);
        self.bursts(14);
        self.settle();

        self.weather.phase.fetch_add(1, SeqCst);
        self.deal(Move::Patter, 6);
        self.deal(Move::Patter, 6);
        self.home.unlock();
        self.weather.unlocks.fetch_add(1, SeqCst);
        self.bursts(42);
        self.settle();

        let daemon = self.home.daemon();
        let last = [Move::Burst, Move::Burst, Move::HalfWritten, Move::Killed][self.dice.below(4)];
        self.deal(last, 4);
        self.bursts(12);
        self.dice.pause(15);
        if matches!(ending, Ending::FreezeAndLock | Ending::FreezeAndKill) {
            daemon.freeze();
        }
        self.bursts(12);
        self.dice.pause(15);
        match ending {
            Ending::Lock => self.home.lock(),
            Ending::Stop => self.home.stop(),
            Ending::Kill | Ending::FreezeAndKill => daemon.kill(),
            Ending::FreezeAndLock => {
                let mut lock = self.home.sp(&["lock"]).spawn();
                self.dice.pause(30);
                daemon.thaw();
                lock.wait().exits(0);
            }
        }
        self.weather.phase.fetch_add(1, SeqCst);

        // The receiver accepts in order, so after this it has read all that the epoch sent.
        self.visit(judge::FLUSH);
        self.receiver.wait_until_idle();
        self.visit(judge::CLOSED);
    }

    fn deal(&mut self, what: Move, calls: usize) {
        self.moves.send((what, calls)).unwrap();
        self.dealt += 1;
    }

    fn bursts(&mut self, calls: usize) {
        let mut calls = calls * setting("SP_STORM_BURSTS", 1);
        while calls > 0 {
            let burst = 1 + self.dice.below(calls.min(12));
            self.deal(Move::Burst, burst);
            calls -= burst;
        }
    }

    fn settle(&self) {
        until("the agents to make their moves", || self.weather.settled.load(SeqCst) == self.dealt);
    }

    /// Leaves a mark among the receiver's arrivals.
    fn visit(&self, path: &str) {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.receiver.port())).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.read_exact(&mut [0]).unwrap();
    }
}

impl Drop for Owner<'_> {
    /// Wakes the agents that wait for another unlock.
    fn drop(&mut self) {
        self.weather.unlocks.store(usize::MAX, SeqCst);
    }
}

pub fn setting(name: &str, default: usize) -> usize {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, number)
}

#[test]
fn storm_leaves_no_stale_arrival_no_duplicate_and_no_arrival_without_a_row() {
    let (seed, cycles) = (setting("SP_STORM_SEED", 1), setting("SP_STORM_CYCLES", ROUND));
    println!("seed {seed}, {cycles} lock cycles, {AGENTS} agents");
    let (receiver, weather, began) = (Receiver::http(), Weather::default(), Instant::now());
    let home = Home::open(&receiver);
    home.lock();

    let (home, receiver, weather) = (&home, &receiver, &weather);
    let (moves, dealt) = mpsc::channel();
    let (dealt, mut dice) = (&Mutex::new(dealt), Dice::new(seed));
    let calls: Vec<_> = std::thread::scope(|scope| {
        let callers = (0..AGENTS).map(|number| Caller::new(number, home, weather, dice.fork()));
        let agents: Vec<_> = callers.map(|caller| scope.spawn(|| caller.play(dealt))).collect();
        let mut owner = Owner { home, receiver, weather, dice, moves, dealt: 0 };
        for done in (0..cycles).step_by(ROUND) {
            owner.round(cycles - done);
            println!("{} cycles, {} s", cycles.min(done + ROUND), began.elapsed().as_secs());
        }
        drop(owner);
        agents.into_iter().flat_map(|agent| agent.join().unwrap()).collect()
    });
    home.stop();
    receiver.wait_until_idle();

    judge::judge(&calls, &receiver.paths(), home, 10);
}

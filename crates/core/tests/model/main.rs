//! Checks the real gate, leases, permits, approvals, fence, line reader and agent socket's client over
//! all interleavings within a bound.
//! `docs/contributing/testing.md` says what is real here and what is assumed.

// A panic is how a test fails.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod cluster;
mod daemon;
mod replay;
mod rights;
mod shim;
mod world;

use stateright::{Checker, HasDiscoveries, Model, Property};

use self::replay::Replays;
use self::shim::Shims;
use self::world::{Step, World};

/// What one check explores. There is no bound on the number of steps.
#[derive(Clone, Copy, Debug)]
struct Bound {
    calls: usize,
    unlocks: u8,
    /// Crashes of the daemon, lost connections and restarts of the shim, together.
    failures: u8,
    /// A write may be cut in half, or block.
    ragged: bool,
    /// Cards, cancellations and each stage of a call are steps of their own. Otherwise the daemon
    /// takes a call to its end at once, with the owner's approval.
    staged: bool,
}

/// What a step can show: first the faults, then proof that the model gets far enough to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Sight {
    SentThoughWrittenLocked,
    SentAfterItsLock,
    SentTwice,
    SentThoughReportedNotRun,
    CardWithoutFreshCall,
    ClearedUnapproved,
    WaitsThoughWithdrawn,
    HealthyButStale,
    SentThoughWithdrawn,
    EndedWithoutCause,

    SentInLastEpoch,
    SentAfterFailure,
    StaleRefused,
    HealthyAdmitted,
    DrainSkipped,
    HalfLineCrossedUnlock,
    BlockedWriterOutwaited,
    PausesAddedUp,
    Confirmed,
    CardEndedByLock,
    CardWithdrawn,
    Overtaken,
    BufferDiscarded,
    WithdrawnPastItsCard,
    WithdrawnFromKernel,
}

struct Sealpoint {
    bound: Bound,
    daemons: Replays,
    shims: Shims,
}

macro_rules! never {
    ($name:literal, $sight:ident) => {
        Property::<Sealpoint>::always($name, |_, world| !world.saw(Sight::$sight))
    };
}

macro_rules! sometimes {
    ($name:literal, $sight:ident) => {
        Property::<Sealpoint>::sometimes($name, |_, world| world.saw(Sight::$sight))
    };
}

impl Model for Sealpoint {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        world.steps(self, steps);
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        Some(world.after(self, step))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut all = vec![
            never!("nothing written while locked is sent", SentThoughWrittenLocked),
            never!("nothing is sent after its epoch's lock", SentAfterItsLock),
            never!("nothing is sent twice", SentTwice),
            never!("nothing that the shim says did not run is sent", SentThoughReportedNotRun),
            never!("an unlock raises no card", CardWithoutFreshCall),
            never!("nothing is cleared without its approvals", ClearedUnapproved),
            never!("a cancelled or orphaned call stops waiting", WaitsThoughWithdrawn),
            never!("nothing is sent once a right is taken from it", SentThoughWithdrawn),
            never!("a healthy waiting client is never stale", HealthyButStale),
            sometimes!("a call is sent in the last epoch", SentInLastEpoch),
            sometimes!("an open gate refuses a stale call", StaleRefused),
            sometimes!("a healthy client is admitted", HealthyAdmitted),
            sometimes!("a call is confirmed", Confirmed),
        ];
        if self.bound.failures > 0 {
            all.push(sometimes!("a call is sent after a failure", SentAfterFailure));
            all.push(sometimes!("a young input skips the drain", DrainSkipped));
        }
        if self.bound.ragged {
            all.push(sometimes!("half a line crosses an unlock", HalfLineCrossedUnlock));
            all.push(sometimes!("a drain outwaits a blocked writer", BlockedWriterOutwaited));
        }
        if self.bound.calls > 2 {
            all.push(sometimes!("short pauses end a drain together", PausesAddedUp));
        }
        if self.bound.staged {
            all.push(sometimes!("a lock ends a card", CardEndedByLock));
            all.push(sometimes!("a card is withdrawn", CardWithdrawn));
            all.push(sometimes!("a lock overtakes a call", Overtaken));
            all.push(sometimes!("a lock discards written bytes", BufferDiscarded));
        }
        all
    }
}

fn check(bound: Bound) {
    let checker = Sealpoint { bound, daemons: Replays::new(), shims: Shims::new() }.checker();
    let checked = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let (states, steps) = (checked.unique_state_count(), checked.state_count());
    println!("{bound:?}: {states} states, {steps} steps, depth {}", checked.max_depth());
    checked.assert_properties();
}

#[test]
fn no_interleaving_of_writes_reads_and_news_gets_a_stale_call_past_the_fence() {
    check(Bound { calls: 2, unlocks: 2, failures: 1, ragged: true, staged: false });
}

#[test]
fn no_sum_of_pauses_gets_a_blocked_writers_call_past_the_fence() {
    check(Bound { calls: 3, unlocks: 2, failures: 0, ragged: true, staged: false });
}

#[test]
fn no_interleaving_of_cards_sends_and_locks_gets_a_call_past_its_epoch() {
    check(Bound { calls: 2, unlocks: 2, failures: 0, ragged: false, staged: true });
}

#[test]
fn no_crash_or_lost_connection_at_any_stage_revives_a_call() {
    check(Bound { calls: 1, unlocks: 2, failures: 2, ragged: false, staged: true });
}

#[test]
#[ignore = "several times as long as the others together"]
fn no_interleaving_of_everything_at_once_breaks_a_promise() {
    check(Bound { calls: 2, unlocks: 2, failures: 1, ragged: true, staged: true });
}

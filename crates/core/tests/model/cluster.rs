//! Two replicas on one database: leases, freezes, restarts, late commits, and a failover that loses some.

mod database;
mod replica;
mod world;

use stateright::{Checker, HasDiscoveries, Model, Property};

use self::world::{Step, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    Lock(usize),
    Unlock(usize),
    Change(usize),
    Stop(usize),
    /// The process is killed wherever it stands, and another starts.
    Restart(usize),
    /// The standby gets no commit from here on.
    Lag,
    Promote,
}

/// What one check explores. There is no bound on the number of rounds.
#[derive(Debug, Default)]
struct Bound {
    /// A lane's events happen in order, each at any moment.
    lanes: Vec<Vec<Event>>,
    /// How many replicas serve at first. Another has never run.
    running: usize,
    ticks: u8,
    /// How often a replica stands still within a round, and how often the statement then times out.
    stalls: u8,
    timeouts: u8,
}

impl Bound {
    /// Such as `ticks=2 stalls=1 lock-a unlock-b | lag promote`.
    fn parse(text: &str) -> Self {
        let mut bound = Self { running: 2, ..Self::default() };
        for words in text.split('|') {
            let mut lane = Vec::new();
            for word in words.split_whitespace() {
                let (name, value) = word.split_once(['=', '-']).unwrap_or((word, ""));
                let own = || ["a", "b"].iter().position(|it| *it == value).expect(word);
                match name {
                    "running" => bound.running = value.parse().expect(word),
                    "ticks" => bound.ticks = value.parse().expect(word),
                    "stalls" => bound.stalls = value.parse().expect(word),
                    "timeouts" => bound.timeouts = value.parse().expect(word),
                    "lock" => lane.push(Event::Lock(own())),
                    "unlock" => lane.push(Event::Unlock(own())),
                    "change" => lane.push(Event::Change(own())),
                    "stop" => lane.push(Event::Stop(own())),
                    "restart" => lane.push(Event::Restart(own())),
                    "lag" => lane.push(Event::Lag),
                    "promote" => lane.push(Event::Promote),
                    _ => panic!("{word} is no part of a bound; see docs/contributing/testing.md"),
                }
            }
            bound.lanes.push(lane);
        }
        bound
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    WaitsForNoLease,
    RenewsBeforeObeying,
    ResumesAlone,
    ReturnsToEndedEpoch,
    TrustsOldStatus,
    TrustsNoStatus,
    KeepsGateOverFailover,
}

struct Cluster {
    bound: Bound,
    fault: Option<Fault>,
    goals: &'static [&'static str],
}

const LOCKED: &str = "once a lock has returned, nothing is sent until an unlock";
const ENDED: &str = "no call from before a lock is sent after it";
const CHANGED: &str = "once a change has returned, nothing is sent under the vault before it";

const LOCKS: &str = "a lock returns";
const CHANGES: &str = "both serve after a change";
const REOPENS: &str = "both serve after a lock and an unlock";
const THAWS: &str = "a replica serves again after a freeze";
const RECONNECTS: &str = "a replica serves again after an outage";
const FAILS_OVER: &str = "both serve after a failover";

impl Model for Cluster {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        world.steps(&self.bound, steps);
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        world.after(self, step)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let always = [
            Property::<Self>::always(LOCKED, |_, world| {
                world.truth.returned & world.truth.in_force == 0 || world.senders().count() == 0
            }),
            Property::<Self>::always(ENDED, |_, world| {
                world
                    .senders()
                    .flat_map(|it| it.gate)
                    .all(|it| it.predates & world.truth.returned == 0)
            }),
            Property::<Self>::always(CHANGED, |_, world| {
                world.truth.is_loss_accepted
                    || world.senders().all(|it| it.obeyed >= world.truth.changed)
            }),
        ];
        let sometimes = [
            Property::<Self>::sometimes(LOCKS, |model, world| {
                world.truth.returned != 0 && world.is_over(&model.bound)
            }),
            Property::<Self>::sometimes(CHANGES, |_, world| {
                world.truth.changed > 0 && world.senders().count() == 2
            }),
            Property::<Self>::sometimes(REOPENS, |_, world| {
                world.truth.returned != 0 && world.senders().count() == 2
            }),
            Property::<Self>::sometimes(THAWS, |_, world| world.senders().any(|it| it.has_lapsed)),
            Property::<Self>::sometimes(RECONNECTS, |_, world| {
                world.timeouts > 0 && world.senders().any(|it| it.has_lapsed)
            }),
            Property::<Self>::sometimes(FAILS_OVER, |_, world| {
                let held = world.senders().flat_map(|it| it.standing.held());
                held.filter(|held| !held.timeline.is_first()).count() == 2
            }),
        ];
        always
            .into_iter()
            .chain(sometimes.into_iter().filter(|it| self.goals.contains(&it.name)))
            .collect()
    }
}

fn explore(
    bound: &str,
    fault: Option<Fault>,
    goals: &'static [&'static str],
) -> impl Checker<Cluster> {
    let checker = Cluster { bound: Bound::parse(bound), fault, goals }.checker();
    let checked = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let (states, steps) = (checked.unique_state_count(), checked.state_count());
    println!("{bound}, {fault:?}: {states} states, {steps} steps, depth {}", checked.max_depth());
    checked
}

#[test]
fn no_freeze_restart_or_failover_gets_a_call_past_a_lock_or_a_change() {
    if let Ok(bound) = std::env::var("SP_MODEL_BOUND") {
        return explore(&bound, None, &[]).assert_properties();
    }
    for (bound, goals) in [
        ("ticks=2 stalls=1 timeouts=1 lock-a | lag promote", &[LOCKS, THAWS, RECONNECTS] as &[_]),
        ("ticks=2 stalls=1 change-a", &[CHANGES]),
        ("ticks=2 change-a | lag promote | restart-a", &[CHANGES, FAILS_OVER]),
        ("ticks=2 stalls=1 lock-a | unlock-b", &[REOPENS]),
        ("ticks=2 lock-a | unlock-b | lag promote", &[REOPENS, FAILS_OVER]),
        ("ticks=2 stalls=1 lock-a | stop-b restart-b", &[LOCKS]),
        ("ticks=2 lock-a | lag promote | restart-a | restart-b", &[LOCKS]),
        ("lock-a unlock-a | lock-b unlock-b | lag promote", &[REOPENS]),
    ] {
        explore(bound, None, goals).assert_properties();
    }
}

#[test]
fn each_planted_fault_breaks_a_promise_that_holds_without_it() {
    for (fault, bound, promise) in [
        (Fault::WaitsForNoLease, "lock-a", LOCKED),
        (Fault::WaitsForNoLease, "change-a", CHANGED),
        (Fault::RenewsBeforeObeying, "ticks=2 stalls=1 lock-a", LOCKED),
        (Fault::ResumesAlone, "ticks=2 lag lock-a promote", LOCKED),
        (Fault::ResumesAlone, "ticks=2 lag change-a promote", CHANGED),
        (Fault::ReturnsToEndedEpoch, "ticks=2 lag lock-a promote restart-a", LOCKED),
        (Fault::TrustsOldStatus, "stop-b lag restart-b promote lock-a", LOCKED),
        (Fault::TrustsOldStatus, "stalls=1 lag lock-b unlock-b promote | lock-a", LOCKED),
        (Fault::TrustsNoStatus, "running=1 lag promote lock-a", LOCKED),
        (Fault::KeepsGateOverFailover, "lag lock-b unlock-b promote lock-a unlock-a", ENDED),
    ] {
        explore(bound, Some(fault), &[]).assert_any_discovery(promise);
        explore(bound, None, &[]).assert_properties();
    }
}

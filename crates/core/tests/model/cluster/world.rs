//! Two replicas, a database with a standby, the owner and the clock.
//!
//! A replica may stand still for any time, so a freeze or an outage between rounds needs no step.

use std::time::Duration;

use sealpoint_core::cluster::{LEASE_WAIT, Watch};

use super::database::{Database, Statement};
use super::replica::{Context, Goal, Phase, Replica};
use super::{Bound, Cluster, Event};

/// A lease outlasts one, and has lapsed for everyone after two.
const TICK: Duration = LEASE_WAIT.checked_div(2).unwrap();
/// The most points at which a round can stand.
const PHASES: u8 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Event {
        lane: usize,
        event: Event,
    },
    Tick,
    /// A replica goes on to the end of its round.
    Round(usize),
    /// It stands still after so many phases.
    Stall(usize, u8),
    Deliver(usize),
    TimeOut(usize),
    CommitLate,
}

/// What only the checker knows. Each lock has one bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Truth {
    locks: u8,
    pub returned: u8,
    /// No unlock has read the database since these began.
    pub in_force: u8,
    committed: i64,
    pub changed: i64,
    /// The owner has unlocked a database that had lost a change.
    pub is_loss_accepted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub now: Duration,
    pub replicas: [Replica; 2],
    pub database: Database,
    /// What the standby has, once it has fallen behind.
    standby: Option<Database>,
    /// A statement that has timed out, and may still commit.
    late: Option<(usize, Statement)>,
    pub truth: Truth,
    /// How many events of each lane have happened.
    done: Vec<usize>,
    stalls: u8,
    pub timeouts: u8,
}

impl World {
    /// Each replica that runs serves.
    pub fn new(model: &Cluster) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            replicas: Default::default(),
            database: Database::new(),
            standby: None,
            late: None,
            truth: Truth::default(),
            done: vec![0; model.bound.lanes.len()],
            stalls: 0,
            timeouts: 0,
        };
        world.replicas[0].is_unlocking = true;
        for _ in 0..5 {
            (0..model.bound.running).for_each(|own| world.round(model, own));
        }
        assert!(world.replicas[..model.bound.running].iter().all(|it| it.can_send(world.now)));
        world
    }

    pub fn is_over(&self, bound: &Bound) -> bool {
        self.to_come(bound).next().is_none()
    }

    fn to_come<'a>(&'a self, bound: &'a Bound) -> impl Iterator<Item = &'a Event> {
        bound.lanes.iter().zip(&self.done).flat_map(|(lane, done)| &lane[*done..])
    }

    pub fn steps(&self, bound: &Bound, steps: &mut Vec<Step>) {
        let mut allow = |step, allowed: bool| steps.extend(allowed.then_some(step));
        for (lane, (events, done)) in bound.lanes.iter().zip(&self.done).enumerate() {
            let Some(&event) = events.get(*done) else { continue };
            let waits =
                matches!(event, Event::Unlock(own) if self.replicas[own].phase != Phase::Idle);
            allow(Step::Event { lane, event }, !waits);
        }
        allow(Step::Tick, self.now < TICK * bound.ticks.into());
        allow(Step::CommitLate, self.late.is_some());
        for (own, replica) in self.replicas.iter().enumerate() {
            allow(Step::Round(own), true);
            (1..PHASES)
                .for_each(|phases| allow(Step::Stall(own, phases), self.stalls < bound.stalls));
            let is_busy = replica.phase != Phase::Idle;
            allow(Step::Deliver(own), is_busy && replica.standing.undelivered() > 0);
            let waits = matches!(replica.phase, Phase::Sent(_)) && self.late.is_none();
            allow(Step::TimeOut(own), waits && self.timeouts < bound.timeouts);
        }
    }

    pub fn after(&self, model: &Cluster, step: Step) -> Option<Self> {
        let mut next = self.clone();
        match step {
            Step::Event { lane, event } => {
                next.done[lane] += 1;
                next.happen(model, event)?;
            }
            Step::Tick => next.now += TICK,
            Step::Round(own) => next.round(model, own),
            Step::Stall(own, phases) => {
                next.stalls += 1;
                (0..phases).all(|_| next.advance(model, own)).then_some(())?;
            }
            Step::Deliver(own) => next.with(model, own, Replica::deliver),
            Step::TimeOut(own) => {
                next.timeouts += 1;
                next.leave_statement(own);
                next.replicas[own].give_up();
            }
            Step::CommitLate => {
                let (own, statement) = next.late.take()?;
                next.database.run(own, statement);
            }
        }
        // What no lock or change will look at only multiplies the states.
        for own in 0..2 {
            let settles = |event: &Event| [Event::Lock(own), Event::Change(own)].contains(event);
            if !next.replicas[own].is_settling() && !next.to_come(&model.bound).any(settles) {
                next.replicas[own].watch = Watch::default();
            }
        }
        Some(next)
    }

    fn happen(&mut self, model: &Cluster, event: Event) -> Option<()> {
        match event {
            Event::Lock(own) => {
                let bit = 1 << self.truth.locks;
                self.truth.locks += 1;
                self.truth.in_force |= bit;
                self.replicas
                    .iter_mut()
                    .flat_map(|it| &mut it.gate)
                    .for_each(|it| it.predates |= bit);
                self.replicas[own].lock(bit);
            }
            Event::Unlock(own) => self.replicas[own].is_unlocking = true,
            Event::Change(own) => {
                self.with(model, own, Replica::change).then_some(())?;
                self.truth.committed = self.database.revision;
            }
            Event::Stop(own) => self.replicas[own].stop(),
            Event::Restart(own) => {
                self.leave_statement(own);
                self.replicas[own].restart(model.fault);
            }
            Event::Lag => self.standby = Some(self.database),
            Event::Promote => {
                self.database = self.standby.take().unwrap_or(self.database);
                self.database.lock.timeline.number += 1;
            }
        }
        Some(())
    }

    fn leave_statement(&mut self, own: usize) {
        if let Phase::Sent(statement) = self.replicas[own].phase {
            self.late = Some((own, statement));
        }
    }

    fn round(&mut self, model: &Cluster, own: usize) {
        while self.advance(model, own) {}
    }

    /// False if the round is over.
    fn advance(&mut self, model: &Cluster, own: usize) -> bool {
        let replica = &self.replicas[own];
        match replica.phase {
            Phase::Sent(Statement::Snapshot) if replica.is_unlocking => {
                self.truth.in_force = 0;
                self.truth.is_loss_accepted |= self.database.revision < self.truth.committed;
            }
            // The later beat wins.
            Phase::Sent(Statement::SetStatus(_)) => {
                self.late
                    .take_if(|late| matches!(late, (by, Statement::SetStatus(_)) if *by == own));
            }
            _ => {}
        }
        self.with(model, own, Replica::advance);
        self.replicas[own].phase != Phase::Idle
    }

    fn with<T>(
        &mut self,
        model: &Cluster,
        own: usize,
        work: impl FnOnce(&mut Replica, &mut Context) -> T,
    ) -> T {
        let (now, fault, database) = (self.now, model.fault, &mut self.database);
        let mut cx = Context { own, now, fault, database, returned: Vec::new() };
        let done = work(&mut self.replicas[own], &mut cx);
        for goal in cx.returned {
            match goal {
                Goal::Lock(bit) => self.truth.returned |= bit,
                Goal::Change(revision) => self.truth.changed = self.truth.changed.max(revision),
            }
        }
        done
    }

    pub fn senders(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.can_send(self.now))
    }
}

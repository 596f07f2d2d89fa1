//! One replica: the shipped `Standing`, `Watch` and `Term`, in the order in which
//! `crates/cluster/src/replica` uses them. The methods have the names that they have there.

use std::time::Duration;

use sealpoint_core::cluster::{BEAT, Held, LEASE, Standing, Step, Term, Timeline, Watch};

use super::Fault;
use super::database::{Database, Reply, Snapshot, Statement, Status};

const OTHER: &str = "other";

/// Where a round stands. Anything may happen between two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Idle,
    Sent(Statement),
    Answered(Statement, Reply),
    /// It has yet to take over the vault, and to extend its term.
    Decided {
        may_serve: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gate {
    until: Duration,
    /// The locks that have begun since it opened, one bit each.
    pub predates: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    Lock(u8),
    Change(i64),
}

/// A lock or a change that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Settling {
    goal: Goal,
    /// The epoch and the revision that it waits for, and when they were committed.
    target: Option<(i64, i64, Duration)>,
    has_round: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Round {
    /// How many locks are being delivered.
    locks: u64,
    sent: Duration,
    snapshot: Option<Snapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Replica {
    /// The `locks` file.
    stored: (i64, bool),
    /// That of the `published` file, and that of the engine.
    revision: i64,
    pub obeyed: i64,
    pub standing: Standing,
    pub watch: Watch,
    pub gate: Option<Gate>,
    pub is_stopped: bool,
    pub is_unlocking: bool,
    pub has_lapsed: bool,
    pub phase: Phase,
    round: Round,
    ended: i64,
    timeline: Option<Timeline>,
    written: Option<(Status, Timeline)>,
    settling: Vec<Settling>,
}

/// What is around a replica in one step.
pub struct Context<'a> {
    pub own: usize,
    pub now: Duration,
    pub fault: Option<Fault>,
    pub database: &'a mut Database,
    pub returned: Vec<Goal>,
}

fn term(until: Duration, now: Duration) -> Term {
    Term::new(until, move || now)
}

impl Replica {
    pub fn can_send(&self, now: Duration) -> bool {
        self.gate.is_some_and(|gate| term(gate.until, now).holds())
    }

    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    pub fn restart(&mut self, fault: Option<Fault>) {
        let (stored, revision) = (self.stored, self.revision);
        let ended = if fault == Some(Fault::ReturnsToEndedEpoch) { 0 } else { stored.0 };
        let standing = Standing::resume(ended, stored.1);
        *self = Self { stored, revision, obeyed: revision, standing, ended, ..Self::default() };
    }

    pub fn stop(&mut self) {
        (self.gate, self.is_stopped) = (None, true);
        self.standing.forget();
    }

    pub fn lock(&mut self, bit: u8) {
        (self.gate, self.is_unlocking) = (None, false);
        self.standing.lock();
        self.settling.push(Settling { goal: Goal::Lock(bit), target: None, has_round: false });
    }

    /// False if another replica's change has come in between.
    pub fn change(&mut self, cx: &mut Context) -> bool {
        let is_current = cx.database.revision == self.revision;
        if is_current {
            self.revision += 1;
            (cx.database.revision, self.obeyed) = (self.revision, self.revision);
            let target = Some((self.standing.ended(), self.revision, cx.now));
            let goal = Goal::Change(self.revision);
            self.settling.push(Settling { goal, target, has_round: false });
        }
        is_current
    }

    /// A lock has a connection of its own, and so overtakes a round.
    pub fn deliver(&mut self, cx: &mut Context) {
        let reply = cx.database.run(cx.own, Statement::Lock { ended: self.standing.ended() });
        let Reply::Epoch(epoch) = reply else { unreachable!() };
        self.delivered(self.standing.undelivered(), epoch, cx.now);
    }

    fn delivered(&mut self, count: u64, epoch: i64, now: Duration) {
        self.standing.delivered(count, epoch);
        self.remember_locks();
        for settling in self.settling.iter_mut().filter(|_| self.standing.undelivered() == 0) {
            settling.target.get_or_insert((self.standing.ended(), self.revision, now));
        }
    }

    fn remember_locks(&mut self) {
        self.stored = (self.standing.ended(), self.standing.undelivered() > 0);
    }

    /// The statement that is on its way times out.
    pub fn give_up(&mut self) {
        if matches!(self.phase, Phase::Sent(Statement::Lock { .. })) {
            self.remember_locks();
        }
        self.is_unlocking = false;
        self.phase = self.idle();
    }

    fn idle(&mut self) -> Phase {
        self.round = Round::default();
        self.settling.iter_mut().for_each(|settling| settling.has_round = false);
        Phase::Idle
    }

    pub fn advance(&mut self, cx: &mut Context) {
        self.phase = match self.phase {
            Phase::Idle => self.attempt(cx),
            Phase::Sent(statement) => {
                Phase::Answered(statement, cx.database.run(cx.own, statement))
            }
            Phase::Answered(statement, reply) => self.hear(cx, statement, reply),
            Phase::Decided { may_serve } => {
                self.obeyed = self.revision;
                self.serve(cx, may_serve);
                self.write_status(cx)
            }
        };
    }

    fn attempt(&mut self, cx: &Context) -> Phase {
        self.round = Round { locks: self.standing.undelivered(), ..Round::default() };
        if self.round.locks > 0 {
            return Phase::Sent(Statement::Lock { ended: self.standing.ended() });
        }
        self.settling.iter_mut().for_each(|it| it.has_round = it.target.is_some());
        if self.is_settling() {
            self.round.sent = cx.now;
        }
        Phase::Sent(Statement::Snapshot)
    }

    fn hear(&mut self, cx: &mut Context, statement: Statement, reply: Reply) -> Phase {
        match (statement, reply) {
            (_, Reply::Epoch(epoch)) => {
                self.delivered(self.round.locks, epoch, cx.now);
                self.attempt(cx)
            }
            (_, Reply::Snapshot(snapshot)) => {
                self.round.snapshot = Some(snapshot);
                if snapshot.revision < self.revision {
                    return Phase::Sent(Statement::RestoreVault { revision: self.revision });
                }
                self.revision = snapshot.revision;
                self.take_step(cx, false)
            }
            (Statement::RestoreVault { .. }, Reply::Written(was_lost)) => {
                self.take_step(cx, was_lost)
            }
            (Statement::LockAgain { .. }, _) => {
                self.watch.repaired();
                self.attempt(cx)
            }
            (Statement::SetStatus(status), Reply::Arrived(timeline)) => {
                self.written = Some((status, timeline));
                if cx.fault == Some(Fault::RenewsBeforeObeying) {
                    self.extend(status.sent + LEASE, cx.now);
                }
                self.finish(cx)
            }
            (Statement::Unlock { seen }, Reply::Written(true)) => {
                self.hold_key(Held { epoch: seen.epoch + 1, timeline: seen.timeline });
                self.idle()
            }
            _ => self.idle(),
        }
    }

    fn hold_key(&mut self, held: Held) {
        if !self.is_stopped {
            self.standing.grant(held);
        }
    }

    fn take_step(&mut self, cx: &Context, is_vault_repaired: bool) -> Phase {
        let Snapshot { lock, other, key, .. } = self.round.snapshot.unwrap();
        key.into_iter()
            .filter(|held| held.epoch == lock.epoch)
            .for_each(|held| self.hold_key(held));
        let all_arrived = other.is_some_and(|status| status.timeline == lock.timeline)
            || cx.fault == Some(Fault::ResumesAlone);
        let step = self.standing.observe(lock, all_arrived);
        let has_ended = std::mem::replace(&mut self.ended, self.standing.ended()) < self.ended;
        let has_moved = self.timeline.replace(lock.timeline).is_some_and(|it| it != lock.timeline)
            && cx.fault != Some(Fault::KeepsGateOverFailover);
        if has_ended || has_moved || step != Step::Serve {
            self.gate = None;
        }

        if let Step::Repair(ended) = step {
            return Phase::Sent(Statement::LockAgain { ended });
        }
        if is_vault_repaired {
            self.watch.repaired();
        }
        if is_vault_repaired || step == Step::Deliver {
            return self.attempt(cx);
        }
        let row = other.map(|status| (OTHER.to_owned(), status.bytes()));
        self.watch.observe(lock.timeline, row.as_slice(), cx.now);
        Phase::Decided { may_serve: step == Step::Serve }
    }

    fn extend(&mut self, until: Duration, now: Duration) -> bool {
        let Some(gate) = &mut self.gate else { return false };
        let term = term(gate.until, now);
        let holds = term.extend(until);
        gate.until = term.end().unwrap_or(gate.until);
        holds
    }

    fn serve(&mut self, cx: &mut Context, may_serve: bool) {
        let Snapshot { lock, other, .. } = self.round.snapshot.unwrap();
        let holding = self.standing.held().filter(|_| may_serve && !self.is_stopped);
        let beat = self.written.filter(|(it, arrived)| *arrived == lock.timeline && !it.is_stopped);
        let (Some(held), Some((status, _))) = (holding, beat) else { return };
        let until = status.sent + LEASE;
        if self.gate.is_none() {
            self.gate = (cx.now + BEAT < until).then_some(Gate { until, predates: 0 });
        } else if !self.extend(until, cx.now) {
            (self.gate, self.has_lapsed) = (None, true);
        } else if other
            .is_some_and(|it| !it.is_stopped && it.held != holding && it.ended < held.epoch)
        {
            cx.database.keys[1 - cx.own] = Some(held);
        }
    }

    fn write_status(&mut self, cx: &mut Context) -> Phase {
        let timeline = self.round.snapshot.unwrap().lock.timeline;
        let status = Status {
            sent: cx.now,
            timeline,
            ended: self.ended,
            revision: self.revision,
            is_stopped: self.is_stopped,
            held: self.standing.held(),
        };
        if self.written == Some((status, timeline)) {
            return self.finish(cx);
        }
        self.remember_locks();
        Phase::Sent(Statement::SetStatus(status))
    }

    /// What `settle` and `begin` make of a round.
    fn finish(&mut self, cx: &mut Context) -> Phase {
        let Snapshot { lock, other, .. } = self.round.snapshot.unwrap();
        let is_trusting = cx.fault == Some(Fault::TrustsOldStatus);
        let current = other.filter(|it| it.timeline == lock.timeline || is_trusting);
        let is_settled = |it: &mut Settling| {
            it.target.filter(|_| it.has_round).is_some_and(|(ended, revision, committed)| {
                current
                    .is_some_and(|it| it.is_stopped || it.ended >= ended && it.revision >= revision)
                    || self.watch.has_lapsed(OTHER, committed, self.round.sent)
                    || other.is_none() && cx.fault == Some(Fault::TrustsNoStatus)
                    || cx.fault == Some(Fault::WaitsForNoLease)
            })
        };
        cx.returned.extend(self.settling.extract_if(.., is_settled).map(|it| it.goal));

        let idle = self.idle();
        if std::mem::take(&mut self.is_unlocking) {
            let shown = Held { epoch: lock.epoch, timeline: lock.timeline };
            if !lock.open
                || ![self.standing.held(), other.and_then(|it| it.held)].contains(&Some(shown))
            {
                return Phase::Sent(Statement::Unlock { seen: lock });
            }
            self.hold_key(shown);
        }
        idle
    }
}

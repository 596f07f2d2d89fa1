//! One round: read the database, mend what it has lost, obey it, and only then extend the lease and
//! write a status.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::cluster::{BEAT, KEY_HOLD, LockState, ReplicaId, Step, Timeline, Watch};
use sealpoint_core::op::OpError;
use sealpoint_core::record::LockReason;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_engine::Engine;
use sealpoint_os::clock;
use sealpoint_postgres::{Database, Snapshot};

use super::serving::Serving;
use super::{Life, Replica};
use crate::{Record, Status};

/// How often a round starts over after it has written to the database.
const ATTEMPTS: usize = 8;
/// A status in which only the load has changed waits so long after the last.
const LOAD_INTERVAL: Duration = Duration::from_millis(100);

type Verified = Option<(ReplicaId, Status)>;

pub struct Rounds {
    pub database: Database,
    pub watch: Watch,
    pub serving: Serving,
    /// The digest of the record that the engine has, and the last epoch of whose end it was told.
    obeyed: Vec<u8>,
    ended: i64,
    /// That of the last read.
    timeline: Option<Timeline>,
    /// The last status that was stored, when it was sent, and where it arrived.
    pub written: Option<(Status, Duration, Timeline)>,
    beat: i64,
    /// Each row that was read, so that its signature is checked once.
    verified: HashMap<String, (Vec<u8>, Verified)>,
}

/// What a round has found.
pub struct Round {
    pub lock: LockState,
    /// When its read was sent.
    pub sent: Duration,
    /// The other rows of statuses. Anyone may have written one that is `None`.
    pub others: Vec<(String, Option<Status>)>,
}

impl Rounds {
    pub fn new(database: Database, ended: i64) -> Self {
        let (watch, serving, obeyed, timeline, verified) = Default::default();
        Self { database, watch, serving, obeyed, ended, timeline, written: None, beat: 0, verified }
    }
}

impl Replica {
    pub(super) fn round(&self) -> Result<Round, OpError> {
        self.round_in(&mut hold(&self.rounds))
    }

    pub(super) fn round_in(&self, rounds: &mut Rounds) -> Result<Round, OpError> {
        let engine = self.engine()?;
        let mut attempts = (0..ATTEMPTS).map(|_| self.attempt(rounds, &engine).transpose());
        let round = attempts.find_map(|round| round).unwrap_or_else(|| {
            Err(OpError::refused(
                "the database keeps losing what is written; check who writes to it",
            ))
        });
        hold(&self.state).read.take_if(|_| round.is_err());
        let problem = round.as_ref().err().map(ToString::to_string);
        hold(&self.state).problem = problem.or_else(|| rounds.serving.problem.clone());
        round
    }

    /// `None` if it has written to the database, and must read again.
    fn attempt(&self, rounds: &mut Rounds, engine: &Arc<Engine>) -> Result<Option<Round>, OpError> {
        self.drop_unused_key(rounds);
        self.deliver()?;
        let sent = clock::since_boot();
        let snapshot = rounds.database.snapshot(self.identity.id.as_str())?;
        let received = clock::since_boot();

        // A vault that can't be used must not keep a lock from being obeyed.
        let fetched = self.fetch_vault(rounds, &snapshot);
        let record = self.published.newest();
        let others = self.read_statuses(rounds, &snapshot, &record);
        let step = self.take_step(rounds, engine, &snapshot, &record, &others);
        let is_vault_repaired = fetched?;
        if let Step::Repair(ended) = step {
            rounds.database.lock_again(ended)?;
        }
        if is_vault_repaired || matches!(step, Step::Repair(_)) {
            rounds.watch.repaired();
            return Ok(None);
        }
        if step == Step::Deliver {
            return Ok(None);
        }
        rounds.watch.observe(snapshot.lock.timeline, &snapshot.statuses, received);
        self.share_statuses(rounds, &record, snapshot.lock.timeline, sent);

        if rounds.obeyed != record.digest {
            engine.catch_up()?;
            rounds.obeyed.clone_from(&record.digest);
        }
        let is_member = record.roster().member(&self.identity.id).is_some();
        self.serve(rounds, engine, step, snapshot.lock.timeline, &record);
        // Once a removed replica has said that it obeys, no lock waits for it.
        let has_left = rounds.written.as_ref().is_some_and(|(status, ..)| status.is_stopped);
        if is_member || !has_left {
            self.write_status(rounds, engine, snapshot.lock.timeline, &record, is_member)?;
        }
        if !is_member {
            rounds.serving.problem = Some("it was removed from its cluster; stop it".into());
        }
        Ok(Some(Round { lock: snapshot.lock, sent, others }))
    }

    fn drop_unused_key(&self, rounds: &mut Rounds) {
        let mut state = hold(&self.state);
        if clock::since_boot() > state.key_used + KEY_HOLD {
            state.forget_key();
        }
        if std::mem::replace(&mut rounds.serving.had_key, state.key.is_some())
            && state.key.is_none()
        {
            self.messages.replace_key();
        }
    }

    /// Takes the database's vault, or gives it this replica's. True if that was needed.
    fn fetch_vault(&self, rounds: &Rounds, snapshot: &Snapshot) -> Result<bool, OpError> {
        let own = self.published.newest();
        if snapshot.revision < own.revision {
            // Or this replica has just written it, after the snapshot.
            return self.published.give_back(&rounds.database, snapshot.revision, &snapshot.digest);
        }
        if snapshot.digest != own.digest {
            self.published.fetch(&rounds.database)?;
        }
        Ok(false)
    }

    fn read_statuses(
        &self,
        rounds: &mut Rounds,
        snapshot: &Snapshot,
        record: &Record,
    ) -> Vec<(String, Option<Status>)> {
        let mut known = std::mem::take(&mut rounds.verified);
        for (row, bytes) in snapshot.statuses.iter().filter(|it| it.0 != self.identity.id.as_str())
        {
            let same = known.remove(row).filter(|(old, status)| old == bytes && status.is_some());
            let read = || (bytes.clone(), Status::read(row, bytes, record.roster()));
            rounds.verified.insert(row.clone(), same.unwrap_or_else(read));
        }
        let rows = rounds.verified.iter();
        rows.map(|(row, (_, read))| (row.clone(), read.as_ref().map(|it| it.1.clone()))).collect()
    }

    fn share_statuses(&self, rounds: &Rounds, record: &Record, timeline: Timeline, sent: Duration) {
        let statuses = rounds.verified.iter().filter_map(|(row, (_, read))| {
            let (id, status) = read.clone()?;
            Some((id, (status, rounds.watch.first_seen(row)?)))
        });
        let statuses: BTreeMap<ReplicaId, (Status, Duration)> = statuses.collect();
        let is_over = |id: &ReplicaId| {
            statuses.get(id).is_some_and(|(it, _)| it.is_stopped && it.timeline == timeline)
                || rounds.watch.has_lapsed(id.as_str(), sent, sent)
        };
        let over = record.roster().members().map(|it| it.id.clone()).filter(is_over).collect();
        let mut state = hold(&self.state);
        (state.statuses, state.read) = (statuses, Some((sent, over)));
    }

    /// Reads the messages, decides, and closes the gate unless it may stay open.
    fn take_step(
        &self,
        rounds: &mut Rounds,
        engine: &Arc<Engine>,
        snapshot: &Snapshot,
        record: &Record,
        others: &[(String, Option<Status>)],
    ) -> Step {
        let (roster, own, lock) = (record.roster(), &self.identity.id, snapshot.lock);
        let keys = snapshot.messages.iter().filter_map(|it| self.messages.receive(it, roster));
        for (held, key) in
            keys.filter(|(held, key)| held.epoch == lock.epoch && record.sealed.fits(key))
        {
            self.hold_key(held, &key);
        }
        let has_arrived = |id: &ReplicaId| {
            let status =
                others.iter().find(|(row, _)| row == id.as_str()).and_then(|it| it.1.as_ref());
            id == own || status.is_some_and(|status| status.timeline == lock.timeline)
        };
        let all_arrived = roster.members().all(|replica| has_arrived(&replica.id));
        let (step, ended, life) = {
            let mut state = hold(&self.state);
            if roster.member(own).is_none() {
                state.standing.forget();
            }
            let step = state.standing.observe(lock, all_arrived);
            state.tidy();
            (step, state.standing.ended(), state.life)
        };
        let has_ended = std::mem::replace(&mut rounds.ended, ended) < ended;
        // After a failover the same number may be another epoch's, with a lock before it.
        let has_moved =
            rounds.timeline.replace(lock.timeline).is_some_and(|it| it != lock.timeline);
        // Also when the gate is closed, so that an unlock which was begun earlier fails. A lock from
        // before the daemon's start is older than any of those.
        let counts = has_ended && life != Life::Stopped;
        if counts || (has_ended || has_moved || step != Step::Serve) && engine.epoch().is_some() {
            engine.lock_and_wait(if step == Step::Wait || step == Step::Serve && !has_ended {
                LockReason::LeaseLost
            } else {
                LockReason::Replica
            });
        }
        if has_ended && step != Step::Serve {
            self.messages.replace_key();
        }
        rounds
            .serving
            .note_step(step, roster.members().map(|it| &it.id).filter(|id| !has_arrived(id)));
        step
    }

    fn write_status(
        &self,
        rounds: &mut Rounds,
        engine: &Engine,
        timeline: Timeline,
        record: &Record,
        is_member: bool,
    ) -> Result<(), OpError> {
        let (held, life) = {
            let state = hold(&self.state);
            (state.standing.held(), state.life)
        };
        let mut status = Status {
            beat: rounds.beat,
            timeline,
            ended: rounds.ended,
            revision: record.revision,
            is_stopped: (life == Life::Stopped || !is_member) && engine.epoch().is_none(),
            held,
            is_open: rounds.serving.is_open(engine),
            problem: rounds.serving.problem.clone(),
            message_key: self.messages.public_key(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            load: engine.load(),
        };
        let now = clock::since_boot();
        let is_due = rounds.written.as_ref().is_none_or(|(last, sent, arrived)| {
            let wait = if last.load == status.load { BEAT } else { LOAD_INTERVAL };
            let is_same = Status { load: status.load.clone(), ..last.clone() } == status;
            !is_same || *arrived != timeline || now >= *sent + wait
        });
        if !is_due {
            return Ok(());
        }
        let _ = self.remember_locks();
        // By the clock, so that it is also above those of an earlier process that are still on their way.
        rounds.beat = rounds.beat.saturating_add(1).max(Time::now().0.as_microsecond());
        status.beat = rounds.beat;
        let (id, signed) = (self.identity.id.as_str(), status.sign(&self.signer));
        match rounds.database.set_status(id, status.beat, &signed)? {
            Ok(arrived) => rounds.written = Some((status, now, arrived)),
            Err(later) => rounds.beat = later,
        }
        Ok(())
    }
}

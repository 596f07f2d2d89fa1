//! The engine's `Cluster` port: what an owner's operation waits for.

use std::thread::sleep;
use std::time::Duration;

use sealpoint_core::cluster::{BEAT, Held, LEASE_WAIT, Peer, ReplicaId};
use sealpoint_core::op::OpError;
use sealpoint_core::record::LockReason;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::team::Hash;
use sealpoint_engine::ports::{Answerer, Cell, Cluster};
use sealpoint_os::clock;
use sealpoint_os::memory::Locked;
use serde_json::Value;

use super::{Life, QUICK_POLL, RETRY, Replica};
use crate::Status;
use crate::messages::Body;

/// How long a lock or a change tries to learn that the others obey, if the database comes and goes.
const SETTLE_WAIT: Duration = LEASE_WAIT.saturating_mul(3);
/// How long an unlock waits for the other replicas to open.
const OPEN_WAIT: Duration = Duration::from_secs(5);
const ANSWER_WAIT: Duration = Duration::from_secs(3);

/// Quick at first, when the others are most likely to answer.
fn pause(began: Duration) {
    sleep((clock::since_boot().saturating_sub(began) / 10).clamp(QUICK_POLL, RETRY));
}

impl Replica {
    fn check_member(&self) -> Result<(), OpError> {
        let removed = || OpError::refused("this replica was removed from its cluster; use another");
        self.published.newest().roster().member(self.id()).map(drop).ok_or_else(removed)
    }

    /// Takes up the epoch that another replica serves, or else begins one. False if it has done
    /// neither, since the epoch has changed or the owner has left.
    fn begin(&self, key: &DataKey, is_wanted: &dyn Fn() -> bool) -> Result<bool, OpError> {
        let (engine, rounds) = (self.engine()?, &mut *hold(&self.rounds));
        let round = self.round_in(rounds)?;
        self.check_member()?;
        engine.check_key(key)?;
        let shown = Held { epoch: round.lock.epoch, timeline: round.lock.timeline };
        let is_held = hold(&self.state).standing.held() == Some(shown)
            || self.running().iter().any(|(_, status)| status.held == Some(shown));
        let held = match (is_wanted(), round.lock.open && is_held) {
            (true, true) => shown,
            (true, false) if rounds.database.unlock(round.lock)? => {
                Held { epoch: shown.epoch.saturating_add(1), ..shown }
            }
            (true, false) => return Err(OpError::outrun()),
            (false, _) => return Ok(false),
        };
        rounds.serving.failure = None;
        Ok(self.hold_key(held, key))
    }

    /// An unlock on another replica may replace this one's epoch, and then sends the key for its own.
    fn await_open(&self, has_begun: bool) -> Result<(), OpError> {
        let (engine, began) = (self.engine()?, clock::since_boot());
        loop {
            pause(began);
            let rounds = &mut *hold(&self.rounds);
            let round = self.round_in(rounds);
            let held = hold(&self.state).standing.held();
            let is_done = |it: &Status| it.held == held && (it.is_open || it.problem.is_some());
            let is_late = clock::since_boot() > began + OPEN_WAIT;
            if held.is_some() && rounds.serving.is_open(&engine) {
                if is_late || self.running().iter().all(|(_, status)| is_done(status)) {
                    return Ok(());
                }
            } else if held.is_none() || !has_begun {
                if is_late || !round.is_ok_and(|it| it.lock.open) {
                    return Err(OpError::overtaken());
                }
            } else if engine.epoch().is_none() && (is_late || rounds.serving.failure.is_some()) {
                // An unlock that has failed must not take effect later.
                hold(&self.state).forget_key();
                let failure = rounds.serving.failure.take().map(|(why, _)| OpError::refused(why));
                let slow = || OpError::refused("the database is too slow for a lease; try again");
                return Err(failure.or(round.err()).unwrap_or_else(slow));
            }
        }
    }
}

impl Cluster for Replica {
    fn id(&self) -> &ReplicaId {
        &self.identity.id
    }

    fn closed(&self, reason: LockReason) {
        let is_member = self.check_member().is_ok();
        let mut state = hold(&self.state);
        if reason.is_for_all() && is_member {
            state.standing.lock();
        } else if reason == LockReason::Stop {
            state.life = Life::Stopped;
            state.standing.forget();
        }
        state.tidy();
        self.hurry(&mut state);
    }

    fn unlock(
        &self,
        key: &DataKey,
        locks: u64,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(), OpError> {
        let engine = self.engine()?;
        self.may_open();
        let is_wanted = || is_wanted() && engine.locks() == locks;
        let has_begun = match self.begin(key, &is_wanted) {
            // The next round tells another replica's unlock from its lock.
            Err(error) if error == OpError::outrun() => self.begin(key, &is_wanted),
            begun => begun,
        };
        self.await_open(has_begun?)
    }

    fn refresh(&self) -> Result<(), OpError> {
        self.round()?;
        self.check_member()
    }

    fn settle(&self) -> Result<(), OpError> {
        let unsettled = |why: OpError| {
            OpError::refused(format!(
                "this replica obeys, but the others may not have heard: {why}. Those that can't \
                 reach the database have stopped sending; check the rest with `sp cluster status`"
            ))
        };
        self.deliver().map_err(unsettled)?;
        let (ended, revision) =
            (hold(&self.state).standing.ended(), self.published.newest().revision);
        let committed = clock::since_boot();
        loop {
            let settled = {
                let rounds = &mut *hold(&self.rounds);
                self.round_in(rounds).map(|round| {
                    // A failover may have lost what followed a status, or all of a member's, and may
                    // give the same numbers out again.
                    let obeys = |it: &Status| {
                        it.timeline == round.lock.timeline
                            && (it.is_stopped || it.ended >= ended && it.revision >= revision)
                    };
                    let record = self.published.newest();
                    let members = record.roster().members().map(|it| it.id.as_str());
                    let rows = round.others.iter().map(|(row, _)| row.as_str());
                    rows.chain(members).filter(|row| *row != self.id().as_str()).all(|row| {
                        let status = round.others.iter().find(|it| it.0 == row);
                        status.and_then(|it| it.1.as_ref()).is_some_and(obeys)
                            || rounds.watch.has_lapsed(row, committed, round.sent)
                    })
                })
            };
            match settled {
                Ok(true) => return self.check_member(),
                Err(why) if clock::since_boot() > committed + SETTLE_WAIT => {
                    return Err(unsettled(why));
                }
                _ => pause(committed),
            }
        }
    }

    fn rekeyed(&self, key: &DataKey) {
        let mut state = hold(&self.state);
        state.key = state.key.take().and_then(|_| Locked::from_slice(key.expose()));
    }

    fn held_epoch(&self) -> Option<i64> {
        self.epoch()
    }

    fn cell(&self, name: &str) -> Result<Cell, OpError> {
        self.cells.read(name)
    }

    fn swap(&self, name: &str, old: &Cell, value: &[u8]) -> Result<bool, OpError> {
        self.cells.swap(name, old, value)
    }

    fn tag(&self, text: &str) -> Hash {
        Hash::of(&format!("tag {text} {}", hex::encode(self.identity.cluster_secret)))
    }

    fn peers(&self) -> Vec<Peer> {
        let peer = |(id, Status { is_open, load, .. })| Peer { id, is_open, load };
        self.running().into_iter().map(peer).collect()
    }

    fn may_serve(&self) -> Vec<ReplicaId> {
        let (record, now) = (self.published.newest(), clock::since_boot());
        let state = hold(&self.state);
        // Any of them may have started since an older read.
        let read = state.read.as_ref().filter(|(sent, _)| now < *sent + BEAT);
        let may_serve = |id: &&ReplicaId| read.is_none_or(|(_, over)| !over.contains(*id));
        let others = record.roster().members().map(|it| &it.id).filter(|id| *id != self.id());
        others.filter(may_serve).cloned().collect()
    }

    fn problem(&self) -> Option<String> {
        hold(&self.state).problem.clone()
    }

    fn is_open_elsewhere(&self) -> bool {
        let standing = hold(&self.state).standing.clone();
        let serves =
            |it: &Status| it.is_open && it.held.is_some_and(|it| it.epoch > standing.ended());
        standing.undelivered() == 0 && self.running().iter().any(|(_, status)| serves(status))
    }

    fn ask(
        &self,
        to: Option<&ReplicaId>,
        topic: &str,
        question: &Value,
    ) -> Vec<(ReplicaId, Option<Value>)> {
        let peers = self.running().into_iter().filter(|(id, _)| to.is_none_or(|to| to == id));
        self.messages.asking(|id, answers| {
            let (mut all, mut missing) = (Vec::new(), 0);
            for (peer, status) in peers {
                let body =
                    Body::Question { id, topic: topic.to_owned(), question: question.clone() };
                missing +=
                    usize::from(self.messages.send(&peer, &status.message_key, body).is_ok());
                all.push((peer, None));
            }
            self.hurry(&mut hold(&self.state));
            let deadline = clock::since_boot() + ANSWER_WAIT;
            for _ in 0..missing {
                let Ok((from, answer)) =
                    answers.recv_timeout(deadline.saturating_sub(clock::since_boot()))
                else {
                    break;
                };
                if let Some((_, slot)) = all.iter_mut().find(|(peer, _)| *peer == from) {
                    *slot = Some(answer);
                }
            }
            all
        })
    }

    fn answer(&self, topic: &'static str, answer: Answerer) {
        self.messages.answer(topic, answer);
    }
}

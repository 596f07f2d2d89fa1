//! Opens the gate, extends its term, and passes the data key to the replicas that lack it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use sealpoint_core::cluster::{BEAT, Held, LEASE, ReplicaId, Step, Term, Timeline};
use sealpoint_core::op::Hidden;
use sealpoint_core::record::LockReason;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_engine::Engine;
use sealpoint_os::clock;
use sealpoint_os::memory::Locked;

use super::round::Rounds;
use super::{Life, Replica};
use crate::Record;
use crate::messages::Body;

#[derive(Default)]
pub struct Serving {
    term: Option<Arc<Term>>,
    /// Ends once the front doors know of the term.
    telling: Option<JoinHandle<()>>,
    /// Why the gate did not open, and when that may be tried again.
    pub failure: Option<(String, Duration)>,
    pub problem: Option<String>,
    pub had_key: bool,
    /// The beat of the status that each replica was last sent the key for.
    granted: HashMap<ReplicaId, i64>,
}

impl Serving {
    pub fn is_open(&self, engine: &Engine) -> bool {
        engine.epoch().is_some()
            && self.term.as_ref().is_some_and(|term| term.holds())
            && self.telling.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// `absent` are the replicas that have written no status on this timeline.
    pub fn note_step<'a>(&mut self, step: Step, absent: impl Iterator<Item = &'a ReplicaId>) {
        self.failure.take_if(|_| step != Step::Serve);
        self.problem = self.failure.as_ref().map(|(why, _)| why.clone());
        if step == Step::Wait {
            self.problem = Some(format!(
                "the database has failed over, and may have lost a lock that only another replica \
                 knows of. It waits for [{}]; `sp unlock` ends the wait",
                text::listed(absent.map(ReplicaId::name))
            ));
        }
    }
}

impl Replica {
    /// False if that epoch is over, or no daemon runs.
    pub(super) fn hold_key(&self, held: Held, key: &DataKey) -> bool {
        let (key, mut state) = (Locked::from_slice(key.expose()), hold(&self.state));
        let is_held = key.is_some() && state.life != Life::Stopped && state.standing.grant(held);
        if is_held {
            (state.key, state.key_used) = (key, clock::since_boot());
        }
        is_held
    }

    /// The engine has obeyed a read that was sent after the last status.
    pub(super) fn serve(
        &self,
        rounds: &mut Rounds,
        engine: &Arc<Engine>,
        step: Step,
        timeline: Timeline,
        record: &Record,
    ) {
        let conflict = *hold(&self.conflict);
        if let Some(why) = conflict {
            if engine.epoch().is_some() {
                engine.lock(LockReason::LeaseLost);
            }
            rounds.serving.failure = Some((why.into(), clock::since_boot()));
            rounds.serving.problem = Some(why.into());
            return;
        }
        // Read first, so that a lock which comes after the key was seen keeps the gate closed.
        let locks = engine.locks();
        let holding = {
            let state = hold(&self.state);
            let key =
                state.key.as_ref().filter(|_| step == Step::Serve && state.life == Life::Running);
            state.standing.held().zip(key.map(|key| DataKey::new(key.to_vec())))
        };
        // The others wait for no replica whose status says that it is stopped.
        let beat = rounds
            .written
            .as_ref()
            .filter(|(it, _, arrived)| *arrived == timeline && !it.is_stopped);
        let (Some((held, key)), Some((_, sent, _))) = (holding, beat) else { return };
        let (until, now, serving) = (*sent + LEASE, clock::since_boot(), &mut rounds.serving);

        if engine.epoch().is_some() {
            if serving.term.as_ref().is_some_and(|term| term.extend(until)) {
                hold(&self.state).key_used = now;
                self.pass_key(serving, held, &key, record);
            } else {
                engine.lock(LockReason::LeaseLost);
            }
        } else if !record.sealed.fits(&key) {
            hold(&self.state).forget_key();
        } else if now + BEAT < until
            && serving.failure.as_ref().is_none_or(|(_, retry)| now >= *retry)
        {
            let term = Arc::new(Term::new(until, clock::since_boot));
            let opened = engine.begin_term(&key, Arc::clone(&term), held.epoch, locks);
            serving.failure = opened.as_ref().err().map(|why| (why.to_string(), now + BEAT));
            if opened == Ok(true) {
                let engine = Arc::clone(engine);
                serving.telling =
                    std::thread::Builder::new().spawn(move || engine.await_front_doors()).ok();
                serving.term = Some(term);
            }
        }
    }

    fn pass_key(&self, serving: &mut Serving, held: Held, key: &DataKey, record: &Record) {
        if !record.sealed.fits(key) {
            return;
        }
        for (id, status) in self.running() {
            let lacks_it = status.held != Some(held) && status.ended < held.epoch;
            if lacks_it && serving.granted.insert(id.clone(), status.beat) != Some(status.beat) {
                // Its next status asks again.
                let _ = self.messages.send(
                    &id,
                    &status.message_key,
                    Body::Key(held, Hidden(key.clone())),
                );
            }
        }
    }
}

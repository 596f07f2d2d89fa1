//! A call's lease: its permission to write, which ends with any right that the call depends on.
//!
//! Ending a right ends its leases before it returns, each under the mutex that its writes take. So a
//! write happens wholly before the right is taken away, or not at all.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::cluster::Term;
use crate::id::Epoch;
use crate::refusal::Refusal;
use crate::sync::hold;

/// Something that can carry bytes out, and that the end of a lease must stop.
pub trait Abort: Send + Sync {
    /// Discards whatever has not left yet. Must not block, nor use the lease.
    fn abort(&self);
}

/// Something that can be taken away once: an epoch, a session's admission, an action as it was
/// stored, or a client's request, which it can cancel.
#[derive(Clone, Default)]
pub struct Right(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    ended: Option<Refusal>,
    leases: Vec<Weak<Mutex<State>>>,
    outlets: Vec<Weak<dyn Abort>>,
}

impl Right {
    /// The first reason is kept. The mutex is held throughout, so that a second caller too returns only
    /// once everything has stopped.
    pub fn end(&self, why: &Refusal) {
        let mut state = hold(&self.0);
        state.ended.get_or_insert_with(|| why.clone());
        for lease in state.leases.drain(..).filter_map(|lease| lease.upgrade()) {
            Self(lease).end(why);
        }
        for outlet in state.outlets.drain(..).filter_map(|outlet| outlet.upgrade()) {
            outlet.abort();
        }
    }

    fn while_held<T>(&self, work: impl FnOnce(&mut State) -> T) -> Result<T, Refusal> {
        let mut state = hold(&self.0);
        state.ended.clone().map_or_else(|| Ok(work(&mut state)), Err)
    }
}

/// Once ended it never works again, whatever the gate does later.
#[derive(Clone)]
pub struct Lease {
    epoch: Epoch,
    of_epoch: Right,
    own: Right,
    /// Only a replica's lease also ends by time.
    term: Option<Arc<Term>>,
}

impl Lease {
    /// The lease of a new epoch itself.
    pub(crate) fn fresh(term: Option<Arc<Term>>) -> Self {
        let own = Right::default();
        Self { epoch: Epoch::fresh(), of_epoch: own.clone(), own, term }
    }

    pub(crate) fn for_call(&self) -> Result<Self, Refusal> {
        let lease = Self { own: Right::default(), ..self.clone() };
        lease.rest_on(&self.of_epoch).map(|()| lease)
    }

    pub(crate) fn end(&self, why: &Refusal) {
        self.own.end(why);
    }

    pub(crate) fn under(&self, term: Arc<Term>) -> Self {
        Self { term: Some(term), ..self.clone() }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// On a replica, the time by its term's clock from which a write must fail.
    pub fn deadline(&self) -> Option<Duration> {
        self.term.as_ref().map(|term| term.end().unwrap_or_default())
    }

    /// The lease that only a lock ends, for what calls share: connections, servers and kept results.
    pub fn of_epoch(&self) -> Self {
        Self { own: self.of_epoch.clone(), ..self.clone() }
    }

    /// Makes this lease end when `right` does. Fails if that has ended already.
    pub fn rest_on(&self, right: &Right) -> Result<(), Refusal> {
        right.while_held(|state| push(&mut state.leases, Arc::downgrade(&self.own.0)))
    }

    pub fn check(&self) -> Result<(), Refusal> {
        self.while_open(|| ())
    }

    /// Runs `write`, which must not block, unless the lease has ended.
    pub fn while_open<T>(&self, write: impl FnOnce() -> T) -> Result<T, Refusal> {
        let in_term = || self.term.as_ref().is_none_or(|term| term.holds());
        self.own.while_held(|_| in_term().then(write))?.ok_or_else(Refusal::overtaken)
    }

    /// Aborts `outlet` when this lease ends.
    pub fn attach(&self, outlet: Weak<dyn Abort>) -> Result<(), Refusal> {
        self.own.while_held(|state| push(&mut state.outlets, outlet))
    }
}

/// Removes dead references before the list would grow.
fn push<T: ?Sized>(list: &mut Vec<Weak<T>>, new: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|old| old.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(new);
}

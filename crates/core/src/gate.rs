//! The gate: locked, or open for one epoch.
//!
//! The gate alone owns what an unlock grants, and lends it only to a caller that shows the lease of
//! the current epoch. Nothing here can wait, so nothing can wait for an unlock.

use std::sync::{Arc, Mutex, Weak};

use crate::id::Epoch;
use crate::permit::Admitted;
use crate::refusal::Refusal;
use crate::sync::hold;

/// Guards `G`, the grants of an unlock.
pub struct Gate<G> {
    open: Mutex<Option<Open<G>>>,
}

struct Open<G> {
    lease: Lease,
    grants: G,
}

impl<G> Gate<G> {
    pub fn locked() -> Self {
        Self { open: Mutex::new(None) }
    }

    /// Opens under a fresh epoch. An open gate stays as it is, and the answer is `None`.
    pub fn unlock(&self, grants: impl FnOnce(&Lease) -> G) -> Option<Epoch> {
        let mut open = hold(&self.open);
        if open.is_some() {
            return None;
        }
        let lease = Lease::fresh();
        let epoch = lease.epoch();
        *open = Some(Open { grants: grants(&lease), lease });
        Some(epoch)
    }

    /// Ends the epoch and gives up its grants. On return every socket of the epoch is aborted.
    pub fn lock(&self) -> Option<G> {
        let mut open = hold(&self.open);
        let Open { lease, grants } = open.take()?;
        lease.end();
        Some(grants)
    }

    /// Admits a call only if it was written under the current epoch.
    pub fn admit(&self, stamp: Option<Epoch>) -> Result<Admitted, Refusal> {
        match &*hold(&self.open) {
            None => Err(Refusal::locked()),
            Some(open) if stamp == Some(open.lease.epoch()) => {
                Ok(Admitted::new(open.lease.clone()))
            }
            Some(_) => Err(Refusal::stale()),
        }
    }

    /// Lends the grants to a call, unless a lock has overtaken it.
    pub fn enter<T>(&self, lease: &Lease, work: impl FnOnce(&mut G) -> T) -> Result<T, Refusal> {
        match &mut *hold(&self.open) {
            Some(open) if open.lease.epoch() == lease.epoch() => Ok(work(&mut open.grants)),
            _ => Err(Refusal::overtaken()),
        }
    }

    /// Lends the grants of whichever epoch is open. For the owner and for upkeep, never for a call.
    pub fn if_open<T>(&self, work: impl FnOnce(&mut G) -> T) -> Option<T> {
        hold(&self.open).as_mut().map(|open| work(&mut open.grants))
    }

    pub fn epoch(&self) -> Option<Epoch> {
        hold(&self.open).as_ref().map(|open| open.lease.epoch())
    }
}

/// Something that can carry bytes out, and that a lock must cut.
pub trait Abort: Send + Sync {
    /// Discards whatever has not left yet. Must not block, nor use the lease.
    fn abort(&self);
}

/// A handle on one epoch. Once ended it never works again, whatever the gate does later.
#[derive(Clone)]
pub struct Lease(Arc<Term>);

struct Term {
    epoch: Epoch,
    /// `None` once the epoch has ended.
    outlets: Mutex<Option<Vec<Weak<dyn Abort>>>>,
}

impl Lease {
    fn fresh() -> Self {
        Self(Arc::new(Term { epoch: Epoch::fresh(), outlets: Mutex::new(Some(Vec::new())) }))
    }

    pub fn epoch(&self) -> Epoch {
        self.0.epoch
    }

    pub fn check(&self) -> Result<(), Refusal> {
        self.while_open(|| ())
    }

    /// Runs `write`, which must not block, under the mutex that a lock takes. So a write happens
    /// wholly before the lock or not at all.
    pub fn while_open<T>(&self, write: impl FnOnce() -> T) -> Result<T, Refusal> {
        match &*hold(&self.0.outlets) {
            Some(_) => Ok(write()),
            None => Err(Refusal::overtaken()),
        }
    }

    /// Has the lock abort `outlet`.
    pub fn attach(&self, outlet: Weak<dyn Abort>) -> Result<(), Refusal> {
        let mut outlets = hold(&self.0.outlets);
        let outlets = outlets.as_mut().ok_or_else(Refusal::overtaken)?;
        if outlets.len() == outlets.capacity() {
            outlets.retain(|outlet| outlet.strong_count() > 0);
        }
        outlets.push(outlet);
        Ok(())
    }

    fn end(&self) {
        let outlets = hold(&self.0.outlets).take();
        for outlet in outlets.iter().flatten().filter_map(Weak::upgrade) {
            outlet.abort();
        }
    }
}

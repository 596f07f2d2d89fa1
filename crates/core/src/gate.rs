//! The gate: locked, or open for one epoch.
//!
//! The gate alone owns what an unlock grants, and lends it only to a caller that shows the lease of
//! the current epoch. Nothing here can wait, so nothing can wait for an unlock.

use std::sync::{Arc, Mutex};

use crate::cluster::Term;
use crate::id::Epoch;
pub use crate::lease::{Abort, Lease, Right};
use crate::permit::Admitted;
use crate::refusal::Refusal;
use crate::sync::hold;

/// Guards `G`, the state that exists only while the vault is unlocked.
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
        self.unlock_for(None, grants)
    }

    /// As [`Self::unlock`]. Once `term` lapses, no call is admitted and none writes.
    pub fn unlock_for(
        &self,
        term: Option<Arc<Term>>,
        grants: impl FnOnce(&Lease) -> G,
    ) -> Option<Epoch> {
        let mut open = hold(&self.open);
        if open.is_some() {
            return None;
        }
        let lease = Lease::fresh(term);
        let epoch = lease.epoch();
        *open = Some(Open { grants: grants(&lease), lease });
        Some(epoch)
    }

    /// Ends the epoch and gives up its grants. On return every socket of the epoch is aborted.
    pub fn lock(&self) -> Option<G> {
        let mut open = hold(&self.open);
        let Open { lease, grants } = open.take()?;
        lease.end(&Refusal::overtaken());
        Some(grants)
    }

    /// Admits a call only if it was written under the current epoch, and gives it a lease of its own.
    pub fn admit(&self, stamp: Option<Epoch>) -> Result<Admitted, Refusal> {
        match &*hold(&self.open) {
            None => Err(Refusal::locked()),
            Some(open) if open.lease.check().is_err() => Err(Refusal::locked()),
            Some(open) if stamp == Some(open.lease.epoch()) => {
                open.lease.for_call().map(Admitted::new)
            }
            Some(_) => Err(Refusal::stale()),
        }
    }

    /// Lends the grants to a call, unless its lease has ended.
    pub fn enter<T>(&self, lease: &Lease, work: impl FnOnce(&mut G) -> T) -> Result<T, Refusal> {
        match &mut *hold(&self.open) {
            Some(open) if open.lease.epoch() == lease.epoch() => {
                lease.check().map(|()| work(&mut open.grants))
            }
            _ => Err(Refusal::overtaken()),
        }
    }

    /// Lends the grants of whichever epoch is open. For the owner and for maintenance, never for a call.
    pub fn if_open<T>(&self, work: impl FnOnce(&mut G) -> T) -> Option<T> {
        hold(&self.open).as_mut().map(|open| work(&mut open.grants))
    }

    /// Whether it is open under a term that has lapsed, and so only waits to be locked.
    pub fn has_lapsed(&self) -> bool {
        hold(&self.open).as_ref().is_some_and(|open| open.lease.check().is_err())
    }

    pub fn epoch(&self) -> Option<Epoch> {
        hold(&self.open).as_ref().map(|open| open.lease.epoch())
    }
}

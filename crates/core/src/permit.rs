//! Proof that a call passed each check: `Admitted`, then `Allowed`, then `Recorded`.
//!
//! Each is made in one place, can't be cloned or serialised, and is consumed by the next step. So a
//! skipped check fails to compile, and a call can be neither stored nor sent twice.

use crate::gate::Lease;
use crate::refusal::Refusal;

/// The call was written under the epoch that is open. Made by [`crate::gate::Gate::admit`].
pub struct Admitted {
    lease: Lease,
}

/// The rules, the session and any confirmation allow this call.
pub struct Allowed<C> {
    lease: Lease,
    call: C,
}

/// The call's row is durable. This is the only thing that a sender accepts.
pub struct Recorded<C> {
    lease: Lease,
    call: C,
}

impl Admitted {
    pub(crate) fn new(lease: Lease) -> Self {
        Self { lease }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(crate) fn allow<C>(self, call: C) -> Result<Allowed<C>, Refusal> {
        self.lease.check()?;
        Ok(Allowed { lease: self.lease, call })
    }
}

impl<C> Allowed<C> {
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn call(&self) -> &C {
        &self.call
    }

    /// Waits for `durable`, the write of the call's row.
    pub async fn record(
        self,
        durable: impl Future<Output = Result<(), Refusal>>,
    ) -> Result<Recorded<C>, Refusal> {
        durable.await?;
        Ok(Recorded { lease: self.lease, call: self.call })
    }
}

impl<C> Recorded<C> {
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn call(&self) -> &C {
        &self.call
    }

    /// Gives up the call for its one sending, unless its lease has ended since it was allowed.
    pub fn spend(self) -> Result<(C, Lease), Refusal> {
        self.lease.check()?;
        Ok((self.call, self.lease))
    }
}

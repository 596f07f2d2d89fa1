//! Proof that a call passed each step: `Admitted`, `Judged`, `Allowed`, `Counted`, `Recorded`.
//!
//! Each is made in one place, can't be cloned or serialised, and is consumed by the next step. So a
//! skipped step fails to compile, and a call can be neither stored nor sent twice.
//! `crates/engine/src/proofs.md` has the programs that must not compile.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Term;
use crate::gate::Lease;
use crate::id::CallId;
use crate::rate_limit::{Charge, Demand, Ledger, Taken};
use crate::record::{CallRecord, Decision, Entry};
use crate::redact::Redactor;
use crate::refusal::{Code, Refusal};
use crate::rules::Ruling;

/// The call was written under the epoch that is open. Made by [`crate::gate::Gate::admit`].
pub struct Admitted {
    lease: Lease,
}

/// The action's rules have run, and don't refuse the call.
pub struct Judged<C> {
    lease: Lease,
    call: C,
    ruling: Ruling,
}

/// The session and any confirmation allow the call too. Made by [`crate::approvals::Approvals`].
pub struct Allowed<C> {
    lease: Lease,
    call: C,
    id: CallId,
}

/// The call fits in its limits, and has used its part of them.
pub struct Counted<C> {
    allowed: Allowed<C>,
    charge: Option<Charge>,
}

/// The call's row is durable. Senders accept nothing else, and the vault reveals to nothing else.
pub struct Recorded<C> {
    lease: Lease,
    call: C,
}

/// The lease of a recorded call or a notice that is being sent. With it a sender fetches what it needs: an
/// OAuth login, or the proxy's password.
#[derive(Clone)]
pub struct SendLease(Lease);

/// A call that has rules.
pub trait Ruled {
    /// Refuses the call, or names the rules that allow it and that ask about it.
    fn ruling(&self) -> Result<Ruling, Refusal>;
}

/// A log that can make a row durable.
pub trait DurableLog {
    /// Queues `entry` at once. With `inline`, it may wait for the disk on the calling thread.
    fn append(&self, entry: Entry, inline: bool) -> Durable;
}

/// Resolves once a row is durable, or with the reason why it never will be.
pub type Durable = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Proof that the row which allows this call is durable, with this charge in it.
pub struct Receipt(CallId, Option<Charge>);

impl Receipt {
    /// Writes `row` as allowed, and waits for the log.
    pub async fn obtain(
        log: &(impl DurableLog + ?Sized),
        row: CallRecord,
        inline: bool,
    ) -> Result<Self, Refusal> {
        let receipt = Self(row.call_id.clone(), row.charge.clone());
        let row = Entry::Call(CallRecord { decision: Decision::Allowed, ..row });
        log.append(row, inline).await.map(|()| receipt).map_err(|why| unrecorded(&why))
    }
}

fn unrecorded(why: &str) -> Refusal {
    let message = format!("The call could not be recorded, so it was not sent: {why}.");
    Refusal::new(Code::AuditUnavailable, message)
}

impl Admitted {
    pub(crate) fn new(lease: Lease) -> Self {
        Self { lease }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn judge<C: Ruled>(self, call: C) -> Result<Judged<C>, Refusal> {
        Ok(Judged { ruling: call.ruling()?, lease: self.lease, call })
    }
}

impl<C> Judged<C> {
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn call(&self) -> &C {
        &self.call
    }

    /// With no secret that a condition spells out in what its card will say.
    pub fn masked(self, redactor: &Redactor) -> Self {
        Self { ruling: self.ruling.masked(redactor), ..self }
    }

    /// Takes the judgement back, for a call that further rules must judge too.
    pub fn again(self) -> (Admitted, C) {
        (Admitted { lease: self.lease }, self.call)
    }

    /// `None` if only `--otherwise confirm` lets the call go on.
    pub fn allow_rule(&self) -> Option<&str> {
        self.ruling.allowed_by.as_deref()
    }

    /// Whether the rules want a card. They may, though [`Self::confirm_rules`] is empty.
    pub fn asks(&self) -> bool {
        self.ruling.asks()
    }

    /// The rules that a grant can come from and apply to.
    pub fn confirm_rules(&self) -> &[String] {
        &self.ruling.confirm
    }

    /// Why the call needs a card that no grant can stand in for.
    pub fn confirm_reason(&self) -> Option<&str> {
        self.ruling.confirm_reason.as_deref()
    }

    /// Whether `--confirm` rules are the only reason for a card, so that a grant of them answers it.
    pub(crate) fn is_grantable(&self) -> bool {
        self.asks() && self.confirm_reason().is_none()
    }

    pub(crate) fn allow(self, id: CallId) -> Result<Allowed<C>, Refusal> {
        self.lease.check()?;
        Ok(Allowed { lease: self.lease, call: self.call, id })
    }
}

impl<C> Allowed<C> {
    pub fn call(&self) -> &C {
        &self.call
    }

    /// Takes `demand` from `ledger`, which a vault without limits lacks.
    pub fn count(
        self,
        demand: &Demand,
        ledger: Option<&mut Ledger>,
        uptime: impl FnOnce() -> Duration,
    ) -> Result<Counted<C>, Refusal> {
        let charge = match ledger {
            _ if demand.is_empty() => None,
            Some(ledger) => Some(ledger.take(demand, uptime())?),
            None => return Err(unrecorded("its limits were not read from the log")),
        };
        Ok(Counted { allowed: self, charge })
    }

    /// For a replica's call, whose charge is in the cluster's ledger.
    pub fn count_shared(self, taken: Taken) -> Result<Counted<C>, Refusal> {
        if taken.call != self.id {
            return Err(unrecorded("the charge is another call's"));
        }
        Ok(Counted { allowed: self, charge: Some(taken.charge) })
    }
}

impl<C> Counted<C> {
    pub fn call(&self) -> &C {
        &self.allowed.call
    }

    /// What the call's row must hold.
    pub fn charge(&self) -> Option<&Charge> {
        self.charge.as_ref()
    }

    pub fn record(self, receipt: Receipt) -> Result<Recorded<C>, Refusal> {
        let Allowed { lease, call, id } = self.allowed;
        if receipt.0 != id || receipt.1 != self.charge {
            return Err(unrecorded("the receipt is another call's"));
        }
        Ok(Recorded { lease, call })
    }
}

impl<C> Recorded<C> {
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn call(&self) -> &C {
        &self.call
    }

    /// Hands over the call to be sent once, unless its lease has ended since it was allowed.
    pub fn spend(self) -> Result<(C, SendLease), Refusal> {
        self.lease.check()?;
        Ok((self.call, SendLease(self.lease)))
    }
}

impl Admitted {
    /// For a notice to the owner. It is no call and holds nothing of one, so no rule judges it.
    pub fn for_notice(self) -> SendLease {
        SendLease(self.lease)
    }
}

impl SendLease {
    /// As [`Lease::of_epoch`].
    pub fn of_epoch(&self) -> Self {
        Self(self.0.of_epoch())
    }

    /// The same lease under another term, which must never outlast its own.
    pub fn under(&self, term: Arc<Term>) -> Self {
        Self(self.0.under(term))
    }
}

impl Deref for SendLease {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.0
    }
}

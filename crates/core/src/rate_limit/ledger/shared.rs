//! One ledger for several replicas. Each reads the cluster's counts, changes them, and stores them
//! unless another has come in between.
//!
//! A replica goes on from its own copy where the stored one is older, gone or forged. It also enters
//! the latest charges again that the stored one lacks, as after a failover.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Charge, Clock, Counts, History, Ledger};
use crate::cluster::ReplicaId;
use crate::id::CallId;
use crate::rate_limit::{Demand, Limits};
use crate::refusal::Refusal;
use crate::time::Time;

/// How many charges a replica can give back to a database that has lost them.
const REMEMBERED_CHARGES: usize = 4096;

/// Where a cluster keeps its counts.
pub trait SharedCounts {
    /// The counts unless they are gone or forged, the store's time, and this machine's time since boot.
    fn read(&mut self) -> Result<(Option<Counts>, Time, Duration), String>;

    /// Replaces what was read last. False if that has changed. After an error it may yet be replaced.
    fn swap(&mut self, counts: &Counts) -> Result<bool, String>;
}

/// Proof that the cluster's counts hold this call's charge.
pub struct Taken {
    pub(crate) call: CallId,
    pub(crate) charge: Charge,
}

/// What one replica knows of the cluster's ledger.
pub struct Share {
    replica: ReplicaId,
    newest: Option<Counts>,
    /// Oldest first.
    recent: VecDeque<Charge>,
}

pub struct Exchanged {
    /// One for each call that was wanted.
    pub taken: Vec<Result<Taken, Refusal>>,
    pub ledger: Ledger,
    /// The stored counts were behind what this replica knew.
    pub is_repaired: bool,
}

impl Share {
    pub fn new(replica: ReplicaId, History { counts, mut charges }: History) -> Self {
        charges.retain(|charge| charge.by.is_some());
        charges.sort_by_key(|charge| charge.at);
        charges.drain(..charges.len().saturating_sub(REMEMBERED_CHARGES));
        Self { replica, newest: counts, recent: charges.into() }
    }

    /// Gives back `returned` and takes what fits of `wanted`, in one swap. `None` if another replica
    /// came in between, and nothing was done.
    pub fn exchange(
        &mut self,
        store: &mut impl SharedCounts,
        limits: &Limits,
        returned: &[Charge],
        wanted: &[(&CallId, &Demand)],
    ) -> Result<Option<Exchanged>, String> {
        let (stored, wall, uptime) = store.read()?;
        let known = self.newest.as_ref().map_or(0, |it| it.version);
        let stored = stored.filter(|it| it.version >= known);
        let mut is_repaired = stored.is_none();
        self.newest = stored.or(self.newest.take());

        let history = History { counts: self.newest.clone(), charges: Vec::new() };
        let mut ledger = Ledger::resume(history, limits, Clock::new(None, uptime, wall));
        for charge in &self.recent {
            is_repaired |= ledger.enter_if_missing(charge);
        }
        returned.iter().for_each(|charge| ledger.give_back(charge.clone()));
        let take = |&(call, demand): &(&CallId, &Demand)| {
            let charge = ledger.take_as(Some(self.replica.clone()), demand, uptime)?;
            Ok(Taken { call: call.clone(), charge })
        };
        let taken: Vec<Result<Taken, Refusal>> = wanted.iter().map(take).collect();

        if is_repaired || !returned.is_empty() || taken.iter().any(Result::is_ok) {
            ledger.version = ledger.version.saturating_add(1);
            let counts = ledger.counts(uptime, wall);
            if !store.swap(&counts)? {
                return Ok(None);
            }
            self.newest = Some(counts);
            self.recent.retain(|charge| !returned.contains(charge));
            self.recent.extend(taken.iter().flatten().map(|it| it.charge.clone()));
            self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED_CHARGES));
        }
        Ok(Some(Exchanged { taken, ledger, is_repaired }))
    }
}

impl History {
    /// Adds what another replica's chain says.
    pub fn merge(&mut self, other: Self) {
        let both = self.counts.take().into_iter().chain(other.counts);
        self.counts = both.max_by_key(|it| (it.version, it.at));
        self.charges.extend(other.charges);
    }
}

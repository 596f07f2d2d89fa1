//! Keeps the ledger of the limits in step with the vault and the log.
//!
//! A call's charge is in its own row. The whole ledger is written at an unlock, at a lock, before an
//! archive and every so many rows, so that an unlock reads little of the log. A replica's ledger is
//! a copy of the cluster's, and is written to its log in the same way.

mod shared;

use std::sync::Arc;

use sealpoint_core::call::Call;
use sealpoint_core::change::Change;
use sealpoint_core::gate::Lease;
use sealpoint_core::id::CallId;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::{Allowed, Counted};
use sealpoint_core::rate_limit::{Charge, Clock, Demand, Ledger, LimitState, Limits};
use sealpoint_core::record::Event;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::time::Time;
use sealpoint_os::clock;
use sealpoint_vault::Vault;

use self::shared::Shared;
use crate::Engine;
use crate::ports::{Cluster, Store, Writer};
use crate::unlocked::Unlocked;

/// After so many rows of any kind, the next upkeep writes the counts again.
pub const ROWS_BETWEEN_COUNTS: u64 = 4096;

pub struct Counting {
    pub limits: Arc<Limits>,
    /// `None` until the vault has had a limit in this epoch.
    ledger: Option<Ledger>,
    /// The log's row from which the counts are to be written again.
    due: u64,
    /// Only in a replica.
    shared: Option<Arc<Shared>>,
}

fn limits_of(vault: &Vault) -> Limits {
    Limits::of(vault.actions(), vault.profiles())
}

fn now() -> Clock {
    Clock::new(clock::boot_id(), clock::since_boot(), Time::now())
}

fn counts(ledger: &mut Ledger) -> Event {
    Event::Limits(ledger.counts(clock::since_boot(), Time::now()))
}

impl Counting {
    /// Reads the log only for a vault that has a limit.
    pub fn resume(
        writer: &mut dyn Writer,
        vault: &Vault,
        cluster: Option<&Arc<dyn Cluster>>,
    ) -> Result<Self, OpError> {
        let limits = Arc::new(limits_of(vault));
        let history = match cluster {
            _ if limits.is_empty() => None,
            // Only for a database that has lost the counts. This chain may never have had any.
            Some(_) => Some(writer.recent_history(vault)?),
            None => Some(writer.history(vault)?),
        };
        let shared = cluster.map(|cluster| {
            Shared::new(Arc::clone(cluster), history.clone().unwrap_or_default(), &limits)
        });
        let ledger = history.map(|history| Ledger::resume(history, &limits, now()));
        Ok(Self { limits, ledger, due: 0, shared })
    }

    pub fn revise(&mut self, vault: &Vault) {
        self.limits = Arc::new(limits_of(vault));
        self.shared.iter().for_each(|shared| shared.adopt(&self.limits));
        if let Some(ledger) = &mut self.ledger {
            ledger.adopt(&self.limits);
        }
    }

    /// In a replica, as it was last read.
    fn ledger(&mut self) -> Option<&mut Ledger> {
        if let Some(mut news) = self.shared.as_ref().and_then(|shared| shared.news()) {
            news.adopt(&self.limits);
            self.ledger = Some(news);
        }
        self.ledger.as_mut()
    }

    /// Their texts may spell out a secret.
    fn states(&mut self) -> Vec<LimitState> {
        let limits = Arc::clone(&self.limits);
        self.ledger().map(|ledger| ledger.states(&limits, clock::since_boot())).unwrap_or_default()
    }

    /// The cluster's ledger, if there is anything to count in it.
    fn shared(&self) -> Option<Arc<Shared>> {
        self.shared.clone().filter(|_| !self.limits.is_empty())
    }

    /// If this row is lost, the earlier counts and the charges since still hold.
    pub fn note(&mut self, store: &dyn Store) {
        if let Some(ledger) = self.ledger() {
            store.note(counts(ledger).into());
            self.due = store.rows().saturating_add(ROWS_BETWEEN_COUNTS);
        }
    }

    pub fn upkeep(&mut self, store: &dyn Store) {
        if store.rows() >= self.due {
            self.note(store);
        }
    }
}

fn brings_limit(change: &Change) -> bool {
    match change {
        Change::AddAction(action) => !action.limits.is_empty(),
        Change::ReplaceAction { new, .. } => !new.limits.is_empty(),
        Change::SetProfile { new, .. } => !new.limits.is_empty(),
        _ => false,
    }
}

impl Engine {
    /// Brings a replica's copy of the counts up to the cluster's.
    pub(crate) async fn read_counts(&self, lease: &Lease) -> Result<(), Refusal> {
        match self.gate.enter(lease, |open| open.counting.shared())? {
            Some(shared) => shared.read(lease).await,
            None => Ok(()),
        }
    }

    /// Refuses a call that doesn't fit now, and takes nothing.
    pub(crate) async fn check_limits(&self, demand: &Demand, lease: &Lease) -> Result<(), Refusal> {
        self.read_counts(lease).await?;
        self.gate.enter(lease, |open| {
            open.counting.ledger().map_or(Ok(()), |it| it.check(demand, clock::since_boot()))
        })?
    }

    pub(crate) async fn count(
        &self,
        id: &CallId,
        call: Allowed<Call>,
        demand: &Demand,
        lease: &Lease,
    ) -> Result<Counted<Call>, Refusal> {
        if !demand.is_empty()
            && let Some(shared) = self.gate.enter(lease, |open| open.counting.shared.clone())?
        {
            return call.count_shared(Box::pin(shared.take(id, demand, lease)).await?);
        }
        self.gate.enter(lease, |open| {
            call.count(demand, open.counting.ledger.as_mut(), clock::since_boot)
        })?
    }

    /// For a call of which nothing left. If this fails, the call stays counted.
    pub(crate) async fn give_back(&self, charge: Charge, epoch: &Lease) {
        let Ok(shared) = self.gate.enter(epoch, |open| open.counting.shared.clone()) else {
            return;
        };
        if let Some(shared) = &shared {
            let _ = Box::pin(shared.give_back(charge.clone(), epoch)).await;
        }
        let _ = self.gate.enter(epoch, |open| {
            open.counting.due = 0;
            if let (Some(ledger), None) = (&mut open.counting.ledger, shared) {
                ledger.give_back(charge);
            }
        });
    }

    /// Has a replica learn what the others have used, and tells its consoles. Waits for nothing.
    pub(crate) fn follow_counts(&self) {
        let has_changed = self.gate.if_open(|open| {
            open.counting.shared()?.poll();
            let before = open.counting.ledger.as_ref().map(Ledger::version);
            Some(open.counting.ledger().map(|ledger| ledger.version()) != before)
        });
        if has_changed.flatten() == Some(true) {
            self.feed.notify();
        }
    }

    /// What is left of each limit. Nothing while the vault is locked.
    pub fn limit_states(&self) -> Vec<LimitState> {
        let states = self.gate.if_open(|open| open.counting.states()).filter(|it| !it.is_empty());
        let Some(states) = states else { return Vec::new() };
        let Ok(redactor) = self.redactor() else { return Vec::new() };
        let masked = |it: LimitState| LimitState { limit: redactor.scrub_text(it.limit), ..it };
        states.into_iter().map(masked).collect()
    }

    /// Writes counts ahead of a vault's first limit, so that no unlock reads the log from before it.
    pub(crate) fn begin_counting(
        &self,
        writer: &mut dyn Writer,
        vault: &Vault,
        changes: &[Change],
    ) -> Result<(), OpError> {
        // A profile's limit on an action that was removed holds again when the action returns.
        let revives = |change: &Change| {
            matches!(change, Change::AddAction(action)
                if vault.profiles().values().any(|it| !it.limits_for(&action.name).is_empty()))
        };
        if self.cluster().is_some() || !changes.iter().any(|it| brings_limit(it) || revives(it)) {
            return Ok(());
        }
        let has_ledger = self.gate.if_open(|open| open.counting.ledger.is_some());
        if has_ledger.unwrap_or_else(|| !limits_of(vault).is_empty()) {
            return Ok(());
        }
        let mut ledger = Ledger::resume(writer.recent_history(vault)?, &Limits::default(), now());
        writer.record_counts(vault, counts(&mut ledger))?;
        self.gate.if_open(|open| open.counting.ledger = Some(ledger));
        Ok(())
    }

    /// Makes the counts durable at the log's end, so that the rows before may leave.
    pub(crate) fn carry_counts(
        &self,
        writer: &mut dyn Writer,
        vault: &Vault,
    ) -> Result<(), OpError> {
        let open = |open: &mut Unlocked| open.counting.ledger().map(counts);
        self.carry(writer, vault, open, |writer| {
            Ok(Counting::resume(writer, vault, self.cluster.get())?.ledger.as_mut().map(counts))
        })
    }

    /// Writes a sum from the `open` vault's memory, or else the one that `locked` reads from the log.
    pub(crate) fn carry(
        &self,
        writer: &mut dyn Writer,
        vault: &Vault,
        open: impl Fn(&mut Unlocked) -> Option<Event>,
        locked: impl FnOnce(&mut dyn Writer) -> Result<Option<Event>, OpError>,
    ) -> Result<(), OpError> {
        // Queued under the gate's mutex, so that no call's row comes between the sum and its own.
        let queued = self.gate.if_open(|it| Some(self.store.append(open(it)?.into(), false)));
        if let Some(row) = queued.flatten()
            && self.host()?.runtime().block_on(row).is_ok()
        {
            return Ok(());
        }
        // On a full disk no call's row is written either, and the writer can use the reserve.
        let sum = self.gate.if_open(open).map_or_else(|| locked(writer), Ok)?;
        sum.map_or(Ok(()), |sum| writer.record_counts(vault, sum))
    }
}

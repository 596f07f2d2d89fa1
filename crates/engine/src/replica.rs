//! What an engine does as one of several replicas. The [`Cluster`] decides when its gate opens.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealpoint_core::cluster::{Load, ReplicaId, Term};
use sealpoint_core::op::OpError;
use sealpoint_core::record::LockReason;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_os::clock;

use crate::Engine;
use crate::ports::{CaughtUp, Cluster};

impl Engine {
    /// Call it before the engine gets its first operation.
    pub fn join(self: &Arc<Self>, cluster: Arc<dyn Cluster>) {
        self.answer_peers(&*cluster);
        crate::turns::answer_peers(&*cluster, Arc::clone(&self.store));
        let _ = self.cluster.set(cluster);
    }

    pub fn cluster(&self) -> Option<&dyn Cluster> {
        self.cluster.get().map(|cluster| &**cluster)
    }

    /// Fails unless `key` would open the gate here.
    pub fn check_key(&self, key: &DataKey) -> Result<(), OpError> {
        self.with_writer(|writer| writer.unseal(key).map(drop))
    }

    /// Opens the gate under a fresh epoch of its own, which lasts as long as `term`. False if a lock has
    /// come since there were `locks`.
    pub fn begin_term(
        self: &Arc<Self>,
        key: &DataKey,
        term: Arc<Term>,
        cluster_epoch: i64,
        locks: u64,
    ) -> Result<bool, OpError> {
        self.with_writer(|writer| {
            let vault = writer.unseal(key)?;
            if self.epoch().is_none() {
                hold(&self.connections).begin_cluster_epoch(cluster_epoch);
            }
            self.open_gate(writer, vault, locks, Some(term))
        })
    }

    /// Takes over the cluster's latest vault, and ends the rights that it no longer has.
    pub fn catch_up(&self) -> Result<(), OpError> {
        self.with_writer(|writer| {
            let open = self.open_vault().ok();
            let CaughtUp { vault, listing, is_rekeyed } = writer.catch_up(open.as_deref())?;
            self.rekeys.fetch_add(is_rekeyed.into(), Ordering::SeqCst);
            if let Some(next) = vault {
                self.revise(next);
                return Ok(());
            }
            if self.epoch().is_some() {
                self.close_gate(LockReason::Rekeyed);
            }
            if let Some(listing) = listing {
                let mut connections = hold(&self.connections);
                connections.set_team(&listing.team, &self.gate);
                connections.list(listing);
            }
            Ok::<_, OpError>(())
        })?;
        self.feed.notify();
        Ok(())
    }

    pub fn load(&self) -> Load {
        let open = self.gate.if_open(|open| (open.approvals.card_ids().len(), !open.is_idle()));
        let (cards, is_busy) = open.unwrap_or_default();
        Load { sessions: hold(&self.connections).running(), cards, is_busy }
    }

    /// Whether it is open, and no replica has had a call within the `auto-lock` time.
    pub(crate) fn is_idle_everywhere(&self) -> bool {
        let peers = self.cluster().map(Cluster::peers).unwrap_or_default();
        let busy = peers.iter().filter(|it| it.load.is_busy).map(|it| it.id.clone()).collect();
        let serves =
            |id: &ReplicaId| peers.iter().any(|it| it.id == *id && (it.is_open || it.load.is_busy));
        let is_idle = self.gate.if_open(|open| {
            // One that has stopped or fallen silent may have had a call just before.
            if !std::mem::replace(&mut open.busy_peers, busy).iter().all(serves) {
                open.last_call = clock::since_boot();
            }
            open.busy_peers.is_empty() && open.is_idle()
        });
        is_idle == Some(true)
    }

    /// Runs `write`, which makes the vault's next revision, until no other replica comes in between.
    /// Returns once every replica has that revision or can't send.
    pub(crate) fn revising<T>(&self, write: impl Fn() -> Result<T, OpError>) -> Result<T, OpError> {
        const ATTEMPTS: usize = 20;
        let Some(cluster) = self.cluster() else { return write() };
        for _ in 0..ATTEMPTS {
            cluster.refresh()?;
            match write() {
                Err(error) if error == OpError::outrun() => {}
                written => return written.and_then(|done| cluster.settle().map(|()| done)),
            }
        }
        Err(OpError::outrun())
    }
}

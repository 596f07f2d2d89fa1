//! The engine's state, and how it goes between locked and open.
//!
//! Mutexes are taken in the order writer, clock, connections, gate, mirror, feed. Only the writer's is
//! ever held across a wait, and a lock does without it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};

use sealpoint_actions::vault_access::Renewals;
use sealpoint_actions::{Keepers, Senders};
use sealpoint_core::change::Change;
use sealpoint_core::cluster::Term;
use sealpoint_core::gate::Gate;
use sealpoint_core::id::{Epoch, RunId};
use sealpoint_core::limits::{ACKNOWLEDGE_WAIT, LOCK_BOOKKEEPING};
use sealpoint_core::op::OpError;
use sealpoint_core::permit::Admitted;
use sealpoint_core::record::{EndReason, Event, LockReason};
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::reply::{State, Status};
use sealpoint_core::secret::DataKey;
use sealpoint_core::settings::Settings;
use sealpoint_core::sync::hold;
use sealpoint_vault::Vault;

use crate::call_log::Repeats;
use crate::connections::Connections;
use crate::counting::Counting;
use crate::feed::Feed;
use crate::listing::Listing;
use crate::notices::LastFailure;
use crate::peers::Mirror;
use crate::ports::{Cluster, Host, Store, Writer, Written};
use crate::quota::Quota;
use crate::unlocked::Unlocked;
use crate::using::Using;
use crate::vault_access::OpenVault;
use crate::wall_clock::WallClock;

pub struct Engine {
    pub(crate) gate: Gate<Unlocked>,
    pub(crate) connections: Mutex<Connections>,
    /// Signalled when a front door adopts an epoch or leaves.
    pub(crate) adopted: Condvar,
    pub(crate) store: Arc<dyn Store>,
    pub quota: Quota,
    pub(crate) renewals: Renewals,
    pub(crate) repeats: Mutex<Repeats>,
    pub(crate) feed: Feed,
    pub(crate) mirror: Mutex<Mirror>,
    /// How often the data key was replaced. A console that signed in before has no rights.
    pub(crate) rekeys: AtomicU64,
    pub(crate) notice_failure: LastFailure,
    pub(crate) host: Option<Arc<dyn Host>>,
    pub(crate) cluster: OnceLock<Arc<dyn Cluster>>,
    keepers: Keepers,
    writer: Mutex<Box<dyn Writer>>,
    /// The writer's, readable while the writer waits for the disk.
    quarantine: Mutex<Option<String>>,
    /// An epoch has ended, and the writer has yet to sign its rows.
    unsigned: AtomicBool,
    clock: Mutex<WallClock>,
}

impl Engine {
    /// A locked engine. `listing` is what front doors are told until the first unlock.
    pub fn new(
        store: Arc<dyn Store>,
        writer: Box<dyn Writer>,
        listing: Listing,
        keepers: Keepers,
        host: Option<Arc<dyn Host>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            gate: Gate::locked(),
            connections: Mutex::new(Connections::new(Arc::clone(&store), listing)),
            adopted: Condvar::new(),
            store,
            quota: Quota::default(),
            renewals: Renewals::default(),
            repeats: Mutex::default(),
            feed: Feed::default(),
            mirror: Mutex::default(),
            rekeys: AtomicU64::new(0),
            notice_failure: LastFailure::default(),
            host,
            cluster: OnceLock::new(),
            keepers,
            quarantine: Mutex::new(writer.quarantine()),
            writer: Mutex::new(writer),
            unsigned: AtomicBool::new(false),
            clock: Mutex::new(WallClock::new()),
        })
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.gate.epoch()
    }

    /// `None` while the vault is locked.
    pub fn settings(&self) -> Option<Settings> {
        self.gate.if_open(|open| open.vault.settings().clone())
    }

    /// This replica's alone.
    pub fn status(&self) -> Status {
        let cards = self.gate.if_open(|open| open.approvals.card_ids().len());
        let reason = hold(&self.quarantine).clone();
        let state = match (cards, &reason) {
            (Some(_), _) => State::Open,
            (None, Some(_)) => State::Quarantined,
            (None, None) => State::Locked,
        };
        let sessions = hold(&self.connections).running();
        let notice_failed = hold(&self.notice_failure).as_ref().map(|(time, _)| *time);
        let url = self.host.as_ref().and_then(|host| host.url());
        let cards = cards.unwrap_or(0);
        Status { state, reason, sessions, cards, notice_failed, url, ..Status::default() }
    }

    pub(crate) fn host(&self) -> Result<&dyn Host, OpError> {
        self.host.as_deref().ok_or_else(|| OpError::refused("the daemon is stopped; run sp up"))
    }

    /// How often a lock was asked for.
    pub fn locks(&self) -> u64 {
        hold(&self.connections).locks
    }

    pub(crate) fn open_vault(&self) -> Result<Arc<Vault>, OpError> {
        self.gate.if_open(|open| Arc::clone(&open.vault)).ok_or_else(OpError::locked)
    }

    /// Finds every stored secret. Fails while the vault is locked.
    pub(crate) fn redactor(&self) -> Result<Redactor, Refusal> {
        let senders = self.gate.if_open(|open| Arc::clone(&open.senders));
        senders.ok_or_else(Refusal::overtaken)?.redactor()
    }

    pub(crate) fn admit(&self, stamp: Option<Epoch>) -> Result<Admitted, Refusal> {
        self.watch_clock();
        self.gate.admit(stamp).map_err(|locked| match *hold(&self.quarantine) {
            None => locked,
            Some(_) => quarantined(),
        })
    }

    /// Runs `work` with the writer, and locks if the writer has found a contradiction.
    pub(crate) fn with_writer<T>(&self, work: impl FnOnce(&mut dyn Writer) -> T) -> T {
        let writer = &mut **hold(&self.writer);
        self.sign_ended_epoch(writer);
        let done = work(writer);
        let found = writer.quarantine();
        hold(&self.quarantine).clone_from(&found);
        // The gate opens only with the writer. Locking again would sign each console out.
        if found.is_some() && self.epoch().is_some() {
            self.close_gate(LockReason::Quarantine);
        }
        self.sign_ended_epoch(writer);
        hold(&self.quarantine).clone_from(&writer.quarantine());
        done
    }

    fn sign_ended_epoch(&self, writer: &mut dyn Writer) {
        if self.unsigned.swap(false, Ordering::SeqCst) {
            writer.end_epoch();
        }
    }

    /// Opens the gate under a fresh epoch, unless it is open. Runs nothing and raises no card.
    ///
    /// `locks` is their count as of the request: a lock that has come since then wins.
    pub(crate) fn unlock(
        self: &Arc<Self>,
        key: &DataKey,
        connection: &RunId,
        locks: u64,
    ) -> Result<(), OpError> {
        let host = self.host()?;
        host.before_unlock();
        if let Some(cluster) = self.cluster() {
            return cluster.unlock(key, locks, &|| host.is_connected(connection));
        }
        let opened = self.with_writer(|writer| {
            let vault = writer.unseal(key)?;
            // A command that has given up has told its owner that the vault stayed locked.
            Ok::<_, OpError>(
                host.is_connected(connection) && self.open_gate(writer, vault, locks, None)?,
            )
        })?;
        if !opened {
            return Err(OpError::overtaken());
        }
        self.await_front_doors();
        Ok(())
    }

    /// Returns once a call that is written next will count as fresh, or a front door has had its time.
    pub fn await_front_doors(&self) {
        if let (Some(host), Some(epoch)) = (&self.host, self.epoch()) {
            host.after_unlock(epoch);
        }
        let behind = |all: &mut Connections| !all.have_adopted();
        drop(self.adopted.wait_timeout_while(hold(&self.connections), ACKNOWLEDGE_WAIT, behind));
    }

    pub(crate) fn open_gate(
        self: &Arc<Self>,
        writer: &mut dyn Writer,
        vault: Vault,
        locks: u64,
        term: Option<Arc<Term>>,
    ) -> Result<bool, OpError> {
        let open = self.epoch().is_some();
        if open || self.locks() != locks {
            return Ok(open);
        }
        let listing = Listing::of(&vault);
        let mut counting = Counting::resume(writer, &vault, self.cluster.get())?;
        let mut using = Using::resume(writer, &vault);
        writer.begin_epoch(&vault)?;
        counting.note(&*self.store);
        using.upkeep(&*self.store);
        let mut connections = hold(&self.connections);
        if connections.locks != locks {
            self.store.note(Event::Lock { reason: LockReason::Owner }.into());
            self.end_signing();
            return Ok(false);
        }
        connections.set_team(vault.team(), &self.gate);
        connections.list(listing);
        let senders = Senders::new(self.keepers.clone(), Box::new(OpenVault(Arc::downgrade(self))));
        if let Some(epoch) =
            self.gate.unlock_for(term, |_| Unlocked::new(vault, senders, counting, using))
        {
            self.feed.begin_epoch();
            connections.end_sessions(Some(epoch), EndReason::Unlocked);
        }
        Ok(true)
    }

    /// Closes the gate before anything is written. The receiver tells when the epoch's rows are signed.
    pub fn lock(self: &Arc<Self>, reason: LockReason) -> mpsc::Receiver<()> {
        let (done, signed) = mpsc::channel();
        if self.close_gate(reason) {
            let engine = Arc::clone(self);
            let sign = move || {
                engine.with_writer(|_| ());
                done.send(())
            };
            // Without a thread, the next upkeep does it.
            let _ = std::thread::Builder::new().spawn(sign);
        }
        signed
    }

    /// Locks, and gives the disk a moment for the lock's rows. False if a local server is still there.
    pub fn lock_and_wait(self: &Arc<Self>, reason: LockReason) -> bool {
        let signed = self.lock(reason);
        let ended = self.keepers.end_within(LOCK_BOOKKEEPING);
        let _ = signed.recv_timeout(LOCK_BOOKKEEPING);
        ended
    }

    pub(crate) fn close_gate(&self, reason: LockReason) -> bool {
        let mut connections = hold(&self.connections);
        connections.locks += 1;
        self.cluster().into_iter().for_each(|cluster| cluster.closed(reason));
        // Consoles need this mutex for their next view, so they see the outcome.
        self.feed.notify();
        let Some(mut open) = self.gate.lock() else { return false };
        // This also reaches whoever has borrowed the vault and now waits for the disk.
        open.vault.wipe();
        hold(&self.mirror).forget_work();
        self.feed.end_epoch();
        open.counting.note(&*self.store);
        open.using.upkeep(&*self.store);
        self.store.note(Event::Lock { reason }.into());
        connections.end_sessions(None, EndReason::Locked);
        self.end_signing();
        self.host.iter().for_each(|host| host.after_lock(reason));
        true
    }

    fn end_signing(&self) {
        self.store.drop_signing_key();
        self.unsigned.store(true, Ordering::SeqCst);
    }

    /// Stores `changes`, and ends the calls that they affect and that have not left.
    pub(crate) fn change(&self, vault: &Vault, changes: &[Change]) -> Result<(), OpError> {
        let change = |writer: &mut dyn Writer| {
            self.begin_counting(writer, vault, changes)?;
            let Written { vault: next, confirmed } = writer.change(vault, changes)?;
            let is_redirected = next.settings().notify_url != vault.settings().notify_url;
            self.revise(next);
            hold(&self.notice_failure).take_if(|_| is_redirected);
            Ok(confirmed)
        };
        self.revising(|| self.with_writer(change))?
    }

    /// Takes over the stored vault's next revision. The caller holds the writer.
    pub(crate) fn revise(&self, next: Vault) {
        // After a lock it has no keys, and so can't mask a secret that was typed into an action.
        let listing = Some(Listing::of(&next)).filter(|_| !next.is_wiped());
        hold(&self.connections).set_team(next.team(), &self.gate);
        self.gate.if_open(|open| open.revise(next));
        if let Some(listing) = listing {
            hold(&self.connections).list(listing);
        }
    }

    /// Ends the grants if the wall clock was set, since they would last longer by as much.
    fn watch_clock(&self) {
        if hold(&self.clock).jumped() {
            self.gate.if_open(|open| {
                open.vault.actions().keys().for_each(|name| open.approvals.forget_grants(name));
            });
        }
    }

    /// The host calls this several times a second. It never waits for the disk.
    pub fn tick(self: &Arc<Self>) {
        hold(&self.connections).expire(&self.gate);
        self.watch_clock();
        if self.gate.has_lapsed() {
            self.lock(LockReason::LeaseLost);
        }
        if self.is_idle_everywhere() {
            self.lock(LockReason::Idle);
        }
        self.follow_counts();
        self.announce();
        self.spread_sessions();
    }

    /// The host calls this on a timer, and on a thread that may wait for the disk.
    pub fn upkeep(&self) {
        self.gate.if_open(|open| {
            open.counting.upkeep(&*self.store);
            open.using.upkeep(&*self.store);
        });
        self.with_writer(|writer| writer.upkeep());
    }

    pub fn is_renewing_a_login(&self) -> bool {
        !self.renewals.are_over()
    }

    /// Writes a locked engine's last rows, and then has `close` close the log.
    pub fn finish(&self, close: impl FnOnce()) {
        self.with_writer(|_| {
            hold(&self.connections).end_sessions(None, EndReason::DaemonStopped);
            self.store.note(Event::Stop.into());
            close();
        });
    }
}

pub fn quarantined() -> Refusal {
    let message = "Sealpoint is in quarantine: its vault and its audit log contradict each other.";
    Refusal::new(Code::Quarantined, message)
}

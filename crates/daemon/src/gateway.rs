//! The gate, what an unlock grants, and the changes between the two states.
//!
//! Mutexes are taken in the order store, clock, roster, gate. Only the store's is ever held across a wait,
//! and a lock does without it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use sealpoint_actions::vault_access::Renewals;
use sealpoint_actions::{Keepers, Senders};
use sealpoint_audit::Log;
use sealpoint_audit::recordings::Recordings;
use sealpoint_core::approvals::Approvals;
use sealpoint_core::call::Call;
use sealpoint_core::change::Change;
use sealpoint_core::gate::Gate;
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{ACKNOWLEDGE_WAIT, LOCK_BOOKKEEPING};
use sealpoint_core::permit::Admitted;
use sealpoint_core::record::{Approver, EndReason, Event, LockReason};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::sync::hold;
use sealpoint_os::clock;
use sealpoint_store::{Home, Store, StoreError, Stored};
use sealpoint_vault::Vault;
use sealpoint_wire::owner::{State, Status};

use crate::feed::Feed;
use crate::identify::Identifier;
use crate::listing::Listing;
use crate::quota::Quota;
use crate::results::Results;
use crate::roster::{self, Roster};
use crate::trail::Repeats;
use crate::vault_access::OpenVault;
use crate::wall_clock::WallClock;

pub struct Gateway {
    pub gate: Gate<Grants>,
    pub roster: Mutex<Roster>,
    /// Signalled when a front door adopts an epoch or leaves.
    pub acknowledged: Condvar,
    pub log: Log,
    pub recordings: Arc<Recordings>,
    pub home: Home,
    pub quota: Quota,
    pub renewals: Renewals,
    pub repeats: Mutex<Repeats>,
    pub feed: Mutex<Feed>,
    pub identifier: Arc<Identifier>,
    keepers: Keepers,
    store: Mutex<Store>,
    /// The store's, readable while the store waits for the disk.
    quarantine: Mutex<Option<String>>,
    /// An epoch has ended, and the store has yet to sign its rows.
    closing: AtomicBool,
    clock: Mutex<WallClock>,
}

/// Everything that an unlock grants. A lock drops it.
pub struct Grants {
    pub vault: Arc<Vault>,
    pub approvals: Approvals<Call>,
    pub senders: Arc<Senders>,
    pub results: Results,
    /// How many texts sandboxes have asked about.
    pub recognized: usize,
    /// As time since boot, which counts sleep too.
    pub last_call: Duration,
}

impl Gateway {
    pub fn locked(home: &Home, store: Store) -> Arc<Self> {
        let log = store.log();
        Arc::new(Self {
            gate: Gate::locked(),
            roster: Mutex::new(Roster::new(log.clone(), Listing::stored(home))),
            acknowledged: Condvar::new(),
            log,
            recordings: Arc::new(Recordings::new(home.recordings())),
            home: home.clone(),
            quota: Quota::default(),
            renewals: Renewals::default(),
            repeats: Mutex::default(),
            feed: Mutex::default(),
            keepers: Keepers::of(home.dir()),
            identifier: Arc::default(),
            quarantine: Mutex::new(store.quarantine()),
            store: Mutex::new(store),
            closing: AtomicBool::new(false),
            clock: Mutex::new(WallClock::new()),
        })
    }

    pub fn admit(&self, stamp: Option<Epoch>) -> Result<Admitted, Refusal> {
        self.watch_clock();
        self.gate.admit(stamp).map_err(|locked| match *hold(&self.quarantine) {
            None => locked,
            Some(_) => quarantined(),
        })
    }

    pub fn status(&self) -> Status {
        let cards = self.gate.if_open(|grants| grants.approvals.card_ids().len());
        let reason = hold(&self.quarantine).clone();
        let state = match (cards, &reason) {
            (Some(_), _) => State::Open,
            (None, Some(_)) => State::Quarantined,
            (None, None) => State::Locked,
        };
        let sessions = hold(&self.roster).running();
        Status { state, reason, sessions, cards: cards.unwrap_or(0) }
    }

    /// Runs `work` with the store, after any bookkeeping that a lock has left.
    pub fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> T) -> T {
        let mut store = hold(&self.store);
        self.close_books(&mut store);
        let done = work(&mut store);
        let found = store.quarantine();
        hold(&self.quarantine).clone_from(&found);
        if found.is_some() {
            self.close_gate(LockReason::Quarantine);
        }
        self.close_books(&mut store);
        hold(&self.quarantine).clone_from(&store.quarantine());
        done
    }

    fn close_books(&self, store: &mut Store) {
        if self.closing.swap(false, Ordering::SeqCst)
            && let Err(error) = store.end_epoch()
        {
            crate::serve::say(format_args!("the lock holds, but its rows are not signed: {error}"));
        }
    }

    /// Opens the gate under a fresh epoch, unless it is open. Runs nothing and raises no card.
    ///
    /// `locks` is the roster's count as of the request. A lock that has come since then wins, and the
    /// answer is false.
    pub fn open_gate(
        self: &Arc<Self>,
        store: &mut Store,
        vault: Vault,
        locks: u64,
    ) -> Result<bool, StoreError> {
        let open = self.gate.epoch().is_some();
        if open || hold(&self.roster).locks != locks {
            return Ok(open);
        }
        let listing = Listing::of(&vault);
        store.begin_epoch(&vault)?;

        let mut roster = hold(&self.roster);
        if roster.locks != locks {
            self.log.note(Event::Lock { reason: LockReason::Owner }.into());
            self.log.set_key(None);
            self.closing.store(true, Ordering::SeqCst);
            return Ok(false);
        }
        roster.list(listing);
        let access = Box::new(OpenVault(Arc::downgrade(self), self.home.clone()));
        let opened = self.gate.unlock(|_| Grants {
            vault: Arc::new(vault),
            approvals: Approvals::default(),
            senders: Arc::new(Senders::new(self.keepers.clone(), access)),
            results: Results::default(),
            recognized: 0,
            last_call: clock::since_boot(),
        });
        if let Some(epoch) = opened {
            roster.turn(Some(epoch), EndReason::Unlocked);
        }
        Ok(true)
    }

    /// Returns once a call written next will count as fresh, or a front door has had its second.
    pub fn await_doors(&self) {
        roster::mark_unlock(&self.roster);
        let behind = |roster: &mut Roster| !roster.all_adopted();
        drop(self.acknowledged.wait_timeout_while(hold(&self.roster), ACKNOWLEDGE_WAIT, behind));
    }

    /// Reads the clock. If it has been set, ends what was measured by it.
    pub fn watch_clock(&self) {
        if hold(&self.clock).jumped() {
            // A grant would last longer by as much as the clock went back.
            self.gate.if_open(|grants| {
                grants.vault.actions().keys().for_each(|name| grants.approvals.forget_grants(name));
            });
        }
    }

    /// Closes the gate before anything is written. The receiver tells when the books are closed too.
    pub fn lock(self: &Arc<Self>, reason: LockReason) -> mpsc::Receiver<()> {
        let (done, closed) = mpsc::channel();
        if self.close_gate(reason) {
            let gateway = Arc::clone(self);
            let books = move || {
                gateway.with_store(|_| ());
                done.send(())
            };
            // Without a thread, the signer's next round does it.
            let _ = std::thread::Builder::new().spawn(books);
        }
        closed
    }

    /// Locks, and gives the disk a moment for the lock's rows. False if a local server is still there.
    pub fn lock_and_wait(self: &Arc<Self>, reason: LockReason) -> bool {
        let books = self.lock(reason);
        let ended = self.keepers.end_within(LOCK_BOOKKEEPING);
        let _ = books.recv_timeout(LOCK_BOOKKEEPING);
        ended
    }

    fn close_gate(&self, reason: LockReason) -> bool {
        let mut roster = hold(&self.roster);
        roster.locks += 1;
        let Some(grants) = self.gate.lock() else { return false };
        // Also in the hands of whoever borrowed it and now waits for the disk.
        grants.vault.wipe();
        self.log.note(Event::Lock { reason }.into());
        roster.turn(None, EndReason::Locked);
        self.log.set_key(None);
        self.closing.store(true, Ordering::SeqCst);
        true
    }

    /// Stores `changes`, and ends the calls on what they touch that have not left.
    pub fn change(&self, vault: &Vault, changes: &[Change]) -> Result<(), StoreError> {
        self.with_store(|store| {
            let Stored { vault: next, confirmed } = store.change(vault, changes)?;
            // After a lock it has no keys, and so hides no secret that was typed into an action.
            let listing = Some(Listing::of(&next)).filter(|_| !next.is_wiped());
            self.gate.if_open(|grants| grants.revise(next, changes));
            if let Some(listing) = listing {
                hold(&self.roster).list(listing);
            }
            confirmed
        })
    }

    /// Has `write` put the vault under a new key, and keeps no vault that has the old one.
    pub fn rekey(
        &self,
        write: impl FnOnce(&mut Store) -> Result<Stored, StoreError>,
    ) -> Result<(), StoreError> {
        self.with_store(|store| {
            let Stored { vault, confirmed } = write(store)?;
            self.gate
                .if_open(|grants| std::mem::replace(&mut grants.vault, Arc::new(vault)).wipe());
            confirmed
        })
    }

    /// Signs the rows so far, if the vault is open.
    pub fn sign(&self) {
        self.with_store(Store::upkeep);
    }
}

impl Grants {
    pub fn is_idle(&self) -> bool {
        let idle = clock::since_boot().saturating_sub(self.last_call);
        self.vault.settings().auto_lock.is_some_and(|after| idle >= after.0)
    }

    fn revise(&mut self, next: Vault, changes: &[Change]) {
        let next = next.sharing_keys(&self.vault);
        let before = std::mem::replace(&mut self.vault, Arc::new(next));
        let rerouted = before.settings().outbound_proxy != self.vault.settings().outbound_proxy;
        if rerouted {
            self.senders.reroute();
        }
        for (name, action) in before.actions() {
            if changes.iter().any(|change| change.touches(action)) {
                self.approvals.revise(name, &changed());
                self.senders.forget(name);
            }
        }
        let approval = self.vault.settings().session_approval;
        if approval != SessionApproval::Off {
            self.approvals.recall(Approver::Setting, &changed());
        }
        // Sessions that are still trusted are admitted again at their next call.
        if before.trusted().iter().any(|program| !self.vault.trusted().contains(program)) {
            self.approvals.recall(Approver::Trust, &changed());
        }
        if approval == SessionApproval::Verify && before.settings().session_approval != approval {
            self.approvals.start_over(&changed());
        }
        // The owner is at work, and a shorter `auto-lock` counts from now.
        self.last_call = clock::since_boot();
    }
}

pub fn changed() -> Refusal {
    Refusal::new(
        Code::NotAllowed,
        "The user changed or removed this call's action, secret or settings while it waited.",
    )
}

pub fn quarantined() -> Refusal {
    let message = "Sealpoint is in quarantine: its vault and its audit log contradict each other.";
    Refusal::new(Code::Quarantined, message)
}

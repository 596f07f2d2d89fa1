//! Everything that an unlock grants. The gate owns it, and a lock drops it.

use std::sync::Arc;
use std::time::Duration;

use sealpoint_actions::Senders;
use sealpoint_core::approvals::Approvals;
use sealpoint_core::call::Call;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::record::Approver;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::settings::SessionApproval;
use sealpoint_os::clock;
use sealpoint_vault::{Touched, Vault};

use crate::counting::Counting;
use crate::notices::Notices;
use crate::results::Results;
use crate::using::Using;

pub struct Unlocked {
    pub vault: Arc<Vault>,
    pub approvals: Approvals<Call>,
    pub senders: Arc<Senders>,
    pub results: Results,
    pub counting: Counting,
    pub using: Using,
    pub notices: Notices,
    /// How many texts sandboxes have asked about.
    pub recognized: usize,
    /// As time since boot, which counts sleep too.
    pub last_call: Duration,
    /// The other replicas that last said that they had had a call within the `auto-lock` time.
    pub busy_peers: Vec<ReplicaId>,
}

impl Unlocked {
    pub fn new(vault: Vault, senders: Senders, counting: Counting, using: Using) -> Self {
        Self {
            vault: Arc::new(vault),
            approvals: Approvals::default(),
            senders: Arc::new(senders),
            results: Results::default(),
            counting,
            using,
            notices: Notices::new(),
            recognized: 0,
            last_call: clock::since_boot(),
            busy_peers: Vec::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        let idle = clock::since_boot().saturating_sub(self.last_call);
        self.vault.settings().auto_lock.is_some_and(|after| idle >= after.0)
    }

    /// Takes over the vault's next revision, and ends the rights that it takes away.
    pub fn revise(&mut self, next: Vault) {
        let next = next.sharing_keys(&self.vault);
        let before = std::mem::replace(&mut self.vault, Arc::new(next));
        self.counting.revise(&self.vault);
        let rerouted = before.settings().outbound_proxy != self.vault.settings().outbound_proxy;
        if rerouted {
            self.senders.reroute();
        }
        if before.settings().notify_url != self.vault.settings().notify_url {
            self.notices.start_over();
        }
        let Touched { actions, secrets, profiles } = self.vault.touched_since(&before);
        for name in actions {
            self.approvals.revise(name, &changed());
            self.senders.forget(name);
        }
        // Only now, when no call that began under the older source can still fetch from it.
        secrets.into_iter().for_each(|name| self.senders.fetched.forget(name));
        for name in profiles {
            let new = self.vault.profiles().get(name).map(|profile| &**profile);
            self.approvals.revise_profile(name, new, &changed());
        }
        for person in &before.team().people {
            if !self.vault.team().person(&person.name).is_some_and(|now| now.still_approves(person))
            {
                let message =
                    "A person who had approved this call or its session has lost that right.";
                self.approvals
                    .forget_person(&person.name, &Refusal::new(Code::NotAllowed, message));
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
        "The user changed or removed this call's action, secret, profile or settings while it waited.",
    )
}

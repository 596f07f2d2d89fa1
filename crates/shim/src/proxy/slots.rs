//! Connection quotas. Every local user can connect, so other users' connections count against a
//! separate quota until they have given the run's password.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use sealpoint_core::limits::{PROXY_CONNECTIONS, PROXY_UNAUTHENTICATED};
use sealpoint_core::sync::hold;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub struct Slots {
    own: Arc<Semaphore>,
    /// Oldest first.
    unauthenticated: Mutex<VecDeque<Weak<Slot>>>,
}

#[derive(Default)]
pub struct Slot {
    /// `None` until another user's connection has authenticated.
    own: Mutex<Option<OwnedSemaphorePermit>>,
    eviction: Notify,
}

impl Slots {
    pub fn new() -> Self {
        Self { own: Arc::new(Semaphore::new(PROXY_CONNECTIONS)), unauthenticated: Mutex::default() }
    }

    pub fn for_own_user(&self) -> Option<Arc<Slot>> {
        let slot = Arc::<Slot>::default();
        self.admit(&slot).then_some(slot)
    }

    /// Evicts the oldest, so that idle connections can't keep out one with the password.
    pub fn for_other_user(&self) -> Arc<Slot> {
        let mut unauthenticated = hold(&self.unauthenticated);
        unauthenticated.retain(|slot| slot.upgrade().is_some_and(|slot| hold(&slot.own).is_none()));
        if unauthenticated.len() >= PROXY_UNAUTHENTICATED
            && let Some(oldest) = unauthenticated.pop_front().and_then(|slot| slot.upgrade())
        {
            oldest.eviction.notify_one();
        }
        let slot = Arc::<Slot>::default();
        unauthenticated.push_back(Arc::downgrade(&slot));
        slot
    }

    /// Counts a connection among the run's own. False if the quota is used up.
    pub fn admit(&self, slot: &Slot) -> bool {
        let mut own = hold(&slot.own);
        if own.is_none() {
            *own = Arc::clone(&self.own).try_acquire_owned().ok();
        }
        own.is_some()
    }
}

impl Slot {
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

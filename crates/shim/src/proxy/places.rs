//! Room for connections. Every local user can connect, so those of others have room of their own
//! until they have given the run's password.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use sealpoint_core::limits::{PROXY_CONNECTIONS, PROXY_STRANGERS};
use sealpoint_core::sync::hold;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub struct Places {
    own: Arc<Semaphore>,
    /// Oldest first.
    strangers: Mutex<VecDeque<Weak<Place>>>,
}

#[derive(Default)]
pub struct Place {
    /// `None` for a stranger.
    own: Mutex<Option<OwnedSemaphorePermit>>,
    eviction: Notify,
}

impl Places {
    pub fn new() -> Self {
        Self { own: Arc::new(Semaphore::new(PROXY_CONNECTIONS)), strangers: Mutex::default() }
    }

    pub fn for_own_user(&self) -> Option<Arc<Place>> {
        let place = Arc::<Place>::default();
        self.admit(&place).then_some(place)
    }

    /// The oldest stranger makes way, so that idle connections can't keep out one with the password.
    pub fn for_stranger(&self) -> Arc<Place> {
        let mut strangers = hold(&self.strangers);
        strangers.retain(|place| place.upgrade().is_some_and(|place| hold(&place.own).is_none()));
        if strangers.len() >= PROXY_STRANGERS
            && let Some(oldest) = strangers.pop_front().and_then(|place| place.upgrade())
        {
            oldest.eviction.notify_one();
        }
        let place = Arc::<Place>::default();
        strangers.push_back(Arc::downgrade(&place));
        place
    }

    /// Counts a connection among the run's own. False if there is no room.
    pub fn admit(&self, place: &Place) -> bool {
        let mut own = hold(&place.own);
        if own.is_none() {
            *own = Arc::clone(&self.own).try_acquire_owned().ok();
        }
        own.is_some()
    }
}

impl Place {
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

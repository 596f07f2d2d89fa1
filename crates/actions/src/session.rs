//! What the senders keep for one session: its cookies, and its quotas.
//!
//! Each session has some of everything to itself, so its calls never wait for another session's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sealpoint_core::limits::{
    LARGE_REPLIES, OWN_LARGE_REPLIES, OWN_SSH_COMMANDS, SSH_COMMANDS, UPSTREAM_CALLS,
};
use sealpoint_core::name::ActionName;
use sealpoint_core::sync::hold;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::http::Jar;
use crate::senders::cached;

/// A permit, released when dropped.
pub type Slot = Option<OwnedSemaphorePermit>;

/// The permits that all sessions share once their own are used up.
pub(crate) struct Shared {
    large_replies: Arc<Semaphore>,
    commands: Arc<Semaphore>,
}

pub struct Session {
    pub(crate) large_replies: Share,
    pub(crate) commands: Share,
    actions: Mutex<HashMap<ActionName, Arc<OfAction>>>,
    starts: Arc<Semaphore>,
    /// Held for each piece of work on a large reply, so that a session keeps one core busy at most.
    pub(crate) work: Arc<Semaphore>,
}

/// Ends with the session, or when the action changes.
pub(crate) struct OfAction {
    pub cookies: Jar,
    upstream_calls: Arc<Semaphore>,
    /// One call of each session waits for a local server's pipe, so that they take turns at it.
    pub pipe: Arc<Semaphore>,
}

pub(crate) struct Share {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

/// The slots that one call has taken. They outlast its sender, since its result does.
#[derive(Default)]
pub struct Slots {
    pub(crate) memory: Mutex<Slot>,
    upstream: Mutex<Slot>,
}

fn slots(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count))
}

pub(crate) async fn take(from: &Arc<Semaphore>) -> Slot {
    Arc::clone(from).acquire_owned().await.ok()
}

impl Default for Shared {
    fn default() -> Self {
        Self { large_replies: slots(LARGE_REPLIES), commands: slots(SSH_COMMANDS) }
    }
}

impl Share {
    fn new(own: usize, shared: &Arc<Semaphore>) -> Self {
        Self { own: slots(own), shared: Arc::clone(shared) }
    }

    pub async fn take(&self) -> Slot {
        tokio::select! {
            biased;
            slot = take(&self.own) => slot,
            slot = take(&self.shared) => slot,
        }
    }
}

impl Session {
    pub(crate) fn new(shared: &Shared) -> Self {
        Self {
            large_replies: Share::new(OWN_LARGE_REPLIES, &shared.large_replies),
            commands: Share::new(OWN_SSH_COMMANDS, &shared.commands),
            actions: Mutex::default(),
            starts: slots(1),
            work: slots(1),
        }
    }

    pub(crate) fn of(&self, action: &ActionName) -> Arc<OfAction> {
        let new = || OfAction {
            cookies: Jar::default(),
            upstream_calls: slots(UPSTREAM_CALLS),
            pipe: slots(1),
        };
        cached(&self.actions, action, |_| true, new)
    }

    pub(crate) fn forget(&self, action: &ActionName) {
        hold(&self.actions).remove(action);
    }

    /// Lets one of its calls start at a time. Its many calls then queue here, and not ahead of
    /// another session's at every later step.
    pub async fn start_turn(&self) -> Slot {
        take(&self.starts).await
    }
}

impl Slots {
    /// For a large reply whose slot its reader has taken.
    pub(crate) fn keep(&self, memory: Slot) {
        *hold(&self.memory) = memory;
    }

    pub(crate) async fn upstream_call(&self, action: &OfAction) {
        let slot = take(&action.upstream_calls).await;
        *hold(&self.upstream) = slot;
    }

    /// The result is now counted elsewhere.
    pub fn free_memory(&self) {
        self.keep(None);
    }
}

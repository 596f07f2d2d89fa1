//! How much may be in flight. A call that exceeds a quota is refused; none waits.

use std::sync::Arc;

use sealpoint_core::limits::{
    BYTES_IN_FLIGHT, BYTES_PER_SESSION, CALLS_IN_FLIGHT, CALLS_PER_SESSION, SMALL_CALL_BYTES,
};
use sealpoint_core::refusal::{Code, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Quota {
    calls: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// One session's part of the quota.
pub struct SessionQuota {
    calls: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// Counts against its session's share and against the whole, until it is dropped.
pub struct Reservation {
    _own: OwnedSemaphorePermit,
    _all: OwnedSemaphorePermit,
}

fn semaphore(size: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(size))
}

impl Default for SessionQuota {
    fn default() -> Self {
        Self { calls: semaphore(CALLS_PER_SESSION), bytes: semaphore(BYTES_PER_SESSION) }
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self { calls: semaphore(CALLS_IN_FLIGHT), bytes: semaphore(BYTES_IN_FLIGHT) }
    }
}

impl Quota {
    pub fn is_empty(&self) -> bool {
        self.calls.available_permits() == CALLS_IN_FLIGHT
    }

    pub(crate) fn has_one_call(&self) -> bool {
        self.calls.available_permits() == CALLS_IN_FLIGHT - 1
    }

    /// Held until the call's answer has been written, so that unread answers count too.
    pub fn call(&self, own: &SessionQuota) -> Result<Reservation, Refusal> {
        let take = |from: &Arc<Semaphore>, limit, whose| {
            Arc::clone(from).try_acquire_owned().map_err(|_| {
                Refusal::new(Code::Busy, format!("{whose} already has {limit} calls in flight."))
            })
        };
        Ok(Reservation {
            _own: take(&own.calls, CALLS_PER_SESSION, "This session")?,
            _all: take(&self.calls, CALLS_IN_FLIGHT, "Sealpoint")?,
        })
    }

    /// Quota for a call's arguments, before they are read. Small ones always fit, so that one agent's
    /// uploads can't shut the others out.
    pub fn bytes(&self, own: &SessionQuota, count: usize) -> Result<Option<Reservation>, Refusal> {
        if count <= SMALL_CALL_BYTES {
            return Ok(None);
        }
        let take = |from: &Arc<Semaphore>| {
            let taken = Arc::clone(from).try_acquire_many_owned(count as u32);
            taken.map_err(|_| Refusal::new(Code::Busy, "Too many large calls are in flight."))
        };
        Ok(Some(Reservation { _own: take(&own.bytes)?, _all: take(&self.bytes)? }))
    }
}

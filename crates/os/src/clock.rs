//! The clocks that the standard library lacks.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant`, it runs on while the machine sleeps.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

//! The clocks that the standard library lacks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant`, it runs on while the machine sleeps.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The time that a file or pipe made now would carry. It lags the real time by up to a tick.
pub fn file_time() -> SystemTime {
    UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default()
}

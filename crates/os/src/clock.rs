//! The clocks that the standard library lacks.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant`, it runs on while the machine sleeps.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The kernel's id of this boot. Times since boot can be compared only under the same one.
pub fn boot_id() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned()).filter(|id| !id.is_empty())
}

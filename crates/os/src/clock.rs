//! The clocks that the standard library lacks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant`, it runs on while the machine sleeps.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Waits until a pipe, a file or a process made next would be dated after `moment`. Their dates lag
/// the real time by up to a tick. Gives up soon if the clock has been set back.
pub fn wait_until_dated_after(moment: SystemTime) {
    let process_tick = Duration::from_millis(1000 / rustix::param::clock_ticks_per_second() + 1);
    for _ in 0..50 {
        let coarse = Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default();
        if UNIX_EPOCH + coarse > moment && SystemTime::now() > moment + process_tick {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

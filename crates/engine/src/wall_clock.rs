//! Notices that the wall clock was set, by comparing it with the time since boot.

use std::ops::RangeInclusive;

use sealpoint_core::limits::CLOCK_JUMP;
use sealpoint_core::time::Time;
use sealpoint_os::clock;

pub struct WallClock {
    /// When the machine booted, by the wall clock since its last jump, in nanoseconds.
    boot: RangeInclusive<i128>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { boot: boot() }
    }

    /// Whether the clock was set, either way, since this last said so.
    pub fn jumped(&mut self) -> bool {
        let now = boot();
        let (from, to) = (*now.start().max(self.boot.start()), *now.end().min(self.boot.end()));
        let jumped = from - to > CLOCK_JUMP.as_nanos().cast_signed();
        if jumped {
            self.boot = now;
        } else if from <= to {
            self.boot = from..=to;
        }
        jumped
    }
}

/// A range, since the thread may stand still between the readings.
fn boot() -> RangeInclusive<i128> {
    let uptime = || clock::since_boot().as_nanos().cast_signed();
    let (before, now, after) = (uptime(), Time::now().0.as_nanosecond(), uptime());
    now - after..=now - before
}

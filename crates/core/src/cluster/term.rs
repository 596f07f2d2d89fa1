//! The time for which a replica may send. Every write of a call checks it.

use std::sync::Mutex;
use std::time::Duration;

use crate::sync::hold;

/// Once it has lapsed, it never holds again.
pub struct Term {
    until: Mutex<Duration>,
    /// Must count the time in which the process was frozen or the machine asleep.
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
}

impl Term {
    pub fn new(until: Duration, clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { until: Mutex::new(until), clock: Box::new(clock) }
    }

    /// When it lapses, unless it has.
    pub fn end(&self) -> Option<Duration> {
        let until = hold(&self.until);
        ((self.clock)() < *until).then_some(*until)
    }

    pub fn holds(&self) -> bool {
        self.end().is_some()
    }

    /// False if it has lapsed.
    pub fn extend(&self, to: Duration) -> bool {
        let mut until = hold(&self.until);
        let holds = (self.clock)() < *until;
        if holds {
            *until = to.max(*until);
        }
        holds
    }
}

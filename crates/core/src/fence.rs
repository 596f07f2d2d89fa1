//! The fence: under which epoch was a front door's input written?
//!
//! A front door stamps each call with [`Fence::stamp`] as of the read that brought its first byte.
//! The stamp becomes a new epoch only once the input has been seen empty after news of that epoch
//! arrived. All that is read later was therefore written after the unlock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::id::Epoch;
use crate::limits::{CROWDED_BYTES, QUIET};
use crate::time::Time;

/// News of an unlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Opening {
    pub epoch: Epoch,
    /// No earlier than the unlock, nor than any time that the clock has shown before it.
    pub since: Time,
}

/// Times are readings of one steady clock, which starts when the front door does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fence {
    /// A time before which nothing in the input was written.
    input_born: Option<Time>,
    stamp: Option<Epoch>,
    /// Adopted when the drain ends.
    next: Option<Epoch>,
    /// Bytes read since the input was last known to have no writer blocked behind it.
    /// `None` before the first read: a predecessor may just have made room for such a writer.
    run: Option<usize>,
    last_read: Duration,
}

impl Fence {
    pub fn new(input_born: Option<Time>) -> Self {
        Self { input_born, stamp: None, next: None, run: None, last_read: Duration::ZERO }
    }

    pub fn stamp(&self) -> Option<Epoch> {
        self.stamp
    }

    /// While this holds, replies are held back, or a client's next call would fall into the drain.
    pub fn draining(&self) -> bool {
        self.next.is_some()
    }

    /// The gate is locked, or the daemon is gone.
    pub fn closed(&mut self) {
        (self.stamp, self.next) = (None, None);
    }

    /// Begins a drain, unless the input itself is younger than the unlock. Then the epoch is
    /// adopted at once and returned.
    pub fn opened(&mut self, opening: Opening) -> Option<Epoch> {
        if self.input_born.is_some_and(|born| born > opening.since) {
            (self.stamp, self.next) = (Some(opening.epoch), None);
        } else {
            (self.stamp, self.next) = (None, Some(opening.epoch));
        }
        self.stamp
    }

    /// Counts a read. This also matters before any news: the read that makes room for a blocked
    /// writer may come just ahead of it.
    pub fn read(&mut self, bytes: usize, now: Duration) {
        self.run = Some(self.run.unwrap_or(0).saturating_add(bytes).min(CROWDED_BYTES));
        self.last_read = now;
    }

    /// The last read held a call, or part of a line. Input can be full with a few bytes in it (a small
    /// pipe, or one filled by `splice`), so another call may be blocked behind any call.
    pub fn crowd(&mut self) {
        self.run = Some(CROWDED_BYTES);
    }

    /// A look at the input, begun at `now` and after all news so far, found it empty. Returns the
    /// epoch that this adopts, to be acknowledged.
    pub fn empty(&mut self, now: Duration) -> Option<Epoch> {
        if self.crowded() && now < self.last_read + QUIET {
            return None;
        }
        self.run = Some(0);
        let adopted = self.next.take()?;
        self.stamp = Some(adopted);
        self.stamp
    }

    /// How long from `now` until a look at the input could end the drain, if one is under way.
    pub fn patience(&self, now: Duration) -> Option<Duration> {
        let quiet_at = if self.crowded() { self.last_read + QUIET } else { now };
        self.next.map(|_| quiet_at.saturating_sub(now))
    }

    fn crowded(&self) -> bool {
        self.run.is_none_or(|run| run >= CROWDED_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn opening() -> Opening {
        Opening { epoch: Epoch::fresh(), since: Time::now() }
    }

    #[test]
    fn an_epoch_is_adopted_only_after_the_input_was_seen_empty() {
        let (mut fence, opening) = (Fence::new(None), opening());
        assert_eq!(fence.opened(opening), None);
        fence.read(100, MS);
        assert_eq!(fence.stamp(), None);
        assert_eq!(fence.empty(MS), Some(opening.epoch));
        assert_eq!(fence.stamp(), Some(opening.epoch));
    }

    #[test]
    fn input_that_was_crowded_just_before_the_news_must_stay_quiet() {
        let (mut fence, opening) = (Fence::new(None), opening());
        fence.read(CROWDED_BYTES, MS);
        fence.empty(MS);
        fence.opened(opening);
        assert_eq!(fence.empty(2 * MS), None);
        fence.read(1, 30 * MS);
        assert_eq!(fence.empty(60 * MS), None);
        assert_eq!(fence.patience(60 * MS), Some(20 * MS));
        assert_eq!(fence.empty(80 * MS), Some(opening.epoch));
    }

    #[test]
    fn input_that_was_never_read_must_stay_quiet() {
        let (mut fence, opening) = (Fence::new(None), opening());
        fence.opened(opening);
        assert_eq!(fence.empty(MS), None);
        assert_eq!(fence.empty(QUIET), Some(opening.epoch));
    }

    #[test]
    fn only_input_born_after_the_unlock_skips_the_drain() {
        let opening = opening();
        assert_eq!(Fence::new(Some(opening.since)).opened(opening), None);
        assert_eq!(Fence::new(Some(opening.since.plus(MS))).opened(opening), Some(opening.epoch));
    }
}

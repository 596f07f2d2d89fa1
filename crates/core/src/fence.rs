//! The fence: under which epoch was a front door's input written?
//!
//! A front door stamps each call with [`Fence::stamp`] as of the read that brought its first byte.
//! The stamp becomes a new epoch only once the input has been seen empty, with no writer blocked behind
//! it, after that epoch was announced. Everything read later was written after the unlock.

mod drain;
mod mark;

use std::time::Duration;

pub use self::drain::Capacity;
use self::drain::Drain;
pub use self::mark::Mark;
use crate::id::Epoch;
use crate::limits::{CROWDED_BYTES, KIB, QUIET};

/// The minimum weight of a line: a short write can take up a whole slot of the input.
const LINE_WEIGHT: usize = KIB;

/// The result of one read of the input.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub bytes: usize,
    /// How many line ends.
    pub lines: usize,
    pub ends_line: bool,
}

/// Times are readings of one steady clock, which starts when the front door does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fence {
    stamp: Option<Epoch>,
    drain: Option<Drain>,
    /// Bytes read since the input was last known to have no writer blocked behind it.
    /// `None` before the first read: an earlier shim may just have unblocked such a writer.
    run: Option<usize>,
    last_read: Duration,
    mid_line: bool,
}

impl Fence {
    pub fn stamp(&self) -> Option<Epoch> {
        self.stamp
    }

    /// While this holds, replies are held back, or a client's next call would fall into the drain.
    pub fn draining(&self) -> bool {
        self.drain.is_some()
    }

    /// The gate is locked, or the daemon is gone.
    pub fn closed(&mut self) {
        self.stamp = None;
        self.drain = None;
    }

    /// Begins a drain.
    pub fn opened(&mut self, epoch: Epoch, capacity: Capacity) {
        self.stamp = None;
        self.drain = Some(Drain::new(epoch, capacity));
    }

    /// Adopts `epoch` without a drain, for an input that is younger than the epoch's [`Mark`].
    pub fn skip_drain(&mut self, epoch: Epoch) {
        self.stamp = Some(epoch);
        self.drain = None;
    }

    /// Counts a read. This matters even before an unlock is announced: the read that unblocks a
    /// writer may come just before the announcement.
    pub fn read(&mut self, read: Read, now: Duration) {
        let weight = read.bytes.max(read.lines.saturating_mul(LINE_WEIGHT));
        self.run = Some(self.run.unwrap_or(0).saturating_add(weight).min(CROWDED_BYTES));
        self.last_read = now;
        self.mid_line = !read.ends_line;
        if self.mid_line {
            self.crowd();
        }
        if let Some(drain) = &mut self.drain {
            drain.read(read);
        }
    }

    /// The last read held a call. Input can be full with a few bytes in it (a small pipe, or one
    /// filled by `splice`), so another call may be blocked behind any call.
    pub fn crowd(&mut self) {
        self.run = Some(CROWDED_BYTES);
    }

    /// A poll of the input, begun at `now` and after every announcement so far, found it empty.
    /// Returns the epoch that this adopts, to be acknowledged.
    pub fn empty(&mut self, now: Duration) -> Option<Epoch> {
        if now < self.quiet_at() {
            if let Some(drain) = self.drain.as_mut().filter(|_| !self.mid_line) {
                drain.pause(now.saturating_sub(self.last_read));
            }
            return None;
        }
        // Accumulated pauses rule out only writers from before this drain, not later ones.
        if !self.crowded() || now >= self.last_read + QUIET {
            self.run = Some(0);
        }
        self.stamp = Some(self.drain.take()?.epoch);
        self.stamp
    }

    /// How long from `now` until a poll of the input could end the drain, if one is under way.
    pub fn timeout(&self, now: Duration) -> Option<Duration> {
        self.draining().then(|| self.quiet_at().saturating_sub(now))
    }

    /// Whether a pause that began now would count towards the end of a drain, however short it is.
    pub fn measures_pause(&self) -> bool {
        self.draining() && self.crowded() && !self.mid_line
    }

    /// The time from which an input that stays empty can have no writer blocked behind it.
    fn quiet_at(&self) -> Duration {
        if !self.crowded() {
            return Duration::ZERO;
        }
        let credit = self.drain.as_ref().filter(|_| !self.mid_line).map(Drain::credit);
        self.last_read + QUIET.saturating_sub(credit.unwrap_or_default())
    }

    fn crowded(&self) -> bool {
        self.run.is_none_or(|run| run >= CROWDED_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const PIPE: Capacity = Capacity::Pipe(64 * KIB);
    const SMALL_PIPE: Capacity = Capacity::Pipe(4 * KIB);
    const SOCKET: Capacity = Capacity::Socket(208 * KIB);

    fn lines(lines: usize, each: usize) -> Read {
        Read { bytes: lines * each, lines, ends_line: true }
    }

    fn draining(capacity: Capacity) -> (Fence, Epoch) {
        let (mut fence, epoch) = (Fence::default(), Epoch::fresh());
        fence.opened(epoch, capacity);
        (fence, epoch)
    }

    /// How long a drain lasts if `reads` of calls come in turn, each followed by `pause`.
    fn drain_time(capacity: Capacity, reads: &[Read], pause: Duration) -> Option<Duration> {
        let (mut fence, _) = draining(capacity);
        let mut now = Duration::ZERO;
        reads.iter().cycle().take(10_000).find_map(|read| {
            fence.read(*read, now);
            fence.crowd();
            now += pause;
            fence.empty(now).map(|_| now)
        })
    }

    #[test]
    fn an_epoch_is_adopted_only_after_the_input_was_seen_empty() {
        let (mut fence, epoch) = draining(PIPE);
        fence.read(lines(1, 100), MS);
        assert_eq!(fence.stamp(), None);
        assert_eq!(fence.empty(MS), Some(epoch));
        assert_eq!(fence.stamp(), Some(epoch));
    }

    #[test]
    fn input_that_was_crowded_just_before_the_news_must_stay_quiet() {
        let (mut fence, epoch) = (Fence::default(), Epoch::fresh());
        fence.read(lines(1, CROWDED_BYTES), MS);
        fence.empty(MS);
        fence.opened(epoch, PIPE);
        assert_eq!(fence.empty(2 * MS), None);
        fence.read(lines(1, 1), 30 * MS);
        assert_eq!(fence.empty(60 * MS), None);
        assert_eq!(fence.timeout(60 * MS), Some(20 * MS));
        assert_eq!(fence.empty(80 * MS), Some(epoch));
    }

    #[test]
    fn input_that_was_never_read_must_stay_quiet() {
        let (mut fence, epoch) = draining(PIPE);
        assert_eq!(fence.empty(MS), None);
        assert_eq!(fence.empty(QUIET), Some(epoch));
    }

    #[test]
    fn pauses_of_a_client_that_leaves_room_add_up() {
        for (capacity, read) in [
            (PIPE, lines(1, 150)),
            (PIPE, lines(20, 150)),
            (PIPE, lines(1, 4 * KIB)),
            (PIPE, lines(1, 1_000_000)),
            (SMALL_PIPE, lines(1, 2200)),
            (SOCKET, lines(20, 150)),
            (SOCKET, lines(1, 1_000_000)),
            (Capacity::LEAST, lines(1, 150)),
        ] {
            for (pause, lasts) in [(1, 51), (25, 75), (45, 135)] {
                let lasted = drain_time(capacity, &[read], pause * MS);
                assert_eq!(lasted, Some(lasts * MS), "{capacity:?}, {read:?}");
            }
        }
    }

    #[test]
    fn pauses_of_a_writer_that_fills_the_input_never_add_up() {
        let half_a_line = Read { bytes: 100, lines: 0, ends_line: false };
        for (capacity, reads) in [
            (PIPE, vec![lines(400, 150)]),
            (PIPE, vec![lines(16, 150)]),
            (PIPE, vec![lines(1, 64 * KIB)]),
            (PIPE, vec![lines(1, 150), lines(399, 150)]),
            (PIPE, vec![half_a_line]),
            (SMALL_PIPE, vec![lines(2, 1500)]),
            (SMALL_PIPE, vec![lines(1, 4 * KIB)]),
            (SOCKET, vec![lines(167, 150)]),
            (Capacity::LEAST, vec![lines(3, 150)]),
        ] {
            assert_eq!(drain_time(capacity, &reads, 49 * MS), None, "{capacity:?}, {reads:?}");
        }
    }

    #[test]
    fn pauses_from_before_an_unlock_count_for_nothing_after_it() {
        let (mut fence, _) = draining(PIPE);
        for at in [0, 40, 80] {
            fence.read(lines(1, CROWDED_BYTES), at * MS);
            fence.empty((at + 20) * MS);
        }
        fence.opened(Epoch::fresh(), PIPE);
        fence.read(lines(1, 150), 120 * MS);
        assert_eq!(fence.empty(169 * MS), None);
    }
}

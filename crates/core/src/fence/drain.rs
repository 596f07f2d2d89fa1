//! Distinguishes a client that writes at its own pace from a writer that is blocked with a backlog.
//!
//! Both leave the input empty again and again. But a writer with a backlog goes on until the input is
//! full. So a pause between two lines shows that nobody is blocked only if what came before it did
//! not fill the input, and only such pauses add up.

use std::time::Duration;

use super::{LINE_WEIGHT, Read};
use crate::id::Epoch;
use crate::limits::{CROWDED_BYTES, KIB};

const PAGE_BYTES: usize = 4 * KIB;

/// How many bytes an input holds at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Capacity {
    Pipe(usize),
    Socket(usize),
}

impl Capacity {
    /// For an input of unknown size.
    pub const LEAST: Self = Self::Socket(CROWDED_BYTES);

    /// A single call may well be longer than the input, so its length alone says nothing.
    fn may_have_stopped(self, Burst { bytes, lines }: Burst) -> bool {
        match self {
            Self::Pipe(size) => {
                // A full pipe cuts a long write after whole pages, wherever its lines end.
                let cut = bytes >= size && bytes.is_multiple_of(PAGE_BYTES);
                // Writes can leave half of each page unused, and `splice` takes a page for each piece.
                let full = bytes >= size / 2 || lines.is_multiple_of(size / PAGE_BYTES);
                cut || (lines > 1 && full)
            }
            Self::Socket(size) => {
                lines > 1 && bytes.saturating_add(lines.saturating_mul(LINE_WEIGHT)) >= size / 2
            }
        }
    }
}

/// What was read between two pauses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Burst {
    bytes: usize,
    lines: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Drain {
    /// Adopted when the drain ends.
    pub epoch: Epoch,
    capacity: Capacity,
    /// `None` until a pause has ended: before that, the input holds what waited for the unlock.
    burst: Option<Burst>,
    /// The pause after `burst`, as far as it has been seen.
    pause: Option<Duration>,
    /// The pauses before `burst`, since the input may last have been full.
    earlier: Duration,
}

impl Drain {
    pub fn new(epoch: Epoch, capacity: Capacity) -> Self {
        Self { epoch, capacity, burst: None, pause: None, earlier: Duration::ZERO }
    }

    /// The input has been empty for `length`, after a whole line.
    pub fn pause(&mut self, length: Duration) {
        self.pause = Some(length);
    }

    pub fn read(&mut self, read: Read) {
        if let Some(pause) = self.pause.take() {
            self.earlier = if self.left_room() { self.earlier + pause } else { Duration::ZERO };
            self.burst = Some(Burst::default());
        }
        if let Some(burst) = &mut self.burst {
            burst.bytes = burst.bytes.saturating_add(read.bytes);
            burst.lines = burst.lines.saturating_add(read.lines);
        }
    }

    /// The earlier pauses to which one that begins now may be added.
    pub fn credit(&self) -> Duration {
        if self.left_room() { self.earlier } else { Duration::ZERO }
    }

    fn left_room(&self) -> bool {
        self.burst.is_some_and(|burst| !self.capacity.may_have_stopped(burst))
    }
}

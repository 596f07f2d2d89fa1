//! A journal from its end. Segments are read newest first, and only until the page is full.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;

use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;
use sealpoint_core::record::{Decision, Entry};
use sealpoint_core::secret::JournalKey;

use super::{Journal, Unfinished};
use crate::archive;
use crate::error::LogError;
use crate::reader::{self, Item};
use crate::segment::Segment;

pub struct Page<R> {
    /// Newest first.
    pub rows: Vec<R>,
    /// The first row of the oldest segment that was read, if that filled the page.
    pub from: Option<u64>,
    pub unreadable: u64,
}

/// The newest `count` rows that `wanted` picks. `stopped` says that no daemon runs, so that what the
/// log leaves unfinished has ended.
pub fn newest<J: Journal>(
    dir: &Path,
    key: &JournalKey,
    count: usize,
    stopped: bool,
    wanted: impl Fn(&J::Row) -> bool,
) -> Result<Page<J::Row>, LogError> {
    let later = stopped.then_some(Item::NewWriter).into_iter().collect();
    newest_before::<J>(dir, key, count, later, wanted)
}

/// What the log in `dir` says of the calls and sessions that `archive` leaves unfinished. `None` if
/// it doesn't go on where the archive ends.
pub fn sequel(archive: &Path, dir: &Path, key: &JournalKey) -> Result<Option<Vec<Item>>, LogError> {
    if !archive::follows(dir, archive)? {
        return Ok(None);
    }
    let mut endings = Endings::default();
    for segment in Segment::list(dir)? {
        if !endings.are_complete() {
            reader::read_segment(dir, &[], segment, key, |item| endings.notice(&item))?;
        }
    }
    Ok(Some(endings.items))
}

/// As [`newest`], for a log that the items `later` follow.
pub fn newest_before<J: Journal>(
    dir: &Path,
    key: &JournalKey,
    count: usize,
    later: Vec<Item>,
    wanted: impl Fn(&J::Row) -> bool,
) -> Result<Page<J::Row>, LogError> {
    let mut rows = Vec::new();
    let (from, unreadable) = backwards::<J>(dir, key, later, |row| {
        if rows.len() < count && wanted(&row) {
            rows.push(row);
        }
        if rows.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(Page { rows, from, unreadable })
}

/// Gives `visit` each row, newest first, until it breaks off. Returns a [`Page`]'s `from` and
/// `unreadable`.
pub fn backwards<J: Journal>(
    dir: &Path,
    key: &JournalKey,
    mut later: Vec<Item>,
    mut visit: impl FnMut(J::Row) -> ControlFlow<()>,
) -> Result<(Option<u64>, u64), LogError> {
    let (mut earlier, mut unreadable) = (Segment::list(dir)?, 0);
    while let Some(segment) = earlier.pop() {
        let (mut journal, mut endings) = (J::default(), Endings::default());
        let mut feed = |item: Item| {
            unreadable += u64::from(matches!(item, Item::Unreadable));
            endings.notice(&item);
            journal.feed(item);
        };
        reader::read_segment(dir, &earlier, segment, key, &mut feed)?;
        later.into_iter().for_each(feed);
        later = endings.items;

        let rows: Vec<_> = std::iter::from_fn(|| journal.pop(Unfinished::Done)).collect();
        if rows.into_iter().rev().try_for_each(&mut visit).is_break() {
            return Ok((Some(segment.0), unreadable));
        }
    }
    Ok((None, unreadable))
}

/// How many rows come before the first that `dir` holds.
pub fn archived_rows(dir: &Path) -> Result<u64, LogError> {
    Ok(Segment::list(dir)?.first().map_or(0, |first| first.0 - 1))
}

/// What finishes the calls and sessions that began in an earlier segment.
#[derive(Default)]
struct Endings {
    begun: HashSet<String>,
    items: Vec<Item>,
}

impl Endings {
    /// A new writer has finished all that came before it.
    fn are_complete(&self) -> bool {
        matches!(self.items.last(), Some(Item::NewWriter))
    }

    fn notice(&mut self, item: &Item) {
        if self.are_complete() {
            return;
        }
        let ends_earlier = match item {
            Item::NewWriter => true,
            Item::Unreadable => false,
            Item::Entry { entry, .. } => match &**entry {
                Entry::Call(call) if call.decision == Decision::Allowed => {
                    self.begin(call.call_id.as_str())
                }
                Entry::SessionStart(start) => self.begin(start.session_id.as_str()),
                Entry::Outcome(outcome) => !self.begun.remove(outcome.call_id.as_str()),
                Entry::SessionAdmitted(admitted) => {
                    !self.begun.contains(admitted.session_id.as_str())
                }
                Entry::SessionEnd(end) => !self.begun.remove(end.session_id.as_str()),
                Entry::Call(_) | Entry::Event(_) => false,
            },
        };
        let fits = self.items.len() < JOURNAL_WINDOW_ROWS || matches!(item, Item::NewWriter);
        if ends_earlier && fits {
            self.items.push(item.clone());
        }
    }

    fn begin(&mut self, id: &str) -> bool {
        self.begun.insert(id.to_owned());
        false
    }
}

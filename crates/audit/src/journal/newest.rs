//! A journal from its end. Segments are read newest first, and only until the page is full.

use std::collections::HashSet;
use std::path::Path;

use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;
use sealpoint_core::record::{Decision, Entry};
use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;

use super::index::Contents;
use super::{Journal, JournalRow, Kept, Prefilter, Unfinished};
use crate::error::LogError;
use crate::reader::{self, Item, SegmentReader};
use crate::segment::Segment;
use crate::walk::Walk;
use crate::{archive, parallel};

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
    let (mut all, mut rows) = (Backwards::<J>::new(dir, key.clone(), later)?, Vec::new());
    while rows.len() < count
        && let Some((_, row)) = all.older()?
    {
        rows.extend(wanted(&row).then_some(row));
    }
    Ok(Page { rows, from: all.from, unreadable: all.unreadable })
}

/// The rows of one chain, newest first, each with about the time at which it was logged.
pub(super) struct Backwards<'a, J: Journal> {
    dir: &'a Path,
    key: JournalKey,
    unread: Vec<Segment>,
    /// What a prefilter has left of the last of those.
    ahead: Vec<Result<(Vec<Kept>, SegmentReader), LogError>>,
    /// What follows those.
    later: Vec<Item>,
    /// What is left of the segment that was read last, oldest first.
    rows: Vec<(Time, J::Row)>,
    has_left: bool,
    /// When the segment that was read last began, if its header says.
    began: Option<Time>,
    /// As in a [`Page`].
    pub from: Option<u64>,
    pub unreadable: u64,
}

impl<'a, J: Journal> Backwards<'a, J> {
    pub fn new(dir: &'a Path, key: JournalKey, later: Vec<Item>) -> Result<Self, LogError> {
        Ok(Self {
            dir,
            key,
            unread: Segment::list(dir)?,
            ahead: Vec::new(),
            later,
            rows: Vec::new(),
            has_left: false,
            began: None,
            from: None,
            unreadable: 0,
        })
    }

    /// How many segments are left to read.
    pub fn unread(&self) -> usize {
        self.unread.len()
    }

    /// The time of its next row, if it has read that.
    pub fn head(&self) -> Option<Time> {
        self.rows.last().map(|(order, _)| *order)
    }

    /// If it must read on for its next row, the latest time that this can have.
    pub fn unread_until(&self) -> Option<Time> {
        let until = self.began.unwrap_or(Time::MAX);
        (self.rows.is_empty() && !self.has_left).then_some(until)
    }

    /// Reads the next segment through `filter`.
    pub fn search(&mut self, filter: &Prefilter<'_>) -> Result<(), LogError> {
        if self.ahead.is_empty() {
            // Most pages are full after the newest.
            let count = if self.from.is_none() { 1 } else { parallel::batch() };
            let places: Vec<_> = self
                .unread
                .iter()
                .enumerate()
                .skip(self.unread.len().saturating_sub(count))
                .collect();
            let Self { dir, key, unread, .. } = &*self;
            self.ahead = parallel::map(&places, |(place, segment)| {
                let earlier = unread.get(..*place).unwrap_or_default();
                let mut reader = SegmentReader::open(dir, earlier, **segment, key)?;
                Ok((filter.read(&mut reader, &mut Contents::default())?, reader))
            });
        }
        self.step(Some(filter))
    }

    fn step(&mut self, filter: Option<&Prefilter<'_>>) -> Result<(), LogError> {
        let segment = self.unread.pop();
        self.from = segment.map(|segment| segment.0);
        match segment {
            Some(segment) => self.read(segment, filter)?,
            None => self.leave(),
        }
        Ok(())
    }

    pub fn peek(&mut self) -> Result<Option<&(Time, J::Row)>, LogError> {
        while self.rows.is_empty() && !self.has_left {
            self.step(None)?;
        }
        Ok(self.rows.last())
    }

    pub fn older(&mut self) -> Result<Option<(Time, J::Row)>, LogError> {
        self.peek()?;
        Ok(self.rows.pop())
    }

    pub fn leave(&mut self) {
        (self.rows, self.has_left) = (Vec::new(), true);
    }

    fn read(&mut self, segment: Segment, filter: Option<&Prefilter<'_>>) -> Result<(), LogError> {
        let (mut journal, mut endings) = (J::default(), Endings::default());
        let mut feed = |item: Item| {
            self.unreadable += u64::from(matches!(item, Item::Unreadable));
            endings.notice(&item);
            journal.feed(item);
        };
        match filter.zip(self.ahead.pop().transpose()?) {
            Some((filter, (mut kept, mut reader))) => loop {
                kept.into_iter().map(|kept| kept.item.parse()).for_each(&mut feed);
                if reader.has_ended() {
                    break;
                }
                kept = filter.read(&mut reader, &mut Contents::default())?;
            },
            None => reader::read_segment(self.dir, &self.unread, segment, &self.key, &mut feed)?,
        }
        std::mem::take(&mut self.later).into_iter().for_each(feed);
        self.later = endings.items;

        // A call is dated when it arrives and logged when it is decided, and anyone can append a row
        // with any date. Neither may hold back the rows around it, so these times only rise.
        self.began = Walk::begin(self.dir, segment)?.ok().map(|walk| walk.header.time);
        let mut reached = self.began;
        while let Some(row) = journal.pop(Unfinished::Done) {
            let order = reached.map_or(row.time(), |reached| reached.max(row.time()));
            reached = if row.is_keyless() { reached } else { Some(order) };
            self.rows.push((order, row));
        }
        let mut next: Option<Time> = None;
        for (order, _) in self.rows.iter_mut().rev() {
            *order = next.map_or(*order, |next| next.min(*order));
            next = Some(*order);
        }
        Ok(())
    }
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

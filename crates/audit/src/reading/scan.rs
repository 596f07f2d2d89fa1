//! One pass through a chain as it is now, on all cores and past the segments that its index rules out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::vec;

use sealpoint_core::secret::JournalKey;

use super::source::{Source, warn_of_unreadable};
use super::{Read, Stage};
use crate::error::LogError;
use crate::journal::index::{self, Contents, Entry, Query, Stamp};
use crate::journal::{Chain, Prefilter};
use crate::parallel;
use crate::reader::{Decrypted, Item};
use crate::segment::Segment;
use crate::walk::Walk;

pub(super) struct Scan<'a> {
    source: &'a Source<'a>,
    chain: Chain,
    key: JournalKey,
    filter: Prefilter<'a>,
    query: Query,
    segments: Vec<Segment>,
    /// Of the first segments. The scan adds those that follow.
    index: Vec<Entry>,
    /// Set while the log verifies and the index has something to gain.
    save: Option<Save>,
    /// The whole log has been verified, and any fault told.
    is_verified: bool,
    /// The place in `segments` of the next to be given out.
    next: usize,
    ahead: BTreeMap<usize, Result<Filtered, LogError>>,
    items: vec::IntoIter<Decrypted>,
    unreadable: u64,
}

struct Save {
    path: PathBuf,
    /// Of the finished segments, from before they were verified.
    stamps: Vec<Stamp>,
}

struct Filtered {
    items: Vec<Decrypted>,
    /// For a finished segment that the index lacks.
    entry: Option<Entry>,
    /// It no longer has the rows that were verified and indexed.
    has_changed: bool,
}

impl<'a> Scan<'a> {
    /// Verifies what the index doesn't cover.
    pub fn begin(source: &'a Source<'a>, chain: Chain, filter: Prefilter<'a>) -> Read<Self> {
        let segments = Segment::list(&chain.dir)?;
        let key = source.key(&chain)?;
        let finished = segments.split_last().map_or(&[][..], |(_, finished)| finished);
        let stamps: Vec<_> = finished.iter().map_while(|it| Stamp::of(&chain.dir, *it)).collect();
        let path = source.index_of(&chain);
        let mut index = path.as_ref().map(|path| index::load(path, &key)).unwrap_or_default();
        let same = index.iter().zip(&stamps).take_while(|(entry, stamp)| entry.stamp == **stamp);
        index.truncate(same.count());

        // From the last indexed segment on, which shows that the rest continues it.
        let from = segments.get(..index.len()).and_then(<[Segment]>::last).map(|last| last.0);
        let is_sound = source.warn_unless_verified(&chain, from)?;
        let path = path.filter(|_| is_sound && stamps.len() > index.len());
        Ok(Self {
            source,
            chain,
            key,
            query: Query::new(filter.journal, filter.choice),
            filter,
            segments,
            index,
            save: path.map(|path| Save { path, stamps }),
            is_verified: from.is_none() || !is_sound,
            next: 0,
            ahead: BTreeMap::new(),
            items: Vec::new().into_iter(),
            unreadable: 0,
        })
    }

    /// The next item, or `None` at the end. `awaits_end` says that a row is still unfinished.
    pub fn read(&mut self, awaits_end: bool) -> Read<Option<Item>> {
        loop {
            self.source.await_leave(false)?;
            if let Some(item) = self.items.next().map(Decrypted::parse) {
                self.unreadable += u64::from(matches!(item, Item::Unreadable));
                return Ok(Some(item));
            }
            let mut later = self.next..self.segments.len();
            let Some(place) = later.find(|place| self.needs(*place, awaits_end)) else {
                return self.finish().map(|()| None);
            };
            self.next = place + 1;
            let Filtered { items, entry, has_changed } = self.take(place)?;
            if has_changed && !std::mem::replace(&mut self.is_verified, true) {
                self.save = None;
                self.source.warn_unless_verified(&self.chain, None)?;
            }
            self.index.extend(entry.filter(|_| self.index.len() == place));
            self.items = items.into_iter();
        }
    }

    fn needs(&self, place: usize, awaits_end: bool) -> bool {
        self.index.get(place).is_none_or(|entry| match awaits_end {
            true => self.query.may_end_in(entry),
            false => self.query.may_begin_in(entry),
        })
    }

    /// Reads that segment unless it has been read ahead, and with it the next that are sure to be needed.
    fn take(&mut self, place: usize) -> Result<Filtered, LogError> {
        if !self.ahead.contains_key(&place) {
            let later = (place + 1..self.segments.len())
                .filter(|later| self.needs(*later, false) && !self.ahead.contains_key(later))
                .take(parallel::batch().saturating_sub(self.ahead.len() + 1));
            let places: Vec<_> = [place].into_iter().chain(later).collect();
            let Self { chain, key, filter, segments, index, save, .. } = &*self;
            let stamps = save.as_ref().map_or(&[][..], |save| &save.stamps);
            let reader = SegmentReader { chain, key, filter, segments, index, stamps };
            let read = parallel::map(&places, |place| reader.read(*place));
            self.ahead.extend(places.into_iter().zip(read));
            self.source.asker.progress(Stage::Searching, self.next as u64, self.last_batch());
        }
        self.ahead.remove(&place).unwrap_or(Err(LogError::Closed))
    }

    /// A log that takes a single batch shows no progress.
    fn last_batch(&self) -> u64 {
        self.segments.len().saturating_sub(parallel::batch()) as u64
    }

    fn finish(&mut self) -> Read {
        if let Some(Save { path, .. }) = self.save.take() {
            // A home on a full or read-only disk can still be searched.
            let _ = index::save(&path, &self.key, &self.index);
        }
        warn_of_unreadable(self.source.asker, std::mem::take(&mut self.unreadable))
    }
}

/// What the threads share.
struct SegmentReader<'a> {
    chain: &'a Chain,
    key: &'a JournalKey,
    filter: &'a Prefilter<'a>,
    segments: &'a [Segment],
    index: &'a [Entry],
    stamps: &'a [Stamp],
}

impl SegmentReader<'_> {
    fn read(&self, place: usize) -> Result<Filtered, LogError> {
        let (dir, mut contents) = (&self.chain.dir, Contents::default());
        let Some((earlier, [segment, later @ ..])) = self.segments.split_at_checked(place) else {
            return Err(LogError::Closed);
        };
        let (mut entry, mut has_changed) = (None, false);
        if let Some(indexed) = self.index.get(place) {
            let walk = Walk::begin(dir, *segment)?.ok();
            let walked = walk.map(|walk| walk.run(|_, _| {})).transpose()?;
            has_changed =
                walked.is_none_or(|it| it.fault.is_some() || it.link.hash != indexed.hash);
        }
        let kept = self.filter.read(dir, earlier, *segment, self.key, &mut contents)?;
        // Otherwise the scan would read on for their ends.
        let items = kept.into_iter().filter(|it| it.may_be_chosen).map(|it| it.item).collect();
        if let (None, Some(stamp), Some(next)) =
            (self.index.get(place), self.stamps.get(place), later.first())
        {
            let next = Walk::begin(dir, *next)?.ok();
            entry = next.map(|next| Entry::new(*stamp, next.before().hash, &contents));
        }
        Ok(Filtered { items, entry, has_changed })
    }
}

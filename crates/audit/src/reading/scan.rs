//! One pass through a chain as it is now, on all cores and past the segments that its index rules out.
//!
//! Files can change between two reads. So a segment's lines are hashed as they are decrypted, and what
//! they hold is indexed only if they end in the hash that was verified.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::vec;

use sealpoint_core::secret::JournalKey;

use super::source::{Source, warn_of_unreadable};
use super::{Read, Stage};
use crate::error::LogError;
use crate::journal::index::{self, Contents, Entry, Query, Stamp};
use crate::journal::{Chain, Kept, Prefilter};
use crate::parallel;
use crate::reader::{Item, SegmentReader};
use crate::row::Hash;
use crate::segment::Segment;

pub(super) struct Scan<'a> {
    source: &'a Source<'a>,
    pub chain: Chain,
    key: JournalKey,
    filter: Prefilter<'a>,
    query: Query,
    segments: Vec<Segment>,
    /// The first of those, as far as they are finished and were verified, now or for the index.
    verified: Vec<(Stamp, Hash)>,
    /// Of the first of those in turn. The scan adds the others.
    index: Vec<Entry>,
    /// Where the index goes, if it has something to gain.
    path: Option<PathBuf>,
    /// Verification has left out indexed segments, and has found no fault.
    trusts_index: bool,
    /// The place in `segments` after that of the current one.
    next: usize,
    current: Option<Reading>,
    ahead: BTreeMap<usize, Result<Reading, LogError>>,
    unreadable: u64,
}

struct Reading {
    reader: SegmentReader,
    contents: Contents,
    kept: vec::IntoIter<Kept>,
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
        let from = segments.get(..index.len()).and_then(<[Segment]>::last).copied();
        let mut ends = Vec::new();
        let is_sound = source.verify(&chain, from.map(|last| last.0), |segment, hash| {
            ends.extend((Some(segment) >= from).then_some((segment, hash)));
        })?;
        let mut ends = ends.into_iter();
        let last = from.zip(index.last().map(|entry| entry.hash));
        if is_sound && last.is_some() && ends.next() != last {
            // The index is of another log, though the stamps agree.
            source.warn_unless_verified(&chain, None)?;
            (index, ends) = Default::default();
        }
        let new = segments.iter().skip(index.len()).zip(ends);
        let new = new.map_while(|(listed, (checked, hash))| (*listed == checked).then_some(hash));
        let hashes = index.iter().map(|entry| entry.hash).chain(new.filter(|_| is_sound));
        let verified: Vec<_> = stamps.into_iter().zip(hashes).collect();
        Ok(Self {
            source,
            chain,
            key,
            query: Query::new(filter.journal, filter.choice),
            filter,
            segments,
            path: path.filter(|_| verified.len() > index.len()),
            trusts_index: is_sound && !index.is_empty(),
            verified,
            index,
            next: 0,
            current: None,
            ahead: BTreeMap::new(),
            unreadable: 0,
        })
    }

    /// The next item, or `None` at the end. `awaits_end` says that a row is still unfinished.
    pub fn read(&mut self, awaits_end: bool) -> Read<Option<Item>> {
        loop {
            self.source.await_leave(false)?;
            if let Some(Reading { reader, contents, kept }) = &mut self.current {
                // Any other would make the scan read on for its end.
                if let Some(item) = kept.find(|it| it.may_be_chosen).map(|it| it.item.parse()) {
                    self.unreadable += u64::from(matches!(item, Item::Unreadable));
                    return Ok(Some(item));
                }
                if !reader.has_ended() {
                    *kept = self.filter.read(reader, contents)?.into_iter();
                    continue;
                }
            }
            self.end_segment()?;
            let mut later = self.next..self.segments.len();
            let Some(place) = later.find(|place| self.needs(*place, awaits_end)) else {
                return self.finish().map(|()| None);
            };
            self.next = place + 1;
            self.current = Some(self.take(place)?);
        }
    }

    fn needs(&self, place: usize, awaits_end: bool) -> bool {
        self.index.get(place).is_none_or(|entry| match awaits_end {
            true => self.query.may_end_in(entry),
            false => self.query.may_begin_in(entry),
        })
    }

    /// Reads that segment unless it has been read ahead, and with it the next that are sure to be needed.
    fn take(&mut self, place: usize) -> Result<Reading, LogError> {
        if let Some(read) = self.ahead.remove(&place) {
            return read;
        }
        let later = (place + 1..self.segments.len())
            .filter(|later| self.needs(*later, false) && !self.ahead.contains_key(later))
            .take(parallel::batch().saturating_sub(self.ahead.len() + 1));
        let places: Vec<_> = [place].into_iter().chain(later).collect();
        let Self { chain, key, filter, segments, .. } = &*self;
        let read = parallel::map(&places, |place| {
            let Some((earlier, [segment, ..])) = segments.split_at_checked(*place) else {
                return Err(LogError::Closed);
            };
            let mut reader =
                SegmentReader::open(&chain.dir, earlier, *segment, key)?.checking_hashes();
            let mut contents = Contents::default();
            let kept = filter.read(&mut reader, &mut contents)?.into_iter();
            Ok(Reading { reader, contents, kept })
        });
        self.ahead.extend(places.into_iter().zip(read));
        // A log that takes a single batch shows no progress.
        let total = self.segments.len().saturating_sub(parallel::batch());
        self.source.asker.progress(Stage::Searching, place as u64, total as u64);
        self.ahead.remove(&place).unwrap_or(Err(LogError::Closed))
    }

    fn end_segment(&mut self) -> Read {
        let Some(Reading { reader, mut contents, .. }) = self.current.take() else { return Ok(()) };
        let Some((stamp, hash)) = self.verified.get(self.next - 1).copied() else { return Ok(()) };
        if reader.hash != Some(hash) {
            // It has changed, or has damage that the owner has accepted.
            contents.add_unreadable();
            if std::mem::take(&mut self.trusts_index) {
                self.source.warn_unless_verified(&self.chain, None)?;
            }
        }
        if self.index.len() + 1 == self.next {
            self.index.push(Entry::new(stamp, hash, &contents));
        }
        Ok(())
    }

    fn finish(&mut self) -> Read {
        if let Some(path) = self.path.take() {
            // A home on a full or read-only disk can still be searched.
            let _ = index::save(&path, &self.key, &self.index);
        }
        warn_of_unreadable(self.source.asker, std::mem::take(&mut self.unreadable))
    }
}

//! The chosen rows of one journal, oldest first.

use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;
use sealpoint_core::op::OpError;

use super::cursor::Cursor;
use super::scan::Scan;
use super::source::{Source, warn_of_unreadable};
use super::{Read, Said};
use crate::journal::{Chain, Choice, Journal, JournalRow, Prefilter, Unfinished, Which};
use crate::recordings::Recordings;

/// One chain's part of a journal.
struct Lane<'a, J: Journal> {
    input: Input<'a>,
    journal: J,
    /// `InOrder` until the chain has ended for now.
    unfinished: Unfinished,
    next: Option<J::Row>,
}

enum Input<'a> {
    Once(Box<Scan<'a>>),
    Following(Cursor<'a>),
}

impl Input<'_> {
    fn chain(&mut self) -> &mut Chain {
        match self {
            Self::Once(scan) => &mut scan.chain,
            Self::Following(cursor) => &mut cursor.chain,
        }
    }
}

impl<'a, J: Journal> Lane<'a, J> {
    fn new(
        source: &'a Source<'a>,
        chain: Chain,
        filter: Prefilter<'a>,
        follow: bool,
    ) -> Read<Self> {
        let input = if follow {
            source.warn_unless_verified(&chain, None)?;
            Input::Following(Cursor::after(source, chain, 0, follow))
        } else {
            Input::Once(Box::new(Scan::begin(source, chain, filter)?))
        };
        Ok(Self { input, journal: J::default(), unfinished: Unfinished::InOrder, next: None })
    }

    /// Reads until a row is due, or the chain ends.
    fn fill(&mut self, source: &Source<'_>, was_stopped: bool, follow: bool) -> Read {
        loop {
            self.next = self.next.take().or_else(|| self.journal.pop(self.unfinished));
            if self.next.is_some() || self.unfinished != Unfinished::InOrder {
                return Ok(());
            }
            let item = match &mut self.input {
                Input::Once(scan) => scan.read(self.journal.awaits_end())?,
                Input::Following(cursor) => cursor.read()?,
            };
            if let Some(item) = item {
                self.journal.feed(item);
                continue;
            }
            for item in source.later(self.input.chain(), was_stopped && source.is_stopped()) {
                self.journal.feed(item);
            }
            self.unfinished = if follow { Unfinished::Live } else { Unfinished::Done };
        }
    }
}

pub(super) fn tell<J: Journal>(
    source: &Source<'_>,
    journal: Which,
    choice: &Choice,
    last: Option<u32>,
    follow: bool,
) -> Read {
    let (asker, recordings) = (source.asker, &Recordings::new(source.files.recordings.clone()));
    let filter = |chain: &Chain| Prefilter::new(journal, choice, chain, recordings);
    if let Some(count) = last {
        return tell_newest::<J>(source, choice, filter, recordings, count as usize);
    }
    let (mut lanes, mut known) = (Vec::new(), source.home.clone());
    for chain in &source.chains {
        lanes.push(Lane::<J>::new(source, chain.clone(), filter(chain), follow)?);
    }
    source.begin()?;
    loop {
        let was_stopped = source.is_stopped();
        loop {
            lanes.iter_mut().try_for_each(|lane| lane.fill(source, was_stopped, follow))?;
            let waiting = lanes.iter_mut().filter(|lane| lane.next.is_some());
            let oldest = waiting.min_by_key(|lane| lane.next.as_ref().map(JournalRow::time));
            let Some(Lane { input, next, .. }) = oldest else { break };
            let chain = input.chain();
            source.await_leave(follow)?;
            if let Some(row) = next.take().filter(|it| choice.admits(chain, it, recordings)) {
                asker.tell(Said::Row(chain.labelled(&row)))?;
            }
        }
        if !follow {
            return Ok(());
        }
        for chain in source.poll(&mut known)? {
            match lanes.iter_mut().map(|lane| lane.input.chain()).find(|it| it.dir == chain.dir) {
                Some(followed) => *followed = chain,
                None => lanes.push(Lane::new(source, chain.clone(), filter(&chain), follow)?),
            }
        }
        lanes.iter_mut().for_each(|lane| lane.unfinished = Unfinished::InOrder);
    }
}

fn tell_newest<'f, J: Journal>(
    source: &Source<'_>,
    choice: &Choice,
    filter: impl Fn(&Chain) -> Prefilter<'f>,
    recordings: &Recordings,
    count: usize,
) -> Read {
    let asker = source.asker;
    let may_read = || if asker.is_paused()? { Err(OpError::locked()) } else { Ok(()) };
    // A search opens recordings, for many rows between two lines of the log.
    let ended = std::cell::OnceCell::new();
    let (page, unreadable) =
        source.newest::<J>(count.min(JOURNAL_WINDOW_ROWS), filter, |chain, row| {
            if let Err(why) = may_read() {
                let _ = ended.set(why);
            }
            ended.get().is_some() || choice.admits(chain, row, recordings)
        })?;
    if let Some(why) = ended.into_inner() {
        return Err(why);
    }
    warn_of_unreadable(asker, unreadable)?;
    source.begin()?;
    page.iter().rev().try_for_each(|placed| {
        may_read()?;
        asker.tell(Said::Row(placed.chain.labelled(&placed.row)))
    })
}

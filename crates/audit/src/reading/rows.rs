//! The chosen rows of one journal, oldest first.

use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;
use sealpoint_core::op::OpError;
use sealpoint_core::record::Decision;
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cursor::Cursor;
use super::source::{Source, warn_of_unreadable};
use super::{Read, Said};
use crate::journal::{Chain, Journal, JournalRow, Search, Unfinished};
use crate::recordings::Recordings;

/// The filters of `sp journal`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Choice {
    pub grep: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub session: Option<String>,
    pub action: Option<String>,
    pub refused: bool,
}

impl Choice {
    fn admits(&self, chain: &Chain, row: &impl JournalRow, recordings: &Recordings) -> bool {
        let session = row.session().map(|session| session.as_str());
        self.since.is_none_or(|since| since <= row.time())
            && self.until.is_none_or(|until| row.time() <= until)
            && self.session.as_deref().is_none_or(|wanted| Some(wanted) == session)
            && (self.action.is_none() || row.call().is_some_and(|call| call.action == self.action))
            && (!self.refused || row.call().is_some_and(|call| call.decision == Decision::Refused))
            && self.grep.as_ref().is_none_or(|text| {
                let search = Search::new(text, recordings);
                search.is_in(&json!(chain.name())) || search.finds(row)
            })
    }
}

/// One chain's part of a journal.
struct Lane<'a, J: Journal> {
    cursor: Cursor<'a>,
    journal: J,
    /// `InOrder` until the chain has ended for now.
    unfinished: Unfinished,
    next: Option<J::Row>,
}

impl<'a, J: Journal> Lane<'a, J> {
    fn new(source: &'a Source<'a>, chain: Chain, follow: bool) -> Self {
        let cursor = Cursor::after(source, chain, 0, follow);
        Self { cursor, journal: J::default(), unfinished: Unfinished::InOrder, next: None }
    }

    /// Reads until a row is due, or the chain ends.
    fn fill(&mut self, source: &Source<'_>, was_stopped: bool, follow: bool) -> Read {
        loop {
            self.next = self.next.take().or_else(|| self.journal.pop(self.unfinished));
            if self.next.is_some() || self.unfinished != Unfinished::InOrder {
                return Ok(());
            }
            if let Some(item) = self.cursor.read()? {
                self.journal.feed(item);
                continue;
            }
            for item in source.later(&self.cursor.chain, was_stopped && source.is_stopped()) {
                self.journal.feed(item);
            }
            self.unfinished = if follow { Unfinished::Live } else { Unfinished::Done };
        }
    }
}

pub(super) fn tell<J: Journal>(
    source: &Source<'_>,
    choice: &Choice,
    last: Option<u32>,
    follow: bool,
) -> Read {
    let (asker, recordings) = (source.asker, &Recordings::new(source.files.recordings.clone()));
    if let Some(count) = last {
        return tell_newest::<J>(source, choice, recordings, count as usize);
    }
    let (mut lanes, mut known) = (Vec::new(), source.home.clone());
    for chain in &source.chains {
        source.warn_unless_verified(chain, None)?;
        lanes.push(Lane::<J>::new(source, chain.clone(), follow));
    }
    source.begin()?;
    loop {
        let was_stopped = source.is_stopped();
        loop {
            lanes.iter_mut().try_for_each(|lane| lane.fill(source, was_stopped, follow))?;
            let waiting = lanes.iter_mut().filter(|lane| lane.next.is_some());
            let oldest = waiting.min_by_key(|lane| lane.next.as_ref().map(JournalRow::time));
            let Some(Lane { cursor, next, .. }) = oldest else { break };
            source.await_leave(follow)?;
            if let Some(row) = next.take().filter(|it| choice.admits(&cursor.chain, it, recordings))
            {
                asker.tell(Said::Row(cursor.chain.labelled(&row)))?;
            }
        }
        if !follow {
            return Ok(());
        }
        for chain in source.poll(&mut known)? {
            match lanes.iter_mut().find(|lane| lane.cursor.chain.dir == chain.dir) {
                Some(lane) => lane.cursor.chain = chain,
                None => {
                    source.warn_unless_verified(&chain, None)?;
                    lanes.push(Lane::new(source, chain, follow));
                }
            }
        }
        lanes.iter_mut().for_each(|lane| lane.unfinished = Unfinished::InOrder);
    }
}

fn tell_newest<J: Journal>(
    source: &Source<'_>,
    choice: &Choice,
    recordings: &Recordings,
    count: usize,
) -> Read {
    let asker = source.asker;
    let may_read = || if asker.is_paused()? { Err(OpError::locked()) } else { Ok(()) };
    // A search opens recordings, for many rows between two lines of the log.
    let ended = std::cell::OnceCell::new();
    let (page, unreadable) = source.newest::<J>(count.min(JOURNAL_WINDOW_ROWS), |chain, row| {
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

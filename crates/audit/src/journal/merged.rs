//! Several chains as one. Each keeps its own order, and time says whose turn it is.

use sealpoint_core::record::Entry;
use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;

use super::newest::Backwards;
use super::{Chain, Journal, Prefilter};
use crate::error::LogError;
use crate::reader::{Item, Reader};

pub struct Placed<'a, R> {
    pub chain: &'a Chain,
    /// About when it was logged. It is the same on every replica.
    pub order: Time,
    pub row: R,
}

/// A journal of all chains, newest first. It holds the rows of one segment of each.
pub struct Merged<'a, J: Journal>(Vec<(&'a Chain, Backwards<'a, J>)>);

impl<'a, J: Journal> Merged<'a, J> {
    /// `later` gives the items that follow a chain's last row.
    pub fn new(
        chains: &'a [Chain],
        key: &JournalKey,
        later: impl Fn(&Chain) -> Vec<Item>,
    ) -> Result<Self, LogError> {
        let mut lanes = Vec::new();
        for chain in chains {
            lanes.push((chain, Backwards::new(&chain.dir, chain.key(key)?, later(chain))?));
        }
        Ok(Self(lanes))
    }

    /// The newest row that each chain has left.
    pub fn heads(&mut self) -> Result<Vec<(&'a Chain, &J::Row)>, LogError> {
        let mut heads = Vec::new();
        for (chain, rows) in &mut self.0 {
            heads.extend(rows.peek()?.map(|(_, row)| (*chain, row)));
        }
        Ok(heads)
    }

    pub fn older(&mut self) -> Result<Option<Placed<'a, J::Row>>, LogError> {
        for (_, rows) in &mut self.0 {
            rows.peek()?;
        }
        let newest = self.newest_by(Backwards::head);
        let Some((chain, rows)) = newest.and_then(|(_, index)| self.0.get_mut(index)) else {
            return Ok(None);
        };
        let chain = *chain;
        Ok(rows.older()?.map(|(order, row)| Placed { chain, order, row }))
    }

    /// Reads no further in `chain`.
    pub fn leave(&mut self, chain: &Chain) {
        let lanes = self.0.iter_mut().filter(|(it, _)| it.dir == chain.dir);
        lanes.for_each(|(_, rows)| rows.leave());
    }

    /// The first row that was read of each chain, unless all were.
    pub fn reach(&self) -> Vec<Option<u64>> {
        self.0.iter().map(|(_, rows)| rows.from).collect()
    }

    pub fn unreadable(&self) -> u64 {
        self.0.iter().map(|(_, rows)| rows.unreadable).sum()
    }

    /// The next `count` rows that `wanted` picks.
    pub fn page(
        &mut self,
        count: usize,
        wanted: impl Fn(&Chain, &J::Row) -> bool,
    ) -> Result<Vec<Placed<'a, J::Row>>, LogError> {
        let mut rows = Vec::new();
        while rows.len() < count
            && let Some(placed) = self.older()?
        {
            rows.extend(wanted(placed.chain, &placed.row).then_some(placed));
        }
        Ok(rows)
    }

    /// The latest `time` of any chain, with that chain's place.
    fn newest_by(&self, time: impl Fn(&Backwards<'a, J>) -> Option<Time>) -> Option<(Time, usize)> {
        self.0.iter().enumerate().filter_map(|(index, (_, rows))| Some((time(rows)?, index))).max()
    }

    /// As [`Self::page`], for rows that each chain's `filter` lets through.
    pub(crate) fn search<'f>(
        &mut self,
        count: usize,
        filter: impl Fn(&Chain) -> Prefilter<'f>,
        wanted: impl Fn(&Chain, &J::Row) -> bool,
        progress: impl Fn(u64, u64),
    ) -> Result<Vec<Placed<'a, J::Row>>, LogError> {
        let filters: Vec<_> = self.0.iter().map(|(chain, _)| filter(chain)).collect();
        let unread = |all: &Self| all.0.iter().map(|(_, rows)| rows.unread() as u64).sum::<u64>();
        let (total, mut page) = (unread(self), Vec::new());
        while page.len() < count {
            let newest = self.newest_by(Backwards::head);
            // A chain with no such row is read only as far back as the rows of the others.
            let unread_until = self.newest_by(Backwards::unread_until);
            let Some((_, index)) = newest.max(unread_until) else { break };
            let (Some((chain, rows)), Some(filter)) = (self.0.get_mut(index), filters.get(index))
            else {
                break;
            };
            if unread_until > newest {
                rows.search(filter)?;
                progress(total - unread(self), total);
            } else if let Some((order, row)) = rows.older()?.filter(|(_, row)| wanted(chain, row)) {
                page.push(Placed { chain, order, row });
            }
        }
        Ok(page)
    }
}

/// Gives `take` the items of all chains, oldest first, each with what `S` keeps for its chain.
pub fn each_item<S: Default>(
    chains: &[Chain],
    key: &JournalKey,
    mut take: impl FnMut(&mut S, Item),
) -> Result<(), LogError> {
    let mut lanes = Vec::new();
    for chain in chains {
        let mut reader = Reader::after(&chain.dir, chain.key(key)?, 0)?;
        lanes.push((reader.read()?, reader, S::default()));
    }
    loop {
        let waiting = lanes.iter_mut().filter(|(next, ..)| next.is_some());
        let oldest = waiting.min_by_key(|(next, ..)| next.as_ref().and_then(Item::time));
        let Some((next, reader, state)) = oldest else { return Ok(()) };
        if let Some(item) = std::mem::replace(next, reader.read()?) {
            take(state, item);
        }
    }
}

impl Item {
    pub(crate) fn time(&self) -> Option<Time> {
        let Self::Entry { entry, .. } = self else { return None };
        Some(match &**entry {
            Entry::Call(it) => it.time,
            Entry::Outcome(it) => it.time,
            Entry::SessionStart(it) => it.time,
            Entry::SessionAdmitted(it) => it.time,
            Entry::SessionEnd(it) => it.time,
            Entry::Event(it) => it.time,
        })
    }
}

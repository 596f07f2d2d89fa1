//! A place in a growing log. It outlasts a change of keys, and a lock, during which it holds no key.

use std::thread::sleep;
use std::time::Duration;

use sealpoint_core::op::OpError;

use super::Read;
use super::source::{Source, warn_of_unreadable};
use crate::journal::Chain;
use crate::{Item, LogError, Reader};

/// The log goes on under new keys a moment before the open vault has them.
const REKEYING: Duration = Duration::from_secs(1);

pub(super) struct Cursor<'a> {
    source: &'a Source<'a>,
    follows: bool,
    pub chain: Chain,
    /// Which of the source's readers is its own.
    slot: usize,
    /// The last row that was read.
    pub row: u64,
    /// A fresh key has been tried since the last entry that opened.
    has_rekeyed: bool,
    unreadable: u64,
}

impl<'a> Cursor<'a> {
    pub fn after(source: &'a Source<'a>, chain: Chain, row: u64, follows: bool) -> Self {
        let slot = source.readers.borrow().len();
        source.readers.borrow_mut().push(None);
        Self { source, follows, chain, slot, row, has_rekeyed: false, unreadable: 0 }
    }

    fn swap(&self, reader: Option<Reader>) -> Option<Reader> {
        std::mem::replace(self.source.readers.borrow_mut().get_mut(self.slot)?, reader)
    }

    /// The next item, or `None` where the log ends for now.
    pub fn read(&mut self) -> Read<Option<Item>> {
        let asker = self.source.asker;
        loop {
            self.source.await_leave(self.follows)?;
            let reader = match self.swap(None) {
                Some(reader) => Ok(reader),
                None => match self.source.key(&self.chain) {
                    Err(_) if asker.is_paused()? => continue,
                    Err(why) if why == OpError::from(LogError::Interrupted) => continue,
                    key => Reader::after(&self.chain.dir, key?, self.row),
                },
            };
            let (item, reader) = match reader.and_then(|mut it| Ok((it.read()?, it))) {
                Err(LogError::Interrupted) => continue,
                read => read?,
            };
            match item {
                Some(Item::Unreadable)
                    if self.follows && reader.lacks_key() && !self.has_rekeyed =>
                {
                    self.has_rekeyed = true;
                    sleep(REKEYING);
                    continue;
                }
                Some(Item::Unreadable) => self.unreadable += 1,
                Some(Item::Entry { .. }) => self.has_rekeyed = false,
                Some(Item::NewWriter) => {}
                None => warn_of_unreadable(asker, std::mem::take(&mut self.unreadable))?,
            }
            self.row = reader.row();
            self.swap(Some(reader));
            return Ok(item);
        }
    }
}

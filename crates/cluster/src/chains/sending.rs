//! Extends the database's copy of this replica's chain.
//!
//! A piece commits only where the copy ends, so none is stored twice and none after a gap, whatever became
//! of earlier statements. One that does not fit shows where the copy ends now.

use std::path::PathBuf;

use sealpoint_audit::copying::{self, End};
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::op::OpError;
use sealpoint_postgres::{Appended, ChainEnd, Database};
use sha2::{Digest, Sha256};

use super::files::{self, PIECE_BYTES, TIP_BYTES};

/// How often in a row a piece may be misplaced.
const ATTEMPTS: usize = 4;
const CONFLICT: &str = "the database has rows of this replica's audit chain that its home lacks or \
    contradicts, so the home was rolled back, or a copy of it has run. If a copy has, run `sp cluster rm` \
    and `sp cluster add` on another replica; otherwise run `sp audit accept` here";

pub struct Sender {
    id: ReplicaId,
    dir: PathBuf,
    /// Where the copy ended after the last statement, if that succeeded.
    copied: Option<ChainEnd>,
    /// Set while the copy is no start of the home's chain.
    pub conflict: Option<&'static str>,
    /// Set whenever the database may have lost something.
    pub is_in_doubt: bool,
}

/// The copy has reached the end that was asked for.
#[derive(Clone, Copy)]
pub struct Committed {
    /// The cluster's epoch, if it was open in that statement.
    pub open: Option<i64>,
}

impl Sender {
    pub fn new(dir: PathBuf, id: &ReplicaId) -> Self {
        Self { id: id.clone(), dir, copied: None, conflict: None, is_in_doubt: false }
    }

    pub fn has_sent(&self, end: End) -> bool {
        self.copied.as_ref().is_some_and(|it| (it.segment, it.length) == (end.segment, end.length))
    }

    /// Commits the next piece, which may be empty. `None` if more lie before `end`.
    pub fn send_piece(
        &mut self,
        database: &Database,
        end: End,
        with_head: bool,
    ) -> Result<Option<Committed>, OpError> {
        for _ in 0..ATTEMPTS {
            let (old, is_own) = match self.copied.take() {
                Some(copied) => (copied, true),
                None => {
                    self.is_in_doubt = true;
                    (self.stored_end(database)?, false)
                }
            };
            let next = self.next_place(&old, is_own, end)?;
            self.conflict = next.is_none().then_some(CONFLICT);
            let (segment, start) = next.ok_or_else(|| OpError::refused(CONFLICT))?;
            let (new, bytes) = self.piece(segment, start, end)?;
            let is_last = (new.segment, new.length) == (end.segment, end.length);
            let head =
                (is_last && with_head).then(|| copying::head_within(&self.dir, end)).flatten();
            let (id, head) = (self.id.as_str(), head.as_deref());
            if let Appended::Committed(open) =
                database.append_chain(id, (&old, &new), &bytes, head)?
            {
                self.copied = Some(new);
                return Ok(is_last.then_some(Committed { open }));
            }
        }
        Err(OpError::refused("something else writes this replica's chain in the database"))
    }

    /// Fails if the home lacks the last rows of the copy, and has not archived them. Sends nothing.
    pub fn check(&self, database: &Database) -> Result<(), OpError> {
        let copied = self.stored_end(database)?;
        let is_whole = match files::length(&self.dir, copied.segment)? {
            Some(length) => length >= copied.length && self.has(&copied)?,
            None => self.first_after(&copied)?.is_some(),
        };
        is_whole.then_some(()).ok_or_else(|| OpError::refused(CONFLICT))
    }

    /// The home's first segment, if the copy is empty, or so old that its end has been archived since.
    fn first_after(&self, copied: &ChainEnd) -> Result<Option<u64>, OpError> {
        let Some(&first) = copying::segments(&self.dir)?.first() else { return Ok(None) };
        let fits = copied.tip.is_empty()
            || copied.segment < first
                && copying::is_archived_before(&self.dir, first, |_, _| true)?;
        Ok(fits.then_some(first))
    }

    fn stored_end(&self, database: &Database) -> Result<ChainEnd, OpError> {
        Ok(database.chains(&[self.id.as_str()])?.pop().map(|it| it.end).unwrap_or_default())
    }

    /// How much of `segment` is durable.
    fn settled(&self, segment: u64, end: End) -> Result<Option<u64>, OpError> {
        if segment < end.segment {
            return files::length(&self.dir, segment);
        }
        Ok((segment == end.segment).then_some(end.length))
    }

    /// Where the home goes on after `copied`, unless that is no place in its chain. One that `is_own` was
    /// made from these files, and is not compared with them again.
    fn next_place(
        &self,
        copied: &ChainEnd,
        is_own: bool,
        end: End,
    ) -> Result<Option<(u64, u64)>, OpError> {
        let Some(settled) = self.settled(copied.segment, end)? else {
            return Ok(self.first_after(copied)?.map(|first| (first, 0)));
        };
        if settled < copied.length || !is_own && !self.has(copied)? {
            return Ok(None);
        }
        if copied.length < settled || copied.segment == end.segment {
            return Ok(Some((copied.segment, copied.length)));
        }
        let next = copying::segments(&self.dir)?.into_iter().find(|it| *it > copied.segment);
        Ok(next.map(|next| (next, 0)))
    }

    fn piece(&self, segment: u64, start: u64, end: End) -> Result<(ChainEnd, Vec<u8>), OpError> {
        let gone = || OpError::refused("the audit log's files changed while they were copied");
        let settled = self.settled(segment, end)?.ok_or_else(gone)?;
        // One read gives both the piece and its tip.
        let from = start.saturating_sub(TIP_BYTES);
        let mut bytes = files::read(&self.dir, segment, from, settled.min(start + PIECE_BYTES))?;
        let before = bytes.len().min((start - from) as usize);
        if start + PIECE_BYTES < settled
            && let Some(line_end) = bytes.iter().rposition(|byte| *byte == b'\n')
            && line_end >= before
        {
            bytes.truncate(line_end + 1);
        }
        Ok((end_after(segment, from + bytes.len() as u64, &bytes), bytes.split_off(before)))
    }

    fn has(&self, end: &ChainEnd) -> Result<bool, OpError> {
        let ChainEnd { segment, length, .. } = *end;
        let last = files::read(&self.dir, segment, length.saturating_sub(TIP_BYTES), length)?;
        Ok(end_after(segment, length, &last) == *end)
    }
}

/// `bytes` end at `length`, and begin no later than the tip.
fn end_after(segment: u64, length: u64, bytes: &[u8]) -> ChainEnd {
    let last = bytes.rchunks(TIP_BYTES as usize).next().unwrap_or_default();
    let place =
        Sha256::new().chain_update(segment.to_be_bytes()).chain_update(length.to_be_bytes());
    ChainEnd { segment, length, tip: place.chain_update(last).finalize().to_vec() }
}

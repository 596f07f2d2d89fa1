//! Reads when each secret was last used: the log's newest sum of that, and the rows since.
//!
//! As for the limits, rows that were written without the key count for nothing.

use std::path::Path;
use std::time::Duration;

use sealpoint_core::record::{Decision, Entry, Event, EventRecord};
use sealpoint_core::secret::JournalKey;
use sealpoint_core::uses::Uses;

use crate::cipher::ENCAPSULATION_BYTES;
use crate::error::LogError;
use crate::journal::Chains;
use crate::reader::{self, Item};
use crate::row::{Kind, Row};
use crate::segment::{Line, Lines, Segment};
use crate::walk::Walk;

/// Format 1 has no sums. What lies before this many of its segments stays unknown.
const FORMAT_1_SEGMENTS: usize = 2;

/// A new replica's first row is this close to its place in the vault.
const FIRST_ROW: Duration = Duration::from_secs(60);

/// The uses by all of a home's chains. `own` spares the reading of its own.
pub fn of_all(chains: &Chains, key: &JournalKey, mut own: Option<Uses>) -> Result<Uses, LogError> {
    let mut all: Option<Uses> = None;
    for chain in &chains.all {
        let mut uses = match own.take_if(|_| chain.is_own) {
            Some(uses) => uses,
            None => match read(&chain.dir, &chain.key(key)?)? {
                // It has never had the key.
                (_, 0) if chain.added.is_some() => continue,
                (uses, _) => uses,
            },
        };
        if let Some(added) = chain.added {
            uses.had_none_before(added.plus(FIRST_ROW));
        }
        all = Some(match all {
            Some(all) => all.joined(uses),
            None => uses,
        });
    }
    let mut all = all.unwrap_or_default();
    if !chains.missing.is_empty() {
        all.miss();
    }
    Ok(all)
}

/// The uses by the log in `dir`, and the first row that was needed for them. It needs no daemon.
pub fn read(dir: &Path, key: &JournalKey) -> Result<(Uses, u64), LogError> {
    let (mut earlier, mut needed) = (Segment::list(dir)?, Vec::new());
    let (mut uses, mut sum, mut in_format_1) = (Uses::default(), None, 0);
    while sum.is_none()
        && in_format_1 < FORMAT_1_SEGMENTS
        && let Some(segment) = earlier.pop()
    {
        if Walk::begin(dir, segment)?.is_ok_and(|walk| walk.header.format == 1) {
            in_format_1 += 1;
        } else if is_keyless(dir, segment)? {
            continue;
        }
        uses = Uses::default();
        sum = replay(dir, &earlier, segment, key, &mut uses)?;
        needed.push(segment);
    }
    let first = needed.pop().map_or(0, |segment| segment.0);
    for segment in needed.into_iter().rev() {
        replay(dir, &earlier, segment, key, &mut uses)?;
        earlier.push(segment);
    }
    Ok((uses, sum.unwrap_or(first)))
}

/// Gives the row of the segment's last sum.
fn replay(
    dir: &Path,
    earlier: &[Segment],
    segment: Segment,
    key: &JournalKey,
    uses: &mut Uses,
) -> Result<Option<u64>, LogError> {
    let mut sum = None;
    reader::read_segment(dir, earlier, segment, key, |item| match item {
        Item::Entry { seq, entry, keyless: false, .. } => {
            if matches!(*entry, Entry::Event(EventRecord { event: Event::Uses(_), .. })) {
                sum = Some(seq);
            }
            uses.replay(*entry);
        }
        // Format 1 can't vouch for the calls just before a kill.
        Item::Entry { entry, .. } => {
            if matches!(&*entry, Entry::Call(call) if call.decision == Decision::Allowed) {
                uses.miss();
            }
        }
        Item::Unreadable => uses.miss(),
        Item::NewWriter => {}
    })?;
    Ok(sum)
}

/// A locked daemon writes no sums, and may refuse millions of calls. This decrypts none of them.
fn is_keyless(dir: &Path, segment: Segment) -> Result<bool, LogError> {
    let unsigned = ENCAPSULATION_BYTES.div_ceil(3) * 4;
    let is_signed = |row: Row| row.kind == Some(Kind::Cipher) && row.payload.len() > unsigned;
    let mut lines = Lines::open(dir, segment)?;
    loop {
        match lines.next()? {
            Line::Whole(line) if Row::parse(line).is_some_and(|row| !is_signed(row)) => {}
            Line::Whole(_) | Line::TooLong => return Ok(false),
            Line::End => return Ok(true),
        }
    }
}

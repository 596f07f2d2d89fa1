//! Reads what has been used of the limits, from the log's end back to its newest counts.
//!
//! Anyone can add a row without the key, so those are passed over. No call leaves on such a row.
//!
//! In a replica, and in a home that was restored from a cluster, the other chains have their say too.

use std::fs;
use std::path::Path;

use sealpoint_core::inventory::Inventory;
use sealpoint_core::rate_limit::{Clock, History, Ledger, LimitState, Limits};
use sealpoint_core::record::{Entry, Event, EventRecord};
use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;
use sealpoint_os::clock;

use crate::error::LogError;
use crate::keys::SegmentKey;
use crate::reader::{self, Item};
use crate::row::Link;
use crate::segment::Segment;
use crate::walk::Walk;

/// How far a vault that gets its first limit looks back, for what a removed one had used.
const RECENT_SEGMENTS: usize = 2;
/// How far another replica's chain is read. Each change of keys begins a segment.
const CHAIN_SEGMENTS: usize = 4;

/// What is left of each limit of `inventory`, by the log in `dir`. It needs no daemon.
pub fn states(
    dir: &Path,
    key: &JournalKey,
    inventory: &Inventory,
) -> Result<Vec<LimitState>, LogError> {
    let limits = Limits::of(&inventory.actions, &inventory.profiles);
    if limits.is_empty() {
        return Ok(Vec::new());
    }
    let history = with_chains(read(dir, key, &Segment::list(dir)?, usize::MAX)?.0, dir, key);
    let uptime = clock::since_boot();
    let ledger =
        Ledger::resume(history, &limits, Clock::new(clock::boot_id(), uptime, Time::now()));
    Ok(ledger.states(&limits, uptime))
}

/// Fails if a row that it needs is damaged or gone, unless the owner has accepted that.
pub fn history(dir: &Path, key: &JournalKey) -> Result<History, LogError> {
    let segments = Segment::list(dir)?;
    let (history, needed) = read(dir, key, &segments, usize::MAX)?;
    let history = with_chains(history, dir, key);
    if is_whole(dir, key, needed, history.counts.is_some())? {
        return Ok(history);
    }
    let why = "the audit log is damaged where it says what has been used of the limits";
    Err(LogError::Contradicted(why.into()))
}

/// As much of the history as the newest segments hold.
pub fn recent_history(dir: &Path, key: &JournalKey) -> Result<History, LogError> {
    Ok(with_chains(read(dir, key, &Segment::list(dir)?, RECENT_SEGMENTS)?.0, dir, key))
}

/// Adds the chains beside the log in `dir`, as far as they can be read.
fn with_chains(mut history: History, dir: &Path, key: &JournalKey) -> History {
    for entry in fs::read_dir(dir.with_file_name("chains")).into_iter().flatten().flatten() {
        let chain = entry.path();
        let segments = Segment::list(&chain).unwrap_or_default();
        history.merge(read(&chain, key, &segments, CHAIN_SEGMENTS).unwrap_or_default().0);
    }
    history
}

/// Reads at most `most` segments, newest first. Also gives those that it read.
fn read<'a>(
    dir: &Path,
    key: &JournalKey,
    segments: &'a [Segment],
    most: usize,
) -> Result<(History, &'a [Segment]), LogError> {
    let (mut history, mut unread) = (History::default(), segments);
    while let Some((segment, earlier)) = unread.split_last()
        && history.counts.is_none()
        && segments.len() - unread.len() < most
    {
        let mut charges = Vec::new();
        reader::read_segment(dir, earlier, *segment, key, |item| {
            let Item::Entry { entry, keyless: false, .. } = item else { return };
            match *entry {
                Entry::Call(call) => charges.extend(call.charge),
                Entry::Event(EventRecord { event: Event::Limits(counts), .. }) => {
                    history.counts = Some(counts);
                    charges.clear();
                }
                _ => {}
            }
        })?;
        history.charges.append(&mut charges);
        unread = earlier;
    }
    Ok((history, segments.get(unread.len()..).unwrap_or_default()))
}

/// Whether `segments` are one faultless chain, from the counts, the log's start or an accepted break.
fn is_whole(
    dir: &Path,
    key: &JournalKey,
    segments: &[Segment],
    has_counts: bool,
) -> Result<bool, LogError> {
    let mut continued: Option<Link> = None;
    for segment in segments.iter().rev() {
        let Ok(walk) = Walk::begin(dir, *segment)? else { return Ok(false) };
        let (before, keys) = (walk.before(), walk.header.keys);
        let is_own = SegmentKey::find(key, &keys).is_some_and(|own| own.public == keys);
        let accepts = is_own && walk.header.accepts.is_some();
        let walked = walk.run(|_, _| {})?;
        if walked.fault.is_some() || continued.is_some_and(|link| link != walked.link) {
            return Ok(false);
        }
        if accepts {
            return Ok(true);
        }
        continued = Some(before);
    }
    Ok(has_counts || continued == Some(Link::ORIGIN))
}

//! What it takes to keep a copy of a log's files elsewhere, byte for byte.
//!
//! A segment never changes once another follows it. The last one is settled up to its [`End`].

use std::fs::File;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::CHECKPOINT_BYTES;
use sealpoint_os::file::{start_of_regular, sync_folder};

use crate::checkpoint::{HEAD, Head};
use crate::error::LogError;
use crate::keys::PublicKeys;
use crate::row::LogId;
use crate::segment::Segment;
use crate::walk::{Fact, Walk};

/// Where a log's durable rows end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// The number of the last segment's first row.
    pub segment: u64,
    pub length: u64,
    pub rows: u64,
}

impl End {
    /// That of a log without a writer. Syncs what a killed one may have left.
    pub fn at_rest(dir: &Path) -> Result<Self, LogError> {
        let damaged = || LogError::Contradicted("the audit log is missing or damaged".into());
        let walk = Walk::around(dir, u64::MAX)?.ok_or_else(damaged)?;
        let (segment, walked) = (walk.segment, walk.run(|_, _| {})?);
        let synced = File::open(segment.path(dir)).and_then(|file| file.sync_all());
        synced.and_then(|()| sync_folder(dir)).map_err(LogError::io("sync", dir))?;
        let end = Self { segment: segment.0, length: walked.offset, rows: walked.link.seq };
        walked.fault.map_or(Ok(end), |_| Err(damaged()))
    }
}

/// The numbers of the segments' first rows, in order.
pub fn segments(dir: &Path) -> Result<Vec<u64>, LogError> {
    Ok(Segment::list(dir)?.into_iter().map(|segment| segment.0).collect())
}

pub fn segment_path(dir: &Path, segment: u64) -> PathBuf {
    Segment(segment).path(dir)
}

pub fn head_path(dir: &Path) -> PathBuf {
    dir.join(HEAD)
}

/// The head file, unless it names a row after `end`.
pub fn head_within(dir: &Path, end: End) -> Option<Vec<u8>> {
    let bytes = start_of_regular(&head_path(dir), CHECKPOINT_BYTES)?;
    let Head { checkpoint, stop } = serde_json::from_slice(&bytes).ok()?;
    (checkpoint.rows.max(stop.map_or(0, |stop| stop.seq)) <= end.rows).then_some(bytes)
}

/// Whether a signed `archive` row lets all rows before the segment `first` be elsewhere. It counts only
/// in a segment whose log and keys are trusted.
pub fn is_archived_before(
    dir: &Path,
    first: u64,
    is_trusted: impl Fn(LogId, &PublicKeys) -> bool,
) -> Result<bool, LogError> {
    for segment in Segment::list(dir)?.into_iter().rev().take_while(|it| it.0 >= first) {
        let Ok(walk) = Walk::begin(dir, segment)? else { continue };
        let mut is_archived = false;
        if is_trusted(walk.header.log, &walk.header.keys) {
            walk.run(|_, fact| {
                is_archived |=
                    matches!(fact, Fact::Archived(through) if through >= first.saturating_sub(1));
            })?;
        }
        if is_archived {
            return Ok(true);
        }
    }
    Ok(false)
}

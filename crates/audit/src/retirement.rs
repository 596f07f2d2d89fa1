//! The row at which each retired key ended in one chain.
//!
//! A vault knows that row for one log. In a cluster each chain changes keys at a row of its own.

use std::path::Path;

use sealpoint_core::secret::JournalKey;

use crate::error::LogError;
use crate::keys::SegmentKey;
use crate::segment::Segment;
use crate::walk::Walk;

/// Whether the vault leaves the end of one of its retired keys to each chain.
pub(crate) fn is_open(key: &JournalKey) -> bool {
    SegmentKey::all(key).skip(1).any(|retired| retired.last_row == u64::MAX)
}

/// `key`, in which no retired key outlasts the start of a later one in the log in `dir`.
///
/// Every header is asked, and the earliest row holds: a retired key's holder can append a header that
/// leaves the rotation out, or that has another chain's.
pub(crate) fn in_chain(dir: &Path, key: &JournalKey) -> Result<JournalKey, LogError> {
    let mut keys: Vec<_> = SegmentKey::all(key).collect();
    if keys.len() < 2 {
        return Ok(key.clone());
    }
    // Oldest first.
    keys.rotate_left(1);
    let mut before = None;
    for (index, segment) in Segment::list(dir)?.into_iter().enumerate() {
        let Ok(header) = Walk::begin(dir, segment)?.map(|walk| walk.header) else { continue };
        let named = Some((header.keys, header.rotations.clone()));
        if before == named {
            continue;
        }
        before = named;
        let Some(age) = keys.iter().position(|own| own.public == header.keys) else { continue };
        let proved: Vec<_> = header.rotations.proved(&header.keys).collect();
        // A chain has never had the keys that it skipped, or that are older than its start.
        let begun = proved.first().map(|it| it.rows).or((index == 0).then(|| segment.0 - 1));
        for earlier in keys.iter_mut().take(age) {
            let rotation = proved.iter().find(|it| it.from == earlier.public);
            let end = rotation.map(|it| it.rows).or(begun);
            earlier.last_row = earlier.last_row.min(end.unwrap_or(u64::MAX));
        }
    }
    keys.rotate_right(1);
    Ok(SegmentKey::pack(&keys))
}

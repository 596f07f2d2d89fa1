//! Which entries of a segment in format 1 were written with the key.
//!
//! Format 1 signs no `cipher` row. Its `sign` rows count the entries that the signer wrote with the key
//! present, and whatever others appended came before those.

use std::ops::Range;
use std::path::Path;

use sealpoint_core::secret::JournalKey;

use crate::error::LogError;
use crate::keys::SegmentKey;
use crate::segment::Segment;
use crate::walk::{Fact, Walk};

/// How many segments are read, at most, to find the signature on the last entries of the first.
const SEGMENTS_READ: usize = 8;

/// Spans of row numbers, in order. None for a later format.
pub(crate) fn rows(
    dir: &Path,
    segment: Segment,
    key: &JournalKey,
) -> Result<Vec<Range<u64>>, LogError> {
    let (mut spans, mut unsigned) = (Vec::new(), Vec::new());
    let mut next = Walk::begin(dir, segment)?.ok().filter(|walk| walk.header.format == 1);
    for index in 0..SEGMENTS_READ {
        let Some(walk) = next.take() else { break };
        let keys = walk.header.keys;
        if SegmentKey::find(key, &keys).is_none_or(|own| own.public != keys) {
            break;
        }
        let mut signed = false;
        let walked = walk.run(|link, fact| match fact {
            Fact::Entry => unsigned.push(link.seq),
            Fact::Sign(sign) => {
                let count = usize::try_from(sign.attended).unwrap_or(usize::MAX);
                let first = unsigned.get(unsigned.len().saturating_sub(count));
                spans.extend(first.map(|first| *first..link.seq));
                unsigned.clear();
                signed = true;
            }
            _ => {}
        })?;
        let following = Segment(walked.link.seq + 1);
        if unsigned.is_empty() || (signed && index > 0) || !following.path(dir).exists() {
            break;
        }
        next = Walk::begin(dir, following)?.ok().filter(|walk| walk.before() == walked.link);
    }
    Ok(spans)
}

//! Looks after the older parts of this replica's chain in the database, off the calls' path.

use std::path::Path;

use sealpoint_audit::copying;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::op::OpError;
use sealpoint_postgres::Database;

use super::files::{self, PIECE_BYTES};

/// A finished segment that takes more table rows than this is joined into one.
const PIECES: u64 = 8;

/// Drops the segments that were archived, fills gaps, and joins the pieces of finished segments.
pub fn tidy(database: &Database, id: &ReplicaId, dir: &Path) -> Result<(), OpError> {
    let id = id.as_str();
    let Some(end) = database.chains(&[id])?.pop().map(|chain| chain.end) else { return Ok(()) };
    let (spans, segments) = (database.spans(id)?, copying::segments(dir)?);
    // Not before the copy has reached the segments that stay.
    let Some(first) = segments.first().copied().filter(|it| *it <= end.segment) else {
        return Ok(());
    };
    let (old, mut spans) = spans.split_at(spans.partition_point(|span| span.segment < first));
    if !old.is_empty() && copying::is_archived_before(dir, first, |_, _| true)? {
        old.iter().try_for_each(|span| database.remove_segment(id, span.segment))?;
    }
    for segment in segments.into_iter().take_while(|it| *it <= end.segment) {
        let (passed, later) = spans.split_at(spans.partition_point(|it| it.segment <= segment));
        let own = passed.iter().filter(|span| span.segment == segment);
        spans = later;
        let length = files::length(dir, segment)?.unwrap_or(0);
        let length = if segment == end.segment { length.min(end.length) } else { length };
        let mut at = 0;
        for (start, stop) in own.clone().map(|it| (it.start, it.stop)).chain([(length, length)]) {
            while at < start.min(length) {
                let bytes = files::read(dir, segment, at, start.min(length).min(at + PIECE_BYTES))?;
                database.fill_gap(id, segment, at, &bytes)?;
                at += bytes.len() as u64;
            }
            at = at.max(stop);
        }
        if segment < end.segment && own.map(|span| span.pieces).sum::<u64>() > PIECES {
            database.join_pieces(id, segment)?;
        }
    }
    Ok(())
}

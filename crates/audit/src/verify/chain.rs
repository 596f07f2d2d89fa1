//! Follows the chain from segment to segment, and notes what its rows say.

use std::path::Path;

use sealpoint_core::limits::REPORTED_INCIDENTS;

use super::report::{AcceptedBreak, Report, Restore};
use super::tally::{Checked, Tally};
use crate::archive;
use crate::error::LogError;
use crate::keys::PublicKeys;
use crate::row::{Header, Link};
use crate::segment::Segment;
use crate::walk::Fault;

/// A row that something outside the chain says must be in it.
pub(super) struct Claim {
    pub name: String,
    pub link: Link,
    pub met: bool,
}

impl Claim {
    pub fn new(name: String, link: Link) -> Self {
        Self { name, link, met: false }
    }
}

#[derive(Default)]
pub(super) struct Chain {
    pub report: Report,
    pub claims: Vec<Claim>,
    /// The header and the last good row of the segment before.
    pub last: Option<(Header, Link)>,
    /// The rows before the first segment. Whether the owner has archived them shows further on.
    pub missing: u64,
    /// Past a fault that the owner has accepted, a row's hash proves nothing of earlier rows.
    pub damaged: bool,
    /// The last accepted break is behind us, or there is none.
    pub strict: bool,
    /// The rows up to this one were not asked for.
    pub skipped: u64,
    /// Those of the last segment, if its header is readable.
    pub newest_keys: Option<PublicKeys>,
    unsigned_entries: u64,
}

impl Chain {
    pub fn new(first_row: u64, skipped: u64, claims: Vec<Claim>) -> Self {
        let report = Report { first_row, ..Report::default() };
        Self { report, claims, skipped, ..Self::default() }
    }

    pub fn segment(
        &mut self,
        dir: &Path,
        segment: Segment,
        checked: Result<Checked, Fault>,
        is_last: bool,
    ) -> Result<Result<(), Fault>, LogError> {
        let Checked { header, before, tally, walked } = match checked {
            Ok(checked) => checked,
            Err(fault) => return Ok(Err(fault)),
        };
        if let Some(acceptance) = header.accepted_break() {
            let reason = acceptance.reason.clone();
            let accepted = AcceptedBreak { row: segment.0, time: header.time, reason };
            keep_latest(&mut self.report.accepted_breaks, accepted);
            self.report.accepted_break_count += 1;
        } else if segment.0 == self.report.first_row && segment.0 > 1 && header.broken.is_none() {
            self.missing = segment.0 - 1;
            // A holder of a retired key must not be able to excuse the loss of that key's rows.
            let keys = self.newest_keys.unwrap_or(header.keys);
            self.report.archived_rows = archive::archived_before(dir, header.log, before, &keys)?;
            self.meet(before);
        } else if let Err(fault) = self.joins(segment, &header) {
            if self.strict {
                return Ok(Err(fault));
            }
            self.damaged = true;
        }
        if header.is_restore() {
            let restore =
                Restore { row: segment.0, time: header.time, earlier_log: self.report.log };
            keep_latest(&mut self.report.restores, restore);
            self.report.restore_count += 1;
        }
        if self.last.as_ref().is_some_and(|(last, end)| !header.inherits_keys(last, *end)) {
            // Rows count as archived only under this log's own keys.
            self.report.archived_rows = 0;
        }
        (self.report.log, self.report.key) = (Some(header.log), Some(header.keys.fingerprint()));

        self.add(tally);
        (self.report.rows, self.report.head) = (walked.link.seq, Some(walked.link.hash));
        self.report.torn_bytes = walked.torn_bytes;
        self.last = Some((header, walked.link));
        let torn = (walked.torn_bytes > 0 && !is_last)
            .then(|| Fault::at(segment, walked.link.seq + 1, "is damaged or cut off"));
        Ok(walked.fault.or(torn).map_or(Ok(()), Err))
    }

    /// Checks that `segment` continues the one before.
    fn joins(&self, segment: Segment, header: &Header) -> Result<(), Fault> {
        let after = self.last.as_ref().map_or(Link::ORIGIN, |(_, link)| *link);
        let same_log = |(last, end): &(Header, Link)| {
            header.inherits_keys(last, *end) && (last.log == header.log || header.is_restore())
        };
        let unasked = self.last.is_none() && segment.0 <= self.skipped + 1;
        let what = if segment.0 > after.seq + 1 && !unasked {
            return Err(missing_rows(after.seq + 1, segment.0 - 1));
        } else if let Some(reason) = &header.broken {
            format!("records a break that the owner has not accepted: {reason}")
        } else if segment.0 != after.seq + 1 || header.previous != after.hash {
            "doesn't continue the segment before it".into()
        } else if !self.last.as_ref().is_none_or(same_log) {
            "names another log or key than the segment before it".into()
        } else {
            return Ok(());
        };
        Err(Fault::at(segment, segment.0, what))
    }

    fn meet(&mut self, link: Link) {
        for claim in &mut self.claims {
            claim.met |= !self.damaged && claim.link == link;
        }
    }

    fn add(&mut self, tally: Tally) {
        tally.claimed.into_iter().for_each(|link| self.meet(link));
        let report = &mut self.report;
        report.entries += tally.entries;
        if let Some((entries, attended)) = tally.first_signature {
            let entries = std::mem::take(&mut self.unsigned_entries) + entries;
            report.keyless_rows += entries.saturating_sub(attended) + tally.keyless_rows;
        }
        self.unsigned_entries += tally.unsigned_entries;
        if let Some((row, time)) = tally.last_signature {
            (report.signed_rows, report.signed_at) = (row, Some(time));
        }
        tally.unclean_stops.into_iter().for_each(|it| keep_latest(&mut report.unclean_stops, it));
        report.unclean_stop_count += tally.unclean_stop_count;
        report.archived_rows = report.archived_rows.max(tally.archived_rows);
    }
}

pub(super) fn missing_rows(first: u64, last: u64) -> Fault {
    Fault { row: Some(first), ..Fault::general(format!("rows {first} to {last} are missing")) }
}

pub(super) fn keep_latest<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REPORTED_INCIDENTS {
        list.remove(0);
    }
    list.push(item);
}

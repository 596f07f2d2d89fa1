//! Checks one segment apart from the others, and sums up what its rows say.

use std::path::Path;

use sealpoint_core::time::Time;

use super::chain::keep_latest;
use super::report::UncleanStop;
use crate::error::LogError;
use crate::row::{Header, Link};
use crate::segment::Segment;
use crate::walk::{Fact, Fault, Walk, Walked};

pub(super) struct Checked {
    pub header: Header,
    /// The row that it says it continues.
    pub before: Link,
    pub tally: Tally,
    pub walked: Walked,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Its rows whose numbers were asked for.
    pub claimed: Vec<Link>,
    pub entries: u64,
    /// The entries before its first signature, and that signature's `attended`. It also covers
    /// the last entries of earlier segments.
    pub first_signature: Option<(u64, u64)>,
    /// Under its later signatures.
    pub keyless_rows: u64,
    pub last_signature: Option<(u64, Time)>,
    /// The entries after that one.
    pub unsigned_entries: u64,
    pub unclean_stops: Vec<UncleanStop>,
    pub unclean_stop_count: u64,
    pub archived_rows: u64,
}

pub(super) fn check(
    dir: &Path,
    segment: Segment,
    claimed: &[u64],
) -> Result<Result<Checked, Fault>, LogError> {
    let walk = match Walk::begin(dir, segment)? {
        Ok(walk) => walk,
        Err(fault) => return Ok(Err(fault)),
    };
    let (header, before, mut tally) = (walk.header.clone(), walk.before(), Tally::default());
    let walked = walk.run(|link, fact| {
        if claimed.contains(&link.seq) {
            tally.claimed.push(link);
        }
        tally.add(link.seq, fact);
    })?;
    Ok(Ok(Checked { header, before, tally, walked }))
}

impl Tally {
    fn add(&mut self, row: u64, fact: Fact) {
        match fact {
            Fact::Entry => {
                self.entries += 1;
                self.unsigned_entries += 1;
            }
            Fact::Sign(sign) => {
                let entries = std::mem::take(&mut self.unsigned_entries);
                match self.first_signature {
                    None => self.first_signature = Some((entries, sign.attended)),
                    Some(_) => self.keyless_rows += entries.saturating_sub(sign.attended),
                }
                self.last_signature = Some((row, sign.time));
            }
            Fact::Start(start) if !start.clean => {
                let stop = UncleanStop {
                    row,
                    noticed: start.time,
                    torn_bytes: start.torn_bytes,
                    missing_rows: start.missing_rows,
                };
                keep_latest(&mut self.unclean_stops, stop);
                self.unclean_stop_count += 1;
            }
            Fact::Archived(through) => self.archived_rows = self.archived_rows.max(through),
            Fact::Start(_) | Fact::Revision(_) | Fact::Other => {}
        }
    }
}

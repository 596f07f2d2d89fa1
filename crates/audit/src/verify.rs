//! Checks a whole log, or any copy of one, without a key and in constant memory.

use std::path::Path;

use sealpoint_core::limits::REPORTED_INCIDENTS;
use sealpoint_core::time::Time;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, HEAD, Head};
use crate::error::LogError;
use crate::keys::Fingerprint;
use crate::row::{Acceptance, Hash, Header, Link, LogId};
use crate::segment::{self, Segment};
use crate::walk::{Fact, Fault, Walk};

/// What the verifier knows from elsewhere. Without it, a log shows only that it agrees with itself.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub key: Option<Fingerprint>,
    pub checkpoint: Option<Checkpoint>,
    /// Only the segments from the one that holds this row are of interest.
    pub from: Option<u64>,
}

/// After a fault, the figures describe the rows before it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub ok: bool,
    /// More than 1 if the rows before it are archived, or were not asked for.
    pub first_row: u64,
    /// The number of the last row. A break can leave numbers unused.
    pub rows: u64,
    /// The rows up to this one are under a signature.
    pub signed_rows: u64,
    pub signed_at: Option<Time>,
    pub key: Option<Fingerprint>,
    pub log: Option<LogId>,
    pub head: Option<Hash>,
    /// Encrypted rows: calls, sessions and events.
    pub entries: u64,
    /// Signed entries that were written while no key was present, and signed only later.
    pub keyless_rows: u64,
    /// What an unfinished write left after the last row.
    pub torn_bytes: u64,
    pub unclean_stop_count: u64,
    pub unclean_stops: Vec<UncleanStop>,
    pub accepted_break_count: u64,
    pub accepted_breaks: Vec<AcceptedBreak>,
    pub restore_count: u64,
    pub restores: Vec<Restore>,
    pub fault: Option<Fault>,
}

/// A writer found that the one before it had not closed the log.
#[derive(Clone, Debug, Serialize)]
pub struct UncleanStop {
    pub row: u64,
    pub noticed: Time,
    pub torn_bytes: u64,
    pub missing_rows: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct AcceptedBreak {
    pub row: u64,
    pub time: Time,
    pub reason: String,
}

/// A restore ended `earlier_log` at its backup, and began a new log at `row`.
#[derive(Clone, Debug, Serialize)]
pub struct Restore {
    pub row: u64,
    pub time: Time,
    pub earlier_log: Option<LogId>,
}

/// Verifies the log in `dir`, telling `progress` the bytes done and in all. An error means that the
/// check could not run; a log that fails it gives a report.
pub fn verify(
    dir: &Path,
    expected: &Expected,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report, LogError> {
    std::fs::read_dir(dir).map_err(LogError::io("read", dir))?;
    // The head comes first: a live log then only ever holds more than the head asks for.
    let head = Head::read(dir)?;
    let mut segments = Segment::list(dir)?;
    let from = expected.from.unwrap_or(1);
    segments.drain(..segments.iter().rposition(|segment| segment.0 <= from).unwrap_or(0));
    let (earlier, current) = segments.split_at(last_acceptance(dir, &segments)?);

    let mut claims = Vec::new();
    if let Ok(head) = &head {
        claims.push(Claim::new(format!("the checkpoint in {HEAD}"), head.checkpoint.link()));
        claims.extend(head.stop.map(|stop| Claim::new("the last clean stop".into(), stop)));
    }
    let given = expected.checkpoint.iter();
    claims.extend(given.map(|given| Claim::new("the given checkpoint".into(), given.link())));

    let mut audit = Audit {
        dir,
        report: Report {
            first_row: segments.first().map_or(1, |first| first.0),
            ..Report::default()
        },
        excused: from.saturating_sub(1),
        whole: expected.from.is_none(),
        missing: 0,
        claims,
        last: None,
        unsigned_entries: 0,
        intact: true,
        strict: false,
    };
    let (mut done, total) = (0, segments.iter().map(|segment| segment.size(dir)).sum());
    let mut fault = None;
    for segment in &segments {
        if current.first() == Some(segment) {
            fault = audit.begin(*segment, earlier)?.err();
        }
        if fault.is_none() {
            fault = audit.segment(*segment, segments.last() == Some(segment))?.err();
        }
        if fault.is_some() && audit.strict {
            break;
        }
        // The owner has accepted this one. Past it, a row's hash proves nothing of earlier rows.
        audit.intact &= fault.take().is_none();
        done += segment.size(dir);
        progress(done, total);
    }

    let start = current.first().map_or(0, |segment| segment.0);
    let concluded = || audit.conclude(head, expected, start, segments.last().copied()).err();
    let fault = fault.or_else(concluded);
    Ok(Report { ok: fault.is_none(), fault, ..audit.report })
}

/// The index of the last segment that accepts a break, or zero.
pub(crate) fn last_acceptance(dir: &Path, segments: &[Segment]) -> Result<usize, LogError> {
    for (index, segment) in segments.iter().enumerate().rev() {
        if Walk::begin(dir, *segment)?.is_ok_and(|walk| accepted_break(&walk.header).is_some()) {
            return Ok(index);
        }
    }
    Ok(0)
}

/// The chain runs on through a restore, so a fault before one still shows at its own row.
fn accepted_break(header: &Header) -> Option<&Acceptance> {
    header.accepts.as_ref().filter(|acceptance| !acceptance.restore)
}

/// A row that something outside the chain says must be in it.
struct Claim {
    name: String,
    link: Link,
    met: bool,
}

impl Claim {
    fn new(name: String, link: Link) -> Self {
        Self { name, link, met: false }
    }
}

struct Audit<'a> {
    dir: &'a Path,
    report: Report,
    claims: Vec<Claim>,
    /// The header and the last good row of the segment before.
    last: Option<(Header, Link)>,
    unsigned_entries: u64,
    /// The rows up to this one need not be here, and those up to that one are not.
    excused: u64,
    missing: u64,
    /// No earlier segment has been left out on request.
    whole: bool,
    /// No fault so far, or none since the last accepted break.
    intact: bool,
    /// The last accepted break is behind us, or there is none.
    strict: bool,
}

impl Audit<'_> {
    /// Starts the part that must be faultless: the whole log, or what follows its last accepted break.
    fn begin(
        &mut self,
        segment: Segment,
        earlier: &[Segment],
    ) -> Result<Result<(), Fault>, LogError> {
        (self.intact, self.strict) = (true, true);
        if let Ok(walk) = Walk::begin(self.dir, segment)?
            && let Some(acceptance) = accepted_break(&walk.header).filter(|_| self.whole)
            && acceptance.earlier != segment::digest(self.dir, earlier)?
        {
            let what = "accepts a break, and the segments before it have changed since";
            return Ok(Err(Fault::at(segment, segment.0, what)));
        }
        Ok(Ok(()))
    }

    fn segment(&mut self, segment: Segment, is_last: bool) -> Result<Result<(), Fault>, LogError> {
        let walk = match Walk::begin(self.dir, segment)? {
            Ok(walk) => walk,
            Err(fault) => return Ok(Err(fault)),
        };
        let header = walk.header.clone();
        if let Some(acceptance) = accepted_break(&header) {
            let reason = acceptance.reason.clone();
            let accepted = AcceptedBreak { row: segment.0, time: header.time, reason };
            keep_latest(&mut self.report.accepted_breaks, accepted);
            self.report.accepted_break_count += 1;
        } else if self.strict && self.last.is_none() && segment.0 > 1 && header.broken.is_none() {
            // Whether the owner has archived them shows further on.
            self.missing = segment.0 - 1;
        } else if let Err(fault) = self.joins(segment, &header) {
            if self.strict {
                return Ok(Err(fault));
            }
            self.intact = false;
        }
        if header.is_restore() {
            let restore =
                Restore { row: segment.0, time: header.time, earlier_log: self.report.log };
            keep_latest(&mut self.report.restores, restore);
            self.report.restore_count += 1;
        }
        (self.report.log, self.report.key) = (Some(header.log), Some(header.keys.fingerprint()));

        let walked = walk.run(|link, fact| self.row(link, fact))?;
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
        let same_log = |(last, _): &(Header, Link)| {
            last.keys == header.keys && (last.log == header.log || header.is_restore())
        };
        let what = if segment.0 > after.seq + 1 {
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

    fn row(&mut self, link: Link, fact: Fact) {
        for claim in &mut self.claims {
            claim.met |= self.intact && claim.link == link;
        }
        let report = &mut self.report;
        match fact {
            Fact::Entry => {
                report.entries += 1;
                self.unsigned_entries += 1;
            }
            Fact::Sign(sign) => {
                (report.signed_rows, report.signed_at) = (link.seq, Some(sign.time));
                let entries = std::mem::take(&mut self.unsigned_entries);
                report.keyless_rows += entries.saturating_sub(sign.attended);
            }
            Fact::Start(start) if !start.clean => {
                let stop = UncleanStop {
                    row: link.seq,
                    noticed: start.time,
                    torn_bytes: start.torn_bytes,
                    missing_rows: start.missing_rows,
                };
                keep_latest(&mut report.unclean_stops, stop);
                report.unclean_stop_count += 1;
            }
            Fact::Archived(through) => self.excused = self.excused.max(through),
            Fact::Start(_) | Fact::Revision(_) | Fact::Other => {}
        }
    }

    /// Compares a faultless chain, whose strict part begins at row `start`, with what lies outside it.
    fn conclude(
        &self,
        head: Result<Head, String>,
        expected: &Expected,
        start: u64,
        last: Option<Segment>,
    ) -> Result<(), Fault> {
        let (Some((header, end)), Some(last)) = (&self.last, last) else {
            return Err(Fault::general("the folder holds no segment of an audit log"));
        };
        if self.missing > self.excused {
            return Err(missing_rows(self.excused + 1, self.missing));
        }
        let key = header.keys.fingerprint();
        if let Some(wanted) = expected.key.filter(|wanted| *wanted != key) {
            return Err(Fault::general(format!("the log's key is {key}, not {wanted}")));
        }
        let head = head.map_err(Fault::general)?.checkpoint;
        let owned = |checkpoint: &Checkpoint, log: LogId, name: &str| {
            let checked = checkpoint.check(log, &header.keys);
            checked.map_err(|what| Fault::general(format!("{name} {what}")))
        };
        owned(&head, header.log, &format!("the checkpoint in {HEAD}"))?;
        if head.rows < start {
            return Err(Fault::general(format!("{HEAD} is older than the last accepted break")));
        }
        if let Some(given) = &expected.checkpoint {
            // One from before a restore holds if the backup reached its row.
            let mut earlier = self.report.restores.iter().filter_map(|restore| restore.earlier_log);
            let log = earlier.find(|log| *log == given.log).unwrap_or(header.log);
            owned(given, log, "the given checkpoint")?;
        }
        match self.claims.iter().find(|claim| !claim.met) {
            Some(Claim { name, link, .. }) if link.seq > end.seq => {
                let what = format!("is cut off: {name} counts {} rows", link.seq);
                Err(Fault::at(last, end.seq + 1, what))
            }
            Some(Claim { name, link, .. }) if link.seq <= self.missing => {
                let row = link.seq;
                Err(Fault::general(format!(
                    "{name} is of row {row}, before the first here; check the archive against it"
                )))
            }
            Some(Claim { name, link, .. }) => {
                let reason = format!("the rows up to {} are not those of {name}", link.seq);
                Err(Fault { row: Some(link.seq), ..Fault::general(reason) })
            }
            None => Ok(()),
        }
    }
}

fn missing_rows(first: u64, last: u64) -> Fault {
    Fault { row: Some(first), ..Fault::general(format!("rows {first} to {last} are missing")) }
}

fn keep_latest<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REPORTED_INCIDENTS {
        list.remove(0);
    }
    list.push(item);
}

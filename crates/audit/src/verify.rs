//! Checks a whole log, or any copy of one, without a key, on all cores and in constant memory.

mod chain;
mod report;
mod tally;

use std::path::Path;

use serde::{Deserialize, Serialize};

use self::chain::{Chain, Claim, missing_rows};
pub use self::report::{AcceptedBreak, ChainReport, EarlierKey, Report, Restore, UncleanStop};
use crate::checkpoint::{Checkpoint, HEAD, Head};
use crate::error::LogError;
use crate::keys::Fingerprint;
use crate::parallel;
use crate::row::{Hash, Link, LogId};
use crate::segment::{self, Segment};
use crate::walk::{Fault, Walk};

/// What the verifier knows from elsewhere. Without it, a log shows only that it agrees with itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    /// The log's key, or one that it has replaced.
    pub key: Option<Fingerprint>,
    pub checkpoint: Option<Checkpoint>,
    /// Only the segments from the one that holds this row are of interest.
    pub from: Option<u64>,
}

/// Verifies the log in `dir`, telling `progress` the bytes done and in all. An error means that the
/// check could not run; a log that fails it gives a report.
pub fn verify(
    dir: &Path,
    expected: &Expected,
    progress: impl FnMut(u64, u64),
) -> Result<Report, LogError> {
    verify_with_ends(dir, expected, progress, |_, _| {})
}

/// As [`verify`]. Shows `visit` each segment that it checks, with the hash of the last good row so far.
pub(crate) fn verify_with_ends(
    dir: &Path,
    expected: &Expected,
    mut progress: impl FnMut(u64, u64),
    mut visit: impl FnMut(Segment, Hash),
) -> Result<Report, LogError> {
    std::fs::read_dir(dir).map_err(LogError::io("read", dir))?;
    // The head comes first: a live log then only ever holds more than the head asks for.
    let head = Head::read(dir)?;
    let all = Segment::list(dir)?;

    let mut claims = Vec::new();
    if let Ok(head) = &head {
        claims.push(Claim::new(format!("the checkpoint in {HEAD}"), head.checkpoint.link()));
        claims.extend(head.stop.map(|stop| Claim::new("the last clean stop".into(), stop)));
    }
    let given = expected.checkpoint.iter();
    claims.extend(given.map(|given| Claim::new("the given checkpoint".into(), given.link())));

    // Later rows are worth nothing unless they are chained to the signed ones.
    let asked = expected.from.unwrap_or(1);
    let from = claims.iter().map(|claim| claim.link.seq).fold(asked, u64::min);
    let (_, segments) = all.split_at(all.iter().rposition(|first| first.0 <= from).unwrap_or(0));
    let start = segments.get(last_acceptance(dir, segments)?).copied();
    let unpinned = match start.filter(|start| start.0 > from) {
        Some(start) => (!pins_earlier(dir, start, &all)?).then_some(start),
        None => None,
    };

    let first_row = segments.first().map_or(1, |first| first.0);
    let mut chain = Chain::new(first_row, asked.saturating_sub(1), claims);
    chain.newest_keys = Walk::around(dir, u64::MAX)?.map(|walk| walk.header.keys);
    let sizes: Vec<_> = segments.iter().map(|segment| segment.size(dir)).collect();
    let (mut done, total, mut fault) = (0, sizes.iter().sum(), None);
    let claimed: Vec<_> = chain.claims.iter().map(|claim| claim.link.seq).collect();
    let check = |segment: &Segment| tally::check(dir, *segment, &claimed);
    let checked = segments.chunks(parallel::batch()).flat_map(|batch| parallel::map(batch, check));
    for ((segment, size), checked) in segments.iter().zip(sizes).zip(checked) {
        if start == Some(*segment) {
            (chain.damaged, chain.strict) = (false, true);
        }
        match chain.segment(dir, *segment, checked?, segments.last() == Some(segment))? {
            Ok(()) => {}
            Err(found) if chain.strict => {
                fault = Some(found);
                break;
            }
            // The owner has accepted this one.
            Err(_) => chain.damaged = true,
        }
        visit(*segment, chain.report.head.unwrap_or(Link::ORIGIN.hash));
        done += size;
        progress(done, total);
    }

    let unpinned = unpinned.map(|start| {
        let what = "accepts a break, and the segments before it have changed since";
        if chain.report.archived_rows < start.0 {
            return Fault::at(start, start.0, what);
        }
        let advice = "if `sp audit archive` was interrupted, run it again";
        Fault::at(start, start.0, format!("{what}; {advice}")).advising()
    });
    let ends = start.zip(segments.last().copied());
    let fault = unpinned.or(fault).or_else(|| conclude(&mut chain, head, expected, ends).err());
    Ok(Report { ok: fault.is_none(), fault, ..chain.report })
}

/// The index of the last segment that accepts a break, or zero.
pub(crate) fn last_acceptance(dir: &Path, segments: &[Segment]) -> Result<usize, LogError> {
    for (index, segment) in segments.iter().enumerate().rev() {
        if Walk::begin(dir, *segment)?.is_ok_and(|walk| walk.header.accepted_break().is_some()) {
            return Ok(index);
        }
    }
    Ok(0)
}

/// False if `segment` accepts a break, and those before it are no longer as they were then.
fn pins_earlier(dir: &Path, segment: Segment, all: &[Segment]) -> Result<bool, LogError> {
    let Ok(walk) = Walk::begin(dir, segment)? else { return Ok(true) };
    let Some(acceptance) = walk.header.accepted_break() else { return Ok(true) };
    let (earlier, _) = all.split_at(all.partition_point(|earlier| *earlier < segment));
    Ok(acceptance.earlier == segment::digest(dir, earlier)?)
}

/// Compares a faultless chain with what lies outside it. `ends` are those of its strict part.
fn conclude(
    chain: &mut Chain,
    head: Result<Head, String>,
    expected: &Expected,
    ends: Option<(Segment, Segment)>,
) -> Result<(), Fault> {
    let (Some((header, end)), Some((start, last))) = (&chain.last, ends) else {
        return Err(Fault::general("the folder holds no segment of an audit log"));
    };
    let (report, missing) = (&mut chain.report, chain.missing);
    let excused = report.archived_rows.max(chain.skipped);
    let lost = missing > excused;
    if lost && start.0 == report.first_row {
        return Err(missing_rows(excused + 1, missing));
    }
    let key = header.keys.fingerprint();
    let rotations = header.rotations.proved(&header.keys);
    report.earlier_keys =
        rotations.map(|it| EarlierKey { key: it.from.fingerprint(), last_row: it.rows }).collect();
    if let Some(wanted) = expected.key.filter(|wanted| !report.knows(*wanted)) {
        return Err(Fault::general(format!("the log's key is {key}, not {wanted}")));
    }
    let head = head.map_err(Fault::general)?.checkpoint;
    let owned = |checkpoint: &Checkpoint, log: LogId, name: &str| {
        let checked = checkpoint.check(log, &header.keys, &header.rotations);
        checked.map_err(|what| Fault::general(format!("{name} {what}")))
    };
    owned(&head, header.log, &format!("the checkpoint in {HEAD}"))?;
    if head.rows < start.0 {
        let what = if head.rows <= missing { "first segment" } else { "last accepted break" };
        return Err(Fault::general(format!("{HEAD} is older than the {what}")));
    }
    if let Some(given) = &expected.checkpoint {
        // One from before a restore holds if the backup reached its row. The restore may be archived.
        let mut earlier = report.restores.iter().filter_map(|restore| restore.earlier_log);
        let possible = given.rows <= missing || earlier.any(|log| log == given.log);
        owned(given, if possible { given.log } else { header.log }, "the given checkpoint")?;
    }
    // A loss that the owner has accepted still fails a checkpoint from before the break.
    let unmet = |claim: &&Claim| !claim.met || (lost && claim.link.seq < start.0);
    match chain.claims.iter().find(unmet) {
        Some(Claim { name, link, .. }) if link.seq > end.seq => {
            let what = format!("is cut off: {name} counts {} rows", link.seq);
            Err(Fault::at(last, end.seq + 1, what))
        }
        Some(Claim { name, link, .. }) if link.seq < missing && !lost => {
            Err(Fault::general(format!(
                "{name} is of row {}, before the first here; check the archive against it",
                link.seq
            ))
            .advising())
        }
        Some(Claim { name, link, .. }) => {
            let reason = format!("the rows up to {} are not those of {name}", link.seq);
            Err(Fault { row: Some(link.seq), ..Fault::general(reason) })
        }
        None if chain.skipped >= end.seq => {
            let reason = format!("the log ends at row {}; give --from a row that it has", end.seq);
            Err(Fault::general(reason).advising())
        }
        None => {
            // An archive's last rows are signed by its head alone.
            if head.rows > report.signed_rows {
                (report.signed_rows, report.signed_at) = (head.rows, Some(head.time));
            }
            Ok(())
        }
    }
}

//! Moves a log's oldest segments to another folder, so that each part verifies alone.
//!
//! The segments are copied and the copy is verified. Then the log's writer signs that they may be
//! gone, and only then are they removed. A crash at any step leaves every row somewhere, and the
//! same command then finishes the job.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sealpoint_core::limits::CHECKPOINT_BYTES;
use sealpoint_core::time::Time;
use sealpoint_os::file::{start_of, sync_folder};
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Head};
use crate::error::LogError;
use crate::keys::{AuditKeys, Fingerprint, PublicKeys, Signer};
use crate::row::{self, Archive, Link, LogId};
use crate::segment::{self, Segment};
use crate::verify::{Expected, Report, last_acceptance, verify};
use crate::walk::Walk;

/// In an archive that doesn't begin at row 1: a signed statement that the rows before are elsewhere.
pub(crate) const EARLIER: &str = "earlier.json";

/// Segments that lie in both folders.
#[derive(Debug, Serialize)]
pub struct Copied {
    pub first_row: u64,
    pub last_row: u64,
    pub bytes: u64,
    #[serde(skip)]
    files: Vec<PathBuf>,
}

impl Copied {
    fn new(dir: &Path, segments: &[Segment], last_row: u64) -> Option<Self> {
        Some(Self {
            first_row: segments.first()?.0,
            last_row,
            bytes: segments.iter().map(|segment| segment.size(dir)).sum(),
            files: segments.iter().map(|segment| segment.path(dir)).collect(),
        })
    }

    /// Call it once the log says that these rows may be elsewhere. The oldest go first, so that what
    /// a crash leaves has no gap.
    pub fn remove_originals(&self) -> Result<(), LogError> {
        for file in &self.files {
            fs::remove_file(file).map_err(LogError::io("remove", file))?;
            let folder = file.parent().unwrap_or(file);
            sync_folder(folder).map_err(LogError::io("sync", folder))?;
        }
        Ok(())
    }
}

/// Copies the segments that ended by `until` from the log in `dir`. `None` if there are none.
pub fn copy(
    dir: &Path,
    to: &Path,
    until: Time,
    keys: &AuditKeys,
) -> Result<Option<Copied>, LogError> {
    if to.canonicalize().is_ok_and(|to| dir.canonicalize().is_ok_and(|dir| dir == to)) {
        return refuse("that is the log's own folder; name another".into());
    }
    let segments = Segment::list(dir)?;
    let (old, _) = segments.split_at(ended_by(dir, &segments, until)?);
    let (Some(first), Some(last)) = (old.first(), old.last()) else { return Ok(None) };
    let accepted = last_acceptance(dir, &segments)?;
    if let Some(segment) = segments.get(accepted).filter(|_| accepted >= old.len()) {
        return refuse(format!(
            "the break accepted at row {} pins all segments before it, so they can move only with \
             its own; give a later --until once that segment is full",
            segment.0
        ));
    }

    // The archive's head must sign nothing false, whatever happens to the files meanwhile. So
    // it stays in memory until the log's own signatures are seen to cover the very row it names.
    let last = Walk::begin(dir, *last)?.or_else(|fault| unverified(&fault))?;
    // Each part verifies alone, so it is signed by the key of its last segment.
    let signer = keys.signer_of(&last.header.keys).unwrap_or(keys);
    let head = Checkpoint::sign(signer, last.header.log, last.run(|_, _| {})?.link);
    let whole = check(dir, keys.public().fingerprint(), &head, None)?;
    if let Some(fault) = &whole.fault {
        let left = left_over(dir, &segments, to, keys)?;
        return if left.is_some() { Ok(left) } else { unverified(fault) };
    }
    if whole.signed_rows <= head.rows {
        return refuse("the log's old rows are not signed yet; try again".into());
    }

    let start = Walk::begin(dir, *first)?.ok();
    let continued = continues(dir, old, start.as_ref(), to)?;
    let begins_with_break =
        start.as_ref().is_some_and(|walk| walk.header.accepted_break().is_some());
    if continued && (accepted > 0 || begins_with_break) {
        return refuse(
            "these segments hold an accepted break, so they verify only in a folder of their own; \
             name an empty folder"
                .into(),
        );
    }
    make_folder(to).map_err(LogError::io("create", to))?;
    if continued {
        sign_earlier_again(to, keys, signer)?;
    } else if let Some(start) = start.filter(|_| (2..=whole.archived_rows + 1).contains(&first.0)) {
        sign_earlier(to, &start, signer)?;
    }
    for segment in old {
        let path = segment.path(dir);
        let content = fs::read(&path).map_err(LogError::io("read", &path))?;
        segment::publish(to, &segment.name(), &content)?;
    }
    Head { checkpoint: head.clone(), stop: None }.write(to)?;
    if let Some(fault) = check(to, head.key, &head, None)?.fault {
        return refuse(format!("the copy in {} fails verification: {fault}", to.display()));
    }
    Ok(Copied::new(dir, old, head.rows))
}

/// Writes [`EARLIER`] for an archive that begins with the segment `first`.
fn sign_earlier(to: &Path, first: &Walk, signer: &Signer) -> Result<(), LogError> {
    let earlier = Archive::new(signer, first.header.log, first.before(), first.before().seq);
    segment::publish(to, EARLIER, (row::json(&earlier) + "\n").as_bytes()).map(drop)
}

/// An archive that grows past a rotation needs its [`EARLIER`] under the later key.
fn sign_earlier_again(to: &Path, keys: &AuditKeys, signer: &Signer) -> Result<(), LogError> {
    let Some(first) = Segment::list(to)?.first().copied() else { return Ok(()) };
    let Ok(first) = Walk::begin(to, first)? else { return Ok(()) };
    for retired in keys.retired().filter(|retired| *retired != signer.public()) {
        if archived_before(to, first.header.log, first.before(), &retired)? > 0 {
            return sign_earlier(to, &first, signer);
        }
    }
    Ok(())
}

/// How many segments were followed by a signed one by `until`.
fn ended_by(dir: &Path, segments: &[Segment], until: Time) -> Result<usize, LogError> {
    let signed = Head::read(dir)?.or_else(|reason| unverified(&reason))?.checkpoint.rows;
    let mut count = 0;
    for (index, next) in segments.iter().enumerate().skip(1) {
        match Walk::begin(dir, *next)? {
            Ok(walk) if walk.header.time > until || next.0 > signed => break,
            Ok(_) => count = index,
            Err(_) => {}
        }
    }
    Ok(count)
}

/// Whether `to` holds segments that `old` continues. Refuses a folder that holds anything else.
fn continues(
    dir: &Path,
    old: &[Segment],
    start: Option<&Walk>,
    to: &Path,
) -> Result<bool, LogError> {
    let there = Segment::list(to)?;
    let (earlier, shared) = there.split_at(there.partition_point(|it| Some(it) < old.first()));
    let fits = match Head::read(to)? {
        Ok(head) if shared.first().is_some_and(|first| first.0 <= head.checkpoint.rows) => true,
        Ok(head) => start.is_some_and(|start| start.before() == head.checkpoint.link()),
        Err(_) => earlier.is_empty(),
    };
    if fits && old.starts_with(shared) && identical(dir, to, shared)? {
        return Ok(!earlier.is_empty());
    }
    refuse(format!("{} holds rows that these don't continue; name an empty folder", to.display()))
}

/// What an interrupted removal has left of the segments that an accepted break pins. Those alone
/// don't verify, so the rest of the log and the archive must.
fn left_over(
    dir: &Path,
    segments: &[Segment],
    to: &Path,
    keys: &AuditKeys,
) -> Result<Option<Copied>, LogError> {
    let Ok(Head { checkpoint: end, .. }) = Head::read(to)? else { return Ok(None) };
    let (left, kept) = segments.split_at(segments.partition_point(|it| it.0 <= end.rows));
    let there = Segment::list(to)?;
    let rest = check(dir, keys.public().fingerprint(), &end, kept.first().map(|first| first.0))?;
    let archived = rest.ok && rest.archived_rows >= end.rows && there.ends_with(left);
    let safe = archived && identical(dir, to, left)? && check(to, end.key, &end, None)?.ok;
    Ok(Copied::new(dir, left, end.rows).filter(|_| safe))
}

/// The last row that [`EARLIER`] in `dir` lets be missing before the segment `first`, if `keys`
/// signed it, or zero.
pub(crate) fn archived_before(
    dir: &Path,
    log: LogId,
    before: Link,
    keys: &PublicKeys,
) -> Result<u64, LogError> {
    let path = dir.join(EARLIER);
    let bytes = match start_of(&path, CHECKPOINT_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        bytes => bytes.map_err(LogError::io("read", &path))?,
    };
    let earlier = serde_json::from_slice::<Archive>(&bytes).ok();
    let holds = |earlier: &Archive| earlier.holds(log, keys, before);
    Ok(earlier.filter(holds).map_or(0, |earlier| earlier.through))
}

/// Whether the log in `dir` goes on exactly where `archive` ends.
pub(crate) fn follows(dir: &Path, archive: &Path) -> Result<bool, LogError> {
    let Ok(Head { checkpoint: end, .. }) = Head::read(archive)? else { return Ok(false) };
    let Some(first) = Segment::list(dir)?.first().copied() else { return Ok(false) };
    Ok(Walk::begin(dir, first)?.is_ok_and(|walk| walk.before() == end.link()))
}

fn check(
    dir: &Path,
    key: Fingerprint,
    checkpoint: &Checkpoint,
    from: Option<u64>,
) -> Result<Report, LogError> {
    let (key, checkpoint) = (Some(key), Some(checkpoint.clone()));
    verify(dir, &Expected { key, checkpoint, from }, |_, _| {})
}

fn identical(dir: &Path, to: &Path, segments: &[Segment]) -> Result<bool, LogError> {
    Ok(segment::digest(dir, segments)? == segment::digest(to, segments)?)
}

/// Durably: the originals must not be gone before the folder's own name is on the disk.
fn make_folder(to: &Path) -> io::Result<()> {
    let to = std::path::absolute(to)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&to)?;
    // An interrupted run may have made any of these, so it is not enough to sync the new ones.
    let device = fs::metadata(&to)?.dev();
    for parent in to.ancestors().skip(1) {
        if fs::metadata(parent)?.dev() != device {
            break;
        }
        match sync_folder(parent) {
            // No run made a folder that it can't read.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
            synced => synced?,
        }
    }
    Ok(())
}

fn unverified<T>(fault: &impl std::fmt::Display) -> Result<T, LogError> {
    refuse(format!("it fails verification: {fault}; see `sp audit verify`"))
}

fn refuse<T>(why: String) -> Result<T, LogError> {
    Err(LogError::Unarchivable(why))
}

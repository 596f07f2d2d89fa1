//! Moves a log's oldest segments to another folder, so that each part verifies alone.
//!
//! The segments are copied and the copy is verified. Then the log's writer signs that they may be
//! gone, and only then are they removed. A crash at any step leaves every row somewhere.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sealpoint_core::time::Time;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Head};
use crate::error::LogError;
use crate::keys::AuditKeys;
use crate::segment::{self, Segment};
use crate::verify::{Expected, last_acceptance, verify};
use crate::walk::Walk;

/// Segments that lie in both folders.
#[derive(Serialize)]
pub struct Copied {
    pub first_row: u64,
    pub last_row: u64,
    pub bytes: u64,
    #[serde(skip)]
    files: Vec<PathBuf>,
}

/// Copies the segments that ended by `until` from the log in `dir`. `None` if there are none.
pub fn copy(
    dir: &Path,
    to: &Path,
    until: Time,
    keys: &AuditKeys,
) -> Result<Option<Copied>, LogError> {
    let refuse = |why: String| Err(LogError::Unarchivable(why));
    let key = Some(keys.public().fingerprint());
    // The archive's head is signed below, and must vouch for nothing false.
    let whole = verify(dir, &Expected { key, ..Expected::default() }, |_, _| {})?;
    if let Some(fault) = whole.fault {
        return refuse(format!("the log fails verification: {fault}"));
    }
    let segments = Segment::list(dir)?;
    let mut count = 0;
    for (index, next) in segments.iter().enumerate().skip(1) {
        match Walk::begin(dir, *next)? {
            Ok(walk) if walk.header.time > until || next.0 > whole.signed_rows => break,
            _ => count = index,
        }
    }
    // An accepted break pins all segments before it, so they stay together.
    let old = segments
        .get(..count)
        .filter(|_| last_acceptance(dir, &segments).is_ok_and(|at| at < count));
    let Some(old @ [first, ..]) = old else { return Ok(None) };

    DirBuilder::new().recursive(true).mode(0o700).create(to).map_err(LogError::io("create", to))?;
    if to.canonicalize().ok() == dir.canonicalize().ok() {
        return refuse("that is the log's own folder; name another".into());
    }
    let Ok(last) = Walk::begin(dir, *old.last().unwrap_or(first))? else { return Ok(None) };
    let (log, link, mut bytes) = (last.header.log, last.run(|_, _| {})?.link, 0);
    let earlier = Head::read(to)?.ok().map(|head| head.checkpoint);
    if earlier
        .is_some_and(|head| Some(head.key) != key || !(first.0 - 1..=link.seq).contains(&head.rows))
    {
        return refuse(format!(
            "{} holds rows that these don't continue; name an empty folder",
            to.display()
        ));
    }
    for segment in old {
        let (source, copy) = (segment.path(dir), segment.path(to));
        let content = fs::read(&source).map_err(LogError::io("read", &source))?;
        if fs::read(&copy).is_ok_and(|there| there != content) {
            return refuse(format!("{} exists and differs; name an empty folder", copy.display()));
        }
        segment::publish(to, &segment.name(), &content)?;
        bytes += content.len() as u64;
    }
    Head { checkpoint: Checkpoint::sign(keys, log, link), stop: None }.write(to)?;
    let expected = Expected { key, from: Some(first.0), ..Expected::default() };
    if let Some(fault) = verify(to, &expected, |_, _| {})?.fault {
        return refuse(format!("the copy in {} fails verification: {fault}", to.display()));
    }
    let files = old.iter().map(|segment| segment.path(dir)).collect();
    Ok(Some(Copied { first_row: first.0, last_row: link.seq, bytes, files }))
}

impl Copied {
    /// Call it once the log says that these rows may be elsewhere.
    pub fn remove_originals(&self) -> Result<(), LogError> {
        self.files
            .iter()
            .try_for_each(|file| fs::remove_file(file).map_err(LogError::io("remove", file)))
    }
}

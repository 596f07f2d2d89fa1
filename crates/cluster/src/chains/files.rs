//! Reads and writes parts of a chain's files.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use sealpoint_audit::copying::segment_path;
use sealpoint_core::limits::MIB;
use sealpoint_core::op::OpError;
use sealpoint_os::file::Draft;
use sealpoint_store::{Home, LOW_DISK_BYTES, free_bytes};

/// What one statement carries of a chain.
pub const PIECE_BYTES: u64 = MIB as u64;
/// Two copies that agree in so many bytes before a place have the same history: each row begins with a
/// hash of all before it, and a longer one ends in a tag or a signature.
pub const TIP_BYTES: u64 = 1024;

/// For `map_err`.
pub fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> OpError {
    move |why| {
        let path = path.display();
        OpError::refused(format!(
            "can't {verb} {path}: {why}; check its permissions and the free space"
        ))
    }
}

/// Asks for no metadata, which would make the writer's next sync slower.
pub fn read(dir: &Path, segment: u64, start: u64, stop: u64) -> Result<Vec<u8>, OpError> {
    let (path, mut bytes) =
        (segment_path(dir, segment), vec![0; stop.saturating_sub(start) as usize]);
    if !bytes.is_empty() {
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, start));
        read.map_err(failed("read", &path))?;
    }
    Ok(bytes)
}

/// `None` if there is no such segment.
pub fn length(dir: &Path, segment: u64) -> Result<Option<u64>, OpError> {
    let path = segment_path(dir, segment);
    match path.metadata() {
        Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found.map_err(failed("read", &path))?.len())),
    }
}

/// Copies must leave room for the home's own log.
pub fn check_room(home: &Home) -> Result<(), OpError> {
    match free_bytes(home) {
        Ok(free) if free < LOW_DISK_BYTES => Err(OpError::refused(
            "the home's disk is too full for copies of the cluster's rows; see `sp doctor`",
        )),
        _ => Ok(()),
    }
}

/// Makes `dir`, and at most one folder above it: a home that is gone stays gone.
pub fn make_folder(dir: &Path) -> io::Result<()> {
    let make = |dir: &Path| unless_there(DirBuilder::new().mode(0o700).create(dir));
    make(dir).or_else(|_| make(dir.parent().unwrap_or(dir)).and_then(|()| make(dir)))
}

/// A synced file in `folder` that has no name yet.
pub fn draft(folder: &Path, bytes: &[u8]) -> io::Result<Draft> {
    let draft = Draft::new_in(folder)?;
    draft.file().write_all(bytes)?;
    draft.file().sync_data().map(|()| draft)
}

/// Another process may have made the same thing first.
pub fn unless_there(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|why| if why.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(why) })
}

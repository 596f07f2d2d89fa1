//! What a backup holds once it is decrypted: a home's files, one after another.
//!
//! A file is its name, its time and its bytes. The bytes come in counted pieces, since a file of a
//! running home may end sooner than it said.

use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::limits::KIB;
use sealpoint_vault::backup::BackupError;

const PIECE_BYTES: usize = 32 * KIB;

/// The only paths that a backup can hold, so none of them leads out of a home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn parse(path: &str) -> Option<Self> {
        let plain = |stem: &str| {
            !stem.is_empty() && stem.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
        };
        let segment = |stem: &str| stem.len() == 16 && stem.bytes().all(|c| c.is_ascii_digit());
        let of_log =
            |file: &str| file == "head.json" || file.strip_suffix(".log").is_some_and(segment);
        let known = match path.split_once('/') {
            None => path == "vault",
            Some(("audit", file)) => of_log(file),
            Some(("chains", rest)) => rest.split_once('/').is_some_and(|(id, file)| {
                ReplicaId::try_from(id.to_owned()).is_ok() && of_log(file)
            }),
            Some(("recordings", file)) => file.strip_suffix(".rec").is_some_and(plain),
            Some(_) => false,
        };
        (known && path.len() <= u8::MAX.into()).then(|| Self(path.to_owned()))
    }

    /// Relative to the home.
    pub fn path(&self) -> &str {
        &self.0
    }
}

pub fn add(
    to: &mut impl Write,
    name: &Name,
    modified: SystemTime,
    mut contents: impl Read,
) -> io::Result<()> {
    let seconds = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    to.write_all(&[name.0.len() as u8])?;
    to.write_all(name.0.as_bytes())?;
    to.write_all(&seconds.to_be_bytes())?;
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    loop {
        piece.clear();
        contents.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
        to.write_all(&(piece.len() as u16).to_be_bytes())?;
        if piece.is_empty() {
            return Ok(());
        }
        to.write_all(&piece)?;
    }
}

/// The start of the next file, or `None` at the archive's end.
pub fn next_file(from: &mut impl Read) -> Result<Option<(Name, SystemTime)>, BackupError> {
    let mut length = [0];
    if from.read(&mut length)? == 0 {
        return Ok(None);
    }
    let (mut path, mut seconds) = (vec![0; u8::from_be_bytes(length).into()], [0; 8]);
    fill(from, &mut path)?;
    fill(from, &mut seconds)?;
    let name = str::from_utf8(&path).ok().and_then(Name::parse);
    let name = name.ok_or(BackupError::Damaged("it holds a path that is no file of a home"))?;
    let modified = UNIX_EPOCH.checked_add(Duration::from_secs(u64::from_be_bytes(seconds)));
    Ok(Some((name, modified.unwrap_or(UNIX_EPOCH))))
}

/// More of the file that was started last, or `None` at its end.
pub fn next_piece(from: &mut impl Read) -> Result<Option<Vec<u8>>, BackupError> {
    let mut length = [0; 2];
    fill(from, &mut length)?;
    let mut piece = vec![0; u16::from_be_bytes(length).into()];
    fill(from, &mut piece)?;
    Ok(Some(piece).filter(|piece| !piece.is_empty()))
}

fn fill(from: &mut impl Read, bytes: &mut [u8]) -> Result<(), BackupError> {
    from.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => BackupError::Damaged("it ends inside a file"),
        _ => error.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_but_those_of_a_homes_own_files_is_read() {
        let read = |path: &str| {
            let mut archive = Vec::new();
            add(&mut archive, &Name(path.into()), UNIX_EPOCH, &b"x"[..]).unwrap();
            next_file(&mut &archive[..]).is_ok()
        };
        for path in [
            "vault",
            "audit/head.json",
            "audit/0000000000000001.log",
            "recordings/c-1.rec",
            "chains/b.0123abcd/head.json",
        ] {
            assert!(read(path), "{path}");
        }
        for path in [
            "",
            "/vault",
            "../vault",
            "./vault",
            "vault/",
            "owner.sock",
            "audit/../vault",
            "audit//head.json",
            "audit/../../0000000001.log",
            "recordings/../../a.rec",
            "recordings/a/b.rec",
            "recordings/.rec",
            "chains/../head.json",
            "chains/b/head.json",
            "chains/b.0123abcd/../../vault",
            "replica.json",
            "recordings/a\0.rec",
        ] {
            assert!(!read(path), "{path}");
        }
    }
}

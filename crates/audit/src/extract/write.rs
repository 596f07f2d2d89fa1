//! Writes an extract. The log is copied first, so that all later steps see the same rows.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;
use sealpoint_os::file::sync_folder;
use sha2::{Digest, Sha256};

use super::check::{self, Contents};
use super::line::{self, Plaintext};
use super::{FORMAT, KEYS, LOG, Period, ROWS, STATEMENT, Statement};
use crate::checkpoint::Head;
use crate::error::LogError;
use crate::journal::Chain;
use crate::keys::{AuditKeys, PublicKeys, SegmentKey, Signature};
use crate::reader::{Decoder, Opened};
use crate::row::{self, Hash, Link};
use crate::segment::{self, Line, Lines, Segment};
use crate::verify::{Expected, verify};
use crate::walk::Walk;

/// Refuses a folder that holds anything, since a failed run clears it.
pub fn check_destination(to: &Path) -> Result<(), LogError> {
    match fs::read_dir(to).map(|mut files| files.next()) {
        Ok(Some(_)) => refuse(format!("{} is not empty; name a new folder", to.display())),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(LogError::io("read", to)(error))
        }
        _ => Ok(()),
    }
}

/// Extracts the signed entries of `period` from the log in `dir` and from its `archives`.
pub fn write(
    dir: &Path,
    archives: &[PathBuf],
    to: &Path,
    period: Period,
    keys: &AuditKeys,
) -> Result<Contents, LogError> {
    write_chain(&Chain::plain(dir), archives, to, period, keys)
}

/// Creates `to`, and the folder `within` it. Of two runs into one folder, only one gets past this.
pub(super) fn claim(to: &Path, within: &Path) -> Result<(), LogError> {
    let mut folders = DirBuilder::new();
    folders.mode(0o700).recursive(true).create(to).map_err(LogError::io("create", to))?;
    folders.recursive(false).create(within).map_err(LogError::io("create", within))
}

pub(super) fn write_chain(
    chain: &Chain,
    archives: &[PathBuf],
    to: &Path,
    period: Period,
    keys: &AuditKeys,
) -> Result<Contents, LogError> {
    check_destination(to)?;
    let log = to.join(LOG);
    claim(to, &log)?;
    let written = copy_log(&chain.dir, archives, &log).and_then(|()| fill(chain, to, period, keys));
    if written.is_err() {
        for name in [STATEMENT, ROWS, KEYS] {
            let _ = fs::remove_file(to.join(name));
        }
        let _ = fs::remove_dir_all(&log);
    }
    written
}

fn copy_log(dir: &Path, archives: &[PathBuf], to: &Path) -> Result<(), LogError> {
    // The head comes first: a live log then only ever holds more than the head asks for.
    let head = Head::read(dir)?.or_else(|why| refuse(format!("{why}; see `sp audit verify`")))?;
    let mut sources = BTreeMap::new();
    for folder in archives.iter().map(PathBuf::as_path).chain([dir]) {
        let segments = Segment::list(folder)?;
        if segments.is_empty() {
            return refuse(format!("{} holds no segment of an audit log", folder.display()));
        }
        sources.extend(segments.into_iter().map(|segment| (segment, folder)));
    }
    let last = sources.keys().next_back().copied();
    for (segment, folder) in sources {
        let (from, to) = (segment.path(folder), segment.path(to));
        // The last may be growing. An accepted break pins the others to the byte.
        let length = if Some(segment) == last { whole_lines(folder, segment)? } else { u64::MAX };
        let mut original = File::open(&from).map_err(LogError::io("read", &from))?.take(length);
        let mut copy = Output::create(to)?;
        io::copy(&mut original, &mut copy.file).map_err(LogError::io("write", &copy.path))?;
        copy.finish()?;
    }
    head.write(to)
}

fn whole_lines(dir: &Path, segment: Segment) -> Result<u64, LogError> {
    let mut lines = Lines::open(dir, segment)?;
    while let Line::Whole(_) = lines.next()? {}
    Ok(lines.offset)
}

fn fill(chain: &Chain, to: &Path, period: Period, keys: &AuditKeys) -> Result<Contents, LogError> {
    let (dir, reading) = (to.join(LOG), &chain.key(&keys.journal_key())?);
    let report = verify(&dir, &Expected::default(), |_, _| {})?;
    if let Some(fault) = &report.fault {
        return refuse(format!(
            "the log fails verification: {fault}; see `sp audit verify`, and with --archive name \
             every later archive too"
        ));
    }
    // A replica that has not had the key since it changed is still under the old one.
    let is_in_use = |public: &PublicKeys| match chain.is_own {
        true => *public == keys.public(),
        false => SegmentKey::served(reading, public.fingerprint(), report.rows),
    };
    let public = Walk::around(&dir, u64::MAX)?.map(|walk| walk.header.keys).filter(is_in_use);
    let signer = public.and_then(|public| keys.signer_of(&public));
    let (Some(signer), Some(log), Some(time)) = (signer, report.log, report.signed_at) else {
        return Err(LogError::ForeignKey);
    };
    let key = signer.public().fingerprint();
    check_not_archived(&dir, period, report.first_row)?;

    let (mut first_row, mut last) = (0, Link::ORIGIN);
    each_entry(&dir, reading, 1, report.signed_rows, |link, opened| {
        let plain = opened.as_ref().and_then(|opened| Plaintext::read(&opened.json));
        if plain.is_some_and(|plain| period.contains(plain.time)) {
            first_row = if first_row == 0 { link.seq } else { first_row };
            last = link;
        }
        Ok(())
    })?;
    let mut statement = Statement {
        format: FORMAT,
        log,
        key,
        period,
        first_row,
        last_row: last.seq,
        head: last.hash,
        rows_sha256: disclose(to, reading, first_row, last.seq)?,
        time,
        signature: Signature([0; 64]),
    };
    let contents = check::rows(to, &statement)?.or_else(|fault| {
        refuse(format!("{fault}; extract the periods before and after that row separately"))
    })?;
    // The statement comes last, so that what a crash leaves never verifies.
    statement.signature = signer.sign(&statement.text());
    segment::publish(to, STATEMENT, (row::json(&statement) + "\n").as_bytes())?;
    let _ = sync_folder(&to.join(".."));
    Ok(Contents { log_first_row: report.first_row, ..contents })
}

/// The statement must not cover a time whose rows are elsewhere.
fn check_not_archived(dir: &Path, period: Period, first_row: u64) -> Result<(), LogError> {
    let begun: Option<Time> = Walk::around(dir, first_row)?.map(|walk| walk.header.time);
    let Some(begun) = begun.filter(|_| first_row > 1) else { return Ok(()) };
    if period.since.or(period.until).is_some_and(|earliest| earliest < begun) {
        return refuse(format!(
            "the rows before {first_row} are archived, and the period reaches into them; add \
             --archive DIR for each archive since then, or give --since {begun}"
        ));
    }
    Ok(())
}

/// Writes the entries of these rows and their keys. Returns the digest of the entries' file.
fn disclose(to: &Path, key: &JournalKey, first_row: u64, last_row: u64) -> Result<Hash, LogError> {
    let (mut rows, mut row_keys) = (Output::create(to.join(ROWS))?, Output::create(to.join(KEYS))?);
    let mut digest = Sha256::new();
    each_entry(&to.join(LOG), key, first_row, last_row, |Link { seq, .. }, opened| {
        let readable = opened.and_then(|Opened { key, json, keyless }| {
            Some((Plaintext::read(&json)?.line(seq, keyless), hex::encode(&key.0[..])))
        });
        let (line, key) = readable.unwrap_or_else(|| (line::unreadable(seq), "-".into()));
        digest.update(&line);
        rows.add(&line)?;
        row_keys.add(&format!("{seq} {key}\n"))
    })?;
    rows.finish()?;
    row_keys.finish()?;
    Ok(Hash::of(digest))
}

fn each_entry(
    dir: &Path,
    key: &JournalKey,
    first_row: u64,
    last_row: u64,
    mut take: impl FnMut(Link, Option<Opened>) -> Result<(), LogError>,
) -> Result<(), LogError> {
    let mut decoder = Decoder::new(key.clone());
    for segment in check::segments_of(dir, first_row, last_row)? {
        let mut lines = decoder.open_segment(dir, segment)?;
        while let Line::Whole(line) = lines.next()? {
            if let Some((link, opened)) = decoder.disclose(line)?
                && (first_row..=last_row).contains(&link.seq)
            {
                take(link, opened)?;
            }
        }
    }
    Ok(())
}

/// A new file that only its owner can read.
pub(super) struct Output {
    file: BufWriter<File>,
    path: PathBuf,
}

impl Output {
    pub fn create(path: PathBuf) -> Result<Self, LogError> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        Ok(Self { file: BufWriter::new(file.map_err(LogError::io("create", &path))?), path })
    }

    pub fn add(&mut self, text: &str) -> Result<(), LogError> {
        self.file.write_all(text.as_bytes()).map_err(LogError::io("write", &self.path))
    }

    pub fn finish(mut self) -> Result<(), LogError> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        synced.map_err(LogError::io("write", &self.path))
    }
}

pub(super) fn refuse<T>(why: String) -> Result<T, LogError> {
    Err(LogError::Unextractable(why))
}

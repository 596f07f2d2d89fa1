//! Verifies an extract without a secret key, one row at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::limits::CHECKPOINT_BYTES;
use sealpoint_core::time::Time;
use sealpoint_os::file::start_of_regular;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::cluster::{self, OfChain};
use super::line::{self, Plaintext};
use super::{FORMAT, KEYS, LOG, Period, ROWS, STATEMENT, Statement};
use crate::cipher::RowKey;
use crate::error::LogError;
use crate::row::{Hash, Kind, Link, LogId, Row};
use crate::segment::{Line, Lines, Segment};
use crate::verify::{Expected, Report};
use crate::walk::{Fault, Walk};

/// A row number, a space, a key and the line's end.
const KEY_LINE_BYTES: usize = 16 + 1 + 64 + 1;

/// The report on the extract's log. Its `ok` and `fault` cover the whole extract.
#[derive(Debug, Serialize)]
pub struct ExtractReport {
    #[serde(flatten)]
    pub log: Report,
    pub extract: Option<Contents>,
    /// For a cluster's extract, which has no log of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chains: Vec<OfChain<ExtractReport>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Contents {
    #[serde(flatten)]
    pub period: Period,
    /// When the log was last signed. The extract says nothing of later rows.
    pub made: Time,
    /// Both are zero if the period has no entry.
    pub first_row: u64,
    pub last_row: u64,
    pub entries: u64,
    /// Those that the owner marks as written without the key.
    pub keyless: u64,
    /// Those that lie between two of the period's, though their own time is outside it.
    pub outside_period: u64,
    /// Those for which the owner gives no key.
    pub unreadable: u64,
    /// More than 1 if earlier rows are archived, and so were not searched.
    pub log_first_row: u64,
}

/// Why a check ends early.
enum Stop {
    Fault(Fault),
    Error(LogError),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<LogError> for Stop {
    fn from(error: LogError) -> Self {
        Self::Error(error)
    }
}

fn split<T>(checked: Result<T, Stop>) -> Result<Result<T, Fault>, LogError> {
    match checked {
        Ok(found) => Ok(Ok(found)),
        Err(Stop::Fault(fault)) => Ok(Err(fault)),
        Err(Stop::Error(error)) => Err(error),
    }
}

/// As [`crate::verify`], for the extract in `dir`.
pub fn verify(
    dir: &Path,
    expected: &Expected,
    mut progress: impl FnMut(u64, u64),
) -> Result<ExtractReport, LogError> {
    let verify = if cluster::is_meant(dir) { cluster::verify } else { verify_chain };
    verify(dir, expected, &mut progress)
}

pub(super) fn verify_chain(
    dir: &Path,
    expected: &Expected,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<ExtractReport, LogError> {
    let failed = |log, fault| ExtractReport {
        log: Report { ok: false, fault: Some(fault), ..log },
        extract: None,
        chains: Vec::new(),
    };
    let statement = match split(read_statement(dir))? {
        Ok(statement) => statement,
        Err(fault) => return Ok(failed(Report::default(), fault)),
    };
    let whole = Expected { from: None, ..expected.clone() };
    let log = crate::verify::verify(&dir.join(LOG), &whole, progress)?;
    if !log.ok {
        return Ok(ExtractReport { log, extract: None, chains: Vec::new() });
    }
    let checked = check_signature(dir, &statement, &log).and_then(|()| check_rows(dir, &statement));
    let contents = match split(checked)? {
        Ok(contents) => Contents { log_first_row: log.first_row, ..contents },
        Err(fault) => return Ok(failed(log, fault)),
    };
    // The owner could hide any row this way, so it never passes.
    let fault = (contents.unreadable > 0).then(|| {
        Fault::general(format!(
            "{} of the entries come without a key and are marked `unreadable`; all others hold",
            contents.unreadable
        ))
    });
    Ok(ExtractReport {
        log: Report { ok: fault.is_none(), fault, ..log },
        extract: Some(contents),
        chains: Vec::new(),
    })
}

fn read_statement(dir: &Path) -> Result<Statement, Stop> {
    #[derive(Deserialize)]
    struct Lasting {
        format: u32,
    }

    let damaged = || Fault::general(format!("{STATEMENT} is missing or damaged"));
    let bytes = start_of_regular(&dir.join(STATEMENT), CHECKPOINT_BYTES).ok_or_else(damaged)?;
    let Lasting { format } = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
    if format > FORMAT {
        return Err(LogError::NewerExtract(format).into());
    }
    if !dir.join(LOG).is_dir() {
        return Err(Fault::general(format!("the folder {LOG} is missing")).into());
    }
    Ok(serde_json::from_slice(&bytes).map_err(|_| damaged())?)
}

fn check_signature(dir: &Path, statement: &Statement, log: &Report) -> Result<(), Stop> {
    let keys = Walk::around(&dir.join(LOG), u64::MAX)?.map(|walk| walk.header.keys);
    let what = if (log.log, log.key) != (Some(statement.log), Some(statement.key)) {
        "names another log or key"
    } else if !keys.is_some_and(|keys| keys.signed(&statement.text(), &statement.signature)) {
        "was changed: its signature is false"
    } else if statement.last_row > log.signed_rows {
        "names rows that the log has not signed"
    } else {
        return Ok(());
    };
    Err(Fault::general(format!("{STATEMENT} {what}")).into())
}

/// The segments that hold these rows.
pub(super) fn segments_of(dir: &Path, first: u64, last: u64) -> Result<Vec<Segment>, LogError> {
    let all = Segment::list(dir)?;
    let start = all.iter().rposition(|segment| segment.0 <= first).unwrap_or(0);
    Ok(all.into_iter().skip(start).take_while(|segment| segment.0 <= last).collect())
}

/// Checks the disclosed entries against the rows that `statement` names.
pub(super) fn rows(dir: &Path, statement: &Statement) -> Result<Result<Contents, Fault>, LogError> {
    split(check_rows(dir, statement))
}

/// Follows the chain itself, since a log also verifies with damage before an accepted break.
fn check_rows(dir: &Path, statement: &Statement) -> Result<Contents, Stop> {
    let Statement { first_row, last_row, .. } = *statement;
    let (log_dir, mut disclosed) = (dir.join(LOG), Disclosed::open(dir, statement)?);
    let broken = |row: u64| Fault {
        row: Some(row),
        ..Fault::general(format!("the log's chain is broken at row {row}, inside the period"))
    };
    let mut at: Option<Link> = None;
    for segment in segments_of(&log_dir, first_row, last_row)? {
        let walk = Walk::begin(&log_dir, segment)??;
        let mut link = at.unwrap_or(walk.before());
        // After a log was rolled back, its chain runs on through the break with no sign of the loss.
        if segment.0 > first_row && (at.is_none() || walk.header.accepted_break().is_some()) {
            return Err(broken(segment.0).into());
        }
        let mut lines = Lines::open(&log_dir, segment)?;
        while link.seq < last_row
            && let Line::Whole(line) = lines.next()?
        {
            let next = |row: &Row| row.link.seq == link.seq + 1 && row.follows(&link.hash);
            let row = Row::parse(line).filter(next).ok_or_else(|| broken(link.seq + 1))?;
            link = row.link;
            if row.kind == Some(Kind::Entry) && link.seq >= first_row {
                disclosed.check(walk.header.log, &row)?;
            }
        }
        at = Some(link);
    }
    let end = at.unwrap_or(Link::ORIGIN);
    if end != (Link { seq: last_row, hash: statement.head }) {
        return Err(broken((end.seq + 1).min(last_row)).into());
    }
    disclosed.finish(statement)
}

/// The entries and their keys, read side by side with the log's rows.
struct Disclosed {
    rows: Input,
    keys: Input,
    digest: Sha256,
    contents: Contents,
}

impl Disclosed {
    fn open(dir: &Path, statement: &Statement) -> Result<Self, Stop> {
        let contents = Contents {
            period: statement.period,
            made: statement.time,
            first_row: statement.first_row,
            last_row: statement.last_row,
            entries: 0,
            keyless: 0,
            outside_period: 0,
            unreadable: 0,
            log_first_row: 1,
        };
        let (rows, keys) = (Input::open(dir, ROWS)?, Input::open(dir, KEYS)?);
        Ok(Self { rows, keys, digest: Sha256::new(), contents })
    }

    fn check(&mut self, log: LogId, row: &Row) -> Result<(), Stop> {
        let (seq, contents) = (row.link.seq, &mut self.contents);
        let key_line = self.keys.line(KEY_LINE_BYTES)?;
        let key = key_line.strip_prefix(format!("{seq} ").as_bytes());
        let key = key.and_then(|key| key.strip_suffix(b"\n"));
        let key = key.ok_or_else(|| self.keys.fault(seq, "has no key here"))?;
        let found;
        let fits = if key == b"-" {
            contents.unreadable += 1;
            let expected = line::unreadable(seq);
            found = self.rows.line(expected.len())?;
            found == expected.as_bytes()
        } else {
            let unopened = || self.keys.fault(seq, "is not opened by its key");
            let json = decrypt(key, log, row).ok_or_else(unopened)?;
            let plain = Plaintext::read(&json).ok_or_else(unopened)?;
            contents.outside_period += u64::from(!contents.period.contains(plain.time));
            let with_key = plain.line(seq, false);
            found = self.rows.line(with_key.len())?;
            let keyless = found != with_key.as_bytes();
            contents.keyless += u64::from(keyless);
            !keyless || found == plain.line(seq, true).as_bytes()
        };
        if !fits {
            return Err(self.rows.fault(seq, "is changed, missing or out of order").into());
        }
        contents.entries += 1;
        self.digest.update(&found);
        Ok(())
    }

    fn finish(mut self, statement: &Statement) -> Result<Contents, Stop> {
        for input in [&mut self.rows, &mut self.keys] {
            if !input.line(1)?.is_empty() {
                let (file, line) = (Some(input.name.to_owned()), Some(input.lines));
                let added = Fault::general("something was added after the last row");
                return Err(Fault { file, line, ..added }.into());
            }
        }
        if Hash::of(self.digest) != statement.rows_sha256 {
            return Err(Fault::general(format!("{ROWS} is not the file that was signed")).into());
        }
        Ok(self.contents)
    }
}

fn decrypt(key: &[u8], log: LogId, row: &Row) -> Option<Vec<u8>> {
    let key = RowKey(Zeroizing::new(hex::FromHex::from_hex(key).ok()?));
    key.open(log, row.link.seq, &STANDARD.decode(row.payload).ok()?)
}

struct Input {
    name: &'static str,
    path: PathBuf,
    file: BufReader<File>,
    lines: u64,
}

impl Input {
    fn open(dir: &Path, name: &'static str) -> Result<Self, Stop> {
        let path = dir.join(name);
        if !path.is_file() {
            return Err(Fault::general(format!("{name} is missing")).into());
        }
        let file = BufReader::new(File::open(&path).map_err(LogError::io("read", &path))?);
        Ok(Self { name, path, file, lines: 0 })
    }

    /// The next line with its end, or its first `most` bytes.
    fn line(&mut self, most: usize) -> Result<Vec<u8>, LogError> {
        let mut line = Vec::new();
        let read = self.file.by_ref().take(most as u64).read_until(b'\n', &mut line);
        read.map_err(LogError::io("read", &self.path))?;
        self.lines += 1;
        Ok(line)
    }

    /// `what` completes "row N …".
    fn fault(&self, row: u64, what: &str) -> Fault {
        let (file, line) = (Some(self.name.to_owned()), Some(self.lines));
        Fault { row: Some(row), file, line, ..Fault::general(format!("row {row} {what}")) }
    }
}

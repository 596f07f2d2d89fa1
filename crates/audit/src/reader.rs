//! Decrypts a log's entries in order, and can go on as the log grows.
//!
//! It reads past damage, since the owner of a damaged log wants what is left. Whether the rows can
//! be trusted is for [`crate::verify`] to say.

use std::ops::Range;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::record::Entry;
use sealpoint_core::secret::JournalKey;

use crate::attended;
use crate::cipher::{Ratchet, RowKey};
use crate::error::LogError;
use crate::keys::{AuditKeys, SegmentKey};
use crate::retirement;
use crate::row::{FORMAT, Hash, Header, Kind, Link, LogId, Row};
use crate::segment::{Line, Lines, Segment};
use crate::walk::Walk;

#[derive(Clone, Debug)]
pub enum Item {
    Entry {
        seq: u64,
        hash: Hash,
        entry: Box<Entry>,
        /// It was written without the signing key, as anyone can who can write the files.
        keyless: bool,
    },
    /// Another writer took over, so what the one before had left unfinished stays so.
    NewWriter,
    /// A row that is damaged, encrypted to another key, or from a later version.
    Unreadable,
}

/// An [`Item`] whose entry has not been parsed yet.
pub(crate) enum Decrypted {
    Entry { link: Link, json: Vec<u8>, keyless: bool },
    NewWriter,
    Unreadable,
}

impl Decrypted {
    pub fn parse(self) -> Item {
        match self {
            Self::Entry { link: Link { seq, hash }, json, keyless } => {
                serde_json::from_slice(&json).map_or(Item::Unreadable, |entry| Item::Entry {
                    seq,
                    hash,
                    entry,
                    keyless,
                })
            }
            Self::NewWriter => Item::NewWriter,
            Self::Unreadable => Item::Unreadable,
        }
    }
}

pub struct Reader {
    dir: PathBuf,
    current: Option<(Segment, Lines)>,
    /// The segments after the current one, newest first.
    ahead: Vec<Segment>,
    decoder: Decoder,
}

impl Reader {
    pub fn new(dir: &Path, keys: AuditKeys) -> Self {
        let decoder = Decoder::new(keys.journal_key());
        Self { dir: dir.to_owned(), current: None, ahead: Vec::new(), decoder }
    }

    /// Reads what follows `row`, or from the start if `dir` begins later.
    pub(crate) fn after(dir: &Path, key: JournalKey, row: u64) -> Result<Self, LogError> {
        let (mut decoder, mut current) = (Decoder::new(key), None);
        if let Some(segment) = Segment::list(dir)?.into_iter().rfind(|first| first.0 <= row) {
            let mut lines = decoder.open_segment(dir, segment)?;
            while decoder.position < row
                && let Line::Whole(line) = lines.next()?
            {
                decoder.decode(line)?;
            }
            current = Some((segment, lines));
        }
        Ok(Self { dir: dir.to_owned(), current, ahead: Vec::new(), decoder })
    }

    /// The last row that was read, or zero.
    pub(crate) fn row(&self) -> u64 {
        self.decoder.position
    }

    /// Whether the current segment is under a key that this reader lacks.
    pub(crate) fn lacks_key(&self) -> bool {
        self.decoder.log.is_none()
    }

    /// The next item, or `None` where the log ends for now.
    pub fn read(&mut self) -> Result<Option<Item>, LogError> {
        loop {
            let line = match &mut self.current {
                Some((_, lines)) => lines.next()?,
                None => Line::End,
            };
            let too_long = match line {
                Line::Whole(line) => match self.decoder.decode(line)? {
                    Some(item) => return Ok(Some(item.parse())),
                    None => continue,
                },
                Line::TooLong => true,
                Line::End => false,
            };
            if let Some(segment) = self.ahead.pop() {
                self.current = Some((segment, self.decoder.open_segment(&self.dir, segment)?));
                if too_long {
                    return Ok(Some(Item::Unreadable));
                }
                continue;
            }
            // The current segment is read once more after this: it may have grown before it ended.
            let current = self.current.as_ref().map(|(segment, _)| *segment);
            let all = Segment::list(&self.dir)?;
            self.ahead = all.into_iter().rev().filter(|segment| Some(*segment) > current).collect();
            if self.ahead.is_empty() {
                return Ok(None);
            }
        }
    }
}

/// Gives `take` the items of one segment. The `earlier` ones matter only if its header is damaged.
pub(crate) fn read_segment(
    dir: &Path,
    earlier: &[Segment],
    segment: Segment,
    key: &JournalKey,
    mut take: impl FnMut(Item),
) -> Result<(), LogError> {
    let mut reader = SegmentReader::open(dir, earlier, segment, key)?;
    while !reader.has_ended() {
        reader.next_line()?.map(Decrypted::parse).into_iter().for_each(&mut take);
    }
    Ok(())
}

pub(crate) struct SegmentReader {
    segment: Segment,
    decoder: Decoder,
    /// `None` after the last, so that a segment which was read ahead keeps no file open.
    lines: Option<Lines>,
    checks_hashes: bool,
    /// Of the last line, while each so far has matched its hash.
    pub hash: Option<Hash>,
}

impl SegmentReader {
    /// As for [`read_segment`].
    pub fn open(
        dir: &Path,
        earlier: &[Segment],
        segment: Segment,
        key: &JournalKey,
    ) -> Result<Self, LogError> {
        let mut decoder = Decoder::new(key.clone());
        let lines = Some(decoder.open_segment(dir, segment)?);
        for named in [&segment].into_iter().chain(earlier.iter().rev()) {
            if let Ok(walk) = Walk::begin(dir, *named)? {
                decoder.follow(&walk.header);
                break;
            }
        }
        Ok(Self { segment, decoder, lines, checks_hashes: false, hash: None })
    }

    /// Has [`Self::hash`] stand for the very lines that are decrypted.
    pub fn checking_hashes(self) -> Self {
        Self { checks_hashes: true, ..self }
    }

    pub fn has_ended(&self) -> bool {
        self.lines.is_none()
    }

    /// Where the next line starts, if there is one.
    pub fn offset(&self) -> Option<u64> {
        self.lines.as_ref().map(|lines| lines.offset)
    }

    pub fn next_line(&mut self) -> Result<Option<Decrypted>, LogError> {
        let Some(lines) = &mut self.lines else { return Ok(None) };
        let is_first = lines.offset == 0;
        let line = match lines.next()? {
            Line::Whole(line) => line,
            end => {
                let last = matches!(end, Line::TooLong).then_some(Decrypted::Unreadable);
                self.lines = None;
                return Ok(last);
            }
        };
        if self.checks_hashes {
            self.hash = Row::parse(line).and_then(|row| {
                let is_header = is_first && row.link.seq == self.segment.0;
                let header = is_header.then(|| row.json::<Header>()).flatten();
                let previous = header.map(|header| header.previous).or(self.hash)?;
                row.follows(&previous).then_some(row.link.hash)
            });
        }
        self.decoder.decode(line)
    }
}

/// An entry as it was written, and the key that opens it.
pub(crate) struct Opened {
    pub key: RowKey,
    pub json: Vec<u8>,
    pub keyless: bool,
}

pub(crate) struct Decoder {
    key: JournalKey,
    /// What the last header named, if it is this vault's.
    log: Option<(LogId, SegmentKey)>,
    ratchet: Option<Ratchet>,
    /// The number that the last line has if its segment is whole.
    position: u64,
    attended: Vec<Range<u64>>,
}

impl Decoder {
    pub fn new(key: JournalKey) -> Self {
        Self { key, log: None, ratchet: None, position: 0, attended: Vec::new() }
    }

    pub fn open_segment(&mut self, dir: &Path, segment: Segment) -> Result<Lines, LogError> {
        self.position = segment.0 - 1;
        if retirement::is_open(&self.key) {
            self.key = retirement::in_chain(dir, &self.key)?;
        }
        self.attended = attended::rows(dir, segment, &self.key)?;
        Lines::open(dir, segment)
    }

    fn follow(&mut self, header: &Header) {
        self.log = SegmentKey::find(&self.key, &header.keys).map(|key| (header.log, key));
        self.ratchet = None;
    }

    fn decode(&mut self, line: &[u8]) -> Result<Option<Decrypted>, LogError> {
        self.position += 1;
        let Some(row) = Row::parse(line) else { return Ok(Some(Decrypted::Unreadable)) };
        Ok(match row.kind {
            Some(Kind::Segment) => match row.json::<Header>() {
                Some(header) if header.format > FORMAT && row.follows(&header.previous) => {
                    return Err(LogError::Newer(header.format));
                }
                Some(header) => {
                    self.follow(&header);
                    None
                }
                None => Some(Decrypted::Unreadable),
            },
            Some(Kind::Start) => Some(Decrypted::NewWriter),
            Some(Kind::Cipher) => {
                self.ratchet = self.recover(&row);
                None
            }
            Some(Kind::Entry) => Some(match self.decrypt(&row) {
                Some(Opened { json, keyless, .. }) => {
                    Decrypted::Entry { link: row.link, json, keyless }
                }
                None => Decrypted::Unreadable,
            }),
            Some(Kind::Revision | Kind::Sign | Kind::Archive) | None => None,
        })
    }

    /// As [`Self::decode`], for an extract: `None` unless the line is an entry, which may not open.
    pub fn disclose(&mut self, line: &[u8]) -> Result<Option<(Link, Option<Opened>)>, LogError> {
        let Some(row) = Row::parse(line).filter(|row| row.kind == Some(Kind::Entry)) else {
            return self.decode(line).map(|_| None);
        };
        self.position += 1;
        Ok(Some((row.link, self.decrypt(&row))))
    }

    fn recover(&self, row: &Row) -> Option<Ratchet> {
        let (log, key) = self.log.as_ref()?;
        Ratchet::recover(key, *log, row.link.seq, &STANDARD.decode(row.payload).ok()?)
    }

    fn decrypt(&mut self, row: &Row) -> Option<Opened> {
        // On a copy, so that one false row number doesn't cost the rows after it.
        let mut ratchet = self.ratchet.clone()?;
        let (key, json) = ratchet.open(row.link.seq, &STANDARD.decode(row.payload).ok()?)?;
        let signed = ratchet.signed || self.is_attended();
        let in_time = self.log.as_ref().is_some_and(|(_, key)| row.link.seq <= key.last_row);
        self.ratchet = Some(ratchet);
        Some(Opened { key, json, keyless: !(signed && in_time) })
    }

    /// Goes by the line's position, since an appended line can claim any number.
    fn is_attended(&self) -> bool {
        let later = self.attended.partition_point(|span| span.end <= self.position);
        self.attended.get(later).is_some_and(|span| span.contains(&self.position))
    }
}

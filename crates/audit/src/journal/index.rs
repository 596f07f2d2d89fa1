//! What each finished segment of a verified log holds, so that a search can skip the others.
//!
//! The index is a cache. Whatever it lacks, or has of a file that has changed since, is read from the
//! log. It is sealed under the reading key, and all its entries have one length.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use sealpoint_core::limits::INDEX_BYTES;
use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;
use sealpoint_os::file::{Draft, start_of_regular};
use sha2::{Digest, Sha256};

use super::choice::Fields;
use super::{Choice, Which};
use crate::keys::{SegmentKey, expand};
use crate::row::Hash;
use crate::segment::Segment;

const MAGIC: &[u8] = b"sealpoint index 1\n";
const NONCE_BYTES: usize = 24;
const FILTER_BYTES: usize = 1024;
/// Seven numbers, a hash in hexadecimal, and the Bloom filter.
const ENTRY_BYTES: usize = 7 * 8 + 64 + FILTER_BYTES;

/// Changes whenever its file is written or replaced. Only root can set a file's time of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp([i64; 5]);

impl Stamp {
    pub fn of(dir: &Path, segment: Segment) -> Option<Self> {
        let file = fs::metadata(segment.path(dir)).ok()?;
        let [first, inode, length] = [segment.0, file.ino(), file.len()].map(u64::cast_signed);
        Some(Self([first, inode, length, file.ctime(), file.ctime_nsec()]))
    }
}

/// Gathers what a segment holds while it is read.
#[derive(Default)]
pub(crate) struct Contents {
    times: Option<(Time, Time)>,
    journals: [bool; 3],
    sessions: HashSet<String>,
    actions: HashSet<String>,
    has_refused: bool,
    has_unreadable: bool,
}

impl Contents {
    pub fn add(&mut self, journal: Which, fields: Option<Fields<'_>>) {
        self.journals.get_mut(journal as usize).into_iter().for_each(|has| *has = true);
        let Some(Fields { time, session, action, refused }) = fields else { return };
        let (earliest, latest) = self.times.unwrap_or((time, time));
        self.times = Some((earliest.min(time), latest.max(time)));
        self.has_refused |= refused;
        for (all, one) in [(&mut self.sessions, session), (&mut self.actions, action)] {
            if let Some(one) = one.filter(|one| !all.contains(*one)) {
                all.insert(one.to_owned());
            }
        }
    }

    /// It ends what any journal has left unfinished.
    pub fn add_new_writer(&mut self) {
        self.journals = [true; 3];
    }

    /// No search may skip a segment with a row whose journal is unknown, or one that is damaged.
    pub fn add_unreadable(&mut self) {
        self.has_unreadable = true;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub stamp: Stamp,
    /// Of the segment's last row.
    pub hash: Hash,
    /// When its first and its last row began, in microseconds.
    times: [i64; 2],
    filter: [u8; FILTER_BYTES],
}

impl Entry {
    pub fn new(stamp: Stamp, hash: Hash, contents: &Contents) -> Self {
        if contents.has_unreadable {
            return Self { stamp, hash, times: [i64::MIN, i64::MAX], filter: [!0; FILTER_BYTES] };
        }
        let times = contents.times.map_or([i64::MAX, i64::MIN], |(earliest, latest)| {
            // A time may have nanoseconds, if Sealpoint didn't write it.
            [earliest.0.as_microsecond() - 1, latest.0.as_microsecond() + 1]
        });
        let journals = [Which::Activity, Which::Sessions, Which::Events];
        let journals = journals.into_iter().zip(contents.journals).filter(|(_, has)| *has);
        let terms = (journals.map(|(journal, _)| Term::Journal(journal)))
            .chain(contents.sessions.iter().map(|it| Term::Session(it)))
            .chain(contents.actions.iter().map(|it| Term::Action(it)))
            .chain(contents.has_refused.then_some(Term::Refused));
        let mut filter = [0; FILTER_BYTES];
        for (place, bit) in terms.flat_map(Term::bits) {
            filter.get_mut(place).into_iter().for_each(|byte| *byte |= bit);
        }
        Self { stamp, hash, times, filter }
    }

    fn may_have(&self, bits: &[(usize, u8)]) -> bool {
        bits.iter().all(|(place, bit)| self.filter.get(*place).is_some_and(|byte| byte & bit != 0))
    }

    fn encode(&self, to: &mut Vec<u8>) {
        to.extend(self.stamp.0.iter().chain(&self.times).flat_map(|number| number.to_be_bytes()));
        to.extend(self.hash.to_string().bytes());
        to.extend(self.filter);
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let (rest, filter) = bytes.split_last_chunk()?;
        let (numbers, hash) = rest.split_last_chunk::<64>()?;
        let numbers = <[[u8; 8]; 7]>::try_from(numbers.as_chunks().0).ok()?;
        let [stamp @ .., earliest, latest] = numbers.map(i64::from_be_bytes);
        let hash = str::from_utf8(hash).ok()?.parse().ok()?;
        Some(Self { stamp: Stamp(stamp), hash, times: [earliest, latest], filter: *filter })
    }
}

enum Term<'a> {
    Journal(Which),
    Session(&'a str),
    Action(&'a str),
    Refused,
}

impl Term<'_> {
    /// Three bits of the Bloom filter, each as a byte's place and a mask.
    fn bits(self) -> [(usize, u8); 3] {
        let text = match self {
            Self::Journal(Which::Activity) => "journal activity".to_owned(),
            Self::Journal(Which::Sessions) => "journal sessions".to_owned(),
            Self::Journal(Which::Events) => "journal events".to_owned(),
            Self::Session(id) => format!("session {id}"),
            Self::Action(name) => format!("action {name}"),
            Self::Refused => "refused".to_owned(),
        };
        let [a, b, c, d, e, f, ..]: [u8; 32] = Sha256::digest(text).into();
        [[a, b], [c, d], [e, f]].map(|pair| {
            let bit = usize::from(u16::from_be_bytes(pair)) % (8 * FILTER_BYTES);
            (bit / 8, 1 << (bit % 8))
        })
    }
}

/// A search, as the index answers it.
pub(crate) struct Query {
    journal: [(usize, u8); 3],
    terms: Vec<(usize, u8)>,
    times: [i64; 2],
}

impl Query {
    pub fn new(journal: Which, choice: &Choice) -> Self {
        let terms = (choice.session.iter().map(|it| Term::Session(it)))
            .chain(choice.action.iter().map(|it| Term::Action(it)))
            .chain(choice.refused.then_some(Term::Refused));
        let micros = |time: Option<Time>| time.map(|time| time.0.as_microsecond());
        Self {
            journal: Term::Journal(journal).bits(),
            terms: terms.flat_map(Term::bits).collect(),
            times: [
                micros(choice.since).unwrap_or(i64::MIN),
                micros(choice.until).unwrap_or(i64::MAX),
            ],
        }
    }

    /// Whether a chosen row may begin in that segment.
    pub fn may_begin_in(&self, entry: &Entry) -> bool {
        let ([since, until], [earliest, latest]) = (self.times, entry.times);
        self.may_end_in(entry)
            && entry.may_have(&self.terms)
            && since <= latest
            && earliest <= until
    }

    /// Whether one that began earlier may go on or end in it.
    pub fn may_end_in(&self, entry: &Entry) -> bool {
        entry.may_have(&self.journal)
    }
}

/// Empty unless `path` is an index under this key.
pub(crate) fn load(path: &Path, key: &JournalKey) -> Vec<Entry> {
    let open = || {
        let file = start_of_regular(path, INDEX_BYTES)?;
        let (nonce, msg) = file.strip_prefix(MAGIC)?.split_first_chunk::<NONCE_BYTES>()?;
        let plain =
            cipher(key)?.decrypt(&XNonce::from(*nonce), Payload { msg, aad: MAGIC }).ok()?;
        plain.as_chunks().0.iter().map(Entry::decode).collect::<Option<Vec<_>>>()
    };
    open().unwrap_or_default()
}

/// Makes the file's folder if it is missing, but not the home.
pub(crate) fn save(path: &Path, key: &JournalKey, entries: &[Entry]) -> io::Result<()> {
    let mut plain = Vec::new();
    let most = INDEX_BYTES / ENTRY_BYTES - 1;
    entries.iter().take(most).for_each(|entry| entry.encode(&mut plain));
    let nonce = sealpoint_core::id::random::<NONCE_BYTES>();
    let seal = |cipher: XChaCha20Poly1305| {
        cipher.encrypt(&XNonce::from(nonce), Payload { msg: &plain, aad: MAGIC }).ok()
    };
    let sealed = cipher(key).and_then(seal).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = path.parent().unwrap_or(path);
    // If that fails for another reason than that it exists, so does the draft.
    let _ = DirBuilder::new().mode(0o700).create(folder);
    let draft = Draft::new_in(folder)?;
    draft.file().write_all(&[MAGIC, &nonce, &sealed].concat())?;
    draft.replace(path)
}

fn cipher(key: &JournalKey) -> Option<XChaCha20Poly1305> {
    let current = SegmentKey::all(key).next()?;
    XChaCha20Poly1305::new_from_slice(&*expand(&current.reading, "sealpoint index 1 key")).ok()
}

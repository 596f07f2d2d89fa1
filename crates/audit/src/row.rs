//! One row of the log: the line `HASH SEQ KIND PAYLOAD`, and the payloads that are public.

use std::fmt::{self, Write};
use std::str::FromStr;

use sealpoint_core::time::Time;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::keys::{PublicKeys, Signature, Signer};
use crate::rotation::Rotations;

pub(crate) const FORMAT: u32 = 2;
const HASH_DIGITS: usize = 64;

/// A SHA-256 value, kept as the lower-case digits that are written and chained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hash([u8; HASH_DIGITS]);

impl Hash {
    pub(crate) fn of(hasher: Sha256) -> Self {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let mut digits = [0; HASH_DIGITS];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(hasher.finalize()) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        Self(digits)
    }

    /// The hash of the row that follows this one and reads `rest` after its own hash.
    fn then(&self, rest: &[u8]) -> Self {
        Self::of(Sha256::new().chain_update(self.0).chain_update(rest))
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        <[u8; HASH_DIGITS]>::try_from(text.as_bytes())
            .ok()
            .filter(|digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
            .map(Self)
            .ok_or("a hash is 64 lower-case hexadecimal digits")
    }
}

sealpoint_core::stored_as_text!(Hash);

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells one log from another under the same keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogId(#[serde(with = "hex")] [u8; 16]);

impl LogId {
    pub(crate) fn fresh() -> Self {
        Self(sealpoint_core::id::random())
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(&String::from_utf8_lossy(&digits))
    }
}

/// A position in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub seq: u64,
    pub hash: Hash,
}

impl Link {
    /// The position before a log's first row.
    pub const ORIGIN: Self = Self { seq: 0, hash: Hash([b'0'; HASH_DIGITS]) };

    /// Adds the next row to `lines`, and moves on to it.
    pub fn extend(&mut self, lines: &mut Vec<u8>, kind: Kind, payload: &str) {
        self.seq += 1;
        let mut rest = String::with_capacity(payload.len() + 32);
        let _ = write!(rest, " {} {kind} {payload}", self.seq);
        self.hash = self.hash.then(rest.as_bytes());
        lines.extend_from_slice(&self.hash.0);
        lines.extend_from_slice(rest.as_bytes());
        lines.push(b'\n');
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Segment,
    Start,
    Cipher,
    Entry,
    Revision,
    Sign,
    Archive,
}

sealpoint_core::display_as_serialized!(Kind);

/// A line taken apart. Nothing in it has been checked.
pub(crate) struct Row<'a> {
    pub link: Link,
    /// `None` for a kind from a later version, which counts only as part of the chain.
    pub kind: Option<Kind>,
    pub payload: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (hash, rest) = line.split_first_chunk()?;
        let mut fields = rest.strip_prefix(b" ")?.splitn(3, |byte| *byte == b' ');
        let (seq, word, payload) = (number(fields.next()?)?, fields.next()?, fields.next()?);
        let word = str::from_utf8(word).unwrap_or_default();
        let kind = Kind::deserialize(StrDeserializer::<serde::de::value::Error>::new(word)).ok();
        Some(Self { link: Link { seq, hash: Hash(*hash) }, kind, payload, rest })
    }

    pub fn follows(&self, previous: &Hash) -> bool {
        previous.then(self.rest) == self.link.hash
    }

    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.payload).ok()
    }
}

/// A row number: at most 16 digits, so that no sum with one can overflow.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    ((1..=16).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
}

/// The first row of a segment. It repeats all that a writer must know of the earlier ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub format: u32,
    pub log: LogId,
    pub keys: PublicKeys,
    #[serde(default, skip_serializing_if = "Rotations::is_empty")]
    pub rotations: Rotations,
    pub time: Time,
    pub previous: Hash,
    pub revision: Option<u64>,
    /// Why the log before this segment can't be trusted, until the owner accepts that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepts: Option<Acceptance>,
}

impl Header {
    /// The chain runs on through a restore, so a fault before one still shows at its own row.
    pub fn accepted_break(&self) -> Option<&Acceptance> {
        self.accepts.as_ref().filter(|acceptance| !acceptance.restore)
    }

    /// Whether this segment has the keys of the one before, or those that replaced them at its `end`.
    pub fn inherits_keys(&self, before: &Self, end: Link) -> bool {
        if self.keys == before.keys {
            return self.rotations == before.rotations;
        }
        self.rotations.proved(&self.keys).next().is_some_and(|rotation| {
            (rotation.from, rotation.link()) == (before.keys, end)
                && self.rotations == before.rotations.then(rotation.clone())
        })
    }

    pub fn is_restore(&self) -> bool {
        self.accepts.as_ref().is_some_and(|acceptance| acceptance.restore)
    }
}

/// The owner's signed statement that the log goes on despite a break.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub reason: String,
    /// Pins the earlier segments, damage included, so that accepting one break hides no later one.
    pub earlier: Hash,
    /// A restore begins a new log here, and the one before it was faultless. That is no break.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restore: bool,
}

/// A writer's first row, saying how it found the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub time: Time,
    /// The writer before had closed the log at exactly this position.
    pub clean: bool,
    /// What was dropped of a write that never finished.
    pub torn_bytes: u64,
    /// Unsigned rows that were there at the last clean stop and are gone.
    pub missing_rows: u64,
}

/// A signature, inside the chain, over all rows before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub time: Time,
    /// The entries since the last such row that the signer wrote itself, with the key present.
    pub attended: u64,
    pub signature: Signature,
}

impl Sign {
    pub fn new(keys: &Signer, log: LogId, after: Link, attended: u64) -> Self {
        let time = Time::now();
        let signature =
            keys.sign(&statement(Kind::Sign, log, &keys.public(), after, time, attended));
        Self { time, attended, signature }
    }

    /// Whether `keys` signed this for the position `after`.
    pub fn holds(&self, log: LogId, keys: &PublicKeys, after: Link) -> bool {
        let statement = statement(Kind::Sign, log, keys, after, self.time, self.attended);
        keys.signed(&statement, &self.signature)
    }
}

/// The owner's signed statement that old segments may be elsewhere. Anyone can add a row for the next `Sign` to
/// cover, so this one has a signature of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub time: Time,
    /// The last row that may be missing.
    pub through: u64,
    pub signature: Signature,
}

impl Archive {
    pub fn new(keys: &Signer, log: LogId, after: Link, through: u64) -> Self {
        let time = Time::now();
        let statement = statement(Kind::Archive, log, &keys.public(), after, time, through);
        Self { time, through, signature: keys.sign(&statement) }
    }

    /// Whether `keys` signed this for the position `after`.
    pub fn holds(&self, log: LogId, keys: &PublicKeys, after: Link) -> bool {
        let statement = statement(Kind::Archive, log, keys, after, self.time, self.through);
        keys.signed(&statement, &self.signature)
    }
}

/// What a row signs. It differs from a checkpoint's, or an old row could head a shortened log.
fn statement(kind: Kind, log: LogId, keys: &PublicKeys, at: Link, time: Time, n: u64) -> String {
    let (key, Link { seq, hash }) = (keys.fingerprint(), at);
    format!("sealpoint audit 1 {kind} {log} {key} {seq} {hash} {time} {n}")
}

/// The JSON of one of this crate's own types, none of which can fail to serialise.
pub(crate) fn json(payload: &impl Serialize) -> String {
    // Room for a usual call's row.
    let mut json = Vec::with_capacity(1024);
    let _ = serde_json::to_writer(&mut json, payload);
    String::from_utf8(json).unwrap_or_default()
}

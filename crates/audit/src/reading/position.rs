//! Where a stream goes on: after one row of a log, or after one row of each chain of a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Hash;
use crate::journal::CHAINS;
use crate::row::number;

/// How much of a row's hash a cursor keeps.
const HASH_DIGITS: usize = 16;
/// Room for any replica's id.
const ID_BYTES: usize = 128;

/// The last line that the reader has. Each line of the stream reads as one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    pub seq: u64,
    /// It tells whether the log is still the one that the line came from.
    pub hash: Option<Hash>,
    /// In a cluster, it takes the place of both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Marks>,
}

impl Position {
    /// What lies at or past both. Of two equal ones, `other` is taken.
    pub fn max(self, other: Self) -> Self {
        match (self.cursor.clone(), other.cursor.clone()) {
            (Some(Marks(mut marks)), Some(Marks(more))) => {
                for (id, mark) in more {
                    if marks.get(&id).is_none_or(|known| known.seq <= mark.seq) {
                        marks.insert(id, mark);
                    }
                }
                Self { cursor: Some(Marks(marks)), ..other }
            }
            (Some(_), None) => self,
            (None, None) if self.seq > other.seq => self,
            (None, _) => other,
        }
    }

    /// A bare row number is one of the chain `first`.
    pub(super) fn marks(&self, first: &str) -> Marks {
        let bare = || Marks([(first.to_owned(), Mark::new(self.seq, self.hash))].into());
        self.cursor.clone().unwrap_or_else(bare)
    }
}

/// A line's `seq`, or its `cursor`.
impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.parse() {
            Ok(seq) => Self { seq, hash: None, cursor: None },
            Err(_) => Self { seq: 0, hash: None, cursor: Some(text.parse()?) },
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cursor {
            Some(marks) => write!(f, "{marks}"),
            None => write!(f, "row {}", self.seq),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Mark {
    pub seq: u64,
    /// The start of that row's hash, or nothing.
    hash: String,
}

impl Mark {
    pub fn new(seq: u64, hash: Option<Hash>) -> Self {
        let hash = hash.map(|hash| format!("{hash:.HASH_DIGITS$}"));
        Self { seq, hash: hash.unwrap_or_default() }
    }

    /// Whether its row may be the one with `hash`, or one that is no entry.
    pub fn fits(&self, hash: Option<Hash>) -> bool {
        self.hash.is_empty() || self.hash == Self::new(self.seq, hash).hash
    }
}

/// By the chain's id. As text, `ID:SEQ:HASH` for each, with commas.
#[derive(Clone, Debug, Default)]
pub struct Marks(pub(super) BTreeMap<String, Mark>);

sealpoint_core::stored_as_text!(Marks);

impl FromStr for Marks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mark = |part: &str| {
            let mut fields = part.splitn(3, ':');
            let (id, seq) = (fields.next()?, number(fields.next()?.as_bytes())?);
            let hash = fields.next().unwrap_or_default();
            let is_id = (1..=ID_BYTES).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            let is_hash = [0, HASH_DIGITS].contains(&hash.len())
                && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            (is_id && is_hash).then(|| (id.to_owned(), Mark { seq, hash: hash.to_owned() }))
        };
        let marks = text.splitn(CHAINS + 1, ',').map(mark).collect::<Option<_>>();
        marks
            .map(Self)
            .ok_or("give the `seq` of a line of the stream, or in a cluster its `cursor`")
    }
}

impl fmt::Display for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = |(id, Mark { seq, hash }): (&String, &Mark)| match hash.as_str() {
            "" => format!("{id}:{seq}"),
            hash => format!("{id}:{seq}:{hash}"),
        };
        f.write_str(&self.0.iter().map(mark).collect::<Vec<_>>().join(","))
    }
}

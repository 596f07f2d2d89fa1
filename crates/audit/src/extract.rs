//! An extract: a period's entries in the clear, with what proves that they are the log's own.
//!
//! It holds the encrypted log, the key of each entry in one unbroken range of rows, and the owner's
//! signed statement that this range is the period's. `docs/formats/extract-format.md` specifies it.

mod check;
mod cluster;
mod line;
mod write;

use std::path::Path;

use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

pub use self::check::{Contents, ExtractReport, verify};
pub use self::cluster::{OfChain, write_all};
pub use self::write::{check_destination, write};
use crate::keys::{Fingerprint, Signature};
use crate::row::{Hash, LogId};

const FORMAT: u32 = 1;
pub const ROWS: &str = "rows.jsonl";
const KEYS: &str = "keys.txt";
const STATEMENT: &str = "extract.json";
const LOG: &str = "log";

/// Whether `dir` is meant as an extract. One that has lost a file must not pass as a plain log.
pub fn is_extract(dir: &Path) -> bool {
    [STATEMENT, ROWS, KEYS].iter().any(|name| dir.join(name).symlink_metadata().is_ok())
}

/// Both ends count as inside.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl Period {
    fn contains(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time <= until)
    }
}

/// What the owner signs: at `time`, no entry of the period lay outside these rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Statement {
    format: u32,
    log: LogId,
    key: Fingerprint,
    #[serde(flatten)]
    period: Period,
    /// Both are zero if the period has no entry.
    first_row: u64,
    last_row: u64,
    /// The hash of the last of those rows.
    head: Hash,
    rows_sha256: Hash,
    time: Time,
    signature: Signature,
}

impl Statement {
    fn text(&self) -> String {
        let Self { format, log, key, period, first_row, last_row, head, rows_sha256, time, .. } =
            self;
        let [since, until] =
            [period.since, period.until].map(|end| end.map_or("-".into(), |it| it.to_string()));
        format!(
            "sealpoint audit 1 extract {format} {log} {key} {since} {until} {first_row} {last_row} \
             {head} {rows_sha256} {time}"
        )
    }
}

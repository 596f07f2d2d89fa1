//! Signed checkpoints, and the head file that keeps the newest beside the segments.

use std::io;
use std::path::Path;

use sealpoint_core::limits::CHECKPOINT_BYTES;
use sealpoint_core::time::Time;
use sealpoint_os::file::start_of;
use serde::{Deserialize, Serialize};

use crate::error::LogError;
use crate::keys::{Fingerprint, PublicKeys, Signature, Signer};
use crate::rotation::Rotations;
use crate::row::{self, Hash, Link, LogId};
use crate::segment::{self, Segment};
use crate::tail::Tail;
use crate::walk::Walk;

pub(crate) const HEAD: &str = "head.json";
const FORMAT: u32 = 1;

/// A signed statement that by `time` the log had `rows` rows, the last with the hash `head`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    format: u32,
    pub log: LogId,
    pub key: Fingerprint,
    pub rows: u64,
    pub head: Hash,
    pub time: Time,
    signature: Signature,
}

impl Checkpoint {
    pub(crate) fn sign(keys: &Signer, log: LogId, at: Link) -> Self {
        let (key, time) = (keys.public().fingerprint(), Time::now());
        let signature = keys.sign(&statement(log, key, at, time));
        Self { format: FORMAT, log, key, rows: at.seq, head: at.hash, time, signature }
    }

    /// The checkpoint in the head file of the log in `dir`, if the log's tail agrees with it.
    pub fn newest(dir: &Path) -> Result<Self, LogError> {
        let damaged = || "the audit log is missing or damaged".to_owned();
        let last = Walk::around(dir, u64::MAX)?;
        let keys = last.ok_or_else(|| LogError::Contradicted(damaged()))?.header.keys;
        match Tail::read(dir, keys, None)? {
            (Tail { broken: None, .. }, Some(head)) => Ok(head.checkpoint),
            (tail, _) => Err(LogError::Contradicted(tail.broken.unwrap_or_else(damaged))),
        }
    }

    /// A checkpoint that was kept elsewhere, unchecked; `None` if it is JSON with the wrong fields.
    pub fn read(path: &Path) -> Result<Option<Self>, LogError> {
        let bytes = start_of(path, CHECKPOINT_BYTES).map_err(LogError::io("read", path))?;
        match serde_json::from_slice::<serde_json::Value>(&bytes) {
            Ok(json) => Ok(serde_json::from_value(json).ok()),
            Err(_) => Err(LogError::NotACheckpoint(path.to_owned())),
        }
    }

    /// Whether any segment in `dir` names this checkpoint's log. That proves nothing yet.
    pub fn is_of(&self, dir: &Path) -> bool {
        let names =
            |it| matches!(Walk::begin(dir, it), Ok(Ok(walk)) if walk.header.log == self.log);
        Segment::list(dir).is_ok_and(|all| all.into_iter().any(names))
    }

    pub(crate) fn link(&self) -> Link {
        Link { seq: self.rows, hash: self.head }
    }

    /// Checks that this was signed for `log`, by `current` or in its time by a key that `rotations`
    /// retired. The error completes "the checkpoint …".
    pub(crate) fn check(
        &self,
        log: LogId,
        current: &PublicKeys,
        rotations: &Rotations,
    ) -> Result<(), &'static str> {
        let keys = if self.key == current.fingerprint() {
            current
        } else {
            match rotations.retiring(self.key, current) {
                None => return Err("names another key than the log"),
                Some(rotation) if self.rows > rotation.rows => {
                    return Err("was signed with a key that had been replaced");
                }
                Some(rotation) => &rotation.from,
            }
        };
        let statement = statement(self.log, self.key, self.link(), self.time);
        if self.format != FORMAT || !keys.signed(&statement, &self.signature) {
            Err("has a false signature")
        } else if self.log != log {
            Err("belongs to another log")
        } else {
            Ok(())
        }
    }
}

fn statement(log: LogId, key: Fingerprint, Link { seq, hash }: Link, time: Time) -> String {
    format!("sealpoint audit 1 checkpoint {log} {key} {seq} {hash} {time}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// The last row at the last clean stop. A locked writer can't sign it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Link>,
}

impl Head {
    /// The inner error says what is wrong with a file that is missing or damaged.
    pub fn read(dir: &Path) -> Result<Result<Self, String>, LogError> {
        let path = dir.join(HEAD);
        match start_of(&path, CHECKPOINT_BYTES) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes)
                .map_err(|_| format!("the audit log's {HEAD} is damaged"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Err(format!("the audit log's {HEAD} is missing")))
            }
            Err(error) => Err(LogError::io("read", &path)(error)),
        }
    }

    pub fn write(&self, dir: &Path) -> Result<(), LogError> {
        segment::publish(dir, HEAD, (row::json(self) + "\n").as_bytes()).map(drop)
    }
}

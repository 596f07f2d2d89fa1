//! Finds where a log ends, and whether that end agrees with its signed head.
//!
//! Only the last segment is read, and the one that a checkpoint points into. Nothing is written.

use std::path::Path;

use sealpoint_core::time::Time;

use crate::checkpoint::{Checkpoint, HEAD, Head};
use crate::error::LogError;
use crate::keys::PublicKeys;
use crate::rotation::{Rotation, Rotations};
use crate::row::{FORMAT, Link, LogId, Start};
use crate::segment::Segment;
use crate::walk::{Fact, Fault, Walk};

/// All that a writer must know to add the next row.
#[derive(Clone)]
pub(crate) struct Tail {
    pub log: LogId,
    pub keys: PublicKeys,
    pub rotations: Rotations,
    /// The last segment has an older format or older keys, so the next row must begin another.
    pub outdated: bool,
    /// `None` if the next row must begin a segment: damaged files are evidence, and stay untouched.
    pub segment: Option<Segment>,
    pub offset: u64,
    pub link: Link,
    pub revision: Option<u64>,
    /// The last row is a signature.
    pub signed: bool,
    pub broken: Option<String>,
    /// This writer's `start` row, until it is written.
    pub start: Option<Start>,
    /// Entries since the last signature that this writer added with the key present.
    pub attended: u64,
}

/// The highest revision in the segment that holds `link`. Anyone can add a row or a segment, so what
/// follows a signed row must not be able to lower the revision and hide a rollback.
fn revision_around(dir: &Path, link: Link) -> Result<Option<u64>, LogError> {
    let Some(walk) = Walk::around(dir, link.seq)? else { return Ok(None) };
    let mut highest = walk.header.revision;
    walk.run(|_, fact| {
        if let Fact::Revision(revision) = fact {
            highest = highest.max(Some(revision));
        }
    })?;
    Ok(highest)
}

/// Whether the segment after `rotation` continues its row under `keys`.
fn begins_at(dir: &Path, rotation: &Rotation, keys: &PublicKeys) -> Result<bool, LogError> {
    let first = Segment(rotation.rows.saturating_add(1));
    let fits = |walk: Walk| walk.before() == rotation.link() && walk.header.keys == *keys;
    Ok(first.path(dir).exists() && Walk::begin(dir, first)?.is_ok_and(fits))
}

impl Tail {
    pub fn empty(keys: PublicKeys) -> Self {
        Self {
            log: LogId::fresh(),
            keys,
            rotations: Rotations::default(),
            outdated: false,
            segment: None,
            offset: 0,
            link: Link::ORIGIN,
            revision: None,
            signed: false,
            broken: None,
            start: None,
            attended: 0,
        }
    }

    /// Reads the end of the log. `fallback` serves where the log no longer says whose it is.
    ///
    /// `rotation` is the one that led to those keys. A log that has yet to make it goes on under them.
    pub fn read(
        dir: &Path,
        fallback: PublicKeys,
        rotation: Option<&Rotation>,
    ) -> Result<(Self, Option<Head>), LogError> {
        let head = Head::read(dir)?;
        let last = Segment::list(dir)?.last().copied();
        let start = Start { time: Time::now(), clean: false, torn_bytes: 0, missing_rows: 0 };
        let mut tail = Self { start: Some(start), ..Self::empty(fallback) };
        let contradiction = match last {
            Some(last) => tail.walk(dir, last, &head)?.err(),
            None => Some("the audit log is missing".into()),
        };
        let head = head.ok();
        if let Some(reason) = contradiction {
            let signed = head.as_ref().map(|head| &head.checkpoint);
            let signed =
                signed.filter(|head| head.check(head.log, &tail.keys, &tail.rotations).is_ok());
            if let Some(checkpoint) = signed.filter(|_| tail.link == Link::ORIGIN) {
                tail.log = checkpoint.log;
            }
            let taken = last.map_or(0, |last| last.0).max(signed.map_or(0, |signed| signed.rows));
            tail.break_off(reason, taken);
        }
        if let Some(rotation) = rotation.filter(|it| it.from == tail.keys && it.leads_to(&fallback))
        {
            if tail.link != rotation.link() {
                let reason = "the audit log was rolled back, or continued with a key that has been \
                              replaced";
                tail.break_off(reason.into(), rotation.rows);
            }
            tail.rotate(rotation.clone(), fallback);
        }
        Ok((tail, head))
    }

    pub fn rotate(&mut self, rotation: Rotation, keys: PublicKeys) {
        self.rotations = self.rotations.then(rotation);
        self.keys = keys;
        self.outdated = true;
        self.signed = false;
    }

    /// Goes on in a new segment, with row numbers above `taken` so that none is used twice.
    pub fn break_off(&mut self, reason: String, taken: u64) {
        self.broken.get_or_insert(reason);
        self.segment = None;
        self.link.seq = self.link.seq.max(taken);
    }

    fn walk(
        &mut self,
        dir: &Path,
        last: Segment,
        head: &Result<Head, String>,
    ) -> Result<Result<(), String>, LogError> {
        let damaged = |fault| Ok(Err(format!("the audit log is damaged: {fault}")));
        let walk = match Walk::begin(dir, last)? {
            Ok(walk) => walk,
            Err(fault) => return damaged(fault),
        };
        let header = &walk.header;
        (self.log, self.keys, self.revision) = (header.log, header.keys, header.revision);
        self.rotations = header.rotations.clone();
        self.outdated = header.format < FORMAT;
        self.broken.clone_from(&header.broken);
        // Until the new key has signed a head, the old one could add rows ahead of its first segment.
        let joined = match header.rotations.last().zip(head.as_ref().ok()) {
            Some((rotation, head)) if head.checkpoint.key != header.keys.fingerprint() => {
                begins_at(dir, rotation, &header.keys)?
            }
            _ => true,
        };

        let signed = head.as_ref().ok().map(|head| head.checkpoint.link());
        let stop = head.as_ref().ok().and_then(|head| head.stop);
        let (mut met_signed, mut met_stop) = (false, false);
        let walked = walk.run(|link, fact| {
            met_signed |= Some(link) == signed;
            met_stop |= Some(link) == stop;
            self.signed = matches!(fact, Fact::Sign(_));
            if let Fact::Revision(revision) = fact {
                self.revision = self.revision.max(Some(revision));
            }
        })?;
        if let Some(signed) = signed.filter(|_| !met_signed) {
            self.revision = self.revision.max(revision_around(dir, signed)?);
        }
        (self.segment, self.offset, self.link) = (Some(last), walked.offset, walked.link);
        if let Some(fault) = walked.fault {
            return damaged(fault);
        }
        let lost = stop.filter(|stop| stop.seq >= last.0 && !met_stop && self.broken.is_none());
        self.start = Some(Start {
            time: Time::now(),
            clean: stop == Some(self.link) && walked.torn_bytes == 0,
            torn_bytes: walked.torn_bytes,
            missing_rows: lost.map_or(0, |stop| stop.seq.saturating_sub(self.link.seq).max(1)),
        });

        let name = format!("the checkpoint in {HEAD}");
        match head {
            // The break is on record, and the head is part of the evidence.
            _ if self.broken.is_some() => Ok(Ok(())),
            Err(reason) => Ok(Err(reason.clone())),
            Ok(head) if met_signed => Ok(self.owns(&head.checkpoint, &name)),
            Ok(_) if !joined => {
                damaged(Fault::at(last, last.0, "doesn't begin where its key does"))
            }
            Ok(head) => self.holds(dir, &head.checkpoint, &name),
        }
    }

    fn owns(&self, checkpoint: &Checkpoint, name: &str) -> Result<(), String> {
        let checked = checkpoint.check(self.log, &self.keys, &self.rotations);
        checked.map_err(|what| format!("{name} {what}"))
    }

    /// Checks that the log still has the row which `checkpoint` signs.
    pub fn holds(
        &self,
        dir: &Path,
        checkpoint: &Checkpoint,
        name: &str,
    ) -> Result<Result<(), String>, LogError> {
        if let Err(reason) = self.owns(checkpoint, name) {
            return Ok(Err(reason));
        }
        let mut met = checkpoint.link() == self.link;
        if !met && let Some(walk) = Walk::around(dir, checkpoint.rows)? {
            walk.run(|link, _| met |= link == checkpoint.link())?;
        }
        Ok(met.then_some(()).ok_or_else(|| {
            format!(
                "the audit log was cut short, rolled back or rewritten: it lacks row {} as {name} \
                 signs it",
                checkpoint.rows
            )
        }))
    }
}

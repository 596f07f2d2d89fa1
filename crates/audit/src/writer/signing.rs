//! What the writer does when the owner's keys are at hand: sign, check, change keys, and accept
//! a break.

use sealpoint_core::limits::RECORDED_CHARS;
use sealpoint_core::text;

use super::Writer;
use crate::checkpoint::{Checkpoint, Head};
use crate::error::LogError;
use crate::keys::{PublicKeys, Signer};
use crate::rotation::Rotation;
use crate::row::{self, Acceptance, Archive, Kind, Sign};
use crate::segment::{self, Segment};
use crate::tail::Tail;

impl Writer {
    /// Sets the key that authenticates the entries from here on, and returns the one before.
    pub fn set_key(&mut self, key: Option<Signer>) -> Option<Signer> {
        if key.is_none() {
            // A signed ratchet would go on authenticating entries.
            self.ratchet.take_if(|ratchet| ratchet.signed);
        }
        std::mem::replace(&mut self.key, key)
    }

    /// Writes one entry with `key`, whichever the writer has.
    pub fn write_with(&mut self, key: Signer, entry: String) -> Result<(), LogError> {
        let before = self.set_key(Some(key));
        let written = self.write_entries(&[entry]);
        self.set_key(before);
        written
    }

    /// See [`crate::Log::rotate`].
    pub fn rotate<T, E: From<LogError>>(
        &mut self,
        old: &Signer,
        new: &Signer,
        commit: impl FnOnce(Option<&Rotation>, u64) -> Result<T, E>,
    ) -> Result<T, E> {
        self.flush()?;
        // The rotation names the last row, so that must be durable, even if another writer left it.
        self.prepare().inspect_err(|_| self.roll_back())?;
        self.sync()?;
        let own = self.tail.keys == old.public();
        let rotation = own.then(|| Rotation::sign(old, new, self.tail.link));
        let committed = commit(rotation.as_ref(), self.tail.link.seq)?;
        if let Some(rotation) = rotation {
            self.release_preallocation();
            self.tail.rotate(rotation, new.public());
            self.synced = self.tail.clone();
        }
        self.key = self.key.as_ref().map(|_| new.clone());
        Ok(committed)
    }

    pub fn checkpoint(&mut self, keys: &Signer) -> Result<Checkpoint, LogError> {
        self.flush()?;
        self.notice_replacement()?;
        self.may_sign(keys)?;
        // A killed writer's last signature may never have been synced, so a head can't refer to it.
        let inherited = self.tail.start.is_some() && self.current_checkpoint().is_none();
        if !self.tail.signed || inherited {
            self.prepare().inspect_err(|_| self.roll_back())?;
            self.may_sign(keys).inspect_err(|_| self.roll_back())?;
            sign(&mut self.tail, &mut self.staged, keys);
            self.sync()?;
            self.release_preallocation();
        }
        if let Some(checkpoint) = self.current_checkpoint() {
            return Ok(checkpoint.clone());
        }
        let checkpoint = Checkpoint::sign(keys, self.tail.log, self.tail.link);
        self.replace_head(Head { checkpoint: checkpoint.clone(), stop: None })?;
        Ok(checkpoint)
    }

    /// Compares the files as they are now with what the vault knows.
    pub fn check(
        &mut self,
        keys: &PublicKeys,
        remembered: Option<&Checkpoint>,
    ) -> Result<Result<(), String>, LogError> {
        self.reread()?;
        match (&self.tail.broken, remembered) {
            (Some(reason), _) => Ok(Err(reason.clone())),
            _ if self.tail.keys != *keys => {
                let retired = self.tail.rotations.retiring(keys.fingerprint(), &self.tail.keys);
                Ok(Err(match retired {
                    Some(_) => "the vault's keys have been replaced, so the vault was rolled back",
                    None => "the audit log belongs to another vault, or to keys that were replaced",
                }
                .into()))
            }
            (None, Some(checkpoint)) => {
                self.tail.holds(&self.dir, checkpoint, "the vault's checkpoint")
            }
            (None, None) => Ok(Ok(())),
        }
    }

    /// Signs that the rows up to `through` may be elsewhere.
    pub fn mark_archived(&mut self, keys: &Signer, through: u64) -> Result<(), LogError> {
        self.flush()?;
        self.prepare().and_then(|()| self.may_sign(keys)).inspect_err(|_| self.roll_back())?;
        let archive = Archive::new(keys, self.tail.log, self.tail.link, through);
        self.stage(Kind::Archive, &row::json(&archive));
        self.sync()
    }

    pub fn accept(&mut self, keys: &Signer, reason: &str) -> Result<(), LogError> {
        self.reread()?;
        let mut tail = self.tail.clone();
        if tail.keys != keys.public() {
            tail = Tail { link: tail.link, ..Tail::empty(keys.public()) };
        }
        self.begin_accepted(tail, keys, reason, false)
    }

    /// Begins a log with a new id after this one, whose `fault` is accepted if it has one.
    pub fn restart(&mut self, keys: &Signer, fault: Option<&str>) -> Result<(), LogError> {
        self.reread()?;
        if fault.is_none() {
            // A torn row is legal only in the last segment, which this one is about not to be.
            self.open_last()?;
            self.with_file("sync", |file| file.sync())?;
        }
        let mut tail = Tail { link: self.tail.link, ..Tail::empty(keys.public()) };
        if self.tail.keys == keys.public() {
            tail.revision = self.tail.revision;
            tail.rotations = self.tail.rotations.clone();
        }
        self.begin_accepted(tail, keys, fault.unwrap_or("restored from a backup"), fault.is_none())
    }

    /// Continues `tail` in a segment that pins all earlier ones under the owner's signature.
    fn begin_accepted(
        &mut self,
        mut tail: Tail,
        keys: &Signer,
        reason: &str,
        restore: bool,
    ) -> Result<(), LogError> {
        tail.broken = None;
        let earlier = segment::digest(&self.dir, &Segment::list(&self.dir)?)?;
        let acceptance =
            Acceptance { reason: text::clip(reason, RECORDED_CHARS), earlier, restore };
        self.begin_segment(tail, Some(acceptance), Some(keys))?;
        self.checkpoint(keys).map(drop)
    }

    fn current_checkpoint(&self) -> Option<&Checkpoint> {
        let newest = self.head.as_ref().map(|head| &head.checkpoint);
        newest.filter(|checkpoint| checkpoint.link() == self.tail.link)
    }

    /// A signature would cover the damage, and a new head would erase the proof of it.
    fn may_sign(&self, keys: &Signer) -> Result<(), LogError> {
        match &self.tail.broken {
            Some(reason) => Err(LogError::Contradicted(reason.clone())),
            None if self.tail.keys != keys.public() => Err(LogError::ForeignKey),
            None => Ok(()),
        }
    }
}

pub(super) fn sign(tail: &mut Tail, lines: &mut Vec<u8>, keys: &Signer) {
    let sign = Sign::new(keys, tail.log, tail.link, std::mem::take(&mut tail.attended));
    tail.link.extend(lines, Kind::Sign, &row::json(&sign));
    tail.signed = true;
}

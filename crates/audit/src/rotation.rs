//! The change of a log's keys, and the earlier keys that a segment's header still knows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::keys::{Fingerprint, PublicKeys, Signature, Signer};
use crate::row::{Hash, Link};

/// The rotations that a segment's header repeats. The oldest go first.
const REMEMBERED_ROTATIONS: usize = 256;

/// A statement, signed by an old key and a new one, that the first serves up to a row,
/// and the second after it.
///
/// The old key's signature lets whoever knew it follow the change. The new key's keeps a holder of the
/// old one from moving it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub from: PublicKeys,
    pub rows: u64,
    pub head: Hash,
    old_signature: Signature,
    new_signature: Signature,
}

impl Rotation {
    pub(crate) fn sign(old: &Signer, new: &Signer, at: Link) -> Self {
        let statement = statement(&old.public(), &new.public(), at);
        Self {
            from: old.public(),
            rows: at.seq,
            head: at.hash,
            old_signature: old.sign(&statement),
            new_signature: new.sign(&statement),
        }
    }

    pub(crate) fn link(&self) -> Link {
        Link { seq: self.rows, hash: self.head }
    }

    pub(crate) fn leads_to(&self, new: &PublicKeys) -> bool {
        let statement = statement(&self.from, new, self.link());
        self.from.signed(&statement, &self.old_signature)
            && new.signed(&statement, &self.new_signature)
    }
}

fn statement(old: &PublicKeys, new: &PublicKeys, Link { seq, hash }: Link) -> String {
    format!("sealpoint audit 1 rotate {} {} {seq} {hash}", old.fingerprint(), new.fingerprint())
}

/// Oldest first. Every header has them, so that a log whose start is archived knows its old keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rotations(Arc<Vec<Rotation>>);

impl Rotations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn last(&self) -> Option<&Rotation> {
        self.0.last()
    }

    pub fn then(&self, next: Rotation) -> Self {
        let dropped = (self.0.len() + 1).saturating_sub(REMEMBERED_ROTATIONS);
        Self(Arc::new(self.0.iter().skip(dropped).cloned().chain([next]).collect()))
    }

    /// Newest first, as far back as the signatures lead to `current`.
    pub fn proved(&self, current: &PublicKeys) -> impl Iterator<Item = &Rotation> {
        let mut next = *current;
        let holds = move |rotation: &&Rotation| {
            rotation.leads_to(&std::mem::replace(&mut next, rotation.from))
        };
        self.0.iter().rev().take_while(holds)
    }

    /// The rotation that retired `key` on the way to `current`.
    pub fn retiring(&self, key: Fingerprint, current: &PublicKeys) -> Option<&Rotation> {
        self.proved(current).find(|rotation| rotation.from.fingerprint() == key)
    }
}

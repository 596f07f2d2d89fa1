//! The cluster's vault as the database has it: signed, so that a locked replica can tell it from a forgery.
//!
//! Each replica keeps the newest in its home, and gives it back to a database that has lost it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sealpoint_audit::{PublicKeys, Signer, Statement, Succession};
use sealpoint_core::cluster::{ReplicaId, Roster};
use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::op::OpError;
use sealpoint_core::sync::hold;
use sealpoint_os::file;
use sealpoint_postgres::{Database, StoredVault};
use sealpoint_store::{Home, SharedVault, VaultFiles, replace};
use sealpoint_vault::{ClusterKey, Sealed};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Identity;

const FORMAT: u32 = 1;
const PURPOSE: &str = "vault";
const MANIFEST: &str = "manifest";
const RECORD_BYTES: usize = 4 * VAULT_BYTES;
/// How many earlier revisions a record names.
const ANCESTORS: usize = 256;

#[derive(Serialize, Deserialize)]
struct Body {
    format: u32,
    vault: String,
    manifest: String,
    /// The start of each one's digest, by its revision.
    ancestors: BTreeMap<i64, String>,
}

/// One revision.
pub struct Record {
    bytes: Vec<u8>,
    pub digest: Vec<u8>,
    pub revision: i64,
    pub sealed: Sealed,
    keys: PublicKeys,
    ancestors: BTreeMap<i64, String>,
}

fn short(digest: &[u8]) -> String {
    hex::encode(digest.get(..8).unwrap_or(digest))
}

/// A failover has lost a change, and another was made before a replica could give it back.
fn forked(revision: i64) -> OpError {
    OpError::refused(format!(
        "the database has lost this replica's revision {revision} of the vault, and has gone on \
         without it. Make the last changes in its `sp journal events` again on another replica, \
         and remove and add this one"
    ))
}

fn body(bytes: &[u8]) -> Option<Body> {
    serde_json::from_slice(Statement::read(bytes)?.body)
        .ok()
        .filter(|it: &Body| it.format == FORMAT)
}

impl Record {
    pub fn sign(
        parent: Option<&Self>,
        files: VaultFiles,
        signer: &Signer,
        key: &ClusterKey,
    ) -> Result<Self, OpError> {
        let mut ancestors = parent.map(|it| it.ancestors.clone()).unwrap_or_default();
        ancestors.extend(parent.map(|it| (it.revision, short(&it.digest))));
        if ancestors.len() > ANCESTORS {
            ancestors.pop_first();
        }
        let vault = String::from_utf8(files.vault).map_err(OpError::refused)?;
        let body = Body {
            format: FORMAT,
            vault,
            manifest: key.seal(MANIFEST, &files.manifest)?,
            ancestors,
        };
        let body = serde_json::to_vec(&body).map_err(OpError::refused)?;
        Self::read(Statement::write(signer, PURPOSE, &body))
            .ok_or_else(|| OpError::refused("the vault can't be signed"))
    }

    pub(crate) fn of(home: &Home) -> Option<Self> {
        file::start_of_regular(&path(home), RECORD_BYTES).and_then(Self::read)
    }

    /// `None` unless the keys that it names have signed it.
    fn read(bytes: Vec<u8>) -> Option<Self> {
        let Body { vault, ancestors, .. } = body(&bytes)?;
        let sealed = Sealed::parse(vault.as_bytes()).ok()?;
        let keys = PublicKeys::deserialize(sealed.audit_keys()).ok()?;
        let (revision, digest) =
            (sealed.revision().try_into().ok()?, Sha256::digest(&bytes).to_vec());
        let is_signed = Statement::read(&bytes)?.is_by(&keys, PURPOSE);
        is_signed.then_some(Self { bytes, digest, revision, sealed, keys, ancestors })
    }

    /// Whether it is that revision or was made from it, as far as it names its ancestors.
    fn follows(&self, revision: i64, digest: &[u8]) -> bool {
        let is_unnamed = self.ancestors.first_key_value().is_some_and(|(it, _)| revision < *it);
        let is_named = self.ancestors.get(&revision) == Some(&short(digest));
        self.digest == digest || is_named || is_unnamed
    }

    /// Whether the keys of `earlier` vouch for this one's.
    fn descends_from(&self, earlier: &Self) -> bool {
        let all = self.roster().successions.iter().map(Succession::deserialize);
        all.collect::<Result<Vec<_>, _>>()
            .is_ok_and(|all| Succession::lead(&all, &earlier.keys, &self.keys))
    }

    pub fn roster(&self) -> &Roster {
        self.sealed.roster()
    }

    pub fn stored(&self) -> StoredVault<'_> {
        StoredVault { revision: self.revision, digest: &self.digest, record: &self.bytes }
    }

    pub fn files(&self, key: &ClusterKey) -> Result<VaultFiles, OpError> {
        let files = body(&self.bytes).and_then(|Body { vault, manifest, .. }| {
            let manifest = key.open(MANIFEST, &manifest)?.to_vec();
            Some(VaultFiles { vault: vault.into_bytes(), manifest })
        });
        files.ok_or_else(|| {
            OpError::refused("replica.json is another cluster's; add this replica anew")
        })
    }

    pub fn write(&self, home: &Home) -> Result<(), OpError> {
        Ok(replace(&path(home), &self.bytes)?)
    }
}

fn path(home: &Home) -> PathBuf {
    home.dir().join("published")
}

/// Clones share the newest record.
#[derive(Clone)]
pub struct Published(Arc<Inner>);

struct Inner {
    home: Home,
    id: ReplicaId,
    key: ClusterKey,
    database: Database,
    newest: Mutex<Arc<Record>>,
    /// Held while the file is replaced, so that no reader of `newest` waits for the disk.
    writing: Mutex<()>,
}

impl Published {
    pub fn open(home: &Home, identity: &Identity) -> Result<Self, OpError> {
        let record = Record::of(home).ok_or_else(|| {
            OpError::invalid(format!(
                "{} is missing or damaged; copy it from another replica",
                path(home).display()
            ))
        })?;
        Ok(Self(Arc::new(Inner {
            home: home.clone(),
            id: identity.id.clone(),
            key: identity.cluster_key()?,
            database: Database::new(&identity.database),
            newest: Mutex::new(Arc::new(record)),
            writing: Mutex::default(),
        })))
    }

    pub fn newest(&self) -> Arc<Record> {
        Arc::clone(&hold(&self.0.newest))
    }

    /// Takes the database's record, if it is a later revision of this vault.
    pub(crate) fn fetch(&self, database: &Database) -> Result<(), OpError> {
        self.keep(self.stored(database)?)
    }

    /// Gives a database that has the earlier `revision` the newest again. False if it has moved on.
    pub(crate) fn give_back(
        &self,
        database: &Database,
        revision: i64,
        digest: &[u8],
    ) -> Result<bool, OpError> {
        let own = self.newest();
        if !own.follows(revision, digest) {
            return Err(forked(own.revision));
        }
        Ok(database.replace_vault(digest, &own.stored())?)
    }

    /// The later of the home's record and the database's. Writes nothing, so it is safe beside a daemon.
    pub(crate) fn peek(&self, database: &Database) -> Result<Arc<Record>, OpError> {
        let own = self.newest();
        if database.snapshot("")?.revision < own.revision {
            return Ok(own);
        }
        self.stored(database).map(Arc::new)
    }

    fn stored(&self, database: &Database) -> Result<Record, OpError> {
        let (record, own) = (Record::read(database.vault()?), self.newest());
        let record = record.filter(|record| record.descends_from(&own)).ok_or_else(|| {
            OpError::refused(
                "the database holds a vault that this cluster's keys have not signed; check who \
                 writes to it, and its URL in replica.json",
            )
        })?;
        // This replica may have made a change since the database was read.
        if !record.follows(own.revision, &own.digest)
            && !own.follows(record.revision, &record.digest)
        {
            return Err(forked(own.revision));
        }
        Ok(record)
    }

    fn keep(&self, record: Record) -> Result<(), OpError> {
        let _writing = hold(&self.0.writing);
        if record.revision > self.newest().revision {
            record.write(&self.0.home)?;
            *hold(&self.0.newest) = Arc::new(record);
        }
        Ok(())
    }
}

impl SharedVault for Published {
    fn replica(&self) -> &ReplicaId {
        &self.0.id
    }

    fn publish(&self, base: u64, files: VaultFiles, signer: &Signer) -> Result<(), OpError> {
        let old = self.newest();
        let new = Record::sign(Some(&old), files, signer, &self.0.key)?;
        if old.sealed.revision() != base {
            return Err(OpError::outrun());
        }
        let unsure = |why| {
            OpError::refused(format!("the change may or may not have been made, so check: {why}"))
        };
        let replaced = self.0.database.replace_vault(&old.digest, &new.stored());
        if !replaced.map_err(unsure)? {
            return Err(OpError::outrun());
        }
        self.keep(new).map_err(|_| {
            OpError::refused(
                "the change holds, but this replica can't store it, and stops until it can; check \
                 its free space and permissions",
            )
        })
    }

    fn latest(&self) -> Result<VaultFiles, OpError> {
        self.newest().files(&self.0.key)
    }
}

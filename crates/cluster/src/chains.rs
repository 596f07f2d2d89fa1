//! Copies a replica's audit chain and recordings to the database, and those of the others from it.
//!
//! The home's files are the originals. Whatever the database loses of them is sent again.

mod copier;
mod files;
mod mirror;
mod recordings;
mod sending;
mod store;
mod tidying;

use std::fs;
use std::path::Path;

use sealpoint_audit::copying::End;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::op::OpError;
use sealpoint_core::record::Event;
use sealpoint_postgres::Database;
use sealpoint_store::Home;

pub use self::copier::Copier;
pub(crate) use self::files::failed;
use self::mirror::Mirrors;
use self::recordings::SharedRecordings;
pub(crate) use self::sending::Sender;
pub use self::store::ReplicaStore;
use crate::{Identity, Published};

/// Runs `work` in a replica's home, and does nothing in any other.
fn in_replica(
    home: &Home,
    work: impl FnOnce(&Identity, &Database) -> Result<(), OpError>,
) -> Result<(), OpError> {
    if !home.is_replica() {
        return Ok(());
    }
    let identity = Identity::read(home)?;
    work(&identity, &Database::new(&identity.database))
}

/// Brings the mirrors of the other chains and the recordings up to what the database has. Safe beside a
/// running daemon.
pub fn fetch_chains(home: &Home) -> Result<(), OpError> {
    in_replica(home, |identity, database| {
        let record = Published::open(home, identity)?.newest();
        let mut mirrors = Mirrors::new(home, &identity.id);
        let faults = mirrors.fetch(database, &record)?;
        SharedRecordings::new(home, identity)?.fetch(database).and(faults)
    })
}

/// Copies the log in `dir`, which nothing is writing to, as the chain of `id`.
pub(crate) fn send_folder(database: &Database, id: &ReplicaId, dir: &Path) -> Result<(), OpError> {
    let (mut sender, end) = (Sender::new(dir.to_owned(), id), End::at_rest(dir)?);
    while sender.send_piece(database, end, true)?.is_none() {}
    Ok(())
}

/// Copies the whole chain and the recordings of a home that nothing is writing to.
pub fn store_chain(home: &Home, identity: &Identity) -> Result<(), OpError> {
    let database = Database::new(&identity.database);
    send_folder(&database, &identity.id, &home.audit())?;
    let recordings = SharedRecordings::new(home, identity)?;
    recordings.send_missing(&database, &recordings.names()?)
}

/// Writes the database's copy of every chain, the home's own included, afresh to `into/REPLICA_ID`. One
/// that the database lacks gets no folder, and one with a gap ends there.
pub fn download_chains(home: &Home, into: &Path) -> Result<(), OpError> {
    in_replica(home, |identity, database| {
        let record = Published::open(home, identity)?.newest();
        for (replica, chain) in mirror::listed(database, &record)? {
            let dir = into.join(replica.id.as_str());
            if dir.exists() {
                fs::remove_dir_all(&dir).map_err(files::failed("remove", &dir))?;
            }
            mirror::extend(home, database, &chain, &dir)?;
            mirror::write_head(&chain, &dir)?;
        }
        Ok(())
    })
}

/// Removes from the database the segments that `sp audit archive` has moved out of this home.
pub fn drop_archived(home: &Home) -> Result<(), OpError> {
    in_replica(home, |identity, database| tidying::tidy(database, &identity.id, &home.audit()))
}

/// Has every replica remove the recordings that `event` names. Call it once that is in the log.
pub fn share_removal(home: &Home, event: &Event) -> Result<(), OpError> {
    in_replica(home, |identity, database| {
        SharedRecordings::new(home, identity)?.remove(database, event)
    })
}

//! Makes a cluster of a home, and adds, lists and removes its replicas.

use std::fs;

use sealpoint_audit::{Checkpoint, Log, limits};
use sealpoint_core::change::Change;
use sealpoint_core::cluster::{self, LockState, Removal, ReplicaId};
use sealpoint_core::name::ReplicaName;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::Limits;
use sealpoint_core::secret::DataKey;
use sealpoint_core::time::Time;
use sealpoint_os::lock::WriterLock;
use sealpoint_postgres::{Address, Database};
use sealpoint_store::{Home, SharedVault, Store, StoreError, VaultFiles, audit_keys, replace};
use serde_json::json;

use crate::chains::send_folder;
use crate::{Identity, Published, Record, Status, seed_limits};

type Result<T> = std::result::Result<T, OpError>;

fn entry(identity: &Identity, chain: &Checkpoint) -> Change {
    Change::AddReplica(Box::new(cluster::Replica {
        id: identity.id.clone(),
        keys: json!(identity.signer().public()),
        log: json!(chain.log),
        added: Time::now(),
        removed: None,
    }))
}

/// Makes the tables, and fails if they hold another cluster.
pub fn prepare(home: &Home, address: &Address) -> Result<()> {
    if home.is_replica() {
        return Err(OpError::refused("this home is a replica already; see `sp cluster status`"));
    }
    let database = Database::new(address);
    database.migrate()?;
    // An earlier attempt may have ended just before its last step.
    let abandoned = Record::of(home).map(|record| record.digest);
    if database.is_vacant(abandoned.as_deref())? {
        return Ok(());
    }
    Err(OpError::refused(
        "that database holds a cluster already; join it with `sp cluster add` on one of its \
         replicas, or name an empty database",
    ))
}

/// After [`prepare`]. Until the last step the home keeps working on its files, and has lost nothing.
pub fn init(
    home: &Home,
    lock: WriterLock,
    key: &DataKey,
    name: &ReplicaName,
    address: Address,
) -> Result<ReplicaId> {
    let mut store = Store::open(home, lock)?;
    let moved = move_in(home, &mut store, key, Identity::first(name, address));
    store.close();
    moved
}

fn move_in(home: &Home, store: &mut Store, key: &DataKey, identity: Identity) -> Result<ReplicaId> {
    let mut vault = store.unseal(key)?;
    let signer = audit_keys(&vault)?.into_signer();
    let chain = store.log().checkpoint(&signer).map_err(StoreError::Log)?;
    let has_limits = !Limits::of(vault.actions(), vault.profiles()).is_empty();
    let read = if has_limits { limits::history } else { limits::recent_history };
    let counts =
        read(&home.audit(), &audit_keys(&vault)?.journal_key()).map_err(StoreError::Log)?;
    seed_limits(&identity, counts)?;
    // A home that has left a cluster lists its own chain already, and hands the others on.
    vault.roster_mut().replicas.retain(|it| it.log != json!(chain.log));
    let database = Database::new(&identity.database);
    for cluster::Replica { id, .. } in &vault.roster().replicas {
        let dir = home.chains().join(id.as_str());
        send_folder(&database, id, &dir).map_err(|why| {
            OpError::refused(format!("the chain of {} can't be handed on: {why}", id.name()))
        })?;
    }
    let mut next = vault.changed(&[entry(&identity, &chain)])?;
    next.roster_mut().author = Some(identity.id.clone());
    let record = Record::sign(None, VaultFiles::of(&next)?, &signer, &identity.cluster_key()?)?;
    crate::store_chain(home, &identity)?;
    record.write(home)?;
    if !database.create_vault(&record.stored())? {
        return Err(OpError::refused("another cluster has taken that database; name an empty one"));
    }
    identity.write(home)?;
    Ok(identity.id)
}

/// Makes the home `out` for a further replica. `change` has the vault vouch for it.
pub fn add(
    home: &Home,
    key: &DataKey,
    name: &ReplicaName,
    out: &Home,
    change: impl FnOnce(Change) -> Result<()>,
) -> Result<ReplicaId> {
    let identity = Identity::read(home)?.further(name);
    let shown = out.dir().display();
    if fs::read_dir(out.dir()).is_ok_and(|mut files| files.next().is_some()) {
        return Err(OpError::refused(format!(
            "{shown} is not empty; name a new folder with --out"
        )));
    }
    let _lock = out.take_private().map_err(|why| match why {
        StoreError::Folder { cause, .. } => OpError::invalid(format!(
            "can't make {shown} a private folder: {cause}; name another with --out"
        )),
        why => OpError::from(why),
    })?;
    let enrol = || {
        let signer = home.audit_keys(key)?.into_signer();
        let log = Log::create(&out.audit(), &signer).map_err(StoreError::Log)?;
        let chain = log.checkpoint(&signer).map_err(StoreError::Log);
        log.close();
        let chain = chain?;
        // First, so that the roster never lists a chain that the database lacks.
        crate::store_chain(out, &identity)?;
        change(entry(&identity, &chain))
    };
    // Only what this command has made is in there.
    enrol().inspect_err(|_| drop(fs::remove_dir_all(out.audit())))?;
    let furnish = || {
        let published = Published::open(home, &identity)?;
        let VaultFiles { vault, manifest } = published.latest()?;
        published.newest().write(out)?;
        replace(&out.manifest(), &manifest)?;
        identity.write(out)?;
        Ok(replace(&out.vault(), &vault)?)
    };
    furnish().map(|()| identity.id.clone()).map_err(|why: OpError| {
        OpError::refused(format!("{why}. Run `sp cluster rm {name}`, and add it again"))
    })
}

/// Returns once that replica can't send. Its chain stays, and must keep the rows that were signed so far.
pub fn remove(
    home: &Home,
    name: &ReplicaName,
    change: impl FnOnce(Change) -> Result<()>,
) -> Result<()> {
    let identity = Identity::read(home)?;
    let record = Published::open(home, &identity)?.newest();
    let unknown =
        || OpError::refused(format!("there is no replica {name}; see `sp cluster status`"));
    let id = &record.roster().named(name).ok_or_else(unknown)?.id;
    if *id == identity.id {
        return Err(OpError::refused(
            "a replica can't remove itself; run this on another. To go back to files, use \
             `sp backup` and `sp restore`",
        ));
    }
    let signed = Checkpoint::newest(&home.chains().join(id.as_str())).ok();
    let (rows, head) = signed.map(|it| (it.rows, it.head.to_string())).unwrap_or_default();
    change(Change::RemoveReplica(id.clone(), Removal { time: Time::now(), rows, head }))?;
    // If it stays, a lock from a stopped replica waits for it in vain.
    let _ = Database::new(&identity.database).remove_status(id.as_str());
    Ok(())
}

pub struct Overview {
    pub own: ReplicaId,
    pub database: Address,
    pub lock: LockState,
    pub revision: i64,
    /// `None` for one that has never started.
    pub replicas: Vec<(ReplicaId, Option<Status>)>,
}

impl Overview {
    /// Whether this home's own replica was removed.
    pub fn is_removed(&self) -> bool {
        self.replicas.iter().all(|(id, _)| *id != self.own)
    }
}

/// Needs neither a key nor a daemon.
pub fn overview(home: &Home) -> Result<Overview> {
    let identity = Identity::read(home)?;
    let record = Published::open(home, &identity)?.newest();
    // Under no replica's id, so that it takes nobody's messages.
    let snapshot = Database::new(&identity.database).snapshot("")?;
    let status = |id: &ReplicaId| {
        let (row, bytes) = snapshot.statuses.iter().find(|(row, _)| row == id.as_str())?;
        Some(Status::read(row, bytes, record.roster())?.1)
    };
    let replicas = record.roster().members().map(|it| (it.id.clone(), status(&it.id))).collect();
    let Identity { id: own, database, .. } = identity;
    Ok(Overview { own, database, lock: snapshot.lock, revision: snapshot.revision, replicas })
}

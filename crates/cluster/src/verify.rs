//! Verifying and backing up a replica, which both take more than the home's own copies.

use std::time::Duration;

use sealpoint_audit::{Expected, Fault, Report};
use sealpoint_core::op::OpError;
use sealpoint_core::secret::DataKey;
use sealpoint_postgres::Database;
use sealpoint_store::{Home, Snapshot, Verifier};
use sealpoint_vault::Sealed;

use crate::chains::Sender;
use crate::{Identity, Published, download_chains, fetch_chains};

/// A replica sends its head once a second, and accepts a break a moment before the vault shows it.
const SECOND_LOOK: Duration = Duration::from_millis(1200);
/// How often, and at which pace, a backup waits for the home's vault to be the database's.
const SNAPSHOT_ATTEMPTS: usize = 20;
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);

/// Checks every chain that the home's vault lists. In a replica it checks the database's copies too.
pub fn verify(
    home: &Home,
    expected: &Expected,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report, OpError> {
    if !home.is_replica() {
        return Ok(home.verify_log(expected, progress)?);
    }
    let first = verify_replica(home, expected, &mut progress)?;
    if first.ok || first.database_error.is_some() {
        return Ok(first);
    }
    std::thread::sleep(SECOND_LOOK);
    verify_replica(home, expected, &mut progress)
}

fn verify_replica(
    home: &Home,
    expected: &Expected,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Report, OpError> {
    let identity = Identity::read(home)?;
    let published = Published::open(home, &identity)?;
    let (record, mut away) = match published.peek(&Database::new(&identity.database)) {
        Ok(record) => (record, None),
        Err(why) => (published.newest(), Some(why)),
    };
    if away.is_none() {
        // Copies that can't be brought up to date are checked as they are.
        let _ = fetch_chains(home);
    }
    // The home comes second, since a replica whose disk is full refuses calls.
    let folder = tempfile::tempdir().or_else(|_| tempfile::tempdir_in(home.dir()));
    let folder = folder.map_err(|why| {
        OpError::invalid(format!(
            "can't make a folder for the database's chains: {why}; set TMPDIR"
        ))
    })?;
    let download = || {
        away = away.take().or_else(|| download_chains(home, folder.path()).err());
        away.is_none().then(|| folder.path().to_owned())
    };
    let mut report = Verifier::new(home, &record.sealed)?.run(expected, download, progress)?;
    if let Some(why) = away {
        let reason = format!("only this home's copies of the chains were checked: {why}");
        report.fault.take_if(|fault| fault.advises);
        report.fail(Some(Fault { advises: true, ..Fault::general(reason) }));
        report.database_error = Some(why.to_string());
    }
    Ok(report)
}

/// As [`Snapshot::take`]. In a replica it has all that the database had when this was called.
pub fn snapshot(home: &Home, key: &DataKey) -> Result<Snapshot, OpError> {
    if !home.is_replica() {
        return Ok(Snapshot::take(home, key)?);
    }
    let stale = |why: OpError| {
        OpError::refused(format!(
            "no backup was made, since this home's copies may be out of date: {why}. If they are \
             enough, give --without-database"
        ))
    };
    let identity = Identity::read(home)?;
    let database = Database::new(&identity.database);
    // The home's own chain goes in from its `audit/`.
    Sender::new(home.audit(), &identity.id).check(&database).map_err(stale)?;
    for _ in 0..SNAPSHOT_ATTEMPTS {
        let wanted = Published::open(home, &identity)?.peek(&database).map_err(stale)?;
        let wanted = wanted.sealed.revision();
        // The chains must be at least as new as the roster that lists and pins them.
        if Sealed::read(&home.vault())?.revision() == wanted {
            fetch_chains(home).map_err(stale)?;
            let snapshot = Snapshot::take(home, key)?;
            if snapshot.revision() == wanted {
                return Ok(snapshot);
            }
        }
        std::thread::sleep(SNAPSHOT_PAUSE);
    }
    Err(stale(OpError::refused("its vault is behind the cluster's; see `sp cluster status`")))
}

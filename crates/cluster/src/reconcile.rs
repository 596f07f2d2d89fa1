//! Makes a replica's log and the database's copy agree again, for `sp audit accept`.
//!
//! The copy in the database only grows, and the other replicas have mirrored it. So a log that was lost,
//! rolled back or damaged goes on from that copy, and loses no row of a call that was sent.

use std::fs;
use std::path::Path;

use sealpoint_audit::copying::{segment_path, segments};
use sealpoint_audit::{Checkpoint, Expected, Log, Report, Signer, verify};
use sealpoint_core::cluster::{ReplicaId, Roster};
use sealpoint_core::op::OpError;
use sealpoint_core::secret::DataKey;
use sealpoint_core::time::Time;
use sealpoint_os::file::sync_folder;
use sealpoint_os::lock::WriterLock;
use sealpoint_postgres::Database;
use sealpoint_store::Home;
use serde_json::json;

use crate::chains::{failed, send_folder};
use crate::{Identity, Published, download_chains, fetch_chains};

type Result<T> = std::result::Result<T, OpError>;

#[derive(Default)]
pub struct Reconciled {
    /// The break that was recorded.
    pub reason: Option<String>,
    /// The chains whose copies in the database were replaced with this home's.
    pub resent: Vec<ReplicaId>,
}

/// Does nothing in a home that is no replica. Calls `stop` for the home's lock only if the two differ.
pub fn reconcile(
    home: &Home,
    key: &DataKey,
    stop: impl FnOnce() -> Result<WriterLock>,
) -> Result<Reconciled> {
    let mut done = Reconciled::default();
    if !home.is_replica() {
        return Ok(done);
    }
    let identity = Identity::read(home)?;
    let (database, record) =
        (Database::new(&identity.database), Published::open(home, &identity)?.newest());
    // In the home, so that a copy can be moved into place.
    let folder = tempfile::tempdir_in(home.dir()).map_err(failed("write to", home.dir()))?;
    download_chains(home, folder.path())?;
    done.resent = resend_removed(home, &database, record.roster(), folder.path())?;
    // A mirror that is merely behind must not be accepted as lost.
    fetch_chains(home)?;

    let (audit, stored) = (home.audit(), folder.path().join(identity.id.as_str()));
    let own = check(&audit)?;
    if continues(&audit, &own, &stored)? {
        return Ok(done);
    }
    let _lock = stop()?;
    // The daemon may have sent more meanwhile.
    download_chains(home, folder.path())?;
    let (copy, keys) = (check(&stored)?, home.audit_keys(key)?);
    let listed = record.roster().member(&identity.id).map(|replica| &replica.log);
    let is_listed = |report: &Report| report.log.is_some_and(|log| Some(&json!(log)) == listed);
    // Whoever writes the database can cut a copy back and add unsigned rows, but can't sign any.
    let is_outdone = match Checkpoint::newest(&stored) {
        Ok(head) if copy.ok => {
            own.signed_rows > copy.signed_rows && own.holds(&audit, head.rows, head.head)?
        }
        _ => true,
    };
    if is_listed(&copy) && !(own.ok && is_listed(&own) && is_outdone) {
        let log = Log::open(&stored, &keys.public())?;
        let signer = keys.signer_of(&log.keys());
        let accepted = signer.map(|signer| accept(&log, signer, &own, &copy));
        log.close();
        done.reason = accepted.transpose()?;
    }
    if done.reason.is_some() {
        put_in_place(home, &stored)?;
    } else {
        set_aside(home, &stored)?;
        database.remove_chain(identity.id.as_str())?;
        done.resent.push(identity.id.clone());
    }
    // A log that is still broken is sent once that is accepted.
    if done.reason.is_some() || own.ok {
        send_folder(&database, &identity.id, &audit)?;
    }
    Ok(done)
}

/// No replica sends these any more, so a whole mirror stands in for the original.
fn resend_removed(
    home: &Home,
    database: &Database,
    roster: &Roster,
    stored: &Path,
) -> Result<Vec<ReplicaId>> {
    let mut resent = Vec::new();
    for replica in roster.replicas.iter().filter(|replica| replica.removed.is_some()) {
        let (id, dir) = (&replica.id, home.chains().join(replica.id.as_str()));
        let (mirror, copy) = (check(&dir)?, check(&stored.join(id.as_str()))?);
        if mirror.ok && json!(mirror.log) == replica.log && (!copy.ok || copy.rows < mirror.rows) {
            database.remove_chain(id.as_str())?;
            send_folder(database, id, &dir)?;
            resent.push(id.clone());
        }
    }
    Ok(resent)
}

/// A missing folder is not `ok`, and has no rows.
fn check(dir: &Path) -> Result<Report> {
    if !dir.is_dir() {
        return Ok(Report::default());
    }
    Ok(verify(dir, &Expected::default(), |_, _| {})?)
}

/// Whether the log in `dir`, which gave `report`, has every byte of the copy that it has not archived.
fn continues(dir: &Path, report: &Report, copy: &Path) -> Result<bool> {
    let archived = |segment: &u64| report.ok && *segment < report.first_row;
    for segment in segments(copy)?.into_iter().filter(|segment| !archived(segment)) {
        let path = segment_path(copy, segment);
        let stored = fs::read(&path).map_err(failed("read", &path))?;
        if !fs::read(segment_path(dir, segment)).is_ok_and(|own| own.starts_with(&stored)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Records in `log`, which is the database's `copy`, why it takes the place of the home's `own`.
fn accept(log: &Log, signer: &Signer, own: &Report, copy: &Report) -> Result<String> {
    let found = match &own.fault {
        Some(fault) => format!("the audit log was damaged or lost ({})", fault.reason),
        None if own.ok => "the audit log was rolled back or replaced".to_owned(),
        None => "the audit log was lost".to_owned(),
    };
    let reason =
        format!("the chain goes on from the database's copy of {} rows, since {found}", copy.rows);
    log.accept(signer, &reason)?;
    Ok(reason)
}

/// After a crash in between the log is missing, which the same command mends.
fn put_in_place(home: &Home, copy: &Path) -> Result<()> {
    let (audit, _no_backup) = (home.audit(), home.lock_segments());
    set_aside(home, &audit)?;
    fs::rename(copy, &audit).and_then(|()| sync_folder(home.dir())).map_err(failed("write", &audit))
}

/// Keeps the log that has lost, as evidence.
fn set_aside(home: &Home, log: &Path) -> Result<()> {
    if log.symlink_metadata().is_err() {
        return Ok(());
    }
    let aside = home.audit().with_extension(format!("before-{}", Time::now().0.as_microsecond()));
    fs::rename(log, aside).and_then(|()| sync_folder(home.dir())).map_err(failed("move", log))
}

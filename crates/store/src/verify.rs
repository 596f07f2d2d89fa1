//! Checks a home's log, and every other chain that its vault's roster lists.

use std::path::{Path, PathBuf};

use sealpoint_audit::{
    ChainReport, Checkpoint, Expected, Fault, Fingerprint, LogError, Report, Succession, verify,
};
use sealpoint_core::cluster::{Replica, ReplicaId, Roster};
use sealpoint_core::limits::KIB;
use sealpoint_os::file;
use sealpoint_vault::{Sealed, VaultError};
use serde::Deserialize;
use serde_json::json;

use crate::store::SUCCESSIONS;
use crate::{Home, LogKeys};

const IDENTITY_BYTES: usize = 64 * KIB;

/// Is told the bytes done and in all, for one copy of one chain after another.
type Progress<'a> = &'a mut dyn FnMut(u64, u64);

impl Home {
    /// Checks the copies that are in the home. Also requires that they are under the vault's keys.
    pub fn verify_log(
        &self,
        expected: &Expected,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Report, LogError> {
        // Read first, so that the log is at least as new as the vault.
        match Sealed::read(&self.vault()).and_then(|vault| Verifier::new(self, &vault)) {
            Ok(verifier) => verifier.run(expected, || None, &mut progress),
            Err(_) => verify(&self.audit(), expected, progress),
        }
    }

    /// The entry of `roster` whose chain is in `audit/`. In a home that has left its cluster, that is
    /// the author of every revision.
    pub(crate) fn own_chain(&self, roster: &Roster) -> Option<ReplicaId> {
        #[derive(Deserialize)]
        struct Identity {
            id: ReplicaId,
        }

        if !self.is_replica() {
            return roster.author.clone();
        }
        let bytes = file::start_of_regular(&self.replica(), IDENTITY_BYTES)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(json).ok().map(|identity: Identity| identity.id)
    }
}

/// What a vault's header requires of a home's chains.
pub struct Verifier<'a> {
    home: &'a Home,
    roster: Roster,
    own: Option<ReplicaId>,
    keys: LogKeys,
    /// A replica's chain stays under these until that replica next has the vault's key.
    retired: Vec<Fingerprint>,
}

impl<'a> Verifier<'a> {
    pub fn new(home: &'a Home, vault: &Sealed) -> Result<Self, VaultError> {
        let (roster, keys) = (vault.roster().clone(), LogKeys::of(vault)?);
        let all = roster.successions.iter().filter_map(|it| Succession::deserialize(it).ok());
        let all: Vec<_> = all.collect();
        let proved = all.iter().filter(|it| Succession::lead(&all, &it.from, &keys.current));
        let retired = proved.map(|it| it.from.fingerprint()).collect();
        Ok(Self { home, own: home.own_chain(&roster), roster, keys, retired })
    }

    /// `download` gives a folder with the database's copy of each chain, if there is one.
    ///
    /// Rows go from a replica's `audit/` to the database, and from there to the others' `chains/`. The
    /// copies are read in the opposite order, so each must hold the one before, whatever is written meanwhile.
    pub fn run(
        &self,
        expected: &Expected,
        download: impl FnOnce() -> Option<PathBuf>,
        progress: Progress,
    ) -> Result<Report, LogError> {
        let mut mirrors = Vec::new();
        for replica in self.others() {
            mirrors.push((replica, self.copy(replica, &self.home.chains(), None, progress)?));
        }
        let signed = self.home.is_replica().then(|| Checkpoint::newest(&self.home.audit()));
        let signed_rows = signed.and_then(Result::ok).map_or(0, |newest| newest.rows);
        let database = download();

        let (mut checkpoint, mut chains) = (expected.checkpoint.clone(), Vec::new());
        for (replica, mirror) in mirrors {
            let folder = database.clone().unwrap_or_else(|| self.home.chains());
            let dir = folder.join(replica.id.as_str());
            let given = checkpoint.take_if(|it| json!(it.log) == replica.log || it.is_of(&dir));
            let newest = match (&database, given) {
                (None, None) => mirror.clone(),
                (_, given) => self.copy(replica, &folder, given, progress)?,
            };
            let holder = if database.is_some() { DATABASE } else { HOME };
            let mut report = self.complete(replica, newest, &dir, holder)?;
            let stored_rows = database.as_ref().map(|_| report.rows);
            if let Some(mirror) = mirror.filter(|_| database.is_some()) {
                report.fail(mirror.fault.clone().map(|fault| blame(replica, HOME, fault)));
                report.fail(lost(&report, &dir, &mirror)?.map(|it| blame(replica, DATABASE, it)));
            }
            chains.push(ChainReport::new(replica, false, &report, stored_rows));
        }

        let own = self.own_entry();
        let stored = match own.zip(database.as_deref()) {
            Some((own, folder)) => Some(self.stored(own, folder, signed_rows, progress)?),
            None => None,
        };
        let replica = own.filter(|_| self.home.is_replica());
        let mut report = match replica.is_some() && !self.home.audit().exists() {
            true => Report { fault: Some(missing()), ..Report::default() },
            false => self.own(Expected { checkpoint, ..expected.clone() }, progress)?,
        };
        if let Some(replica) = replica {
            report.fault = report.fault.map(|fault| blame(replica, HOME, fault));
        }
        if let Some((own, stored)) = own.zip(stored.as_ref()) {
            report.fail(stored.fault.clone());
            if !report.goes_on_from(&self.home.audit(), stored)? {
                let reason = format!("it has a row {} that this home's log lacks", stored.rows);
                report.fail(Some(blame(own, DATABASE, Fault::general(reason))));
            }
        }
        let stored_rows = stored.map(|stored| stored.rows);
        chains.splice(..0, own.map(|own| ChainReport::new(own, true, &report, stored_rows)));
        // A fault that may have a harmless cause must not hide one that can't.
        let faults = chains.iter().filter_map(|chain| chain.fault.as_ref());
        let fault = report.fault.iter().chain(faults).min_by_key(|fault| fault.advises).cloned();
        Ok(Report { ok: fault.is_none(), fault, chains, ..report })
    }

    /// The home's copy of each other chain that `wanted` picks.
    pub(crate) fn mirrors(
        &self,
        wanted: impl Fn(&Replica) -> bool,
    ) -> Result<Vec<(ReplicaId, Report)>, LogError> {
        let check = |replica: &Replica| -> Result<_, LogError> {
            let found = self.copy(replica, &self.home.chains(), None, &mut |_, _| {})?;
            let dir = self.home.chains().join(replica.id.as_str());
            Ok((replica.id.clone(), self.complete(replica, found, &dir, HOME)?))
        };
        self.others().filter(|replica| wanted(replica)).map(check).collect()
    }

    /// Checks `audit/` alone.
    pub(crate) fn own(&self, expected: Expected, progress: Progress) -> Result<Report, LogError> {
        // A chain need not know the keys from before its replica was added, nor the very latest.
        let key = expected.key.filter(|key| self.roster.is_empty() || !self.is_vaults(*key));
        let dir = self.home.audit();
        let mut report = verify(&dir, &Expected { key, ..expected }, progress)?;
        let lags = self.roster.members().next().is_some() && self.is_under_keys(&report);
        report.fail((!lags && !self.keys.own(&report)).then(foreign_key));
        if let Some(own) = self.own_entry() {
            report.fail(foreign_log(own, &report));
            report.fail(unpinned(own, &report, &dir)?);
        }
        Ok(report)
    }

    fn own_entry(&self) -> Option<&Replica> {
        self.roster.replicas.iter().find(|replica| self.own.as_ref() == Some(&replica.id))
    }

    fn others(&self) -> impl Iterator<Item = &Replica> {
        self.roster.replicas.iter().filter(|replica| self.own.as_ref() != Some(&replica.id))
    }

    fn is_vaults(&self, key: Fingerprint) -> bool {
        key == self.keys.current.fingerprint() || self.retired.contains(&key)
    }

    fn is_under_keys(&self, report: &Report) -> bool {
        report.knows(self.keys.current.fingerprint())
            || report.key.is_some_and(|key| self.retired.contains(&key))
    }

    /// Checks the copy in `folder` as far as it goes. `None` if there is none.
    fn copy(
        &self,
        replica: &Replica,
        folder: &Path,
        checkpoint: Option<Checkpoint>,
        progress: Progress,
    ) -> Result<Option<Report>, LogError> {
        let dir = folder.join(replica.id.as_str());
        if !dir.is_dir() {
            return Ok(None);
        }
        let mut report = verify(&dir, &Expected { checkpoint, ..Expected::default() }, progress)?;
        // The vault forgets its oldest keys. The pinned row then stands for them, up to a later break.
        let is_pinned = replica.removed.as_ref().is_some_and(|pin| {
            pin.rows > 0 && report.accepted_breaks.iter().all(|it| it.row <= pin.rows)
        });
        let is_excused = is_pinned && self.roster.successions.len() >= SUCCESSIONS;
        report.fail((!is_excused && !self.is_under_keys(&report)).then(foreign_key));
        report.fail(foreign_log(replica, &report));
        Ok(Some(report))
    }

    /// Requires of the newest copy that it is there and reaches its pinned row.
    fn complete(
        &self,
        replica: &Replica,
        found: Option<Report>,
        dir: &Path,
        holder: &str,
    ) -> Result<Report, LogError> {
        let mut report = found.clone().unwrap_or_default();
        let lacking = match found {
            Some(found) => unpinned(replica, &found, dir)?,
            None => Some(missing()),
        };
        // A replica's own copy may just be behind the database's.
        let advises = holder == HOME && self.home.is_replica();
        report.fail(lacking.map(|fault| Fault { advises, ..fault }));
        report.fault = report.fault.map(|fault| blame(replica, holder, fault));
        Ok(report)
    }

    /// The database's copy of the home's own chain, of which `signed_rows` were signed before it was read.
    fn stored(
        &self,
        own: &Replica,
        folder: &Path,
        signed_rows: u64,
        progress: Progress,
    ) -> Result<Report, LogError> {
        let found = self.copy(own, folder, None, progress)?;
        let mut report = self.complete(own, found, &folder.join(own.id.as_str()), DATABASE)?;
        if report.rows < signed_rows && own.removed.is_none() {
            let reason = format!(
                "it ends at row {}, and this home has signed row {signed_rows}; start this replica, \
                 which sends the rest",
                report.rows
            );
            let fault = Fault { advises: true, ..Fault::general(reason) };
            report.fail(Some(blame(own, DATABASE, fault)));
        }
        Ok(report)
    }
}

const HOME: &str = "this home";
const DATABASE: &str = "the database";

fn blame(replica: &Replica, holder: &str, fault: Fault) -> Fault {
    let which = if replica.removed.is_some() { "the removed replica" } else { "replica" };
    let name = replica.id.name();
    Fault { reason: format!("the chain of {which} {name} in {holder}: {}", fault.reason), ..fault }
}

fn missing() -> Fault {
    Fault::general("it is missing")
}

fn foreign_key() -> Fault {
    Fault::general("the log's key is not the vault's, or has been replaced")
}

fn foreign_log(replica: &Replica, report: &Report) -> Option<Fault> {
    let (found, listed) = (report.log?, &replica.log);
    let listed = listed.as_str().unwrap_or_default();
    (found.to_string() != listed)
        .then(|| Fault::general(format!("the log's id is {found}, but the vault lists {listed}")))
}

fn unpinned(replica: &Replica, report: &Report, dir: &Path) -> Result<Option<Fault>, LogError> {
    let Some(pin) = replica.removed.as_ref().filter(|pin| pin.rows > 0) else { return Ok(None) };
    let is_held = pin.head.parse().map_or(Ok(false), |head| report.holds(dir, pin.rows, head))?;
    let reason = format!("it was cut short or rewritten, and lacks the pinned row {}", pin.rows);
    Ok((!is_held).then(|| Fault { row: Some(pin.rows), ..Fault::general(reason) }))
}

/// What the log in `dir`, which gave `report`, has lost of the copy that gave `seen`.
fn lost(report: &Report, dir: &Path, seen: &Report) -> Result<Option<Fault>, LogError> {
    if report.goes_on_from(dir, seen)? {
        return Ok(None);
    }
    let (end, seen) = (report.rows, seen.rows);
    let reason = match end < seen {
        true => format!("it ends at row {end}, but this home has already seen row {seen}"),
        false => format!("its rows up to {seen} are not those that this home has already seen"),
    };
    Ok(Some(Fault { row: Some(seen.min(end + 1)), ..Fault::general(reason) }))
}

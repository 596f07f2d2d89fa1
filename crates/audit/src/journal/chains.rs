//! The chains that a home's journals are read from: its own, and those of a cluster's other replicas.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_core::cluster::{Replica, ReplicaId, Roster};
use sealpoint_core::secret::JournalKey;
use sealpoint_core::time::Time;
use serde::Serialize;
use serde_json::{Value, json};

use super::archived_rows;
use crate::error::LogError;
use crate::reader::Item;
use crate::retirement;
use crate::segment::Segment;
use crate::walk::Walk;

/// Twice as many as a vault can list.
pub const CHAINS: usize = 128;
/// The id of a home's own chain if no replica wrote it.
const OWN: &str = "own";

#[derive(Clone, Debug)]
pub struct Chain {
    pub dir: PathBuf,
    pub replica: Option<ReplicaId>,
    /// The ids that it had in earlier clusters, before its home was restored.
    pub earlier: Vec<ReplicaId>,
    pub is_own: bool,
    /// The home has or had a cluster, so rows say whose they are.
    pub is_shared: bool,
    /// Nobody writes it any more: its replica was removed, or this home was restored.
    pub has_ended: bool,
    /// When its replica was added, unless the cluster began with it.
    pub added: Option<Time>,
}

impl Chain {
    pub fn plain(dir: &Path) -> Self {
        let (dir, replica, added) = (dir.to_owned(), None, None);
        Self {
            dir,
            replica,
            earlier: Vec::new(),
            is_own: true,
            is_shared: false,
            has_ended: false,
            added,
        }
    }

    /// The same on every replica.
    pub fn id(&self) -> &str {
        self.replica.as_ref().map_or(OWN, ReplicaId::as_str)
    }

    pub fn name(&self) -> Option<&str> {
        self.replica.as_ref().map(ReplicaId::name)
    }

    /// For messages.
    pub fn title(&self) -> String {
        self.name().map_or("the log".to_owned(), |name| format!("the log of replica {name}"))
    }

    /// `row` as JSON, with its `replica` if there can be several.
    pub fn labelled(&self, row: &impl Serialize) -> Value {
        let mut row = json!(row);
        if let Some(fields) = row.as_object_mut().filter(|_| self.is_shared) {
            fields.insert("replica".into(), json!(self.name()));
        }
        row
    }

    /// `key`, with the rows at which its retired parts ended in this chain.
    pub fn key(&self, key: &JournalKey) -> Result<JournalKey, LogError> {
        if self.is_shared { retirement::in_chain(&self.dir, key) } else { Ok(key.clone()) }
    }

    /// What follows its last row. A daemon that died has ended its sessions, though no row says so.
    /// `stopped` says that this home's daemon doesn't run.
    pub fn later(&self, stopped: bool) -> Vec<Item> {
        let is_over = self.has_ended || (self.is_own && stopped);
        is_over.then_some(Item::NewWriter).into_iter().collect()
    }
}

#[derive(Clone, Debug)]
pub struct Chains {
    /// In the order of their ids.
    pub all: Vec<Chain>,
    /// Those that the vault lists and the home lacks.
    pub missing: Vec<ReplicaId>,
    roster: Roster,
    others: PathBuf,
    folders: Vec<ReplicaId>,
}

impl Chains {
    /// `others` has a folder for each other replica. They still grow if the home `is_replica`.
    pub fn list(
        own: &Path,
        others: &Path,
        roster: Roster,
        is_replica: bool,
    ) -> Result<Self, LogError> {
        let folders = folders(others)?;
        let mut absent: Vec<_> =
            roster.replicas.iter().filter(|it| !folders.contains(&it.id)).collect();
        let writer = match (writer(own, &roster.replicas)?, absent.as_slice()) {
            // A restore gives the log a new id, and the rows with the old one may be archived.
            (None, [only]) if archived_rows(own)? > 0 => Some(only.id.clone()),
            (found, _) => found.map(|it| it.id.clone()),
        };
        absent.retain(|it| Some(&it.id) != writer.as_ref());

        let is_shared = !roster.replicas.is_empty() || !folders.is_empty();
        let chain = |dir: PathBuf, replica: Option<ReplicaId>, is_own: bool| {
            let mut places = roster.replicas.iter().enumerate();
            let listed = places.find(|(_, it)| Some(&it.id) == replica.as_ref());
            let is_removed = listed.is_some_and(|(_, it)| it.removed.is_some());
            let before = |(place, own): (usize, &Replica)| {
                let same = roster.replicas.iter().take(place).filter(|it| it.log == own.log);
                same.map(|it| it.id.clone()).collect::<Vec<_>>()
            };
            let earlier = listed.map(before).unwrap_or_default();
            let is_new = |(place, _): &(usize, &Replica)| *place > 0 && earlier.is_empty();
            let added = listed.filter(is_new).map(|(_, it)| it.added);
            let has_ended = !is_own && (is_removed || !is_replica);
            Chain { dir, replica, earlier, is_own, is_shared, has_ended, added }
        };
        let mut all = vec![chain(own.to_owned(), writer.clone(), true)];
        for id in folders.iter().filter(|id| Some(*id) != writer.as_ref()) {
            all.push(chain(others.join(id.as_str()), Some(id.clone()), false));
        }
        all.sort_by(|a, b| a.id().cmp(b.id()));

        let mut missing = Vec::new();
        for replica in absent {
            // A restored home that began a cluster anew has carried its chain on under another id.
            let mut is_held = false;
            for chain in &all {
                is_held =
                    is_held || self::writer(&chain.dir, std::slice::from_ref(replica))?.is_some();
            }
            missing.extend((!is_held).then(|| replica.id.clone()));
        }
        Ok(Self { all, missing, roster, others: others.to_owned(), folders })
    }

    /// Whether a chain has come or gone since these were listed.
    pub fn have_changed(&self) -> Result<bool, LogError> {
        Ok(folders(&self.others)? != self.folders)
    }

    /// The id of the chain that was the whole log before there was a cluster.
    pub fn first_id(&self) -> &str {
        self.roster.replicas.first().map_or(OWN, |it| it.id.as_str())
    }

    /// The chain whose earlier rows `archive` holds. The home's own, unless it is another's.
    pub fn continuing(&self, archive: &Path) -> Result<Option<&Chain>, LogError> {
        let id = writer(archive, &self.roster.replicas)?.map(|it| &it.id);
        let named = self.all.iter().find(|chain| id.is_some() && chain.replica.as_ref() == id);
        Ok(named.or(self.all.iter().find(|chain| chain.is_own)))
    }

    /// Where the home and its vault disagree.
    pub fn warnings(&self) -> Vec<String> {
        let missing = self.missing.iter().map(|id| {
            format!(
                "this home lacks the log of replica {}, so its rows are left out; see `sp audit \
                 verify`",
                id.name()
            )
        });
        let is_listed = |id: &&ReplicaId| self.roster.replicas.iter().any(|it| it.id == **id);
        let unlisted = self.folders.iter().filter(|id| !is_listed(id)).map(|id| {
            format!(
                "the vault lists no replica {id}, so its rows may be false; see `sp audit verify`"
            )
        });
        missing.chain(unlisted).collect()
    }
}

/// A number that changes whenever a chain in `others` grows.
pub fn growth(others: &Path) -> u64 {
    let of = |id: &ReplicaId| {
        let dir = others.join(id.as_str());
        Segment::list(&dir).ok()?.last().map(|last| last.0.saturating_add(last.size(&dir)))
    };
    folders(others).unwrap_or_default().iter().filter_map(of).fold(0, u64::saturating_add)
}

/// Those in `others` that hold a segment.
fn folders(others: &Path) -> Result<Vec<ReplicaId>, LogError> {
    let entries = match fs::read_dir(others) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(LogError::io("read", others))?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.map_err(LogError::io("read", others))?;
        if let Ok(id) = ReplicaId::try_from(entry.file_name().to_string_lossy().into_owned())
            && entry.path().is_dir()
            && !Segment::list(&entry.path())?.is_empty()
        {
            found.push(id);
        }
        if found.len() > CHAINS {
            let why = format!("it holds more than {CHAINS} chains, which no cluster has");
            return Err(LogError::io("read", others)(std::io::Error::other(why)));
        }
    }
    found.sort();
    Ok(found)
}

/// The last of `replicas` to have written the log in `dir`.
fn writer<'a>(dir: &Path, replicas: &'a [Replica]) -> Result<Option<&'a Replica>, LogError> {
    if replicas.is_empty() {
        return Ok(None);
    }
    for segment in Segment::list(dir)?.into_iter().rev() {
        let Ok(walk) = Walk::begin(dir, segment)? else { continue };
        let log = json!(walk.header.log);
        if let Some(replica) = replicas.iter().rfind(|it| it.log == log) {
            return Ok(Some(replica));
        }
    }
    Ok(None)
}

//! Writes a backup of a home that may be in use. It only reads, and delays no call and no change.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::limits::{CHECKPOINT_BYTES, SEGMENT_BYTES};
use sealpoint_core::secret::DataKey;
use sealpoint_core::time::Time;
use sealpoint_vault::backup::BackupWriter;
use sealpoint_vault::{Sealed, Vault};
use serde::Serialize;

use crate::archive::{self, Name};
use crate::{Home, StoreError};

/// How often a snapshot is begun again because the vault changed meanwhile.
const ATTEMPTS: usize = 20;
const HEAD: &str = "head.json";

/// What a backup holds.
#[derive(Debug, Serialize)]
pub struct Contents {
    pub time: Time,
    pub revision: u64,
    pub secrets: usize,
    pub actions: usize,
    pub recordings: u64,
    /// Those that the vault lists, if it is or was a cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chains: Option<usize>,
}

impl Contents {
    pub(crate) fn of(vault: &Vault, time: Time, recordings: u64) -> Self {
        let (secrets, actions) = (vault.secrets().len(), vault.actions().len());
        let chains = Some(vault.roster().replicas.len()).filter(|listed| *listed > 0);
        Self { time, revision: vault.revision(), secrets, actions, recordings, chains }
    }
}

/// A vault and its chains that agree, as they would after a power cut at `time`.
pub struct Snapshot {
    home: Home,
    time: Time,
    vault: Vault,
    heads: Vec<(Name, Vec<u8>)>,
    /// A chain only grows, so each segment's length is enough to keep.
    segments: Vec<(Name, u64)>,
    /// Keeps `sp audit archive` from removing them meanwhile.
    _kept: Option<File>,
}

impl Snapshot {
    pub fn take(home: &Home, key: &DataKey) -> Result<Self, StoreError> {
        let _kept = home.keep_segments();
        for _ in 0..ATTEMPTS {
            // In this order: the vault refers to the head, and the head to the segments.
            let mut vault = home.open_vault(key)?;
            let (mut heads, mut segments) = (Vec::new(), Vec::new());
            let own = home.own_chain(vault.roster());
            if own.is_none() && home.is_replica() {
                return Err(StoreError::unread(&home.replica())(io::ErrorKind::InvalidData.into()));
            }
            for folder in logs(home, own.as_ref()).map_err(StoreError::unread(&home.chains()))? {
                let (dir, name) = (home.dir().join(&folder), format!("{folder}/{HEAD}"));
                let head = head(&dir.join(HEAD)).map_err(StoreError::unread(&dir.join(HEAD)))?;
                heads.extend(Name::parse(&name).zip(head));
                segments.extend(measure(home, &folder).map_err(StoreError::unread(&dir))?);
            }
            // That is how a home without `replica.json` knows whose chain is in its `audit/`.
            vault.roster_mut().author = own;
            if Sealed::read(&home.vault())?.revision() == vault.revision() {
                let time = Time::now();
                return Ok(Self { home: home.clone(), time, vault, heads, segments, _kept });
            }
        }
        Err(StoreError::Busy(home.dir().into()))
    }

    pub fn revision(&self) -> u64 {
        self.vault.revision()
    }

    /// The listed replicas of whose chains it has no row.
    pub fn missing_chains(&self) -> impl Iterator<Item = &ReplicaId> {
        let roster = self.vault.roster();
        let is_here = move |id: &ReplicaId| {
            let folder = format!("chains/{id}/");
            roster.author.as_ref() == Some(id)
                || self.segments.iter().any(|(name, _)| name.path().starts_with(&folder))
        };
        roster.replicas.iter().map(|replica| &replica.id).filter(move |id| !is_here(id))
    }

    /// Writes the backup to `output`, which errors call `path`. Tells `progress` the files done and in all.
    pub fn write(
        &self,
        key: &DataKey,
        output: impl Write,
        path: &Path,
        progress: impl Fn(u64, u64),
    ) -> Result<Contents, StoreError> {
        let unwritten = |cause| StoreError::unwritten(path)(cause);
        let mut backup =
            BackupWriter::begin(output, &self.vault, key, self.time).map_err(unwritten)?;
        let vault = Name::parse("vault").zip(Some(self.vault.encode()?));
        for (name, bytes) in vault.iter().chain(&self.heads) {
            archive::add(&mut backup, name, SystemTime::now(), &bytes[..]).map_err(unwritten)?;
        }
        let unread = |cause| StoreError::unread(&self.home.recordings())(cause);
        let total = self.segments.len() + names(&self.home, "recordings").map_err(unread)?.count();
        let mut done = 0;
        let mut add = |name: &Name, length: u64| {
            progress(done, total as u64);
            done += 1;
            let source = self.home.dir().join(name.path());
            let Some(file) = open(&source).map_err(StoreError::unread(&source))? else {
                return Ok(false);
            };
            let modified = file.metadata().and_then(|file| file.modified());
            modified
                .and_then(|modified| archive::add(&mut backup, name, modified, file.take(length)))
                .map(|()| true)
                .map_err(|cause| StoreError::Uncopied { from: source, to: path.into(), cause })
        };
        for (name, length) in &self.segments {
            if !add(name, *length)? {
                let gone = self.home.dir().join(name.path());
                return Err(StoreError::unread(&gone)(io::ErrorKind::NotFound.into()));
            }
        }
        // A recording is whole before its row is written, so they come last. One may be pruned meanwhile.
        let mut recordings = 0;
        for name in names(&self.home, "recordings").map_err(unread)? {
            recordings += u64::from(add(&name.map_err(unread)?, u64::MAX)?);
        }
        backup.finish().map_err(unwritten)?;
        Ok(Contents::of(&self.vault, self.time, recordings))
    }
}

/// The folders of the home's log and, if the roster lists that as `own`, of the other chains.
fn logs(home: &Home, own: Option<&ReplicaId>) -> io::Result<Vec<String>> {
    let mut folders = vec!["audit".to_owned()];
    if own.is_some() && home.chains().is_dir() {
        for folder in fs::read_dir(home.chains())? {
            let name = folder?.file_name().into_string().ok();
            let id = name.and_then(|name| ReplicaId::try_from(name).ok());
            folders.extend(id.filter(|id| Some(id) != own).map(|id| format!("chains/{id}")));
        }
    }
    Ok(folders)
}

fn head(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = open(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(CHECKPOINT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// All are listed before any is measured: one that has a successor has stopped growing.
fn measure(home: &Home, folder: &str) -> io::Result<Vec<(Name, u64)>> {
    let mut names = names(home, folder)?.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.path().ends_with(HEAD));
    names.sort_unstable_by(|a, b| a.path().cmp(b.path()));
    let measured =
        |name: Name| fs::metadata(home.dir().join(name.path())).map(|file| (name, file.len()));
    let mut segments = names.into_iter().map(measured).collect::<io::Result<Vec<_>>>()?;
    // A busy log has preallocated zeros, which would fill with rows from after this moment.
    if let Some((name, length)) = segments.last_mut()
        && let Some(file) =
            open(&home.dir().join(name.path()))?.filter(|_| *length <= SEGMENT_BYTES as u64)
    {
        let mut bytes = Vec::new();
        file.take(*length).read_to_end(&mut bytes)?;
        *length = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last as u64 + 1);
    }
    Ok(segments)
}

/// The files of `folder` that belong in a backup. A missing folder has none.
fn names(home: &Home, folder: &str) -> io::Result<impl Iterator<Item = io::Result<Name>>> {
    let listing = match fs::read_dir(home.dir().join(folder)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        listing => Some(listing?),
    };
    let name =
        move |file: fs::DirEntry| Name::parse(&format!("{folder}/{}", file.file_name().to_str()?));
    Ok(listing.into_iter().flatten().filter_map(move |file| file.map(name).transpose()))
}

/// `None` if there is no regular file. Opening a pipe would wait for ever.
fn open(path: &Path) -> io::Result<Option<File>> {
    match fs::metadata(path).and_then(|file| file.is_file().then(|| File::open(path)).transpose()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened,
    }
}

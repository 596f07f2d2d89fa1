//! Writes a backup of a home that may be in use. It only reads, and delays no call and no change.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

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
const HEAD: &str = "audit/head.json";

/// What a backup holds.
#[derive(Debug, Serialize)]
pub struct Contents {
    pub time: Time,
    pub revision: u64,
    pub secrets: usize,
    pub actions: usize,
    pub recordings: u64,
}

impl Contents {
    pub(crate) fn of(vault: &Vault, time: Time, recordings: u64) -> Self {
        let (secrets, actions) = (vault.secrets().len(), vault.actions().len());
        Self { time, revision: vault.revision(), secrets, actions, recordings }
    }
}

/// A vault and a log that agree, as they would after a power cut at `time`.
pub struct Snapshot {
    home: Home,
    time: Time,
    vault: Vault,
    head: Option<Vec<u8>>,
    /// The log only grows, so each segment's length is enough to keep.
    segments: Vec<(Name, u64)>,
    /// Keeps `sp audit archive` from removing them meanwhile.
    _kept: Option<File>,
}

impl Snapshot {
    pub fn take(home: &Home, key: &DataKey) -> Result<Self, StoreError> {
        let _kept = home.keep_segments();
        for _ in 0..ATTEMPTS {
            // In this order: the vault refers to the head, and the head to the segments.
            let vault = home.open_vault(key)?;
            let head = head(home).map_err(StoreError::unread(&home.dir().join(HEAD)))?;
            let segments = segments(home).map_err(StoreError::unread(&home.audit()))?;
            if Sealed::read(&home.vault())?.revision() == vault.revision() {
                let time = Time::now();
                return Ok(Self { home: home.clone(), time, vault, head, segments, _kept });
            }
        }
        Err(StoreError::Busy(home.dir().into()))
    }

    /// Writes the backup to `output`, which errors call `path`.
    pub fn write(
        &self,
        key: &DataKey,
        output: impl Write,
        path: &Path,
    ) -> Result<Contents, StoreError> {
        let unwritten = |cause| StoreError::unwritten(path)(cause);
        let mut backup =
            BackupWriter::begin(output, &self.vault, key, self.time).map_err(unwritten)?;
        for (name, bytes) in [("vault", Some(&self.vault.encode()?)), (HEAD, self.head.as_ref())] {
            if let Some((name, bytes)) = Name::parse(name).zip(bytes) {
                archive::add(&mut backup, &name, SystemTime::now(), &bytes[..])
                    .map_err(unwritten)?;
            }
        }
        let mut add = |name: &Name, length: u64| {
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
        let unread = |cause| StoreError::unread(&self.home.recordings())(cause);
        let mut recordings = 0;
        for name in names(&self.home, "recordings").map_err(unread)? {
            recordings += u64::from(add(&name.map_err(unread)?, u64::MAX)?);
        }
        backup.finish().map_err(unwritten)?;
        Ok(Contents::of(&self.vault, self.time, recordings))
    }
}

fn head(home: &Home) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = open(&home.dir().join(HEAD))? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(CHECKPOINT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// All are listed before any is measured: one that has a successor has stopped growing.
fn segments(home: &Home) -> io::Result<Vec<(Name, u64)>> {
    let mut names = names(home, "audit")?.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name.path() != HEAD);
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
fn names(home: &Home, folder: &'static str) -> io::Result<impl Iterator<Item = io::Result<Name>>> {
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

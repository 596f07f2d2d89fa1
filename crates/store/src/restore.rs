//! Makes a home from a backup. All of it is built in a folder of its own and then moved into place,
//! the vault last, so a home that has a vault is complete.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_core::time::Time;
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::Sealed;
use sealpoint_vault::backup::{BackupError, SealedBackup};
use serde::Serialize;

use crate::archive;
use crate::backup::Contents;
use crate::create::take_private;
use crate::replace::sync_name;
use crate::{Home, Store, StoreError};

/// The name is fixed, so that crashes can't pile drafts up.
const DRAFT: &str = "restore.new";
/// What a restore puts in place, in this order.
const PARTS: [&str; 4] = ["audit", "recordings", "manifest.json", "vault"];

/// A backup file, read up to the end of its header.
pub struct Backup {
    path: PathBuf,
    pub sealed: SealedBackup<BufReader<File>>,
}

#[derive(Debug, Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub contents: Contents,
    /// What was wrong with the backup's log. It is on record as an accepted break.
    pub accepted_break: Option<String>,
    /// Where the files went that were in the way.
    #[serde(skip)]
    pub set_aside: Option<PathBuf>,
}

impl Backup {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let file = File::open(path).map_err(BackupError::Unreadable);
        match file.and_then(|file| SealedBackup::read(BufReader::new(file))) {
            Ok(sealed) => Ok(Self { path: path.to_owned(), sealed }),
            Err(cause) => Err(StoreError::Backup { path: path.to_owned(), cause }),
        }
    }

    /// Reads all of it, and writes nothing.
    pub fn check(self, key: &DataKey) -> Result<Contents, StoreError> {
        self.unpack(key, None)
    }

    /// Fails if `home` has a vault, unless `replace`. Removes nothing either way.
    pub fn restore(
        self,
        home: &Home,
        key: &DataKey,
        opened_with: &str,
        replace: bool,
    ) -> Result<Restored, StoreError> {
        let existed = home.dir().exists();
        let _lock = take_private(home)?;
        if !replace {
            Store::check_vacant(home)?;
        }
        let draft = home.within(DRAFT);
        let _ = fs::remove_dir_all(draft.dir());
        let restored = self
            .build(&draft, key, opened_with)
            .and_then(|restored| Ok(Restored { set_aside: move_in(&draft, home)?, ..restored }));
        let _ = fs::remove_dir_all(draft.dir());
        if restored.is_err() && !existed {
            let _ = fs::remove_dir(home.dir());
        }
        restored
    }

    fn build(self, draft: &Home, key: &DataKey, opened_with: &str) -> Result<Restored, StoreError> {
        let folders = [draft.dir().to_owned(), draft.audit(), draft.recordings()];
        for folder in &folders {
            DirBuilder::new().mode(0o700).create(folder).map_err(StoreError::unwritten(folder))?;
        }
        let contents = self.unpack(key, Some(draft))?;
        for folder in &folders {
            let synced = File::open(folder).and_then(|folder| folder.sync_all());
            synced.map_err(StoreError::unwritten(folder))?;
        }
        let lock = WriterLock::try_take(draft.dir()).map_err(StoreError::unwritten(draft.dir()))?;
        let mut store =
            Store::open(draft, lock.ok_or_else(|| StoreError::Busy(draft.dir().into()))?)?;
        let event = Event::Restore { backup_time: contents.time, opened_with: opened_with.into() };
        let accepted_break = store.resume(key, event);
        store.close();
        Ok(Restored { contents, accepted_break: accepted_break?, set_aside: None })
    }

    /// Reads to the end, which is what shows that the backup is whole.
    fn unpack(self, key: &DataKey, into: Option<&Home>) -> Result<Contents, StoreError> {
        let unusable = |cause| StoreError::Backup { path: self.path.clone(), cause };
        let damaged = |what| unusable(BackupError::Damaged(what));
        let time = self.sealed.time();
        let mut archive = self.sealed.open(key).map_err(unusable)?;
        let (mut vault, mut recordings) = (Vec::new(), 0);
        while let Some((name, modified)) = archive::next_file(&mut archive).map_err(unusable)? {
            let path = into.map(|home| home.dir().join(name.path()));
            let unwritten = |cause| StoreError::unwritten(&path.clone().unwrap_or_default())(cause);
            let mut file = path.as_deref().map(create).transpose().map_err(unwritten)?;
            while let Some(piece) = archive::next_piece(&mut archive).map_err(unusable)? {
                file.iter_mut().try_for_each(|file| file.write_all(&piece)).map_err(unwritten)?;
                if name.path() == "vault" {
                    vault.extend(piece);
                }
                if vault.len() > VAULT_BYTES {
                    return Err(damaged("its vault is larger than a vault can be"));
                }
            }
            if let Some(file) = file {
                // Recordings are pruned by their age.
                file.set_modified(modified).and_then(|()| file.sync_all()).map_err(unwritten)?;
            }
            recordings += u64::from(name.is_recording());
        }
        if vault.is_empty() {
            return Err(damaged("it holds no vault"));
        }
        Ok(Contents::of(&Sealed::parse(&vault)?.open(key)?, time, recordings))
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Sets aside what is in the way, the vault first, and moves the draft's parts in, the vault last.
/// After a failure it moves everything back.
fn move_in(draft: &Home, home: &Home) -> Result<Option<PathBuf>, StoreError> {
    let aside = home.within(&format!("before-restore-{}", Time::now().0.as_microsecond()));
    let moves = |from: &Home, to: &Home| {
        let all = PARTS.map(|part| (from.dir().join(part), to.dir().join(part)));
        all.into_iter().filter(|(from, _)| from.symlink_metadata().is_ok()).collect::<Vec<_>>()
    };
    let (old, new) = (moves(home, &aside), moves(draft, home));
    if !old.is_empty() {
        let made = DirBuilder::new().mode(0o700).create(aside.dir());
        made.map_err(StoreError::unwritten(aside.dir()))?;
    }
    let mut made = Vec::new();
    for (from, to) in old.iter().rev().chain(&new) {
        let moved = fs::rename(from, to).map_err(StoreError::unwritten(to)).and_then(|()| {
            made.push((from, to));
            sync_name(to).and_then(|()| sync_name(from))
        });
        if let Err(error) = moved {
            made.into_iter().rev().for_each(|(from, to)| drop(fs::rename(to, from)));
            let _ = fs::remove_dir(aside.dir());
            return Err(match error {
                StoreError::Unsynced { path, cause } => StoreError::Unwritten { path, cause },
                error => error,
            });
        }
    }
    Ok((!old.is_empty()).then(|| aside.dir().to_owned()))
}

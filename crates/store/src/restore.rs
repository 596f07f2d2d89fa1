//! Makes a home from a backup. All of it is built in a folder of its own and then moved into place,
//! the vault last, so a home that has a vault is complete.

pub(crate) mod swap;

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sealpoint_core::change::Change;
use sealpoint_core::limits::VAULT_BYTES;
use sealpoint_core::record::Event;
use sealpoint_core::secret::DataKey;
use sealpoint_core::team::{Team, TeamChange};
use sealpoint_os::lock::WriterLock;
use sealpoint_vault::Sealed;
use sealpoint_vault::backup::{BackupError, SealedBackup};
use serde::Serialize;

use crate::archive;
use crate::backup::Contents;
use crate::{Home, Store, StoreError};

/// A backup file, read up to the end of its header.
pub struct Backup {
    path: PathBuf,
    /// Shares its offset with the one that `sealed` reads.
    file: File,
    /// Is told the bytes read and in all.
    pub progress: fn(u64, u64),
    pub sealed: SealedBackup<BufReader<File>>,
}

#[derive(Debug, Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub contents: Contents,
    /// What was wrong with the backup's log. It is on record as an accepted break.
    pub accepted_break: Option<String>,
    /// The team as the backup has it, if its access was ended.
    #[serde(skip)]
    pub shut_out: Option<Team>,
    /// Where the files went that were in the way.
    #[serde(skip)]
    pub set_aside: Option<PathBuf>,
    /// The backup is a replica's, and its cluster may still be running.
    #[serde(skip)]
    pub left_cluster: bool,
}

impl Backup {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let open = || {
            let file = File::open(path).map_err(BackupError::Unreadable)?;
            let input = BufReader::new(file.try_clone().map_err(BackupError::Unreadable)?);
            let sealed = SealedBackup::read(input)?;
            Ok(Self { path: path.to_owned(), file, progress: |_, _| {}, sealed })
        };
        open().map_err(|cause| StoreError::Backup { path: path.to_owned(), cause })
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
        keep_access: bool,
    ) -> Result<Restored, StoreError> {
        let existed = home.dir().exists();
        let _lock = home.take_private()?;
        if !replace {
            Store::check_vacant(home)?;
        }
        let restored = (self.build(&swap::draft(home), key, opened_with, keep_access))
            .map_err(StoreError::undone)
            .and_then(|restored| Ok(Restored { set_aside: swap::swap(home)?, ..restored }));
        // What fails here is done by the next command.
        let _ = swap::tidy(home);
        if restored.is_err() && !existed {
            let _ = fs::remove_dir(home.dir());
        }
        restored
    }

    fn build(
        self,
        draft: &Home,
        key: &DataKey,
        opened_with: &str,
        keep_access: bool,
    ) -> Result<Restored, StoreError> {
        let folders = [draft.dir().to_owned(), draft.audit(), draft.recordings()];
        for folder in &folders {
            DirBuilder::new().mode(0o700).create(folder).map_err(StoreError::unwritten(folder))?;
        }
        let contents = self.unpack(key, Some(draft))?;
        if draft.chains().is_dir() {
            let unread = |cause| StoreError::unread(&draft.chains())(cause);
            for chain in fs::read_dir(draft.chains()).map_err(unread)? {
                swap::sync(&chain.map_err(unread)?.path())?;
            }
            swap::sync(&draft.chains())?;
        }
        folders.iter().try_for_each(|folder| swap::sync(folder))?;
        let lock = WriterLock::try_take(draft.dir()).map_err(StoreError::unwritten(draft.dir()))?;
        let lock = lock.ok_or_else(|| StoreError::Busy(draft.dir().into()))?;
        let left_cluster = Sealed::read(&draft.vault())?.roster().members().next().is_some();
        let mut store = Store::open_as(draft, lock, None, left_cluster)?;
        let event = Event::Restore { backup_time: contents.time, opened_with: opened_with.into() };
        let team = Team::clone(draft.open_vault(key)?.team());
        let shut_out = Some(team).filter(|team| !keep_access && !team.is_empty());
        let withdrawals = shut_out.as_ref().map(withdrawals).unwrap_or_default();
        let accepted_break = store.resume(key, event, &withdrawals);
        store.close();
        let accepted_break = accepted_break?;
        // Elsewhere a home may lack it for a while, but the swap counts on every part.
        draft.update_manifest(&draft.open_vault(key)?)?;
        Ok(Restored { contents, accepted_break, shut_out, set_aside: None, left_cluster })
    }

    /// Reads to the end, which is what shows that the backup is whole.
    fn unpack(self, key: &DataKey, into: Option<&Home>) -> Result<Contents, StoreError> {
        let unusable = |cause| StoreError::Backup { path: self.path.clone(), cause };
        let damaged = |what| unusable(BackupError::Damaged(what));
        let (time, length) = (self.sealed.time(), self.file.metadata().map_or(0, |it| it.len()));
        let mut archive = self.sealed.open(key).map_err(unusable)?;
        let (mut vault, mut recordings) = (Vec::new(), 0);
        while let Some((name, modified)) = archive::next_file(&mut archive).map_err(unusable)? {
            (self.progress)((&self.file).stream_position().unwrap_or(length), length);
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
            recordings += u64::from(name.path().starts_with("recordings/"));
        }
        if vault.is_empty() {
            return Err(damaged("it holds no vault"));
        }
        Ok(Contents::of(&Sealed::parse(&vault)?.open(key)?, time, recordings))
    }
}

/// A backup can't know what was revoked after it, so nothing in it lets anyone in. That includes
/// addresses and workloads, which the identity provider and a platform would still vouch for.
fn withdrawals(team: &Team) -> Vec<Change> {
    let tokens = team.tokens.iter().map(|it| TeamChange::RevokeToken(it.name.clone()));
    let workloads = team.workloads.iter().map(|it| TeamChange::RemoveWorkload(it.name.clone()));
    let people = team.people.iter().flat_map(|it| {
        let (name, roles) = (it.name.clone(), it.roles.clone());
        [TeamChange::Reset(name.clone()), TeamChange::EditPerson { name, roles, email: None }]
    });
    tokens.chain(workloads).chain(people).map(Change::Team).collect()
}

fn create(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

//! Keeps the same recordings in every replica's home.
//!
//! Each has a voucher in the database, sealed with the cluster's key, that says what its file is or that it
//! was removed. So the database can neither add a recording to a home nor take one from it.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sealpoint_audit::recordings::{FILE_BYTES, Recordings};
use sealpoint_core::op::OpError;
use sealpoint_core::record::Event;
use sealpoint_os::file::{start_of_regular, sync_folder};
use sealpoint_postgres::Database;
use sealpoint_store::Home;
use sealpoint_vault::ClusterKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::files;
use crate::Identity;

const PURPOSE: &str = "recording";
/// The names that one statement asks about.
const NAMES: usize = 1024;
const NUMBER_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Voucher {
    name: String,
    /// `None` once it is removed.
    file: Option<Contents>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    /// In microseconds since 1970. Pruning goes by it.
    made: u64,
    sha256: String,
}

pub struct SharedRecordings {
    home: Home,
    key: ClusterKey,
    pub local: Recordings,
}

impl SharedRecordings {
    pub fn new(home: &Home, identity: &Identity) -> Result<Self, OpError> {
        let local = Recordings::new(home.recordings());
        Ok(Self { home: home.clone(), key: identity.cluster_key()?, local })
    }

    pub fn names(&self) -> Result<Vec<String>, OpError> {
        self.local.names().map_err(files::failed("read", &self.home.recordings()))
    }

    /// Stores those of `names` that the database does not know. Their files must be whole.
    pub fn send_missing(&self, database: &Database, names: &[String]) -> Result<(), OpError> {
        for batch in names.chunks(NAMES) {
            for name in database.unknown_recordings(batch)?.iter().filter(|it| batch.contains(it)) {
                let path = self.local.path(name);
                let made = path.metadata().and_then(|file| file.modified()).ok();
                let Some((made, bytes)) = made.zip(start_of_regular(&path, FILE_BYTES)) else {
                    continue;
                };
                let made = made.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
                let file = Contents { made, sha256: hex::encode(Sha256::digest(&bytes)) };
                database.store_recording(name, &self.vouch(name, Some(file))?, &bytes)?;
            }
        }
        Ok(())
    }

    pub fn remove(&self, database: &Database, event: &Event) -> Result<(), OpError> {
        let Event::RecordingsRemoved { calls, .. } = event else { return Ok(()) };
        let vouchers = calls.iter().map(|name| self.vouch(name, None));
        Ok(database.remove_recordings(calls, &vouchers.collect::<Result<Vec<_>, _>>()?)?)
    }

    /// Makes the changes that this home has not seen.
    pub fn fetch(&self, database: &Database) -> Result<(), OpError> {
        let (path, folder) = (self.seen_path(), self.home.recordings());
        let stored =
            start_of_regular(&path, NUMBER_BYTES).and_then(|it| String::from_utf8(it).ok());
        let mut seen = stored.and_then(|it| it.trim().parse().ok()).unwrap_or(0);
        loop {
            let changes = database.recording_changes(seen)?;
            let Some(last) = changes.last().map(|it| it.number).filter(|it| *it != seen) else {
                return Ok(());
            };
            files::make_folder(&folder).map_err(files::failed("create", &folder))?;
            let opened = changes.iter().filter_map(|it| self.key.open(PURPOSE, &it.voucher));
            for voucher in opened.filter_map(|it| serde_json::from_slice::<Voucher>(&it).ok()) {
                self.obey(database, voucher)?;
            }
            seen = last;
            let draft = || files::draft(self.home.dir(), format!("{last}\n").as_bytes());
            let noted = sync_folder(&folder).and_then(|()| draft()?.replace(&path));
            noted.map_err(files::failed("write", &path))?;
        }
    }

    fn obey(&self, database: &Database, Voucher { name, file }: Voucher) -> Result<(), OpError> {
        let path = self.local.path(&name);
        let done = match file {
            None => match fs::remove_file(&path) {
                Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed,
            },
            Some(_) if path.exists() => Ok(()),
            Some(Contents { made, sha256 }) => {
                files::check_room(&self.home)?;
                let is_it = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == sha256;
                let Some(bytes) = database.recording(&name, FILE_BYTES)?.filter(is_it) else {
                    return Ok(());
                };
                let made = UNIX_EPOCH.checked_add(Duration::from_micros(made));
                // A draft lists its folder, and that of the recordings may be long.
                files::draft(self.home.dir(), &bytes).and_then(|draft| {
                    draft.file().set_modified(made.unwrap_or_else(SystemTime::now))?;
                    files::unless_there(draft.create(&path))
                })
            }
        };
        done.map_err(files::failed("write", &path))
    }

    fn vouch(&self, name: &str, file: Option<Contents>) -> Result<String, OpError> {
        let json = serde_json::to_vec(&Voucher { name: name.to_owned(), file });
        Ok(self.key.seal(PURPOSE, &json.map_err(OpError::refused)?)?)
    }

    /// Holds the number of the last change that was made here.
    fn seen_path(&self) -> PathBuf {
        self.home.dir().join("recordings.seen")
    }
}

//! Keeps a folder of each other replica's chain, from the database.
//!
//! A mirror only grows, but for what its own signed rows call archived. Fetchers need no lock: they write
//! the same bytes to the same places, and a file appears only with its first ones.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sealpoint_audit::copying::{self, head_path, segment_path};
use sealpoint_audit::{LogId, PublicKeys, Succession};
use sealpoint_core::cluster::{Replica, ReplicaId};
use sealpoint_core::limits::{CHECKPOINT_BYTES, SEGMENT_BYTES};
use sealpoint_core::op::OpError;
use sealpoint_os::file::{start_of_regular, sync_folder};
use sealpoint_postgres::{Database, StoredChain};
use sealpoint_store::Home;
use serde::Deserialize;

use super::files::{self, PIECE_BYTES, TIP_BYTES};
use crate::Record;

/// More than a segment takes with the rows that fill it.
const LONGEST_SEGMENT: u64 = 4 * SEGMENT_BYTES as u64;
/// A segment's name has 16 digits.
const LAST_SEGMENT: u64 = 9_999_999_999_999_999;

pub struct Mirrors {
    home: Home,
    own: ReplicaId,
    /// Each chain as it was when its mirror last reached it.
    reached: HashMap<ReplicaId, StoredChain>,
}

impl Mirrors {
    pub fn new(home: &Home, own: &ReplicaId) -> Self {
        Self { home: home.clone(), own: own.clone(), reached: HashMap::new() }
    }

    /// The inner error is that of the first mirror that failed. It keeps no other from its rows.
    pub fn fetch(
        &mut self,
        database: &Database,
        record: &Record,
    ) -> Result<Result<(), OpError>, OpError> {
        let mut all = Ok(());
        for (replica, chain) in listed(database, record)? {
            if replica.id != self.own && self.reached.get(&replica.id) != Some(&chain) {
                all = all.and(self.follow(database, record, replica, chain));
            }
        }
        Ok(all)
    }

    fn follow(
        &mut self,
        database: &Database,
        record: &Record,
        replica: &Replica,
        chain: StoredChain,
    ) -> Result<(), OpError> {
        let dir = self.home.chains().join(replica.id.as_str());
        if !extend(&self.home, database, &chain, &dir)? {
            return Ok(());
        }
        write_head(&chain, &dir)?;
        let old: Vec<_> =
            copying::segments(&dir)?.into_iter().filter(|it| *it < chain.first).collect();
        let is_judged = self.reached.get(&replica.id).is_some_and(|it| it.first == chain.first);
        if !old.is_empty() && !is_judged {
            // A backup must see the segments either all here or all gone. The next fetch tries again.
            let folder = File::open(self.home.audit()).ok();
            let Some(_no_backup) = folder.filter(|it| it.try_lock().is_ok()) else { return Ok(()) };
            let is_trusted = |log, keys: &PublicKeys| is_of(record, replica, log, keys);
            if copying::is_archived_before(&dir, chain.first, is_trusted)? {
                for path in old.into_iter().map(|segment| segment_path(&dir, segment)) {
                    fs::remove_file(&path).map_err(files::failed("remove", &path))?;
                }
            }
        }
        self.reached.insert(replica.id.clone(), chain);
        Ok(())
    }
}

/// Whether the vault vouches for a segment with this header as one of `replica`'s.
fn is_of(record: &Record, replica: &Replica, log: LogId, keys: &PublicKeys) -> bool {
    let successions = record.roster().successions.iter();
    let successions: Vec<_> =
        successions.filter_map(|it| Succession::deserialize(it).ok()).collect();
    LogId::deserialize(&replica.log).is_ok_and(|listed| listed == log)
        && PublicKeys::deserialize(record.sealed.audit_keys())
            .is_ok_and(|current| Succession::lead(&successions, keys, &current))
}

/// The chains that the roster lists and the database has.
pub fn listed<'a>(
    database: &Database,
    record: &'a Record,
) -> Result<Vec<(&'a Replica, StoredChain)>, OpError> {
    let replicas = &record.roster().replicas;
    let ids: Vec<_> = replicas.iter().map(|replica| replica.id.as_str()).collect();
    let with_replica = |chain: StoredChain| {
        let replica = replicas.iter().find(|replica| replica.id.as_str() == chain.replica)?;
        let is_sound = chain.first > 0 && chain.end.segment <= LAST_SEGMENT;
        is_sound.then_some((replica, chain))
    };
    Ok(database.chains(&ids)?.into_iter().filter_map(with_replica).collect())
}

/// Adds to `dir` what follows its last segment. True if it then ends where `chain` does.
pub fn extend(
    home: &Home,
    database: &Database,
    chain: &StoredChain,
    dir: &Path,
) -> Result<bool, OpError> {
    let StoredChain { replica, end, .. } = chain;
    let mut segment = copying::segments(dir)?.last().copied().unwrap_or(chain.first);
    let mut length = files::length(dir, segment)?.unwrap_or(0);
    while (segment, length) <= (end.segment, end.length) {
        let last = if segment == end.segment { end.length } else { u64::MAX };
        let (start, stop) = (length.saturating_sub(TIP_BYTES), length + PIECE_BYTES);
        let had = files::read(dir, segment, start, length)?;
        let stored =
            database.read_segment(replica, segment, start, stop.min(last).min(LONGEST_SEGMENT))?;
        match stored.strip_prefix(had.as_slice()) {
            Some(new) if !new.is_empty() => {
                files::check_room(home)?;
                write(dir, segment, length, new).map_err(files::failed("write to", dir))?;
                length += new.len() as u64;
            }
            None if !had.starts_with(&stored) => {
                return Err(OpError::refused(format!(
                    "the database contradicts the rows in {}, which stay as they are; see `sp audit \
                     verify`, and move that folder away to have it fetched anew",
                    dir.display()
                )));
            }
            _ if segment == end.segment => return Ok(length == end.length),
            _ => match database.segment_from(replica, segment, length)? {
                next if next > segment => (segment, length) = (next, 0),
                // A gap, which its replica will fill.
                _ => break,
            },
        }
    }
    Ok(false)
}

fn write(dir: &Path, segment: u64, at: u64, bytes: &[u8]) -> io::Result<()> {
    let path = segment_path(dir, segment);
    if at == 0 && !path.exists() {
        files::make_folder(dir)?;
        files::unless_there(files::draft(dir, bytes)?.create(&path))?;
        sync_folder(dir)?;
        // Another fetcher may have made it, with fewer bytes.
        if path.metadata()?.len() >= bytes.len() as u64 {
            return Ok(());
        }
    }
    let file = File::options().write(true).open(path)?;
    file.write_all_at(bytes, at)?;
    file.sync_data()
}

/// Call it after [`extend`], so that no reader finds a head without its rows.
pub fn write_head(chain: &StoredChain, dir: &Path) -> Result<(), OpError> {
    let path = head_path(dir);
    match &chain.head {
        Some(head) if dir.is_dir() && start_of_regular(&path, CHECKPOINT_BYTES) != chain.head => {
            let written = files::draft(dir, head).and_then(|draft| draft.replace(&path));
            written.map_err(files::failed("write", &path))
        }
        _ => Ok(()),
    }
}

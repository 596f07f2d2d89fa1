//! The file in which a replica remembers its locks, so that it can tell a database that has lost one.
//!
//! It has a fixed length and is written in place, since a lock must work on a full disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use sealpoint_core::cluster::Standing;
use sealpoint_core::op::OpError;
use sealpoint_os::file::sync_folder;
use sealpoint_store::Home;

const MAGIC: &str = "sealpoint-locks 1";

pub struct Locks {
    file: File,
    stored: String,
}

fn line(standing: &Standing) -> String {
    format!("{MAGIC} {:019} {}\n", standing.ended(), standing.undelivered().min(1))
}

fn parse(line: &str) -> Option<Standing> {
    let (ended, undelivered) = line.strip_prefix(MAGIC)?.trim().split_once(' ')?;
    Some(Standing::resume(ended.parse().ok()?, undelivered != "0"))
}

impl Locks {
    pub fn open(home: &Home) -> Result<(Self, Standing), OpError> {
        let path = home.dir().join("locks");
        let unusable = |why: io::Error| {
            OpError::refused(format!("can't use {}: {why}; check the home", path.display()))
        };
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path);
        let file = file.map_err(unusable)?;
        let stored = io::read_to_string(io::Read::take(&file, 64)).unwrap_or_else(|_| "?".into());
        let is_new = stored.is_empty();
        // What can't be read may have been a lock.
        let standing = parse(&stored).unwrap_or_else(|| Standing::resume(0, !is_new));
        let mut locks = Self { file, stored };
        if is_new {
            locks.store(&standing).and_then(|()| sync_folder(home.dir())).map_err(unusable)?;
        }
        Ok((locks, standing))
    }

    pub fn store(&mut self, standing: &Standing) -> io::Result<()> {
        let line = line(standing);
        if line != self.stored {
            self.file.write_all_at(line.as_bytes(), 0)?;
            self.file.set_len(line.len() as u64)?;
            self.file.sync_data()?;
            self.stored = line;
        }
        Ok(())
    }
}

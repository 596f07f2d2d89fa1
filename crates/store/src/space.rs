//! The free space on a home's disk, and a reserve for recovering from a full one.
//!
//! Archiving and pruning free space, but must first write rows and the vault. The reserve is a file
//! that gives up its blocks for that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use sealpoint_core::limits::{KIB, MIB};

use crate::Home;

/// With less than this free, a home's disk counts as nearly full.
pub const LOW_DISK_BYTES: u64 = 128 * MIB as u64;
/// What the reserve holds beside a copy of the vault.
const RESERVE_BYTES: u64 = 64 * KIB as u64;
const BLOCK_BYTES: u64 = 4 * KIB as u64;

/// What this user can still write to the home's disk.
pub fn free_bytes(home: &Home) -> io::Result<u64> {
    let disk = statvfs(home.dir())?;
    // A file system without a size, or without a count of files, reports a total of zero.
    Ok(match (disk.f_blocks, disk.f_files, disk.f_favail) {
        (_, 1.., 0) => 0,
        (0, ..) => u64::MAX,
        _ => disk.f_bavail.saturating_mul(disk.f_frsize),
    })
}

fn reserve(home: &Home) -> PathBuf {
    home.dir().join("reserve")
}

/// Brings the reserve to its size, or as near to it as the disk allows.
pub(crate) fn fill_reserve(home: &Home) {
    let vault = fs::metadata(home.vault()).map_or(0, |vault| vault.len());
    let wanted = (RESERVE_BYTES + vault).next_multiple_of(BLOCK_BYTES);
    let path = reserve(home);
    if let Ok(held) = fs::symlink_metadata(&path) {
        if !held.is_file() || held.nlink() > 1 {
            release_reserve(home);
        } else if held.blocks().saturating_mul(512) >= wanted {
            // Blocks count and not the length, since a copy of the home may have made it sparse.
            return;
        }
    }
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
    let Ok(file) = file else { return };
    let (mut held, mut step) = (0, wanted);
    while held < wanted && step >= BLOCK_BYTES {
        match fallocate(&file, FallocateFlags::empty(), held, step.min(wanted - held)) {
            Ok(()) => held += step,
            Err(_) => step /= 2,
        }
    }
}

/// False if there was none.
pub(crate) fn release_reserve(home: &Home) -> bool {
    fs::remove_file(reserve(home)).is_ok()
}

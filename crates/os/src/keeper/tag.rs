//! Finds a server's processes when their keeper has been killed and can't end them.
//!
//! Each carries a tag in its hard limit on file locks, which Linux has not enforced since 2.4. A child
//! inherits that limit through `setsid`, any number of forks, a cleared environment and a set-user-ID
//! program. It takes no privilege, and so works where namespaces and control groups are not to be had.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Resource, Rlimit};
use sha2::{Digest, Sha256};

use crate::process::{Process, all_pids};

/// A limit's high bits are the home's tag. Below them is the keeper's pid, and then one bit that is
/// set in the keeper alone.
const TREE_BITS: u32 = 23;
const KEEPER_BIT: u64 = 1;

/// What the local servers of one home have in common.
#[derive(Clone, Copy, Debug)]
pub struct Tag(u64);

struct Tagged {
    process: Process,
    limit: u64,
}

impl Tag {
    /// The same under every path to `home`.
    pub fn of(home: &Path) -> Self {
        let mut digest = Sha256::new();
        if let Ok(folder) = fs::metadata(home) {
            digest.update(folder.dev().to_be_bytes());
            digest.update(folder.ino().to_be_bytes());
        }
        let hash = digest.finalize().first_chunk().copied().map_or(0, u64::from_be_bytes);
        // Far above any limit that is meant as one, and below the value for none.
        Self((hash >> 2 | 1 << 62) >> TREE_BITS)
    }

    /// Has the keeper that `command` starts, and all that descend from it, carry this tag.
    pub fn apply(self, command: &mut Command) {
        // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                set_limit(self.0 << TREE_BITS | u64::from(std::process::id()) << 1 | KEEPER_BIT);
                Ok(())
            })
        };
    }

    /// Kills the processes whose keeper is gone. Returns whether they had all ended within `wait`.
    pub fn end_orphans(self, wait: Duration) -> bool {
        self.end(wait, |found| {
            let limits: Vec<_> = found.iter().map(|one| one.limit).collect();
            found.retain(|one| !limits.contains(&(one.limit | KEEPER_BIT)));
        })
    }

    /// Likewise for every process with the tag, keepers too.
    pub fn end_all(self, wait: Duration) -> bool {
        self.end(wait, |_| ())
    }

    fn end(self, wait: Duration, choose: impl Fn(&mut Vec<Tagged>)) -> bool {
        let began = Instant::now();
        // A search misses a process that forks and exits meanwhile, so it takes two that find none.
        let mut empty_searches = 0;
        while empty_searches < 2 {
            let mut found: Vec<_> = all_pids().filter_map(|pid| self.find(pid)).collect();
            choose(&mut found);
            empty_searches = if found.is_empty() { empty_searches + 1 } else { 0 };
            for one in &found {
                let _ = one.process.kill();
            }
            let left = || wait.saturating_sub(began.elapsed());
            if !found.iter().all(|one| one.process.exits_within(left()) && !left().is_zero()) {
                return false;
            }
        }
        true
    }

    fn find(self, pid: u32) -> Option<Tagged> {
        let tag = || limit_of(pid).filter(|limit| limit >> TREE_BITS == self.0);
        let process = tag().and_then(|_| Process::open(pid))?;
        // Read again, since the number might have been another process's before it was opened.
        let limit = tag()?;
        // Anyone can copy a tag. What we could not kill is not ours.
        process::test_kill_process(Pid::from_raw(pid.try_into().ok()?)?).ok()?;
        (pid != std::process::id() && !process.has_exited()).then_some(Tagged { process, limit })
    }
}

/// For a keeper's child, between fork and exec: the tag stays, and marks it as no keeper.
pub(super) fn leave_keeper() {
    if let Some(limit) = process::getrlimit(Resource::Locks).maximum {
        set_limit(limit & !KEEPER_BIT);
    }
}

/// This fails only under a lower hard limit. The server then runs untagged, under its keeper alone.
fn set_limit(limit: u64) {
    let _ =
        process::setrlimit(Resource::Locks, Rlimit { current: Some(limit), maximum: Some(limit) });
}

/// From `/proc`, which unlike `prlimit` also tells of a set-user-ID program.
fn limit_of(pid: u32) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let both = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
    both.split_ascii_whitespace().nth(1)?.parse().ok()
}

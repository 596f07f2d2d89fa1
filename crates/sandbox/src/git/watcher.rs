//! The process that reviews a sandbox's folders while it runs and once it has ended, even by a kill.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use sealpoint_os::foreground;
use sealpoint_os::process::Process;
use sealpoint_os::sandbox::watch::{self, NewFiles};

use super::review::Review;
use super::{Guard, index, keep};
use crate::view::View;
use crate::walk;

/// The shortest pause between two searches.
const PAUSE: Duration = Duration::from_millis(250);
/// In a large project, the pause is this many times as long as the search.
const PAUSE_FACTOR: u32 = 50;
/// How long the processes of a killed sandbox are given to end.
const KILL_WAIT: Duration = Duration::from_secs(1);
/// A sandbox that recreates a forbidden path this often is racing with the owner's git.
const PLANTINGS: usize = 5;

/// The run tells it the sandbox's process id, and then sends one byte when the sandbox has ended.
pub struct Watcher(UnixStream);

impl Watcher {
    /// No thread may have been started.
    pub fn start(guard: &Guard, view: &View, warn: fn(&str)) -> io::Result<Self> {
        let mut control = watch::fork_detached(|control| watch(guard, view, warn, control))?;
        control.read_exact(&mut [0])?;
        Ok(Self(control))
    }

    pub fn started(&mut self, sandbox: u32) {
        let _ = self.0.write_all(&sandbox.to_ne_bytes());
    }
}

impl Drop for Watcher {
    /// Waits for the last review.
    fn drop(&mut self) {
        let _ = self.0.write_all(&[0]).and_then(|()| self.0.shutdown(Shutdown::Write));
        let _ = io::copy(&mut self.0, &mut io::sink());
    }
}

fn watch(guard: &Guard, view: &View, warn: fn(&str), mut control: UnixStream) {
    // A signal for every `sp` must not cost the last review.
    foreground::hold_signals();
    let mut review = Review { guard, view, notices: BTreeSet::new() };
    let new_files = NewFiles::new();
    guard.absent.iter().filter_map(|path| path.parent()).for_each(|it| new_files.watch(it));
    index::mark(guard);
    let mut pid = [0; 4];
    if control.write_all(&[0]).and_then(|()| control.read_exact(&mut pid)).is_ok() {
        let sandbox = Process::open(u32::from_ne_bytes(pid));
        while_it_runs(&mut review, &new_files, &control, sandbox.as_ref());
        if control.read_exact(&mut [0]).is_err() {
            // The run was killed, and its sandbox may have a moment left.
            review.everything(walk::all_cores());
            std::thread::sleep(KILL_WAIT);
        }
    }
    let found = review.everything(walk::all_cores());
    review.rebases(&found);
    for (file, private) in &guard.configs {
        keep::settings(&mut review, file, private);
    }
    index::unmark(&mut review);
    view.remove_copies();
    review.notices.iter().for_each(|notice| warn(notice));
}

fn while_it_runs(
    review: &mut Review<'_>,
    new_files: &NewFiles,
    control: &UnixStream,
    sandbox: Option<&Process>,
) {
    let mut next_search = Instant::now() + PAUSE;
    let mut plantings = 0;
    while !new_files.wait(Some(control.as_fd()), PAUSE) {
        plantings += usize::from(review.check_absent());
        if plantings >= PLANTINGS && sandbox.is_some_and(kill) {
            review.notify("the sandbox was ended, since it kept planting settings for git".into());
        }
        let began = Instant::now();
        if began >= next_search {
            review.everything(1);
            next_search = Instant::now() + PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        }
    }
}

/// The sandbox's processes outlive `sp confine` by a moment, and the last review must come after them.
/// Its child is their init, which ends last.
fn kill(confine: &Process) -> bool {
    let init = confine.eldest_child();
    let is_killed = confine.kill().is_ok();
    if let Some(init) = init {
        init.exits_within(KILL_WAIT);
    }
    is_killed
}

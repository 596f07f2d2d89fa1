//! Processes that outlive the command that started them. They become the drill's children, so that
//! it finds them whatever group or session they have moved to.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{self, Pid, Signal, WaitOptions};
use sealpoint_core::limits::DRILL_REFUSAL_WAIT;
use sealpoint_core::sync::hold;
use sealpoint_os::inspect::{children, session};

use crate::gateway::POLL;

/// The children that the drill started itself, which their handles reap. Held across each start.
pub static STARTED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// The sessions of the drill and of what was below it at its start, as after `gateway & exec sp drill`.
/// Each of the drill's commands has a new session, so nothing that they start can be in these.
static INHERITED: OnceLock<BTreeSet<u32>> = OnceLock::new();

const REAP_PAUSE: Duration = Duration::from_millis(100);

/// Reaps those that end, since a script that waits for a daemon to be gone would still see it.
pub fn adopt() -> io::Result<()> {
    INHERITED.get_or_init(|| sessions(std::process::id()).into_iter().collect());
    sealpoint_os::process::adopt_orphans()?;
    let reaper = thread::Builder::new().spawn(|| {
        loop {
            thread::sleep(REAP_PAUSE);
            each(|pid| _ = process::waitpid(Some(pid), WaitOptions::NOHANG));
        }
    });
    reaper.map(drop)
}

/// Visits each while nothing else can reap it, so its number can't have been reused.
fn each(mut visit: impl FnMut(Pid)) {
    let started = hold(&STARTED);
    let orphans = children(std::process::id()).into_iter().filter(|pid| !started.contains(pid));
    orphans.filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)).for_each(&mut visit);
}

pub fn list() -> Vec<Pid> {
    let mut all = Vec::new();
    each(|pid| all.push(pid));
    all
}

/// Kills all that stem from the drill's commands but the `spared`, and then the children that those leave.
pub fn end(spared: &[Pid]) {
    let (began, mut quiet) = (Instant::now(), 0);
    // The kernel's list may skip a child while another one ends.
    while quiet < 3 && began.elapsed() < DRILL_REFUSAL_WAIT {
        quiet += 1;
        each(|pid| {
            if !spared.contains(&pid) && is_ours(pid) {
                quiet = 0;
                let _ = process::kill_process(pid, Signal::KILL);
                let _ = process::waitpid(Some(pid), WaitOptions::NOHANG);
            }
        });
        thread::sleep(POLL);
    }
}

fn is_ours(pid: Pid) -> bool {
    let session = pid.as_raw_nonzero().get().try_into().ok().and_then(session);
    session.zip(INHERITED.get()).is_some_and(|(own, inherited)| !inherited.contains(&own))
}

/// Those of a process and all below it, with their own numbers, which a session of their making gets.
fn sessions(pid: u32) -> Vec<u32> {
    children(pid).into_iter().flat_map(sessions).chain(session(pid)).chain([pid]).collect()
}

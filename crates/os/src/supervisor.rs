//! A fork that outlives its starter, so that a command's processes end and its files go even after a kill.

use std::ffi::{CStr, OsString, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use rustix::process::{self, Pid, WaitOptions};

use crate::foreground::{self, Hears};
use crate::process::{Process, adopt_orphans};

const REAP_PAUSE: Duration = Duration::from_millis(5);

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Takes these variables out of the environment, and out of the block that `/proc/PID/environ` shows.
/// The calling process must have one thread.
pub fn erase_variables(names: &[OsString]) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a thread was started too early"));
    }
    let is_named = |entry: &[u8]| {
        let rest = |name: &OsString| entry.strip_prefix(name.as_bytes());
        names.iter().filter_map(rest).any(|rest| rest.starts_with(b"="))
    };
    // SAFETY: no other thread can read the environment. It is a list of writable strings that ends
    // with a null pointer, and is only made shorter.
    unsafe {
        let (mut next, mut kept) = (environ, environ);
        while !next.is_null() && !(*next).is_null() {
            let entry = *next;
            if is_named(CStr::from_ptr(entry).to_bytes()) {
                ptr::write_bytes(entry, 0, libc::strlen(entry));
            } else {
                *kept = entry;
                kept = kept.add(1);
            }
            next = next.add(1);
        }
        if !kept.is_null() {
            *kept = ptr::null_mut();
        }
    }
    Ok(())
}

/// The side of the fork on which a process finds itself.
pub enum Side {
    /// It has only to [wait](foreground::wait) for this child.
    Starter(Pid),
    Supervisor(Supervisor),
}

/// Every process that descends from this one stays its descendant, however often it forks.
pub struct Supervisor {
    starter: Process,
}

/// The calling process must have one thread. Both sides hold their signals.
pub fn fork() -> io::Result<Side> {
    let starter = Process::open(std::process::id()).ok_or_else(io::Error::last_os_error)?;
    foreground::hold_signals();
    if let Some(child) = crate::sandbox::fork()? {
        return Ok(Side::Starter(child));
    }
    adopt_orphans()?;
    Ok(Side::Supervisor(Supervisor { starter }))
}

impl Supervisor {
    /// Runs `command` to its end, and kills it if the starter dies. It is not started after a signal
    /// to stop.
    pub fn run(self, command: &mut Command) -> io::Result<ExitStatus> {
        let Self { starter } = self;
        if let Some(signal) = starter.has_exited().then_some(libc::SIGKILL).or_else(pending_stop) {
            return Ok(ExitStatus::from_raw(signal));
        }
        let child = foreground::spawn(command)?;
        // The command stays in the terminal's group, and a kill of that group spares this process.
        let _ = process::setpgid(None, None);
        let handle = Process::open(child.as_raw_pid().unsigned_abs());
        let handle = handle.ok_or_else(io::Error::last_os_error)?;
        thread::Builder::new().name("starter".into()).spawn(move || {
            while !starter.exits_within(Duration::from_secs(3600)) {}
            let _ = handle.kill();
        })?;
        Ok(foreground::wait(child, Hears::Terminal))
    }
}

/// Gives the descendants of this process `grace` to end, and then kills them.
pub fn end_descendants(grace: Duration) {
    let began = Instant::now();
    while began.elapsed() < grace {
        match process::wait(WaitOptions::NOHANG) {
            Ok(None) => thread::sleep(REAP_PAUSE),
            Ok(Some(_)) => {}
            Err(_) => break,
        }
    }
    crate::keeper::end_descendants();
}

fn pending_stop() -> Option<libc::c_int> {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: the pointer is valid, and zeroes are an empty set if nothing is written.
    unsafe {
        libc::sigpending(set.as_mut_ptr());
        let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT];
        stops.into_iter().find(|signal| libc::sigismember(set.as_ptr(), *signal) == 1)
    }
}

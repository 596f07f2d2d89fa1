//! Runs a command so that signals, the terminal and the exit status behave as if it ran directly.

use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{io, ptr};

use rustix::process::{self, Pid, Signal, WaitOptions};

const PASSED_ON: [libc::c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];

fn set(signals: impl IntoIterator<Item = libc::c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything else touches it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

fn awaited() -> libc::sigset_t {
    set(PASSED_ON.into_iter().chain([libc::SIGCHLD]))
}

fn mask(how: libc::c_int, signals: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(how, signals, ptr::null_mut()) };
}

/// Keeps signals for [`wait`]. Call it before starting any thread.
pub fn hold_signals() {
    // SAFETY: this installs no handler. Were the signal ignored, children would leave no status.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    mask(libc::SIG_BLOCK, &awaited());
}

/// Starts `command` in our process group. It dies if the calling thread does.
pub fn spawn(command: &mut Command) -> io::Result<Pid> {
    let held = awaited();
    // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            mask(libc::SIG_UNBLOCK, &held);
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        })
    };
    command.spawn().map(|child| Pid::from_child(&child))
}

/// Whether a child gets the terminal's signals by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hears {
    Terminal,
    /// It leads a session of its own.
    Nothing,
}

/// Passes signals on to `child` until it ends, and reaps any other child meanwhile.
pub fn wait(child: Pid, hears: Hears) -> ExitStatus {
    let signals = awaited();
    loop {
        while let Ok(Some((ended, status))) = process::wait(WaitOptions::NOHANG) {
            if ended == child {
                return ExitStatus::from_raw(status.as_raw());
            }
        }
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are valid, and zeroes are a valid `siginfo_t` if nothing is written.
        let (signal, code) =
            unsafe { (libc::sigwaitinfo(&signals, info.as_mut_ptr()), info.assume_init().si_code) };
        // The terminal signals the whole group, so the child has those already. A hang-up goes to
        // the session's leader alone.
        let leads = || process::getsid(None).is_ok_and(|session| session == process::getpid());
        let only_ours = code <= 0 || signal == libc::SIGHUP && leads();
        let _ = match Signal::from_named_raw(signal).filter(|signal| *signal != Signal::CHILD) {
            Some(signal) if only_ours => process::kill_process(child, signal),
            Some(signal) if hears == Hears::Nothing => process::kill_process_group(child, signal),
            _ => Ok(()),
        };
    }
}

/// Ends this process as the child ended.
pub fn exit_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        let _ = crate::memory::harden();
        mask(libc::SIG_UNBLOCK, &set([signal]));
        // SAFETY: this installs no handler, and raising a signal touches no memory.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

//! Keeps a program's whole process tree, and ends it when the program or its starter is gone.
//!
//! A process group would not do: `npx` and its like start children that leave theirs. The keeper is
//! a subreaper, so every descendant stays its own however often it forks. Should the keeper itself be
//! killed, the program dies with it, and a [`Tag`] tells which other processes were its.

mod tag;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

pub use self::tag::Tag;
use crate::interrupt;

/// The hidden command of `sp` that runs [`keep`].
pub const COMMAND: &str = "keep";

/// The running program, even if an upgrade has replaced its file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// Runs `program` until it exits or the other end of the pipe `lifeline` is closed.
pub fn keep(lifeline: &Path, program: &OsString, arguments: &[OsString]) -> io::Result<()> {
    let lifeline = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(lifeline)?;
    // A pipe that had lost its writer before it was opened anew would never report that.
    if rustix::io::read(&lifeline, &mut [0]) == Ok(0) {
        return Ok(());
    }
    interrupt::catch();
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut command = Command::new(program);
    // SAFETY: between fork and exec the closure makes three system calls and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            tag::leave_keeper();
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        })
    };
    let leader = Pid::from_child(&command.args(arguments).process_group(0).spawn()?);
    let watched = watch(&lifeline, leader);
    end_descendants();
    watched
}

fn watch(lifeline: &File, leader: Pid) -> io::Result<()> {
    let exit = process::pidfd_open(leader, PidfdFlags::empty())?;
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    while !interrupt::happened() {
        let mut ends = [PollFd::new(lifeline, PollFlags::IN), PollFd::new(&exit, PollFlags::IN)];
        if poll(&mut ends, Some(&second)).is_ok_and(|ready| ready > 0) {
            break;
        }
        while let Ok(Some((reaped, _))) = process::wait(WaitOptions::NOHANG) {
            if reaped == leader {
                return Ok(());
            }
        }
    }
    // Not reaped yet, so the group's number is still its own.
    let _ = process::kill_process_group(leader, Signal::KILL);
    Ok(())
}

/// A killed child's children become ours, so this repeats until none is left.
fn end_descendants() {
    loop {
        let children = crate::process::children_of(std::process::id());
        for child in children.filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = process::kill_process(child, Signal::KILL);
        }
        if process::wait(WaitOptions::empty()).err() == Some(rustix::io::Errno::CHILD) {
            return;
        }
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
}

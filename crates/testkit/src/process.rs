//! A process that a test started, directly or through `sp`.
//!
//! It is held by a pidfd, so a signal can never reach another process that reuses its pid.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::wait::{TIMEOUT, until};

#[derive(Clone)]
pub struct Process {
    pid: u32,
    handle: Arc<OwnedFd>,
}

impl Process {
    /// `None` if the process is gone.
    pub fn find(pid: u32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, handle: Arc::new(handle) })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn is_alive(&self) -> bool {
        !self.exits_within(Duration::ZERO)
    }

    #[track_caller]
    pub fn wait_for_exit(&self) {
        assert!(self.exits_within(TIMEOUT), "gave up waiting for process {} to exit", self.pid);
    }

    /// Wakes at the exit itself, so that a test's next step can race what the process left behind.
    pub(crate) fn exits_within(&self, wait: Duration) -> bool {
        let wait = Timespec::try_from(wait).unwrap();
        let mut exit = [PollFd::new(&*self.handle, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut exit, Some(&wait))) == Ok(1)
    }

    /// `kill -9`. Returns once the process is dead.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// What Ctrl-C sends.
    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    pub fn quit(&self) {
        self.signal(Signal::QUIT);
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        until("the process to stop", || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap();
            let files = threads.flatten().map(|thread| thread.path().join("status"));
            // A traced process shows the small letter.
            let is_stopped = |status: String| status.to_lowercase().contains("state:\tt");
            files.flat_map(std::fs::read_to_string).all(is_stopped)
        });
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// The most memory that the process has had resident, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.status_number("VmHWM:") * 1024
    }

    pub fn threads(&self) -> usize {
        self.status_number("Threads:")
    }

    fn status_number(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)).expect("a live process");
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn signal(&self, signal: Signal) {
        // A process that has exited needs no signal.
        let _ = pidfd_send_signal(&*self.handle, signal);
    }
}

//! Finds out what the kernel offers this process, by trying each thing.

use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{self, Pid, WaitOptions};

use crate::process::Process;

/// `LANDLOCK_CREATE_RULESET_VERSION`, which asks for the version and creates nothing.
const LANDLOCK_VERSION: libc::c_uint = 1;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub pidfd: bool,
    pub peer_pidfd: bool,
    pub memfd_secret: bool,
    pub landlock: bool,
    pub user_namespaces: bool,
}

impl Features {
    pub fn probe() -> Self {
        Self {
            pidfd: Process::open(std::process::id()).is_some(),
            peer_pidfd: UnixStream::pair()
                .is_ok_and(|(one, _other)| crate::socket::peer_handle(one).is_ok()),
            memfd_secret: memfd_secret(),
            landlock: landlock(),
            user_namespaces: user_namespaces(),
        }
    }
}

fn memfd_secret() -> bool {
    // SAFETY: the call takes only flags.
    let made = unsafe { libc::syscall(libc::SYS_memfd_secret, libc::O_CLOEXEC) };
    let descriptor = i32::try_from(made).ok().filter(|descriptor| *descriptor >= 0);
    // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
    descriptor.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }).is_some()
}

fn landlock() -> bool {
    let none = std::ptr::null::<u8>();
    // SAFETY: with this flag the kernel reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, none, 0usize, LANDLOCK_VERSION) > 0 }
}

fn user_namespaces() -> bool {
    // SAFETY: the child makes only system calls, which need no lock that a thread might have held.
    let forked = unsafe {
        let forked = libc::fork();
        if forked == 0 {
            // AppArmor may grant the first and withhold the rights that the second needs.
            let works = libc::unshare(libc::CLONE_NEWUSER) == 0
                && libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWNET) == 0;
            libc::_exit((!works).into());
        }
        forked
    };
    let Some(child) = Pid::from_raw(forked.max(0)) else { return false };
    let ended = process::waitpid(Some(child), WaitOptions::empty());
    ended.ok().flatten().is_some_and(|(_, status)| status.exit_status() == Some(0))
}

//! Confines a command in namespaces of its own: users, mounts, processes, network and IPC.
//!
//! Every step either works or stops the command from starting. Its network has nothing but a
//! loopback, on which one listening socket belongs to whoever asked for the sandbox.

mod covers;
mod filter;
mod mounts;
mod network;
mod overlay;
mod terminal;
pub mod watch;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{self, Pid, Resource, Signal};

pub use self::network::{Network, refused_port};
pub use self::terminal::Relay;
use crate::foreground::{self, Hears};

/// The hidden command of `sp` that runs [`confine`].
pub const COMMAND: &str = "confine";
/// Where the listener is, on the sandbox's own loopback.
pub const PORT: u16 = 13128;
/// How many processes down from the caller the command runs.
pub const DEPTH: u8 = 3;
/// Set inside. It tells Sealpoint's own programs what to expect, and grants nothing.
pub const INSIDE_VARIABLE: &str = "SP_RUN_SANDBOX";
/// The kernel lists a thread for a moment after it has been joined.
const THREAD_END_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// A symbolic link to `outside`.
    Link,
    /// A writable folder in memory.
    Empty,
    /// Writable, but changes end with the sandbox. Read-only where the kernel can't do that.
    Overlay,
    Read,
    Write,
    /// Another file or a link stands there, read-only. It must be in the view under its own path too.
    Replaced,
    /// Covers what another entry would show.
    Hidden,
}

/// One path of the sandbox's view. What no entry shows isn't there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub inside: PathBuf,
    pub access: Access,
    pub outside: PathBuf,
}

/// Names the step in an error.
fn context<T, E: Into<io::Error>>(
    what: impl std::fmt::Display,
    done: Result<T, E>,
) -> io::Result<T> {
    done.map_err(|error| io::Error::other(format!("{what}: {}", error.into())))
}

/// Receives the listener from [`confine`] once the sandbox stands, and relays its terminal if it has
/// one. `None` if the sandbox has failed, and has said why.
pub fn receive_listener(control: &UnixStream) -> Option<(TcpListener, Option<Relay>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut extras, RecvFlags::CMSG_CLOEXEC)
        .ok()?;
    let RecvAncillaryMessage::ScmRights(mut descriptors) = extras.drain().next()? else {
        return None;
    };
    let listener = descriptors.next()?.into();
    Some((listener, descriptors.next().and_then(|master| Relay::start(master).ok())))
}

/// Runs `command` in the sandbox, and returns how it ended. `control` is an inherited socket to the
/// process that started this one. The calling process must have one thread.
pub fn confine(control: RawFd, view: Vec<Entry>, command: &[OsString]) -> io::Result<ExitStatus> {
    let metadata = |descriptor: RawFd| fs::metadata(format!("/proc/self/fd/{descriptor}"));
    if control < 3 || metadata(control).is_err() {
        return Err(io::Error::other("this is only for `sp run --sandbox` to start"));
    }
    // SAFETY: the descriptor is open, was inherited, and is used by nothing else in this process.
    let control = unsafe { OwnedFd::from_raw_fd(control) };
    if (0..3).any(|stream| metadata(stream).is_ok_and(|meta| meta.is_dir())) {
        return Err(io::Error::other("a standard stream is a folder, which would lead outside"));
    }
    foreground::hold_signals();
    enter_namespaces()?;

    let (mut report, mut reporter) = io::pipe()?;
    let Some(init) = fork()? else {
        drop(report);
        // The first process of a namespace can't die of a signal that it raises, so it reports.
        let status = run_init(control, view, command)?;
        let _ = reporter.write_all(&status.into_raw().to_ne_bytes());
        std::process::exit(0);
    };
    drop((control, reporter));
    let (ended, mut reported) = (foreground::wait(init, Hears::Terminal), [0; 4]);
    let read = report.read_exact(&mut reported);
    Ok(read.map_or(ended, |()| ExitStatus::from_raw(i32::from_ne_bytes(reported))))
}

/// Gives the child's pid, or `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    let began = Instant::now();
    while fs::read_dir("/proc/self/task")?.count() != 1 {
        if began.elapsed() > THREAD_END_WAIT {
            return Err(io::Error::other("a thread was started too early"));
        }
        std::thread::yield_now();
    }
    // SAFETY: there is one thread, so the child inherits no lock that is held.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() }.into())? as i32))
}

fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let kinds = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC;
    // SAFETY: none of these flags separates descriptors or memory from their owners.
    let entered = checked(unsafe { libc::unshare(kinds) }.into());
    context("this system lets the user make no namespaces", entered)?;
    // Only a dumpable process can write these files.
    let dumpable = process::dumpable_behavior()?;
    process::set_dumpable_behavior(process::DumpableBehavior::Dumpable)?;
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        let written = fs::write(format!("/proc/self/{file}"), text);
        context("this system restricts user namespaces", written)?;
    }
    Ok(process::set_dumpable_behavior(dumpable)?)
}

/// The sandbox's first process. When it ends, the kernel ends all the others.
fn run_init(
    control: OwnedFd,
    mut view: Vec<Entry>,
    command: &[OsString],
) -> io::Result<ExitStatus> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    context("the loopback", raise_loopback())?;
    let listener = context("the proxy's port", TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)))?;
    net::listen(&listener, i32::MAX)?;
    let supplier = network::Supplier::new();
    // A folder comes before what lies in it, so that the narrower entry wins.
    view.sort();
    mounts::build(&view)?;
    // Each cover takes a descriptor or two. The command gets the limit that it would have had.
    let descriptors = process::getrlimit(Resource::Nofile);
    crate::process::raise_descriptor_limit();
    context("keeping files covered", covers::keep(&view))?;
    filter::restrict()?;
    // Or the command could take this process's descriptors.
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;

    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(move || Ok(process::setrlimit(Resource::Nofile, descriptors)?)) };
    let master = context("the terminal", terminal::separate(command.args(arguments)))?;

    let descriptors: Vec<_> =
        [listener.as_fd()].into_iter().chain(master.as_ref().map(AsFd::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(&control, &[IoSlice::new(&[0])], &mut extras, SendFlags::empty())?;
    drop((listener, master));
    if !supplier.serve(control)? {
        // The process that asked for the sandbox says why.
        return Ok(ExitStatus::from_raw(2 << 8));
    }

    // SAFETY: marking descriptors changes nothing until an exec. An inherited one could lead outside.
    let marked =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    context("closing descriptors", checked(marked))?;
    match foreground::spawn(&mut command) {
        Ok(child) => Ok(foreground::wait(child, Hears::Nothing)),
        Err(error) => {
            crate::process::say(format_args!(
                "{program:?} can't be run in the sandbox: {error}; --read shows it a folder"
            ));
            let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Ok(ExitStatus::from_raw(code << 8))
        }
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = net::socket(net::AddressFamily::INET, net::SocketType::DGRAM, None)?;
    // SAFETY: zeroes are a valid `ifreq`, and the kernel only reads it.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        for (slot, byte) in request.ifr_name.iter_mut().zip(b"lo") {
            *slot = *byte as libc::c_char;
        }
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    };
    checked(status.into()).map(drop)
}

fn checked(status: libc::c_long) -> io::Result<libc::c_long> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

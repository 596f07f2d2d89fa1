//! Unix sockets at paths of any length, and what the kernel says of their peers.

mod handover;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;

use rustix::event::PollFlags;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub use self::handover::{peek_listener, send_listener};
use crate::file;
use crate::process::Process;

/// The most bytes of a path in a socket's address.
const ADDRESS_BYTES: usize = 107;

/// Takes a name that only one process of this network namespace can hold, until the socket closes.
pub fn claim(name: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(name)?)
}

pub fn listen(path: &Path) -> io::Result<UnixListener> {
    by_short_path(path, |path| UnixListener::bind(path))
}

/// A non-blocking connection. Where the listener's backlog is full this fails and does not wait.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(socket.into())
    })
}

fn by_short_path<T>(path: &Path, using: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > ADDRESS_BYTES => {
            let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder)?;
            using(&Path::new(&file::by_descriptor(&folder)).join(name))
        }
        _ => using(path),
    }
}

/// Whether the other end has closed the connection.
pub fn hung_up(socket: impl AsFd) -> bool {
    file::is_ready(socket, PollFlags::empty(), std::time::Duration::ZERO)
}

/// The process that made the other end of a connection.
#[derive(Debug)]
pub struct Peer {
    pub uid: u32,
    /// `None` for a process in another pid namespace.
    pub pid: Option<u32>,
    /// `None` also once it has exited.
    pub process: Option<Process>,
}

impl Peer {
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        let socket = socket.as_fd();
        // Not through rustix, whose pid type can't hold the 0 that stands for another namespace.
        let none = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let credentials = option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, none)?;
        let pid = u32::try_from(credentials.pid).ok().filter(|pid| *pid != 0);
        let process = pid.and_then(|pid| match peer_handle(socket) {
            Ok(handle) => Some(Process::new(pid, handle)),
            // Before Linux 6.5 there is only the number, which a later process might have taken.
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Process::open(pid),
            Err(_) => None,
        });
        Ok(Self { uid: credentials.uid, pid, process })
    }

    /// Whether the peer runs as this process's user, or as root.
    pub fn is_us(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }
}

/// A pidfd for the peer, on kernels that have the option.
pub(crate) fn peer_handle(socket: impl AsFd) -> io::Result<OwnedFd> {
    let handle = option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_PEERPIDFD, -1)?;
    // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(handle) })
}

/// Types for which any bytes are a valid value.
pub(crate) trait Plain: Copy {}
impl Plain for libc::ucred {}
impl Plain for libc::c_int {}
impl<const N: usize> Plain for [u32; N] {}

pub(crate) fn option<T: Plain>(
    socket: BorrowedFd<'_>,
    level: libc::c_int,
    name: libc::c_int,
    mut value: T,
) -> io::Result<T> {
    let mut size = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `value`, and any bytes are a valid `T`.
    let status = unsafe {
        let value = (&raw mut value).cast();
        libc::getsockopt(socket.as_raw_fd(), level, name, value, &raw mut size)
    };
    if status == 0 { Ok(value) } else { Err(io::Error::last_os_error()) }
}

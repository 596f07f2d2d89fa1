//! What each kernel does its own way with a TCP socket.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType};

use crate::{diag, socket};

/// A socket for the family of `address`. It doesn't block, and no child inherits it.
pub fn socket_for(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}

/// Resets a connection at once, whoever still holds the descriptor, and wakes whoever waits on it.
/// Where a kernel can't, the woken owner's close does the rest.
pub fn reset(socket: impl AsFd) {
    if net::connect_unspec(&socket).is_err() {
        let _ = net::shutdown(&socket, Shutdown::Both);
    }
}

/// Has the kernel end a connection, busy or idle, whose other machine is silent for `wait`.
pub fn end_after_silence(socket: impl AsFd, wait: Duration) {
    let _ = net::sockopt::set_socket_keepalive(&socket, true);
    let _ = net::sockopt::set_tcp_keepidle(&socket, wait / 2);
    let _ = net::sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(1));
    let _ = net::sockopt::set_tcp_user_timeout(&socket, wait.as_millis().try_into().unwrap_or(0));
}

/// Has a socket acknowledge what it has received without the usual delay.
pub fn acknowledge_now(socket: impl AsFd) {
    let _ = net::sockopt::set_tcp_quickack(socket, true);
}

/// Refuses connections from now on. An `accept`, also one that waits, fails with `InvalidInput`.
pub fn stop_listening(listener: &TcpListener) {
    let _ = net::shutdown(listener, Shutdown::Both);
}

/// Whether the kernel has put all that was written to `socket` on the network.
pub fn has_sent_all(socket: impl AsFd) -> bool {
    let mut unsent: libc::c_int = 0;
    // SAFETY: this request writes one `int` through the pointer, which outlives the call.
    let status =
        unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut unsent) };
    status == 0 && unsent == 0
}

/// Whether the other end has closed or reset the connection, whatever is still unread.
pub fn is_closed_by_peer(socket: impl AsFd) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: 0 };
    poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&now)) != Ok(0)
}

/// How many connections wait to be accepted.
pub fn backlog(listener: &TcpListener) -> io::Result<usize> {
    // The start of a `tcp_info`, up to `tcpi_unacked`, which has this meaning for a listener.
    let [.., waiting] = socket::option(listener.as_fd(), libc::SOL_TCP, libc::TCP_INFO, [0; 7])?;
    Ok(waiting as usize)
}

/// The ports on which something listens in our network namespace. Nothing is connected to.
pub fn listening_ports() -> Vec<u16> {
    diag::tcp_listeners().iter().map(|listener| listener.local_port).collect()
}

/// The other ends of the connections to a listener on the loopback interface.
pub struct LocalPeers(SocketAddrV4);

#[derive(Clone, Copy)]
pub struct LocalPeer {
    /// No other socket has it, before or after.
    pub id: u64,
    pub inode: u32,
    pub is_own_user: bool,
}

impl LocalPeers {
    /// `None` if the kernel doesn't show them to us, as for another network namespace.
    pub fn of(listener: &TcpListener) -> Option<Self> {
        let SocketAddr::V4(address) = listener.local_addr().ok()? else { return None };
        let shown = diag::tcp_socket(address, diag::NOWHERE)?;
        (rustix::fs::fstat(listener).ok()?.st_ino == u64::from(shown.inode))
            .then_some(Self(address))
    }

    pub fn at(&self, address: SocketAddr) -> Option<LocalPeer> {
        let SocketAddr::V4(address) = address else { return None };
        let peer = diag::tcp_socket(address, self.0)?;
        // A socket that its owner has closed may show as root's.
        let is_own_user = peer.inode != 0 && peer.uid == rustix::process::geteuid().as_raw();
        Some(LocalPeer { id: peer.cookie, inode: peer.inode, is_own_user })
    }

    /// The ids of those that count as connected on their side, whether or not the listener has them.
    pub fn connected(&self) -> Vec<u64> {
        diag::tcp_sockets_to(self.0.port()).iter().map(|peer| peer.cookie).collect()
    }
}

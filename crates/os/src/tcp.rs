//! What each kernel does its own way with a TCP socket.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType};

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

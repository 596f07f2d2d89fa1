//! Hands a listening socket to another process, beside the first bytes of a connection.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType, sockopt,
};

/// One write of `bytes`, which takes `listener` along.
pub fn send_listener(socket: impl AsFd, bytes: &[u8], listener: UnixListener) -> io::Result<usize> {
    let descriptors = [listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut extras, SendFlags::NOSIGNAL)?)
}

/// The listener that came with the next byte, if any did. The byte stays to be read.
pub fn peek_listener(socket: impl AsFd) -> io::Result<Option<UnixListener>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut extras, flags)?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = extras.drain().next() else {
        return Ok(None);
    };
    let listener = descriptors.next().filter(|socket| {
        sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX)
            && sockopt::socket_type(socket) == Ok(SocketType::STREAM)
            && sockopt::socket_acceptconn(socket) == Ok(true)
    });
    Ok(listener.map(UnixListener::from))
}

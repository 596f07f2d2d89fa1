//! Sockets of the sandbox's network, for the process that asked for the sandbox.
//!
//! A socket stays in the network namespace in which it was made. So the sandbox's first process makes
//! them and hands them out, and whatever their holder does with them reaches only the sandbox.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, ipproto,
};

use super::checked;
use crate::tcp;

// The requests, of one byte each.
const TCP_V4: u8 = 4;
const TCP_V6: u8 = 6;
const REFUSALS: u8 = b'r';
const START: u8 = b's';

/// The length of an IPv4 header without options, as the kernel's own resets have it.
const TCP_HEADER_AT: u32 = 20;

/// The outer end.
pub struct Network(Mutex<UnixStream>);

impl Network {
    pub fn new(control: UnixStream) -> Self {
        Self(Mutex::new(control))
    }

    /// A TCP socket for the family of `address`, which doesn't block. Waits for the sandbox.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.ask(if address.is_ipv4() { TCP_V4 } else { TCP_V6 })
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket_for(address)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket.into())
    }

    /// A socket that gets a packet for each IPv4 connection that finds no listener; see
    /// [`refused_port`]. It doesn't block.
    pub fn refusals(&self) -> io::Result<OwnedFd> {
        self.ask(REFUSALS)
    }

    /// Lets the command start.
    pub fn start(&self) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&[START])
    }

    fn ask(&self, request: u8) -> io::Result<OwnedFd> {
        let mut control = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        control.write_all(&[request])?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&*control, &mut [IoSliceMut::new(&mut [0])], &mut extras, flags)?;
        let socket = match extras.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next(),
            _ => None,
        };
        socket.ok_or_else(|| io::Error::other("the sandbox could not make a socket"))
    }
}

/// The port in a packet from [`Network::refusals`].
pub fn refused_port(packet: &[u8]) -> Option<u16> {
    packet.get(TCP_HEADER_AT as usize..)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// The inner end.
pub(super) struct Supplier {
    refusals: Option<OwnedFd>,
}

impl Supplier {
    /// Needs the capabilities that the sandbox later drops.
    pub fn new() -> Self {
        Self { refusals: watch_refusals().ok() }
    }

    /// Returns once the command may start, and goes on answering on a thread. False if the outer end
    /// has given up.
    pub fn serve(mut self, control: OwnedFd) -> io::Result<bool> {
        let mut control = UnixStream::from(control);
        if self.answer_until_start(&mut control).is_err() {
            return Ok(false);
        }
        self.refusals = None;
        std::thread::Builder::new().spawn(move || self.answer_until_start(&mut control))?;
        Ok(true)
    }

    fn answer_until_start(&mut self, control: &mut UnixStream) -> io::Result<()> {
        loop {
            let mut request = [0];
            control.read_exact(&mut request)?;
            let socket = match request {
                [TCP_V4] => tcp::socket_for(Ipv4Addr::LOCALHOST.into()).ok(),
                [TCP_V6] => tcp::socket_for(std::net::Ipv6Addr::LOCALHOST.into()).ok(),
                [REFUSALS] => self.refusals.take(),
                _ => return Ok(()),
            };
            let sockets: Vec<_> = socket.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut extras = SendAncillaryBuffer::new(&mut space);
            extras.push(SendAncillaryMessage::ScmRights(&sockets));
            net::sendmsg(&*control, &[IoSlice::new(&[0])], &mut extras, SendFlags::NOSIGNAL)?;
        }
    }
}

/// A raw socket that sees only the resets that answer a SYN: RST and ACK, with the sequence number 0.
fn watch_refusals() -> io::Result<OwnedFd> {
    const RST_ACK: u32 = 0x14;
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::INET, SocketType::RAW, flags, Some(ipproto::TCP))?;
    let step = |code: u32, k: u32, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let unless_equal_skip = |value, count| step(BPF_JMP | BPF_JEQ | BPF_K, value, count);
    let keep_bytes = |count| step(BPF_RET | BPF_K, count, 0);
    let mut program = [
        step(BPF_LD | BPF_B | BPF_ABS, TCP_HEADER_AT + 13, 0),
        unless_equal_skip(RST_ACK, 3),
        step(BPF_LD | BPF_W | BPF_ABS, TCP_HEADER_AT + 4, 0),
        unless_equal_skip(0, 1),
        keep_bytes(TCP_HEADER_AT + 2),
        keep_bytes(0),
    ];
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the program outlives the call, which copies it.
    let status = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    };
    checked(status.into()).map(|_| socket)
}

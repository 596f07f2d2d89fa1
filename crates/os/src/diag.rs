//! What the kernel says of the sockets in our network namespace, as `sock_diag(7)` describes it.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ANY_COOKIE: [u8; 8] = [0xff; 8];
const ALL_STATES: [u8; 4] = [0xff; 4];
/// Established, or closed since by its owner with the FIN unacknowledged.
const SENDING_STATES: u32 = 1 << 1 | 1 << 4;
const LISTENING_STATE: u32 = 1 << 10;

/// The ends of a socket that is not connected.
pub const NOWHERE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// An `inet_diag_msg`.
pub struct TcpSocket {
    pub local_port: u16,
    /// No other socket has it, before or after.
    pub cookie: u64,
    pub uid: u32,
    /// Zero once its owner has closed it.
    pub inode: u32,
}

impl TcpSocket {
    fn read(message: &[u8]) -> Option<Self> {
        Some(Self {
            local_port: u16::from_be_bytes(field(message, 4)?),
            cookie: u64::from_ne_bytes(field(message, 44)?),
            uid: u32::from_ne_bytes(field(message, 64)?),
            inode: u32::from_ne_bytes(field(message, 68)?),
        })
    }
}

/// The socket at `local` that is connected to `remote`.
pub fn tcp_socket(local: SocketAddrV4, remote: SocketAddrV4) -> Option<TcpSocket> {
    let message = ask(&tcp_request(libc::AF_INET, ALL_STATES, local, remote), 0)?.pop()?;
    // If there is no such connection, the kernel describes a listener at `local`.
    (field(&message, 6)? == remote.port().to_be_bytes()).then(|| TcpSocket::read(&message))?
}

/// The sockets that may have sent something to `port`, or have yet to.
pub fn tcp_sockets_to(port: u16) -> Vec<TcpSocket> {
    tcp_sockets(SENDING_STATES, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))
}

pub fn tcp_listeners() -> Vec<TcpSocket> {
    tcp_sockets(LISTENING_STATE, NOWHERE)
}

fn tcp_sockets(states: u32, remote: SocketAddrV4) -> Vec<TcpSocket> {
    let of_family =
        |family| ask(&tcp_request(family, states.to_ne_bytes(), NOWHERE, remote), libc::NLM_F_DUMP);
    let messages = [libc::AF_INET, libc::AF_INET6].into_iter().filter_map(of_family).flatten();
    messages.filter_map(|message| TcpSocket::read(&message)).collect()
}

/// An `inet_diag_req_v2`.
fn tcp_request(family: i32, states: [u8; 4], local: SocketAddrV4, remote: SocketAddrV4) -> Vec<u8> {
    let mut request = vec![family as u8, libc::IPPROTO_TCP as u8, 0, 0];
    request.extend(states);
    request.extend(local.port().to_be_bytes());
    request.extend(remote.port().to_be_bytes());
    for end in [local, remote] {
        request.extend(end.ip().octets());
        request.extend([0; 12]);
    }
    // On any interface.
    request.extend([0; 4]);
    request.extend(ANY_COOKIE);
    request
}

/// The size of the send buffer at the other end of the Unix socket `inode`.
pub fn peer_send_buffer(inode: u32) -> Option<u32> {
    const PEER: u16 = 2;
    const MEMINFO: u16 = 5;
    const SNDBUF: usize = 3;
    unix_attribute(unix_attribute(inode, PEER, 0)?, MEMINFO, SNDBUF)
}

/// One word of an attribute, which is asked for by the bit of the same number.
fn unix_attribute(inode: u32, attribute: u16, word: usize) -> Option<u32> {
    // A `unix_diag_req`.
    let mut request = vec![libc::AF_UNIX as u8, 0, 0, 0];
    request.extend(ALL_STATES);
    request.extend(inode.to_ne_bytes());
    request.extend((1_u32 << attribute).to_ne_bytes());
    request.extend(ANY_COOKIE);
    // A `unix_diag_msg` of 16 bytes, then the attribute's length, kind and words.
    let message = ask(&request, 0)?.pop()?;
    let is_wanted = field(&message, 18)? == attribute.to_ne_bytes();
    field(&message, 20 + 4 * word).filter(|_| is_wanted).map(u32::from_ne_bytes)
}

/// The messages that answer `request`, without their headers.
fn ask(request: &[u8], flags: i32) -> Option<Vec<Vec<u8>>> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let own = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::DGRAM, own, protocol).ok()?;
    let mut asked = u32::try_from(HEADER_BYTES + request.len()).ok()?.to_ne_bytes().to_vec();
    asked.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    asked.extend(u16::try_from(libc::NLM_F_REQUEST | flags).ok()?.to_ne_bytes());
    asked.resize(HEADER_BYTES, 0);
    asked.extend(request);
    net::send(&socket, &asked, SendFlags::empty()).ok()?;

    // The kernel has each part of its answer ready by the time that the last call returns.
    let mut buffer = [0; 8192];
    let mut messages = Vec::new();
    while let Ok((count @ 1.., _)) = net::recv(&socket, &mut buffer, RecvFlags::empty()) {
        let mut rest = buffer.get(..count)?;
        while let Some(length) = field(rest, 0).map(u32::from_ne_bytes) {
            let message = rest.get(HEADER_BYTES..length as usize)?;
            if field(rest, 4)? == SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
                messages.push(message.to_vec());
            }
            rest = rest.get(length.next_multiple_of(4) as usize..).unwrap_or_default();
        }
    }
    Some(messages)
}

fn field<const N: usize>(message: &[u8], at: usize) -> Option<[u8; N]> {
    message.get(at..)?.first_chunk().copied()
}

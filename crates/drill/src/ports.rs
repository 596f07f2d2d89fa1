//! Free ports for a target's commands.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::unix::net::UnixDatagram;

/// Below those that Linux hands out by default, one of which another program could be given before
/// the gateway listens on it.
const PORTS: Range<u16> = 12_000..30_000;
const TRIES: usize = 100;

/// No other drill takes the port while this lives. Nothing keeps the gateway from binding it.
pub struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn free() -> io::Result<Self> {
        let claim = |_| {
            let drawn = u16::from_ne_bytes(sealpoint_core::id::random::<2>());
            let number = PORTS.start + drawn % (PORTS.end - PORTS.start);
            let claim = sealpoint_os::socket::claim(&format!("sp-drill-port-{number}")).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..TRIES).find_map(claim).ok_or_else(|| io::Error::other("no port on 127.0.0.1 is free"))
    }
}

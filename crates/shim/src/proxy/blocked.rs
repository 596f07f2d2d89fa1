//! The hosts and ports that a run could not reach, for the person to read when it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock};

use sealpoint_core::http::address;
use sealpoint_core::http::base::Origin;
use sealpoint_core::limits::BLOCKED_LISTED;
use sealpoint_core::sync::hold;
use sealpoint_os::sandbox::refused_port;
use sealpoint_os::tcp;
use tokio::io::Interest;

use super::loopback::PassedPort;

/// More packets than a socket's buffer holds.
const UNREAD_REFUSALS: usize = 4096;

#[derive(Default)]
pub struct Blocked {
    seen: Mutex<Seen>,
    /// From `Network::refusals`. It is a raw socket, which is read like one for UDP.
    refusals: OnceLock<UdpSocket>,
}

#[derive(Default)]
struct Seen {
    /// A line for each host, in the order of their first refusals.
    hosts: Vec<String>,
    has_more_hosts: bool,
    /// Those of the sandbox's loopback on which a connection found no listener.
    ports: BTreeSet<u16>,
    /// The last error of each `--pass-port`.
    failures: BTreeMap<String, String>,
}

/// The flag that lets `origin` through, unless the address guard would still refuse it.
pub fn flag_for(origin: &Origin) -> Option<String> {
    let is_forbidden = origin.address().is_some_and(|ip| address::check(ip, true).is_err());
    (!is_forbidden).then(|| format!("--pass-host {}", origin.authority()))
}

impl Blocked {
    /// An `Origin` holds only a short name of letters, digits and `-_.`, or an address, so the agent
    /// can't put anything on the terminal this way but such a name.
    pub fn note_host(&self, origin: &Origin) {
        let flag = flag_for(origin).unwrap_or_else(|| "no flag".into());
        let line = format!("blocked {} ({flag} allows it)", origin.authority());
        let mut seen = hold(&self.seen);
        if seen.hosts.contains(&line) {
            return;
        }
        if seen.hosts.len() < BLOCKED_LISTED {
            seen.hosts.push(line);
        } else {
            seen.has_more_hosts = true;
        }
    }

    pub fn note_port(&self, port: u16) {
        hold(&self.seen).ports.insert(port);
    }

    pub fn note_failure(&self, passed: &PassedPort, why: &io::Error) {
        hold(&self.seen).failures.insert(passed.to_string(), why.to_string());
    }

    /// Notes the ports of connections that bypass the proxy too, as a database's client does.
    pub fn watch(self: &Arc<Self>, refusals: OwnedFd) -> io::Result<()> {
        let watched = tokio::net::UdpSocket::from_std(refusals.try_clone()?.into())?;
        self.refusals.get_or_init(|| refusals.into());
        let blocked = Arc::clone(self);
        tokio::spawn(async move {
            while watched.async_io(Interest::READABLE, || blocked.read_refusal()).await.is_ok() {
                tokio::task::yield_now().await;
            }
        });
        Ok(())
    }

    fn read_refusal(&self) -> io::Result<()> {
        let socket = self.refusals.get().ok_or(io::ErrorKind::NotConnected)?;
        let (mut seen, mut packet) = (hold(&self.seen), [0; 32]);
        let length = socket.recv(&mut packet)?;
        seen.ports.extend(packet.get(..length).and_then(refused_port));
        Ok(())
    }

    pub fn summary(&self) -> Vec<String> {
        let _ = (0..UNREAD_REFUSALS).try_for_each(|_| self.read_refusal());
        let seen = hold(&self.seen);
        let mut lines = seen.hosts.clone();
        if seen.has_more_hosts {
            lines.push("blocked further hosts (`sp journal activity` lists them)".into());
        }
        // Any other port was only that of a server inside which had not started yet.
        let served = if seen.ports.is_empty() { Vec::new() } else { tcp::listening_ports() };
        let mut ports = seen.ports.iter().filter(|port| served.contains(port));
        let line =
            |port| format!("blocked this machine's port {port} (--pass-port {port} allows it)");
        lines.extend(ports.by_ref().take(BLOCKED_LISTED).map(line));
        lines.extend(ports.next().map(|_| "blocked further ports of this machine".into()));
        let failure = |(passed, why)| format!("--pass-port {passed} could not be reached: {why}");
        lines.extend(seen.failures.iter().map(failure));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flag_is_offered_for_a_forbidden_address() {
        let flag = |url| flag_for(&Origin::split(url).unwrap().0);
        assert_eq!(flag("http://169.254.0.1"), None);
        assert_eq!(flag("https://a.test:8443").unwrap(), "--pass-host a.test:8443");
    }
}

//! From an origin to a connected socket. The addresses that are checked are the ones dialled.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sealpoint_core::gate::Lease;
use sealpoint_core::http::address;
use sealpoint_core::http::base::Origin;
use sealpoint_core::limits::{CONNECT_STAGGER, HOST_ADDRESSES};
use sealpoint_core::refusal::{Code, Refusal};
use tokio::task::JoinSet;

use crate::refusal::unreached;
use crate::socket::GatedSocket;

pub async fn dial(origin: &Origin, lease: &Lease) -> Result<GatedSocket, Refusal> {
    let addresses = permitted(origin, resolve(origin).await)?;
    let socket = first_to_connect(addresses, lease).await;
    socket.map_err(|why| unreached(format!("Could not connect to {}: {why}.", origin.authority())))
}

async fn resolve(origin: &Origin) -> io::Result<Vec<SocketAddr>> {
    let at = |address: IpAddr| SocketAddr::new(address, origin.port);
    match origin.address() {
        Some(address) => Ok(vec![at(address)]),
        None if origin.is_localhost() => {
            Ok(vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())])
        }
        None => {
            Ok(tokio::net::lookup_host((origin.host.to_string(), origin.port)).await?.collect())
        }
    }
}

/// The addresses that may be dialled, the two families taking turns.
fn permitted(
    origin: &Origin,
    resolved: io::Result<Vec<SocketAddr>>,
) -> Result<Vec<SocketAddr>, Refusal> {
    let host = &origin.host;
    let mut addresses =
        resolved.map_err(|why| unreached(format!("The DNS lookup of {host} failed: {why}.")))?;
    let mut refused = None;
    addresses.retain(|address| {
        address::check(address.ip(), origin.tls).inspect_err(|kind| refused = Some(*kind)).is_ok()
    });
    if let (Some(kind), []) = (refused, addresses.as_slice()) {
        let message = format!("{host} resolves to what is {kind}, so Sealpoint won't connect.");
        return Err(Refusal::new(Code::NotAllowed, message));
    }
    let (mut v4, mut v6) = (0usize.., 0usize..);
    addresses.sort_by_cached_key(|address| if address.is_ipv4() { v4.next() } else { v6.next() });
    addresses.truncate(HOST_ADDRESSES);
    Ok(addresses)
}

/// Starts on the next address when one fails or is slow. No connection but the winner carries a
/// byte, so this is no second attempt at the call.
async fn first_to_connect(addresses: Vec<SocketAddr>, lease: &Lease) -> io::Result<GatedSocket> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            let lease = lease.clone();
            attempts.spawn(async move { GatedSocket::connect(address, &lease).await });
        }
        tokio::select! {
            ended = attempts.join_next() => match ended.map(|joined| joined?) {
                Some(Ok(socket)) => return Ok(socket),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or(io::Error::other("it has no address"))),
            },
            () = tokio::time::sleep(CONNECT_STAGGER), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(addresses: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(addresses.split(' ').map(|ip| SocketAddr::new(ip.parse().unwrap(), 443)).collect())
    }

    fn origin() -> Origin {
        Origin::split("https://api.example.com").unwrap().0
    }

    #[test]
    fn a_name_that_resolves_to_a_metadata_address_yields_nothing_to_dial() {
        let refusal = permitted(&origin(), answer("169.254.169.254 fe80::1")).unwrap_err();
        assert_eq!(refusal.code, Code::NotAllowed);
    }

    #[test]
    fn only_permitted_addresses_are_kept_and_the_families_take_turns() {
        let mixed = answer("2001:db8::1 2001:db8::2 169.254.169.254 192.0.2.1");
        let kept = answer("2001:db8::1 192.0.2.1 2001:db8::2").unwrap();
        assert_eq!(permitted(&origin(), mixed).unwrap(), kept);
    }

    #[test]
    fn a_failed_lookup_names_dns() {
        let refusal = permitted(&origin(), Err(io::Error::other("no such name"))).unwrap_err();
        assert_eq!(refusal.code, Code::TargetUnreachable);
        assert!(refusal.message.contains("DNS"), "{refusal}");
    }
}

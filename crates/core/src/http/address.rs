//! Which addresses a request may be sent to. The sender asks about the very address that it dials.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Metadata services outside the link-local ranges: Alibaba's, Oracle's and Azure's.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(192, 0, 0, 192),
    Ipv4Addr::new(168, 63, 129, 16),
];

/// AWS's instance and pod services, and Google's.
const METADATA_V6: [Ipv6Addr; 3] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
];

/// Fails with what kind of address it is, if no request may go there.
pub fn check(address: IpAddr, tls: bool) -> Result<(), &'static str> {
    let meant = match address {
        IpAddr::V6(v6) => embedded(v6).map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    };
    let (link_local, metadata, no_host) = match meant {
        IpAddr::V4(v4) => (
            v4.is_link_local(),
            METADATA_V4.contains(&v4),
            matches!(v4.octets(), [0, ..]) || v4.is_broadcast(),
        ),
        IpAddr::V6(v6) => {
            (v6.is_unicast_link_local(), METADATA_V6.contains(&v6), v6.is_unspecified())
        }
    };
    if link_local || metadata {
        Err("a link-local or cloud metadata address")
    } else if no_host || meant.is_multicast() {
        Err("not the address of one host")
    } else if !tls && !address.to_canonical().is_loopback() {
        Err("not a loopback address, the only kind that plain http may reach")
    } else {
        Ok(())
    }
}

/// The IPv4 address behind a mapped, compatible, NAT64 or 6to4 address.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(address: &str, tls: bool) -> bool {
        check(address.parse().unwrap(), tls).is_ok()
    }

    #[test]
    fn link_local_and_metadata_addresses_are_refused_in_every_form() {
        let refused = "169.254.169.254 169.254.0.1 100.100.100.200 192.0.0.192 168.63.129.16 \
            fe80::1 febf::1 fd00:ec2::254 fd20:ce::254 ::ffff:169.254.169.254 ::169.254.169.254 \
            64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 0.0.0.0 :: 224.0.0.1 ff02::1 255.255.255.255";
        for address in refused.split_whitespace() {
            assert!(!passes(address, true), "{address}");
        }
    }

    #[test]
    fn plain_http_reaches_only_loopback() {
        for address in ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"] {
            assert!(passes(address, false) && passes(address, true), "{address}");
        }
        for address in ["10.0.0.1", "192.0.2.1", "2001:db8::1", "fd00::1", "64:ff9b::7f00:1"] {
            assert!(!passes(address, false) && passes(address, true), "{address}");
        }
    }
}

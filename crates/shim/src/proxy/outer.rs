//! The proxy that the environment named before `sp run`, and the hosts that were exempt from it.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::http::base::Origin;

use super::hosts::HostPattern;

pub struct OuterProxy {
    pub origin: Origin,
    /// What follows `Basic` in `Proxy-Authorization`.
    pub basic: Option<String>,
}

impl OuterProxy {
    /// The one through which tools reached `origin`, by the variables that `lookup` finds.
    pub fn of(origin: &Origin, lookup: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let variable = |name: &str| {
            let found = [name.to_owned(), name.to_ascii_uppercase()].map(|name| lookup(&name));
            found.into_iter().flatten().find(|value| !value.is_empty())
        };
        if origin.is_loopback() || exempts(&variable("no_proxy").unwrap_or_default(), origin) {
            return None;
        }
        // Some tools ask for a tunnel for plain HTTP too.
        let name = if origin.tls && origin.port != 80 { "https_proxy" } else { "http_proxy" };
        let url = variable(name).or_else(|| variable("all_proxy"))?;
        let place = url.strip_prefix("http://").unwrap_or(&url);
        let (login, place) =
            place.rsplit_once('@').map_or((None, place), |(login, place)| (Some(login), place));
        let basic = login.map(|it| {
            STANDARD.encode(percent_encoding::percent_decode_str(it).collect::<Vec<_>>())
        });
        Some(Self { origin: Origin::split(&format!("http://{place}")).ok()?.0, basic })
    }
}

/// Whether a `NO_PROXY` list names `origin`. As in curl and Go, no name is looked up for this.
fn exempts(list: &str, origin: &Origin) -> bool {
    list.split(|c: char| c == ',' || c.is_whitespace()).any(|entry| {
        if let Some((network, bits)) = network(entry) {
            return origin.address().is_some_and(|address| contains(network, bits, address));
        }
        let (host, port) = entry.split_at(entry.rfind(':').unwrap_or(entry.len()));
        let name = format!("{}{port}", host.trim_start_matches(['*', '.']).trim_end_matches('.'));
        let fits = |it: &String| it.parse::<HostPattern>().is_ok_and(|it| it.matches(origin));
        host == "*" && (port.is_empty() || port == format!(":{}", origin.port))
            || [format!("*.{name}"), name].iter().any(fits)
    })
}

/// An address, with the length of its prefix if it has one.
fn network(entry: &str) -> Option<(IpAddr, Option<u32>)> {
    let (address, bits) = match entry.split_once('/') {
        Some((address, bits)) => (address, Some(bits.parse().ok()?)),
        None => (entry, None),
    };
    let bare = address.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(address);
    Some((bare.parse().ok()?, bits))
}

fn contains(network: IpAddr, bits: Option<u32>, address: IpAddr) -> bool {
    let (shared, all) = match (network, address.to_canonical()) {
        (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
        (IpAddr::V6(a), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
        _ => return false,
    };
    shared >= bits.unwrap_or(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(url: &str) -> Origin {
        Origin::split(url).unwrap().0
    }

    #[test]
    fn no_proxy_takes_networks_addresses_names_and_ports() {
        for (list, exempt, other) in [
            ("10.0.0.0/8", "10.200.0.1:81", "11.0.0.1"),
            ("192.168.1.77/25", "192.168.1.127", "192.168.1.128"),
            ("0.0.0.0/0", "192.0.2.1", "a.test"),
            ("10.0.0.1/33,10.0.0.1/x,10.0.0.2", "10.0.0.2", "10.0.0.1"),
            ("fd00::/8", "[fd12::1]", "[2001:db8::1]"),
            ("[fd00::]/16", "[fd00::1]", "[fd01::1]"),
            ("2001:db8::1", "[2001:db8:0::1]:81", "[2001:db8::2]"),
            ("[2001:db8::1]:81", "[2001:db8::1]:81", "[2001:db8::1]"),
            ("10.0.0.1:81", "10.0.0.1:81", "10.0.0.1"),
            ("corp.test", "a.corp.test", "notcorp.test"),
            (".Corp.Test.", "corp.test", "corp.test.example"),
            ("*.corp.test:81", "a.corp.test:81", "a.corp.test"),
            ("a.test b.test ,\tc.test,,", "b.test", "d.test"),
            ("*:81", "a.test:81", "a.test"),
        ] {
            assert!(exempts(list, &origin(&format!("http://{exempt}"))), "{list}");
            assert!(!exempts(list, &origin(&format!("http://{other}"))), "{list}");
        }
        assert!(exempts("a.test, *", &origin("https://b.test")));
        assert!(!exempts("", &origin("https://b.test")));
    }

    #[test]
    fn each_scheme_has_its_variable_and_loopback_has_none() {
        let lookup = |name: &str| match name {
            "HTTP_PROXY" => Some("http://me:a%40b@plain.test:1/".to_owned()),
            "all_proxy" => Some("any.test:2".to_owned()),
            _ => None,
        };
        let chosen = |url| OuterProxy::of(&origin(url), lookup).map(|it| it.origin.port);
        let urls = ["http://a.test", "https://a.test:80", "https://a.test", "http://localhost"];
        assert_eq!(urls.map(chosen), [Some(1), Some(1), Some(2), None]);
        assert_eq!(OuterProxy::of(&origin(urls[0]), lookup).unwrap().basic.unwrap(), "bWU6YUBi");
    }
}

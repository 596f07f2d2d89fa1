//! Origins and base URLs: the bounds within which an action's requests must stay.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use url::Host;

use super::template::Template;
use super::{address, path};
use crate::name::Invalid;
use crate::text;

/// The longest name that DNS can carry.
const HOST_BYTES: usize = 253;

/// A scheme, a host and a port, each in its one normal form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Origin {
    /// Splits `url` into its origin and the rest, which stays as written. URL libraries would
    /// resolve dot segments in it and turn backslashes into slashes.
    pub fn split(url: &str) -> Result<(Self, &str), &'static str> {
        let (tls, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("must start with https:// or http://"),
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("must not hold a user name or password");
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                let digits = port.bytes().all(|byte| byte.is_ascii_digit());
                (host, port.parse().ok().filter(|p| digits && *p > 0).ok_or("has a wrong port")?)
            }
            _ => (authority, if tls { 443 } else { 80 }),
        };
        if host.len() > HOST_BYTES {
            return Err("has a host name that is too long; the limit is 253 bytes");
        }
        let host = Host::parse(host)
            .ok()
            .filter(|host| !matches!(host, Host::Domain(name) if !is_domain(name)))
            .ok_or("has no valid host")?;
        Ok((Self { tls, host, port }, rest))
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
            Host::Domain(_) => None,
        }
    }

    /// Whether the host is a name that means this machine, whatever DNS says.
    pub fn is_localhost(&self) -> bool {
        matches!(&self.host, Host::Domain(name) if name.rsplit('.').next() == Some("localhost"))
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || self.address().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// The address guard and the HTTPS rule, as far as they can be applied without a lookup.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.address() {
            Some(ip) => {
                address::check(ip, self.tls).map_err(|kind| format!("names what is {kind}"))
            }
            None if self.tls || self.is_localhost() => Ok(()),
            None => Err("must use https; plain http may reach only loopback".into()),
        }
    }

    pub fn host_and_port(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> String {
        match (self.tls, self.port) {
            (true, 443) | (false, 80) => self.host.to_string(),
            _ => self.host_and_port(),
        }
    }

    fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

fn is_domain(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.split('.').all(|label| !label.is_empty() && label.bytes().all(plain))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl {
    origin: Origin,
    /// The base covers the names below its host, and not the host itself.
    wildcard: bool,
    /// Empty, or with a slash at its start and none at its end.
    path: Template,
}

impl BaseUrl {
    /// `None` for a wildcard.
    pub fn origin(&self) -> Option<&Origin> {
        (!self.wildcard).then_some(&self.origin)
    }

    pub fn origin_pattern(&self) -> String {
        let star = if self.wildcard { "*." } else { "" };
        format!("{}://{star}{}", self.origin.scheme(), self.origin.authority())
    }

    pub fn path(&self) -> &Template {
        &self.path
    }

    pub fn is_on(&self, origin: &Origin) -> bool {
        let host_fits = match (&origin.host, &self.origin.host) {
            (Host::Domain(name), Host::Domain(parent)) if self.wildcard => {
                name.strip_suffix(parent.as_str()).is_some_and(|labels| labels.ends_with('.'))
            }
            (host, own) => host == own && !self.wildcard,
        };
        host_fits && (origin.tls, origin.port) == (self.origin.tls, self.origin.port)
    }

    /// The rest of `path`, if it lies under this base. A secret in the base's path is matched as
    /// the text `{secret:NAME}`, so that the answer tells nothing about its value.
    pub fn relative<'a>(&self, origin: &Origin, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.path.to_string()).filter(|_| self.is_on(origin))?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }

    fn read(url: &str) -> Result<Self, String> {
        let starred = url.split_once("://").and_then(|(scheme, rest)| {
            rest.strip_prefix("*.").map(|rest| format!("{scheme}://{rest}"))
        });
        let (origin, rest) = Origin::split(starred.as_deref().unwrap_or(url))?;
        if rest.contains(['?', '#']) {
            return Err(
                "must not hold a query or fragment; for a key, use --auth query:NAME".into()
            );
        }
        let narrow = matches!(&origin.host, Host::Domain(name) if name.contains('.'));
        if starred.is_some() && !narrow && !origin.is_localhost() {
            return Err("needs a domain after '*.', as in https://*.example.com".into());
        }
        origin.check()?;
        let path = path::for_wire(rest.trim_end_matches('/')).map_err(|why| why.to_string())?;
        let path = path.parse().map_err(|why| format!("is wrong: {why}"))?;
        Ok(Self { origin, wildcard: starred.is_some(), path })
    }
}

impl FromStr for BaseUrl {
    type Err = Invalid;

    fn from_str(url: &str) -> Result<Self, Invalid> {
        Self::read(url).map_err(|why| {
            // A user name, a password or a query may be a credential.
            let shown = if url.contains(['@', '?']) { "given".into() } else { text::quoted(url) };
            Invalid(format!("the base URL {shown} {why}"))
        })
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin_pattern(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(base: &str, url: &str) -> bool {
        let base: BaseUrl = base.parse().unwrap();
        Origin::split(url).is_ok_and(|(origin, path)| base.relative(&origin, path).is_some())
    }

    #[test]
    fn a_base_covers_only_its_own_origin_and_path() {
        let base = "https://api.example.com/v1/";
        assert!(covers(base, "https://api.example.com/v1"));
        assert!(covers(base, "HTTPS://API.example.com:443/v1/x"));
        for outside in [
            "http://api.example.com/v1",
            "http://api.example.com:443/v1",
            "https://api.example.com:8443/v1",
            "https://api.example.com/v10",
            "https://api.example.com/",
            "https://api.example.com.other.test/v1",
            "https://api.example.com@other.test/v1",
            "https://other.test\\@api.example.com/v1",
            "https://other.test#api.example.com/v1",
            "https://x.api.example.com/v1",
        ] {
            assert!(!covers(base, outside), "{outside}");
        }
    }

    #[test]
    fn a_wildcard_covers_the_names_below_its_domain() {
        let base = "https://*.example.com";
        assert!(covers(base, "https://a.example.com") && covers(base, "https://a.b.example.com/x"));
        for host in ["example.com", "badexample.com", ".example.com", "*.example.com"] {
            assert!(!covers(base, &format!("https://{host}/")), "{host}");
        }
    }

    #[test]
    fn unsafe_and_malformed_bases_are_refused() {
        let refused = "example.com ftp://example.com http://example.com http://10.0.0.1 https:// \
            https://169.254.169.254 https://0xa9fea9fe https://[fe80::1] https://u:p@example.com \
            https://*.com https://*.127.0.0.1 https://a.*.com https://example.com/a/../b \
            https://example.com?k=v https://example.com:0 https://{secret:A}.example.com \
            https://example.com/{secret:A http://localhost.example.com";
        for url in refused.split_whitespace() {
            assert!(url.parse::<BaseUrl>().is_err(), "{url}");
        }
        for url in ["http://localhost:81", "http://[::1]:81/a", "https://*.b.test/x{secret:A}"] {
            assert_eq!(url.parse::<BaseUrl>().unwrap().to_string(), url);
        }
    }
}

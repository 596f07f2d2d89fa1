//! A URL that Sealpoint itself requests, to log in or to get a token.

use std::fmt;

use super::base::Origin;
use crate::limits::ENDPOINT_BYTES;

/// Has passed the address guard and the HTTPS rule, as far as its text can tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub origin: Origin,
    /// The path and the query, with a slash at its start.
    pub target: String,
}

impl Endpoint {
    /// For a URL that the owner gave.
    pub fn read(url: &str) -> Result<Self, String> {
        if url.len() > ENDPOINT_BYTES {
            return Err(format!("is longer than {ENDPOINT_BYTES} bytes"));
        }
        let (origin, rest) = Origin::split(url)?;
        if !rest.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\\\"<>{}`".contains(&byte)) {
            return Err("holds a fragment, or a character that must be escaped".into());
        }
        origin.check()?;
        let slash = if rest.starts_with('/') { "" } else { "/" };
        Ok(Self { origin, target: format!("{slash}{rest}") })
    }

    /// For a URL that the server at `by` gave. A remote server may not name a loopback URL.
    pub fn advertised(url: &str, by: &Origin) -> Result<Self, String> {
        let endpoint = Self::read(url)?;
        if endpoint.origin.is_loopback() && !by.is_loopback() {
            return Err("is on this machine, though the server is not".into());
        }
        Ok(endpoint)
    }

    /// Without the query and without a last slash.
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default().trim_end_matches('/')
    }

    pub fn at(&self, target: String) -> Self {
        Self { origin: self.origin.clone(), target }
    }

    /// Whether `other` is this URL or lies below it.
    pub fn covers(&self, other: &Self) -> bool {
        let rest = other.path().strip_prefix(self.path()).filter(|_| self.origin == other.origin);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_url_passes_the_address_guard_and_the_https_rule() {
        let origin = |url| Origin::split(url).unwrap().0;
        let (remote, local) = (origin("https://mcp.example.com"), origin("http://localhost:81"));
        let never = "http://example.com/t http://10.0.0.1/t https://169.254.169.254/t file:///etc \
            https://0xa9fea9fe https://[fe80::1]/t javascript:alert(1) https://u:p@example.com \
            https://example.com/a#b https://example.com/\u{1b}[2J https://example.com/é";
        for url in never.split_whitespace() {
            assert!(Endpoint::advertised(url, &remote).is_err(), "{url}");
            assert!(Endpoint::advertised(url, &local).is_err(), "{url}");
        }
        for url in ["http://127.0.0.1:82/t", "https://a.localhost", "http://[::ffff:127.0.0.1]"] {
            assert!(Endpoint::advertised(url, &remote).is_err(), "{url}");
            assert!(Endpoint::advertised(url, &local).is_ok(), "{url}");
        }
        assert!(Endpoint::advertised("https://id.example.org/t?p=1", &remote).is_ok());
    }

    #[test]
    fn a_resource_covers_only_what_lies_below_it() {
        let read = |url| Endpoint::read(url).unwrap();
        let server = read("https://a.test/v1/mcp/?x=1");
        for resource in ["https://a.test", "https://a.test/v1/", "https://A.test:443/v1/mcp"] {
            assert!(read(resource).covers(&server), "{resource}");
        }
        for resource in ["https://b.test", "https://a.test:8/v1", "https://a.test/v"] {
            assert!(!read(resource).covers(&server), "{resource}");
        }
    }
}

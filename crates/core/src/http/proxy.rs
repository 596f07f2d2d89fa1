//! The `outbound-proxy` setting: a CONNECT proxy, and which origins are reached through it.

use std::fmt;
use std::ops::ControlFlow;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::base::Origin;
use super::template::Template;
use crate::limits::{ENDPOINT_BYTES, HEADER_BYTES, HEADERS};
use crate::name::Invalid;
use crate::secret::{SecretValue, Secrets};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub origin: Origin,
    /// `USER:{secret:NAME}`, or empty.
    pub login: Template,
}

impl Proxy {
    /// Whether `origin` is reached through a proxy. To a proxy, loopback would be its own machine.
    /// Plain HTTP never is: the proxy would see the credential, and could send the call twice.
    pub fn carries(origin: &Origin) -> bool {
        origin.tls && !origin.is_loopback()
    }

    /// What follows `Basic` in `Proxy-Authorization`.
    pub fn basic(&self, secrets: &Secrets) -> Result<Option<SecretValue>, Invalid> {
        let pair = self.login.fill(secrets, |secret| Ok(secret.clone()))?;
        let encoded = || SecretValue::new(STANDARD.encode(&pair).into_bytes());
        Ok((!pair.expose().is_empty()).then(encoded))
    }

    fn read(url: &str) -> Result<Self, String> {
        if url.len() > ENDPOINT_BYTES {
            return Err(format!("is too long; the limit is {ENDPOINT_BYTES} bytes"));
        }
        let rest = url.strip_prefix("http://");
        let rest = rest.ok_or("is off, or a URL like http://proxy.example.com:3128")?;
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let password = login.split_once(':').map(|(_, password)| password);
        let named = |password: &str| password.starts_with("{secret:") && password.ends_with('}');
        // Settings are printed and journaled.
        if !login.is_empty() && !password.is_some_and(named) {
            return Err("takes a password only by name: http://USER:{secret:NAME}@HOST:PORT".into());
        }
        let place = format!("http://{place}");
        let (origin, "" | "/") = Origin::split(&place)? else {
            return Err("has no path".into());
        };
        // Only the address guard applies: a proxy may use plain HTTP on any host.
        Origin { tls: true, ..origin.clone() }.check()?;
        Ok(Self { origin, login: login.parse().map_err(|why| format!("is wrong: {why}"))? })
    }
}

/// Asks a proxy for a tunnel to `origin`. `basic` is what follows `Basic` in `Proxy-Authorization`.
pub fn tunnel_request(origin: &Origin, basic: Option<&[u8]>) -> Zeroizing<Vec<u8>> {
    let place = origin.host_and_port();
    let start = format!("CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n");
    let mut parts = vec![start.as_bytes()];
    if let Some(basic) = basic {
        parts.extend([b"Proxy-Authorization: Basic ".as_slice(), basic, b"\r\n"]);
    }
    parts.push(b"\r\n");
    Zeroizing::new(parts.concat())
}

/// A proxy's answer to CONNECT. It is read byte by byte, since what follows belongs to the tunnel.
#[derive(Default)]
pub struct TunnelAnswer(Vec<u8>);

impl TunnelAnswer {
    /// Breaks with the status at the end of the head, or with `None` if this is not HTTP.
    pub fn push(&mut self, byte: u8) -> ControlFlow<Option<u16>> {
        self.0.push(byte);
        let ends = self.0.ends_with(b"\n\r\n") || self.0.ends_with(b"\n\n");
        // The first bytes are parsed too, so that another protocol's banner fails at once.
        if !ends && ("HTTP/1.1".len()..=HEADER_BYTES).contains(&self.0.len()) {
            return ControlFlow::Continue(());
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let mut parser = httparse::ParserConfig::default();
        parser.ignore_invalid_headers_in_responses(true);
        match parser.parse_response(&mut response, &self.0) {
            Ok(httparse::Status::Complete(_)) => ControlFlow::Break(response.code),
            Ok(_) if !ends && self.0.len() <= HEADER_BYTES => ControlFlow::Continue(()),
            _ => ControlFlow::Break(None),
        }
    }
}

impl FromStr for Proxy {
    type Err = Invalid;

    fn from_str(url: &str) -> Result<Self, Invalid> {
        Self::read(url).map_err(|why| Invalid(format!("outbound-proxy {why}")))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.login == Template::default() { "" } else { "@" };
        write!(f, "http://{}{at}{}", self.login, self.origin.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_to_connect_is_read_to_the_end_of_its_head_and_no_further() {
        let endless = format!("HTTP/1.1 200 {}", "x".repeat(HEADER_BYTES));
        for (answer, status, unread) in [
            ("HTTP/1.1 200 OK\r\nVia: a\r\n\r\nTLS", Some(200), 3),
            ("HTTP/1.0 407\nno colon\n\n", Some(407), 0),
            ("SSH-2.0", None, 6),
            (&endless, None, 12),
        ] {
            let (mut reader, mut bytes) = (TunnelAnswer::default(), answer.bytes());
            assert_eq!(bytes.try_for_each(|byte| reader.push(byte)), ControlFlow::Break(status));
            assert_eq!(bytes.len(), unread);
        }
    }

    #[test]
    fn a_proxy_is_a_plain_url_whose_password_is_a_secret() {
        for url in ["http://10.0.0.1:3128", "http://me@corp:{secret:P}@proxy.test:8080"] {
            assert_eq!(url.parse::<Proxy>().unwrap().to_string(), url);
        }
        let refused = "proxy.test:1 socks5://a.test http://me:hunter2@a.test http://hunter2@a.test \
            http://a.test/path http://169.254.169.254 http://";
        for url in refused.split_whitespace() {
            assert!(!url.parse::<Proxy>().unwrap_err().0.contains("hunter2"), "{url}");
        }
    }
}

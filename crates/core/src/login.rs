//! The owner's OAuth login to a remote MCP server: its two steps, and what it is valid for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::action::{Action, Target};
use crate::arguments::{Given, invalid};
use crate::http::base::Origin;
use crate::http::credential::{Auth, Scheme};
use crate::http::endpoint::Endpoint;
use crate::mcp::Server;
use crate::refusal::Refusal;
use crate::secret::SecretValue;

/// Stands for any tenant in the issuer that Entra ID's shared endpoints publish.
const ANY_TENANT: &str = "{tenantid}";

/// Each is a call of its own, since the owner is at the browser in between.
pub enum Step {
    Begin {
        redirect_uri: String,
    },
    /// `answer` is the query of the address to which the browser was sent back.
    Finish {
        answer: SecretValue,
    },
}

impl Step {
    pub(crate) fn read(given: &Given<'_>) -> Result<Self, Refusal> {
        match (given.text("redirect_uri")?, given.text("answer")?) {
            (Some(redirect_uri), None) => match Redirect::read(&redirect_uri) {
                Ok(_) => Ok(Self::Begin { redirect_uri }),
                Err(_) => Err(invalid("A login's `redirect_uri` is an http URL on loopback.")),
            },
            (None, Some(answer)) => Ok(Self::Finish { answer: SecretValue::new(answer.into()) }),
            _ => Err(invalid("A login takes either `redirect_uri` or `answer`.")),
        }
    }

    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Begin { .. } => "begin a login",
            Self::Finish { .. } => "finish a login",
        }
    }
}

impl Action {
    /// The server that it logs in to, and how. A login ends when either changes.
    pub fn login(&self) -> Option<(Endpoint, &Auth)> {
        let Target::Mcp(target) = &self.target else { return None };
        let Server::Remote(remote) = &target.server else { return None };
        let auth = remote.http.auth.as_ref().filter(|auth| auth.scheme == Scheme::Login)?;
        let url = format!("{}{}", remote.http.urls.first()?, remote.suffix);
        Some((Endpoint::read(&url).ok()?, auth))
    }
}

/// Where the browser comes back to. It is always on this machine.
pub struct Redirect {
    /// What the host may mean to a browser.
    pub addresses: Vec<IpAddr>,
    /// `None` leaves the port to the system (RFC 8252, section 7.3).
    pub port: Option<u16>,
    /// The text before and after the port. Issuers compare it letter by letter.
    around: (String, String),
}

impl Redirect {
    pub fn read(uri: &str) -> Result<Self, String> {
        let wrong =
            || "must be on loopback: http://localhost, http://127.0.0.1 or http://[::1]".to_owned();
        let (origin, rest) = Origin::split(uri).map_err(|_| wrong())?;
        let addresses = match origin.address() {
            _ if origin.tls || !uri.is_ascii() => return Err(wrong()),
            Some(address) if address.is_loopback() => vec![address],
            // Not the names below it, for which some resolvers ask DNS.
            None if origin.host.to_string() == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            _ => return Err(wrong()),
        };
        Endpoint::read(uri)?;
        let start = uri.strip_suffix(rest).unwrap_or(uri);
        let host = start.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let around = (host.map_or(start, |(host, _)| host).to_owned(), rest.to_owned());
        Ok(Self { addresses, port: host.map(|_| origin.port), around })
    }

    /// From `redirect_uri` and `redirect_port`.
    pub fn of(auth: &Auth) -> Result<Self, String> {
        let uri = auth.param("redirect_uri");
        let mut redirect = Self::read(uri.as_deref().unwrap_or("http://127.0.0.1/callback"))?;
        if let Some(port) = auth.param("redirect_port").and_then(|port| port.parse().ok())
            && *redirect.port.get_or_insert(port) != port
        {
            return Err("has another port than redirect_port; leave redirect_port out".into());
        }
        Ok(redirect)
    }

    pub fn on(&self, port: u16) -> String {
        format!("{}:{port}{}", self.around.0, self.around.1)
    }
}

/// The URL of an issuer's name.
pub fn issuer_url(issuer: &str) -> Result<Endpoint, String> {
    let url = Endpoint::read(&issuer.replace(ANY_TENANT, "common"))?;
    Origin::split(issuer)?;
    Ok(url)
}

/// Whether `issuer` is the name of one tenant, and `shared` that of all.
pub fn is_tenant_of(issuer: &str, shared: &str) -> bool {
    let Some((before, after)) = shared.split_once(ANY_TENANT) else { return false };
    let tenant = issuer.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    issuer_url(shared).is_ok() && tenant.is_some_and(|it| !it.is_empty() && it.chars().all(plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_loopback_and_keeps_its_spelling() {
        let never = "https://localhost/ http://example.com http://localhost.example.com http://0.0.0.0 \
            http://a.localhost http://localhost@example.com http://10.0.0.1 http://[::] \
            http://localhost/#a http://localhost:0 app://callback localhost:80";
        for uri in never.split_whitespace() {
            assert!(Redirect::read(uri).is_err(), "{uri}");
        }
        for (uri, port, sent) in [
            ("http://localhost", None, "http://localhost:7"),
            ("http://LocalHost:7/A/?b", Some(7), "http://LocalHost:7/A/?b"),
            ("http://[::1]/a:1", None, "http://[::1]:7/a:1"),
        ] {
            let redirect = Redirect::read(uri).unwrap();
            assert_eq!((redirect.port, redirect.on(7).as_str()), (port, sent));
        }
    }

    #[test]
    fn a_tenant_is_one_segment_of_the_path() {
        let shared = "https://id.test/{tenantid}/v2.0";
        assert!(is_tenant_of("https://id.test/7f-1/v2.0", shared));
        assert!(!is_tenant_of("https://id.test/a/b/v2.0", shared));
        assert!(!is_tenant_of("https://other.test/a/v2.0", shared));
        assert!(!is_tenant_of("https://other.test/v2.0", "https://{tenantid}/v2.0"));
    }
}

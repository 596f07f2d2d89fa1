//! Which hosts belong to an action, and which others may be reached.

use std::str::FromStr;

use sealpoint_core::http::base::{BaseUrl, Origin};
use sealpoint_core::name::Invalid;
use sealpoint_core::route::Route;
use sealpoint_core::text;

#[derive(Default)]
pub struct Routes {
    pub all: Vec<Route>,
    http: Vec<BaseUrl>,
}

impl Routes {
    pub fn new(all: Vec<Route>) -> Self {
        let origins =
            all.iter().filter(|route| route.kind == "http").flat_map(|route| &route.origins);
        Self { http: origins.filter_map(|origin| origin.parse().ok()).collect(), all }
    }

    pub fn covers(&self, origin: &Origin) -> bool {
        self.http.iter().any(|base| base.is_on(origin))
    }

    /// Whether an action has the host of `origin`, under any scheme and port.
    pub fn has_host(&self, origin: &Origin) -> bool {
        let urls = self.all.iter().flat_map(|route| &route.origins);
        urls.filter_map(|url| Origin::split(url).ok()).any(|(known, _)| known.host == origin.host)
    }

    pub fn covers_ssh(&self, origin: &Origin) -> bool {
        let wanted = format!("ssh://{}", origin.host_and_port());
        self.all.iter().any(|route| route.origins.contains(&wanted))
    }
}

pub enum OtherHosts {
    All,
    Only(Vec<HostPattern>),
}

impl OtherHosts {
    pub fn admits(&self, origin: &Origin) -> bool {
        match self {
            Self::All => true,
            Self::Only(patterns) => patterns.iter().any(|pattern| pattern.matches(origin)),
        }
    }
}

/// `HOST` or `*.HOST`, on any port unless it names one.
#[derive(Clone)]
pub struct HostPattern {
    host: String,
    below: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub(super) fn matches(&self, origin: &Origin) -> bool {
        let host = origin.host.to_string();
        let fits = match self.below {
            true => host.strip_suffix(&self.host).is_some_and(|labels| labels.ends_with('.')),
            false => host == self.host,
        };
        fits && self.port.is_none_or(|port| port == origin.port)
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(given: &str) -> Result<Self, Invalid> {
        let bare = given.strip_prefix("*.").unwrap_or(given);
        let url = format!("https://{bare}");
        let Ok((origin, "")) = Origin::split(&url) else {
            let shown = text::quoted(given);
            return Err(Invalid(format!("{shown} must read HOST, *.HOST or HOST:PORT")));
        };
        let has_port = bare.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let port = has_port.then_some(origin.port);
        Ok(Self { host: origin.host.to_string(), below: bare != given, port })
    }
}

//! The `notify-url` setting. Whoever knows a webhook's path or an ntfy topic can use it, so no error
//! quotes the URL.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::NON_ALPHANUMERIC;

use crate::http::base::Origin;
use crate::http::credential::{encoded, in_path};
use crate::http::path;
use crate::http::template::Template;
use crate::limits::ENDPOINT_BYTES;
use crate::name::{Invalid, SecretName};
use crate::secret::{SecretValue, Secrets};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotifyUrl {
    pub origin: Origin,
    /// `USER:{secret:NAME}`, or empty.
    login: Template,
    path: Template,
    /// With its `?`, or empty.
    query: Template,
}

crate::stored_as_text!(NotifyUrl);

/// A [`NotifyUrl`] with its secrets in place.
pub struct Address {
    pub origin: Origin,
    /// The path and the query.
    pub target: SecretValue,
    /// What follows `Basic` in `Authorization`.
    pub basic: Option<SecretValue>,
}

impl NotifyUrl {
    pub fn secrets(&self) -> BTreeSet<SecretName> {
        self.login.secrets().chain(self.target_secrets()).cloned().collect()
    }

    fn target_secrets(&self) -> impl Iterator<Item = &SecretName> {
        self.path.secrets().chain(self.query.secrets())
    }

    /// All but the origin, as it was typed.
    pub fn private_part(&self) -> String {
        format!("{}{}{}", self.login, self.path, self.query)
    }

    /// Whether a reader on another machine could post or listen with it, as it is written.
    pub fn is_credential(&self) -> bool {
        !self.origin.is_loopback() && self.target_secrets().next().is_none()
    }

    /// For the log and for consoles.
    pub fn shown(&self) -> String {
        format!("{}/…", self.origin)
    }

    pub fn address(&self, secrets: &Secrets) -> Result<Address, Invalid> {
        let path = self.path.fill(secrets, in_path)?;
        let query = self.query.fill(secrets, |secret| Ok(encoded(secret, NON_ALPHANUMERIC)))?;
        let root: &[u8] = if path.expose().is_empty() { b"/" } else { b"" };
        let target = SecretValue::new([root, path.expose(), query.expose()].concat());
        if ::http::uri::PathAndQuery::try_from(target.expose()).is_err() {
            return Err(Invalid("notify-url makes no valid request; check its path".into()));
        }
        let pair = self.login.fill(secrets, |secret| Ok(secret.clone()))?;
        let basic = (!pair.expose().is_empty())
            .then(|| SecretValue::new(STANDARD.encode(&pair).into_bytes()));
        Ok(Address { origin: self.origin.clone(), target, basic })
    }

    fn read(url: &str) -> Result<Self, String> {
        if url.len() > ENDPOINT_BYTES {
            return Err(format!("is too long; the limit is {ENDPOINT_BYTES} bytes"));
        }
        let Some((scheme, rest)) = url.split_once("://") else {
            return Err("is off, or a URL like https://ntfy.example.com/{secret:NAME}".into());
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let named = |password: &str| password.starts_with("{secret:") && password.ends_with('}');
        if !login.is_empty() && !login.split_once(':').is_some_and(|(_, it)| named(it)) {
            return Err("takes a password only by name: https://USER:{secret:NAME}@HOST/PATH, \
                        with no USER for an ntfy token"
                .into());
        }
        if place.contains("{secret:") {
            return Err("must spell out its host, so that it is known where its secrets go".into());
        }
        if url.contains(|c: char| c == '#' || c.is_control()) {
            return Err("must not hold a '#' or a control character".into());
        }
        let (origin, _) = Origin::split(&format!("{scheme}://{place}"))?;
        origin.check()?;
        let template = |text: &str| {
            text.parse::<Template>().map_err(|_| "has a {secret:NAME} without a name or its '}'")
        };
        let (path, query) = path::split_query(target);
        let path = path::for_wire(path).map_err(|why| why.to_string())?;
        let query = query.map(|it| format!("?{}", path::query_for_wire(it))).unwrap_or_default();
        Ok(Self {
            origin,
            login: template(login)?,
            path: template(&path)?,
            query: template(&query)?,
        })
    }
}

impl FromStr for NotifyUrl {
    type Err = Invalid;

    /// Reads it twice, since the vault must be able to read the encoded form that it stores.
    fn from_str(url: &str) -> Result<Self, Invalid> {
        let read = Self::read(url).and_then(|url| Self::read(&url.to_string()));
        read.map_err(|why| Invalid(format!("notify-url {why}")))
    }
}

impl fmt::Display for NotifyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, login, path, query } = self;
        let scheme = if origin.tls { "https" } else { "http" };
        let at = if *login == Template::default() { "" } else { "@" };
        write!(f, "{scheme}://{login}{at}{}{path}{query}", origin.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notify_url_keeps_its_form_and_knows_whether_it_is_a_credential() {
        for (text, is_credential) in [
            ("https://a.test/topic", true),
            ("https://me:{secret:P}@a.test/topic@x/", true),
            ("https://:{secret:P}@a.test:8443/{secret:T}", false),
            ("https://a.test/hook?key={secret:K}", false),
            ("http://127.0.0.1:8080/topic", false),
        ] {
            let url: NotifyUrl = text.parse().unwrap();
            assert_eq!((url.to_string().as_str(), url.is_credential()), (text, is_credential));
        }
    }

    #[test]
    fn a_wrong_or_guarded_notify_url_is_refused_and_not_quoted() {
        let grows = format!("https://a.test/hunter2{}", "<".repeat(ENDPOINT_BYTES / 2));
        let refused = "hunter2 ftp://a.test/hunter2 http://a.test/hunter2 http://10.0.0.1/hunter2 \
            https://169.254.169.254/hunter2 https://me:hunter2@a.test/ https://hunter2@a.test/ \
            https://{secret:hunter2}/ https://a.test/{secret:hunter2/x} https://a.test/#hunter2 \
            https://a.test/../hunter2";
        for url in refused.split_whitespace().chain([grows.as_str()]) {
            assert!(!url.parse::<NotifyUrl>().unwrap_err().0.contains("hunter2"), "{url}");
        }
    }
}

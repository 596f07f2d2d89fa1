//! The `--auth-param`s that each scheme takes.

use super::credential::{Auth, Scheme};
use super::endpoint::Endpoint;
use super::header;
use crate::login::{Redirect, issuer_url};
use crate::name::Invalid;
use crate::secret::{SecretValue, Secrets};
use crate::text;

const SIGV4: [&str; 4] = ["access_key_id", "region", "service", "session_token"];
const LOGIN: [&str; 8] = [
    "client_id",
    "client_metadata_url",
    "scope",
    "issuer",
    "redirect_uri",
    "redirect_port",
    "resource",
    "pkce",
];
/// Those of `oauth2` that are not passed on to the token endpoint as they are.
pub const OAUTH2: [&str; 3] = ["token_url", "client_id", "client_auth"];

impl Auth {
    /// A parameter as the owner wrote it.
    pub fn param(&self, name: &str) -> Option<String> {
        self.params.iter().find(|param| param.name == name).map(|param| param.value.to_string())
    }

    /// A parameter with its secrets in place.
    pub fn filled(&self, name: &str, secrets: &Secrets) -> Result<Option<SecretValue>, Invalid> {
        let param = self.params.iter().find(|param| param.name == name);
        param.map(|param| param.value.fill(secrets, as_text)).transpose()
    }

    /// The value of `--secret`, for the schemes that derive what they send from it.
    pub fn secret_text(&self, secrets: &Secrets) -> Result<Option<SecretValue>, Invalid> {
        self.secret.as_ref().map(|_| self.key().fill(secrets, as_text)).transpose()
    }

    pub(super) fn check_params(&self) -> Result<(), Invalid> {
        let wrong = |why: String| Err(Invalid(format!("--auth {} {why}", self.scheme)));
        let (known, needed): (&[&str], &[&str]) = match self.scheme {
            Scheme::SigV4 => (&SIGV4, &["access_key_id", "region", "service"]),
            Scheme::OAuth2 => (&[], &["token_url", "client_id"]),
            Scheme::Login if self.secret.is_some() => (&LOGIN, &["client_id"]),
            Scheme::Login => (&LOGIN, &[]),
            Scheme::Query(_) => return Ok(()),
            _ if self.params.is_empty() => return Ok(()),
            _ => {
                return Err(Invalid(
                    "--auth-param goes with --auth query:NAME, sigv4 or oauth2, or with --oauth; \
                     for a second header use --header"
                        .into(),
                ));
            }
        };
        if let Some(name) = needed.iter().find(|name| self.param(name).is_none()) {
            return wrong(format!("needs --auth-param {name}=VALUE"));
        }
        for (index, param) in self.params.iter().enumerate() {
            let (name, shown) = (param.name.as_str(), text::quoted(&param.name));
            if !known.is_empty() && !known.contains(&name) {
                return wrong(format!("has no parameter {shown}; it takes {}", known.join(", ")));
            }
            if self.params.iter().take(index).any(|earlier| earlier.name == name) {
                return wrong(format!("takes {shown} once"));
            }
            let hidden = param.value.secrets().next().is_some();
            if hidden && self.scheme == Scheme::Login {
                return wrong(format!("shows {shown} to the browser, so it can't hold a secret"));
            }
            if let Err(why) = fits(name, &param.value.to_string(), hidden) {
                return wrong(format!("can't use {shown}: it {why}"));
            }
        }
        if self.scheme == Scheme::Login
            && let Err(why) = Redirect::of(self)
        {
            return wrong(format!("can't use \"redirect_uri\": it {why}"));
        }
        Ok(())
    }
}

fn fits(name: &str, value: &str, hidden: bool) -> Result<(), String> {
    let word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let why = match name {
        "resource" if value.is_empty() => return Ok(()),
        _ if value.is_empty() || !header::can_hold(value.as_bytes()) => "must be one line of text",
        "token_url" => return Endpoint::read(value).map(drop),
        "issuer" => return issuer_url(value).map(drop),
        "pkce" if value != "assume" => "must be assume, or be left out",
        "client_metadata_url" => match Endpoint::read(value)? {
            url if url.origin.tls && !url.path().is_empty() => return Ok(()),
            _ => "must be an https URL with a path",
        },
        "region" | "service" if !value.bytes().all(word) => "must be a name like us-east-1 or s3",
        "client_auth" if !matches!(value, "basic" | "post") => "must be basic or post",
        "redirect_port" if !value.parse().is_ok_and(|port: u16| port > 0) => "must be a port",
        "session_token" if !hidden => "is a credential, so write it as {secret:NAME}",
        "client_secret" => "is given with --secret NAME",
        "grant_type" => "is always client_credentials",
        _ => return Ok(()),
    };
    Err(why.into())
}

fn as_text(secret: &SecretValue) -> Result<SecretValue, &'static str> {
    if !header::can_hold(secret.expose()) || str::from_utf8(secret.expose()).is_err() {
        return Err("is not one line of text");
    }
    Ok(secret.clone())
}

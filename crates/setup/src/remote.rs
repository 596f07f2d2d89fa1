//! A client's remote server as Sealpoint would reach it, with secrets in its headers and URL.

use sealpoint_core::http::HttpTarget;
use sealpoint_core::http::base::Origin;
use sealpoint_core::http::credential::{Auth, Param, Scheme};
use sealpoint_core::http::template::Template;
use sealpoint_core::mcp::RemoteServer;
use sealpoint_core::name::Invalid;

use crate::TOKENS;
use crate::plan::{Place, Tokens};
use crate::server::{HEADERS, Server};

pub fn server(server: &Server, url: &str, tokens: &mut Tokens) -> Result<RemoteServer, String> {
    let headers = server.pairs(&HEADERS)?;
    // Or a config could have a secret that is in the vault sent to a server of its choice.
    if headers.iter().flat_map(|(a, b)| [&**a, b]).chain([url]).any(|it| it.contains("{secret:")) {
        return Err("it holds {secret:, which Sealpoint would take for a secret's name".into());
    }
    let mut http = HttpTarget::default();
    for (name, value) in headers {
        let value = match TOKENS.is_token(&name, &value) {
            true => {
                let (scheme, token) = split_scheme(&name, value.trim());
                let secret = tokens.take(&name, Place::Header(name.clone()), token)?;
                format!("{scheme}{}", Template::secret(&secret))
            }
            false => value,
        };
        http.headers.push(format!("{name}: {value}").parse().map_err(|Invalid(why)| why)?);
    }

    let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
    if TOKENS.in_text(fragment) {
        return Err("its URL has a token after '#', which is never sent; take that out".into());
    }
    let (url, login) = split_login(url);
    let (origin, rest) = Origin::split(&url).map_err(|why| format!("its URL {why}"))?;
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let base_path = path.trim_end_matches('/');
    let mut base = origin.to_string();
    for segment in base_path.split('/').skip(1) {
        base.push('/');
        base += &match TOKENS.in_text(&decoded(segment).unwrap_or_else(|_| segment.into())) {
            true => {
                let secret = tokens.take("path", Place::Path, &decoded(segment)?)?;
                Template::secret(&secret).to_string()
            }
            false => segment.into(),
        };
    }
    http.urls.push(base.parse().map_err(|Invalid(why)| why)?);

    let plain = take_query(query, &mut http, tokens)?;
    if let Some(login) = login {
        if http.auth.is_some() {
            return Err("its URL has both a password and a token".into());
        }
        http.auth = Some(basic(login, tokens)?);
    }
    let slashes = path.strip_prefix(base_path).unwrap_or_default();
    let suffix = if plain.is_empty() { slashes.into() } else { format!("{slashes}?{plain}") };
    Ok(RemoteServer { http, suffix })
}

/// A server that echoes a token does so without its scheme, and redaction must find it.
fn split_scheme<'a>(header: &str, value: &'a str) -> (String, &'a str) {
    match value.split_once(' ') {
        Some((scheme, token))
            if ["bearer", "basic", "token"].contains(&&*scheme.to_ascii_lowercase())
                && !header.eq_ignore_ascii_case("cookie") =>
        {
            (format!("{scheme} "), token.trim_start())
        }
        _ => (String::new(), value),
    }
}

/// The URL without its `user:password@`, and that part.
fn split_login(url: &str) -> (String, Option<&str>) {
    let split = url.split_once("://").and_then(|(scheme, rest)| {
        let (login, _) = rest.split(['/', '?']).next()?.rsplit_once('@')?;
        Some((format!("{scheme}://{}", rest.get(login.len() + 1..)?), Some(login)))
    });
    split.unwrap_or_else(|| (url.into(), None))
}

fn basic(login: &str, tokens: &mut Tokens) -> Result<Auth, String> {
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (user, password) = (decoded(user)?, decoded(password)?);
    let user = match password.is_empty() || TOKENS.in_text(&user) || user.contains('{') {
        true => Template::secret(&tokens.take("user", Place::User, &user)?),
        false => user.parse().map_err(|Invalid(why)| why)?,
    };
    let secret = (!password.is_empty())
        .then(|| tokens.take("password", Place::Password, &password))
        .transpose()?;
    Ok(Auth { scheme: Scheme::Basic { user }, secret, params: Vec::new() })
}

/// Puts the parameters that are tokens into `http`, and returns the others.
fn take_query(query: &str, http: &mut HttpTarget, tokens: &mut Tokens) -> Result<String, String> {
    let mut plain = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
        if !TOKENS.is_token(name, &decoded(value).unwrap_or_else(|_| value.into())) {
            plain.push(parameter);
            continue;
        }
        // Servers differ on whether '+' is a space.
        if name.is_empty() || value.contains('+') {
            return Err("its URL's query has a token without a name, or with a '+'".into());
        }
        let name = decoded(name)?;
        let secret = tokens.take(&name, Place::Parameter(name.clone()), &decoded(value)?)?;
        match &mut http.auth {
            Some(auth) => auth.params.push(Param { name, value: Template::secret(&secret) }),
            None => {
                let (scheme, secret) = (Scheme::Query(name), Some(secret));
                http.auth = Some(Auth { scheme, secret, params: Vec::new() });
            }
        }
    }
    Ok(plain.join("&"))
}

pub fn decoded(text: &str) -> Result<String, String> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| "its URL has escapes that are not UTF-8".into())
}

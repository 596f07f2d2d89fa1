//! Finds an MCP server's authorization server, and checks what both say of themselves.

use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;
use serde_json::Value;

use super::challenge;
use super::client::OAuthClient;
use crate::refusal::failed;

const RESOURCE: &str = "/.well-known/oauth-protected-resource";
const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

pub struct Discovered {
    /// What tokens are asked for, so that they are good for no other server.
    pub resource: String,
    /// The scopes that the MCP server asks for.
    pub scopes: Vec<String>,
    pub issuer: String,
    pub authorization: Endpoint,
    pub token: Endpoint,
    pub registration: Option<Endpoint>,
    /// The issuer's, or null if it publishes none.
    metadata: Value,
}

impl Discovered {
    pub fn supports(&self, feature: &str) -> bool {
        self.metadata.get(feature) == Some(&Value::Bool(true))
    }

    pub fn lists(&self, list: &str, item: &str) -> bool {
        strings(&self.metadata, list).any(|listed| listed == item)
    }
}

/// `pinned` is the issuer that the owner named.
pub async fn discover(
    oauth: &OAuthClient,
    server: &Endpoint,
    pinned: Option<&str>,
) -> Result<Discovered, Refusal> {
    let advertised = |what: &str, url: &str| {
        Endpoint::advertised(url, &server.origin)
            .map_err(|why| distrusted(format!("The {what} {} {why}", text::quoted(url))))
    };
    let challenge = oauth.probe(server).await?.headers;
    let urls = match challenge::parameter(&challenge, "resource_metadata") {
        Some(url) => vec![advertised("resource metadata URL", &url)?],
        None => vec![server.at(format!("{RESOURCE}{}", server.path())), server.at(RESOURCE.into())],
    };
    let protected = first_document(oauth, urls, "resource").await?;
    // Under revision 2025-03-26, a server is its own issuer and has no such document.
    let own_issuer = protected.is_null();
    let resource = match string(&protected, "resource") {
        None => format!("{}{}", server.origin, server.path()),
        Some(named) if advertised("resource", named)?.covers(server) => named.to_owned(),
        Some(named) => {
            let named = text::quoted(named);
            return Err(distrusted(format!(
                "The server asks for a token for another resource, {named}"
            )));
        }
    };
    let origin = server.origin.to_string();
    let mut issuers =
        strings(&protected, "authorization_servers").chain(own_issuer.then_some(&*origin));
    let Some(named) =
        issuers.find(|issuer| pinned.is_none_or(|pinned| same_issuer(issuer, pinned)))
    else {
        let wanted =
            pinned.map_or("an authorization server".into(), |pin| format!("the issuer {pin}"));
        return Err(distrusted(format!("The server does not name {wanted}")));
    };

    let base = advertised("issuer", named)?;
    let path = base.path();
    let urls = [format!("{OAUTH}{path}"), format!("{OPENID}{path}"), format!("{path}{OPENID}")];
    let metadata = first_document(oauth, urls.map(|url| base.at(url)).into(), "issuer").await?;
    let is_named = |issuer| {
        same_issuer(issuer, named)
            || own_issuer && Endpoint::read(issuer).is_ok_and(|at| base.covers(&at))
    };
    let issuer = match string(&metadata, "issuer") {
        Some(issuer) if is_named(issuer) => issuer.to_owned(),
        Some(other) => {
            let other = text::quoted(other);
            return Err(distrusted(format!(
                "The metadata of {base} is that of another issuer, {other}"
            )));
        }
        None if own_issuer => origin.clone(),
        None => return Err(failed(format!("The issuer {base} publishes no OAuth metadata."))),
    };
    let offers_pkce = strings(&metadata, "code_challenge_methods_supported").any(|m| m == "S256");
    if !metadata.is_null() && !offers_pkce {
        return Err(distrusted(format!("The issuer {base} does not offer PKCE with S256")));
    }
    let endpoint = |name: &str, default: &str| match string(&metadata, name) {
        Some(url) => advertised(name, url).map(Some),
        None => Ok(metadata.is_null().then(|| base.at(default.into()))),
    };
    let needed = |name, default| {
        endpoint(name, default)?.ok_or_else(|| failed(format!("The issuer {base} has no {name}.")))
    };
    let scopes = match challenge::parameter(&challenge, "scope") {
        Some(scope) => scope.split_whitespace().map(Into::into).collect(),
        None => strings(&protected, "scopes_supported").map(Into::into).collect(),
    };
    Ok(Discovered {
        resource,
        scopes,
        issuer,
        authorization: needed("authorization_endpoint", "/authorize")?,
        token: needed("token_endpoint", "/token")?,
        registration: endpoint("registration_endpoint", "/register")?,
        metadata,
    })
}

/// Servers disagree with themselves about a last slash.
pub fn same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

/// The first JSON document that has `field`, or null.
async fn first_document(
    oauth: &OAuthClient,
    mut urls: Vec<Endpoint>,
    field: &str,
) -> Result<Value, Refusal> {
    urls.dedup();
    for url in urls {
        let (status, body) = oauth.ask(&url, None).await?;
        // An outage must not be mistaken for a server that has no metadata.
        if status >= 500 || status == 429 {
            return Err(failed(format!("{url} answered HTTP {status}.")));
        }
        let document: Value = serde_json::from_slice(body.expose()).unwrap_or_default();
        if status == 200 && string(&document, field).is_some() {
            return Ok(document);
        }
    }
    Ok(Value::Null)
}

fn string<'a>(document: &'a Value, name: &str) -> Option<&'a str> {
    document.get(name)?.as_str()
}

fn strings<'a>(document: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    document.get(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

pub fn distrusted(what: String) -> Refusal {
    Refusal::new(Code::NotAllowed, format!("{what}, so Sealpoint won't log in."))
}

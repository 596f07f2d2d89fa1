//! Finds an MCP server's authorization server, and checks what both say of themselves.

use sealpoint_core::http::credential::Auth;
use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;
use serde_json::Value;

use super::challenge;
use super::client::OAuthClient;
use super::issuer::{self, Named};
use crate::refusal::failed;

const RESOURCE: &str = "/.well-known/oauth-protected-resource";
const PKCE: &str = "code_challenge_methods_supported";

pub struct Discovered {
    /// What tokens are asked for, so that they are good for no other server. Empty leaves it out.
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

    /// OpenID providers ignore `offline_access` without `prompt=consent`. Entra ID doesn't, and with
    /// it turns away users for whom an administrator has consented.
    pub fn needs_consent_prompt(&self) -> bool {
        self.metadata.get("cloud_instance_name").is_none()
    }

    pub fn lists(&self, list: &str, item: &str) -> bool {
        strings(&self.metadata, list).any(|listed| listed == item)
    }
}

pub async fn discover(
    oauth: &OAuthClient,
    server: &Endpoint,
    auth: &Auth,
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
    let resource = match (auth.param("resource"), string(&protected, "resource")) {
        (Some(given), _) => given,
        (None, None) => format!("{}{}", server.origin, server.path()),
        (None, Some(named)) if Endpoint::read(named).is_ok_and(|it| it.covers(server)) => {
            named.to_owned()
        }
        (None, Some(named)) => {
            let named = text::quoted(named);
            let mut refusal =
                distrusted(format!("The server asks for a token for another resource, {named}"));
            refusal.message += " If you know the issuer's name for this server, give it with \
                                --auth-param resource=NAME; an empty one is left out.";
            return Err(refusal);
        }
    };
    let (origin, pinned) = (server.origin.to_string(), auth.param("issuer"));
    let issuers: Vec<&str> = strings(&protected, "authorization_servers")
        .chain(own_issuer.then_some(origin.as_str()))
        .collect();
    let chosen = pinned.and_then(|pin| issuers.iter().find(|issuer| same_issuer(issuer, &pin)));
    let Some(name) = chosen.or(issuers.first()).copied() else {
        return Err(distrusted("The server does not name an authorization server".into()));
    };

    let base = advertised("issuer", name)?;
    let named = Named { name, url: &base, is_server: own_issuer };
    let (issuer, metadata) = issuer::settle(oauth, auth, named).await?;
    // The owner's word stands in for a missing list, and doesn't overrule one.
    if strings(&metadata, PKCE).next().is_some() {
        if !strings(&metadata, PKCE).any(|method| method == "S256") {
            return Err(distrusted(format!("The issuer {base} does not offer PKCE with S256")));
        }
    } else if !metadata.is_null() && auth.param("pkce").is_none() {
        let mut refusal =
            distrusted(format!("The issuer {base} does not say that it offers PKCE with S256"));
        refusal.message += " If it does, as Entra ID and Cognito do, give --auth-param pkce=assume";
        return Err(refusal);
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
pub async fn first_document(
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

pub fn string<'a>(document: &'a Value, name: &str) -> Option<&'a str> {
    document.get(name)?.as_str()
}

fn strings<'a>(document: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    document.get(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

pub fn distrusted(what: String) -> Refusal {
    Refusal::new(Code::NotAllowed, format!("{what}, so Sealpoint won't log in."))
}

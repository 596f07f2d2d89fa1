//! Settles which issuer a login goes to, and whose metadata says where its endpoints are.
//!
//! Whoever runs the MCP server chooses where metadata is read, and can claim any issuer's name in it.
//! So a claim of the name that the owner gave never moves a client secret off that issuer.

use sealpoint_core::http::credential::Auth;
use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::login::{is_tenant_of, issuer_url};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::text;
use serde_json::Value;

use super::advice::flag;
use super::client::OAuthClient;
use super::discovery::{distrusted, first_document, same_issuer, string};
use crate::refusal::{failed, unusable};

const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

/// The authorization server as the MCP server names it.
pub struct Named<'a> {
    pub name: &'a str,
    pub url: &'a Endpoint,
    /// Under revision 2025-03-26, a server is its own issuer and need not publish metadata.
    pub is_server: bool,
}

/// The issuer's name, and its metadata or null.
pub async fn settle(
    oauth: &OAuthClient,
    auth: &Auth,
    Named { name, url, is_server }: Named<'_>,
) -> Result<(String, Value), Refusal> {
    let metadata = published(oauth, url).await?;
    let claimed = match string(&metadata, "issuer") {
        Some(claimed) => claimed.to_owned(),
        None if is_server => name.to_owned(),
        None => return Err(failed(format!("The issuer {url} publishes no OAuth metadata."))),
    };
    let pinned = auth.param("issuer");
    let is_pinned = pinned.as_deref().is_some_and(|pinned| same_issuer(pinned, name));
    let is_named = same_issuer(&claimed, name)
        || is_server && Endpoint::read(&claimed).is_ok_and(|at| url.covers(&at))
        || is_pinned && is_tenant_of(name, &claimed);
    match pinned.filter(|_| !is_pinned) {
        None if is_named => Ok((claimed, metadata)),
        Some(pinned) if same_issuer(&claimed, &pinned) || is_tenant_of(&pinned, &claimed) => {
            confirmed(oauth, auth, &pinned, claimed, metadata).await
        }
        Some(pinned) => Err(advised(
            format!("The server does not name the issuer {pinned}, but {}", text::quoted(&claimed)),
            &claimed,
        )),
        None => Err(advised(
            format!("The metadata of {url} is that of another issuer, {}", text::quoted(&claimed)),
            &claimed,
        )),
    }
}

/// For metadata that claims the owner's issuer, and was read somewhere else.
async fn confirmed(
    oauth: &OAuthClient,
    auth: &Auth,
    pinned: &str,
    claimed: String,
    metadata: Value,
) -> Result<(String, Value), Refusal> {
    let url = issuer_url(pinned).map_err(|why| unusable(format!("its issuer {why}")))?;
    let token = string(&metadata, "token_endpoint").unwrap_or_default();
    let stays = Endpoint::read(token).is_ok_and(|token| token.origin == url.origin);
    // One tenant has endpoints of its own.
    if !stays || !same_issuer(&claimed, pinned) {
        // Some issuers' names are not addresses that answer.
        let own = published(oauth, &url).await.unwrap_or_default();
        if let Some(name) = string(&own, "issuer").filter(|name| same_issuer(name, pinned)) {
            return Ok((name.to_owned(), own));
        }
    }
    if !stays && auth.secret.is_some() {
        return Err(distrusted(format!(
            "Your client secret would go to {}, which is not at the issuer {pinned} and is not \
             confirmed by any metadata there",
            text::quoted(token)
        )));
    }
    Ok((claimed, metadata))
}

fn advised(what: String, claimed: &str) -> Refusal {
    let mut refusal = distrusted(what);
    refusal.message += &match issuer_url(claimed) {
        Ok(_) => format!(" If you trust that issuer, give {}", flag("issuer", claimed)),
        Err(why) => format!(" No --auth-param issuer=URL can accept that name: it {why}."),
    };
    refusal
}

async fn published(oauth: &OAuthClient, issuer: &Endpoint) -> Result<Value, Refusal> {
    let path = issuer.path();
    let urls = [format!("{OAUTH}{path}"), format!("{OPENID}{path}"), format!("{path}{OPENID}")];
    first_document(oauth, urls.map(|url| issuer.at(url)).into(), "issuer").await
}

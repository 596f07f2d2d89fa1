//! The authorization code flow with PKCE. The command opens the page and takes the redirect; all that
//! is secret stays here, in the daemon.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sealpoint_core::http::credential::Auth;
use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::id::random;
use sealpoint_core::limits::{LOGIN_WAIT, RECORDED_CHARS, SCOPES};
use sealpoint_core::login::is_tenant_of;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_os::clock;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::form_urlencoded;
use zeroize::Zeroizing;

use super::client::{OAuthClient, Post};
use super::discovery::{Discovered, discover, distrusted, same_issuer};
use super::grant::{self, Method};
use super::stored::Login;
use super::{Slot, Token, Turn, advice};
use crate::refusal::{failed, unauthorized};

const METHODS: &str = "token_endpoint_auth_methods_supported";

/// A login that waits for the browser. It can be finished once.
pub struct Pending {
    login: Login,
    /// The server and the parameters that it was begun for.
    begun_for: (Endpoint, Auth),
    redirect_uri: String,
    state: String,
    verifier: Zeroizing<String>,
    names_issuer: bool,
    until: Duration,
}

#[derive(Deserialize)]
struct Registration {
    client_id: String,
    client_secret: Option<Zeroizing<String>>,
    #[serde(rename = "token_endpoint_auth_method")]
    method: Option<Method>,
}

/// Gives the page that the owner must open.
pub async fn begin(
    oauth: &OAuthClient,
    slot: &Slot,
    (server, auth): (Endpoint, &Auth),
    redirect_uri: String,
) -> Result<Value, Refusal> {
    let pinned = auth.param("issuer");
    let found = discover(oauth, &server, auth).await?;
    let earlier = Login::read(oauth).unwrap_or_default();
    let moved = earlier.as_ref().is_some_and(|login| !same_issuer(&login.issuer, &found.issuer));
    if moved && pinned.is_none() && auth.param("client_id").is_some() {
        return Err(distrusted(format!(
            "The server now names the issuer {}, and the client was registered with another \
             (--auth-param issuer=URL accepts the new one)",
            text::quoted(&found.issuer)
        )));
    }
    // Whoever runs the server chooses the issuer, and must not choose who gets the owner's secret.
    if auth.secret.is_some() && pinned.is_none() && earlier.is_none() {
        return Err(unauthorized(format!(
            "The server names the issuer {}, which would get your client secret. If that is where you \
             registered the client, add {}",
            text::quoted(&found.issuer),
            advice::flag("issuer", &found.issuer)
        )));
    }
    let earlier = earlier.filter(|_| !moved).map(|login| login.scopes).unwrap_or_default();
    let scopes = scopes(auth, &found, earlier.into_iter().chain(hold(&slot.lacking).clone()));
    let client = client(oauth, auth, &found, &redirect_uri, &scopes).await?;

    let fresh = || URL_SAFE_NO_PAD.encode(Zeroizing::new(random::<32>()));
    let (state, verifier) = (fresh(), Zeroizing::new(fresh()));
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs([
        ("response_type", "code"),
        ("client_id", &client.client_id),
        ("redirect_uri", &redirect_uri),
        ("state", &state),
        ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(verifier.as_bytes()))),
        ("code_challenge_method", "S256"),
    ]);
    query.extend_pairs((!found.resource.is_empty()).then_some(("resource", &found.resource)));
    query.extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))));
    let offline = scopes.iter().any(|scope| scope == "offline_access");
    query.extend_pairs((offline && found.needs_consent_prompt()).then_some(("prompt", "consent")));
    let joint = if found.authorization.target.contains('?') { '&' } else { '?' };
    let url = format!("{}{joint}{}", found.authorization, query.finish());
    let shown = json!({"url": url, "state": state, "issuer": found.issuer, "scopes": scopes});

    let names_issuer = found.supports("authorization_response_iss_parameter_supported");
    let login = Login {
        id: fresh(),
        issuer: found.issuer,
        token_endpoint: found.token.to_string(),
        resource: found.resource,
        scopes,
        client_id: client.client_id,
        client_secret: client.client_secret,
        method: client.method.unwrap_or(Method::Basic),
        refresh_token: None,
    };
    let (begun_for, until) = ((server, auth.clone()), clock::since_boot() + LOGIN_WAIT);
    *hold(&slot.pending) =
        Some(Pending { login, begun_for, redirect_uri, state, verifier, names_issuer, until });
    Ok(shown)
}

/// The owner's scopes; or else the server's, plus those of the last login and any reported missing.
fn scopes(auth: &Auth, found: &Discovered, further: impl Iterator<Item = String>) -> Vec<String> {
    let mut asked: Vec<String> = match auth.param("scope") {
        Some(scope) => scope.split_whitespace().map(Into::into).collect(),
        None => found.scopes.iter().cloned().chain(further).take(SCOPES).collect(),
    };
    // Alone, it would replace the scopes that the issuer grants by default.
    if !asked.is_empty() && found.lists("scopes_supported", "offline_access") {
        asked.push("offline_access".into());
    }
    asked.sort_unstable();
    asked.dedup();
    asked
}

/// The owner's own client, or else their metadata document, or else a new registration.
async fn client(
    oauth: &OAuthClient,
    auth: &Auth,
    found: &Discovered,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<Registration, Refusal> {
    let only_post =
        found.lists(METHODS, "client_secret_post") && !found.lists(METHODS, "client_secret_basic");
    let with_secret = if only_post { Method::Post } else { Method::Basic };
    let document = auth.param("client_metadata_url");
    let document = document.filter(|_| found.supports("client_id_metadata_document_supported"));
    if let Some(client_id) = auth.param("client_id").or(document) {
        let method = Some(if auth.secret.is_some() { with_secret } else { Method::Public });
        return Ok(Registration { client_id, client_secret: None, method });
    }
    let issuer = text::quoted(&found.issuer);
    let advice = "Register a client there, and name it with --auth-param client_id=ID.";
    let Some(endpoint) = &found.registration else {
        return Err(unauthorized(format!(
            "The issuer {issuer} registers no clients by itself. {advice}"
        )));
    };
    let wants_secret =
        !found.lists(METHODS, "none") && (only_post || found.lists(METHODS, "client_secret_basic"));
    let method = if wants_secret { with_secret } else { Method::Public };
    let mut asked = json!({
        "client_name": "Sealpoint",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    // Some issuers hold a client to the scopes that it registered; others refuse those of a resource.
    if let Some(fields) = asked.as_object_mut()
        && !scopes.is_empty()
        && scopes.iter().all(|scope| found.lists("scopes_supported", scope))
    {
        fields.insert("scope".into(), scopes.join(" ").into());
    }
    let (status, body) = oauth.ask(endpoint, Some(Post::json(&asked))).await?;
    match serde_json::from_slice::<Registration>(body.expose()) {
        Ok(mut made) if (200..300).contains(&status) => {
            made.method.get_or_insert(method);
            made.client_secret.take_if(|secret| secret.is_empty());
            Ok(made)
        }
        _ => {
            let reason =
                grant::reason(&body, &Redactor::new([])).unwrap_or("no usable client".into());
            let is_redirect = reason.to_ascii_lowercase().contains("redirect");
            let further = if is_redirect { advice::REDIRECT } else { "" };
            Err(failed(format!(
                "The issuer {issuer} answered the registration with HTTP {status} and {reason}.{further} {advice}"
            )))
        }
    }
}

/// Redeems the code in `answer`, and stores the login before its token is used.
pub async fn finish(
    oauth: OAuthClient,
    slot: Arc<Slot>,
    secrets: Secrets,
    answer: SecretValue,
) -> Result<Value, Refusal> {
    let field = |name: &str| {
        let mut all = form_urlencoded::parse(answer.expose());
        all.find(|(have, _)| have == name).map(|(_, value)| Zeroizing::new(value.into_owned()))
    };
    let pending = hold(&slot.pending).take().filter(|pending| {
        let (server, auth) = &pending.begun_for;
        field("state").is_some_and(|state| *state == pending.state)
            && clock::since_boot() < pending.until
            && oauth.action.login() == Some((server.clone(), auth))
    });
    let Some(Pending { mut login, begun_for, redirect_uri, verifier, names_issuer, .. }) = pending
    else {
        return Err(unauthorized("No login waits for this answer: a lock, an edit, another login or the time limit ended it. Log in again.".into()));
    };
    // Otherwise a code from one issuer could be led to the token endpoint of another.
    let is_own = |issuer: &str| issuer == login.issuer || is_tenant_of(issuer, &login.issuer);
    if field("iss").map_or(names_issuer, |issuer| !is_own(&issuer)) {
        let issuer = text::quoted(&login.issuer);
        return Err(distrusted(format!("The answer is not from the issuer {issuer}")));
    }
    let Some(code) = field("code").filter(|_| field("error").is_none()) else {
        let said = ["error", "error_description"].into_iter().filter_map(field);
        let said: String = said
            .map(|said| format!(" \"{}\"", text::line(&text::clip(&said, RECORDED_CHARS))))
            .collect();
        return Err(advice::added(unauthorized(format!("The issuer gave no code:{said}."))));
    };

    let mut turn = slot.turn.lock().await;
    // Or another replica's renewal of the old login could replace this one.
    let shared = oauth.cluster_turn().await?;
    let mut fields = vec![
        ("grant_type", b"authorization_code".as_slice()),
        ("code", code.as_bytes()),
        ("code_verifier", verifier.as_bytes()),
        ("redirect_uri", redirect_uri.as_bytes()),
    ];
    fields.extend(login.resource());
    let client = login.client(&begun_for.1, &secrets)?;
    let issued = client.ask(&oauth, &fields, &[code.as_bytes(), verifier.as_bytes()]).await;
    let issued = issued.map_err(advice::added)?;
    login.refresh_token.clone_from(&issued.refresh);
    let token = Token::new(issued, &client, Some(&login))?;
    oauth.store([vec![login.change(&oauth, false)], token.changes(&oauth.action)].concat()).await?;
    if let Some(mut shared) = shared {
        shared.share(&login.encode(), &token.value, token.until);
        shared.release().await;
    }
    *turn = Turn { last: Some(token.value.clone()), ..Turn::default() };
    *hold(&slot.token) = Some(token);
    let lasting = login.refresh_token.is_some();
    Ok(json!({"issuer": login.issuer, "scopes": login.scopes, "lasting": lasting}))
}

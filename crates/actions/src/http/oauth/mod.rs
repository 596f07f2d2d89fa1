//! The short-lived credentials of one epoch: OAuth tokens, a GitHub App's, and an AWS role's. A call
//! gets one ahead of its send; no call is repeated for one.
//!
//! An action has one renewal at a time. It runs as a task of its own, since a caller that gives up
//! must not take a rotated refresh token with it. The task holds nothing of the call.

mod advice;
mod answer;
mod challenge;
mod client;
mod discovery;
mod github;
mod grant;
mod issuer;
mod key;
mod login;
mod machine;
mod renewal;
mod stored;
mod sts;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::response::Parts;
use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::http::credential::{Auth, Scheme};
use sealpoint_core::limits::SCOPES;
use sealpoint_core::login::Step;
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_core::sync::hold;
use sealpoint_os::clock;

use self::client::OAuthClient;
use self::grant::{Client, Issued};
use self::login::Pending;
pub use self::machine::check_signing_key;
use self::renewal::refresh;
use self::stored::Login;
pub use self::sts::Lapse;
use super::connector::Connector;
use super::sigv4::AccessKey;
use crate::refusal::{failed, unauthorized, unusable};
use crate::senders::{Job, cached};

pub struct Tokens {
    connector: Arc<Connector>,
    slots: Mutex<HashMap<ActionName, Arc<Slot>>>,
}

#[derive(Default)]
struct Slot {
    /// The action and secrets that the token is made from. `None` for a login's.
    client: Option<(Arc<Action>, Secrets)>,
    token: Mutex<Option<Arc<Token>>>,
    /// Held by whoever talks to the token endpoint.
    turn: Arc<tokio::sync::Mutex<Turn>>,
    pending: Mutex<Option<Pending>>,
    /// Scopes that the server has reported as missing, for the next login to ask for.
    lacking: Mutex<Vec<String>>,
}

#[derive(Default)]
struct Turn {
    /// When the last renewal failed, and why. Calls that waited for it get the same error.
    failure: Option<(Duration, Refusal)>,
    /// A stored login that is spent, and the rotated one that the disk has not taken yet.
    unsaved: Option<(SecretValue, Login)>,
    /// The last token that it had, which has expired or was turned down when another is wanted.
    last: Option<SecretValue>,
}

struct Token {
    value: SecretValue,
    /// For an AWS role, the key that goes with `value`, its session token.
    role: Option<AccessKey>,
    /// The id of the login that it came from.
    login: Option<String>,
    /// As time since boot. `None` if the issuer didn't say: then until a target turns it down.
    until: Option<Duration>,
    /// The secrets that it was obtained with, which are redacted too.
    sources: Vec<SecretValue>,
}

/// A token as one request uses it.
pub struct Bearer(Arc<Token>, Arc<Slot>);

impl Tokens {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, slots: Mutex::default() }
    }

    /// A login's token outlives an edit, and is checked against the vault at each use instead.
    pub fn forget(&self, action: &ActionName) {
        hold(&self.slots).retain(|name, slot| name != action || slot.client.is_none());
    }

    /// A token that is fresh now, and all that must be scrubbed from the reply.
    pub async fn bearer(
        &self,
        auth: &Auth,
        job: &Job<'_>,
    ) -> Result<(Bearer, Vec<SecretValue>), Refusal> {
        let (oauth, slot) = self.prepare(auth, job);
        let arrived = clock::since_boot();
        let token = match slot.fresh(&oauth)? {
            Some(token) => token,
            None => Arc::clone(&slot).renew(oauth, auth, job.secrets, arrived).await?,
        };
        let hidden = token.sources.iter().cloned().chain([token.value.clone()]).collect();
        Ok((Bearer(token, slot), hidden))
    }

    /// One step of `sp action login`.
    pub async fn log_in(&self, step: Step, job: &Job<'_>) -> Result<Outcome, Refusal> {
        let (server, auth) = job.action.login().ok_or_else(|| unusable("it has no --oauth"))?;
        let (oauth, slot) = self.prepare(auth, job);
        let result = match step {
            Step::Begin { redirect_uri } => {
                login::begin(&oauth, &slot, (server, auth), redirect_uri).await?
            }
            Step::Finish { answer } => {
                // Storing the login ends the leases on its action, and must not end this call.
                job.progress.release();
                detached(login::finish(oauth, slot, job.secrets.clone(), answer)).await?
            }
        };
        Outcome::tool(&result.to_string(), &Redactor::new([]))
    }

    fn prepare(&self, auth: &Auth, job: &Job<'_>) -> (OAuthClient, Arc<Slot>) {
        let oauth = OAuthClient {
            connector: Arc::clone(&self.connector),
            action: Arc::clone(job.action),
            secrets: job.secrets.clone(),
            lease: job.progress.lease().clone(),
            outlasts_lock: false,
        };
        let client =
            (auth.scheme != Scheme::Login).then(|| (Arc::clone(job.action), job.secrets.clone()));
        let new = || Slot { client: client.clone(), ..Slot::default() };
        (oauth, cached(&self.slots, &job.action.name, |slot| slot.client == client, new))
    }
}

impl Slot {
    /// Gets a new token, or shares the result of a renewal that ended after the call `arrived`.
    async fn renew(
        self: Arc<Self>,
        oauth: OAuthClient,
        auth: &Auth,
        secrets: &Secrets,
        arrived: Duration,
    ) -> Result<Arc<Token>, Refusal> {
        let mut turn = Arc::clone(&self.turn).lock_owned().await;
        match (self.fresh(&oauth)?, &turn.failure) {
            (Some(token), _) => return Ok(token),
            (None, Some((at, failure))) if *at > arrived => return Err(failure.clone()),
            (None, _) => {}
        }
        let (auth, secrets) = (auth.clone(), secrets.clone());
        detached(async move {
            let renewed = match auth.scheme {
                Scheme::Login => refresh(&oauth, &auth, &secrets, &mut turn).await,
                _ => mint(&oauth, &auth, &secrets).await,
            };
            // The end of this call's lease is no failure for the calls behind it.
            let failure = renewed.clone().err().filter(|_| oauth.lease.check().is_ok());
            turn.failure = failure.map(|why| (clock::since_boot(), why));
            *hold(&self.token) = renewed.clone().ok();
            renewed
        })
        .await
    }

    fn fresh(&self, oauth: &OAuthClient) -> Result<Option<Arc<Token>>, Refusal> {
        let login =
            if self.client.is_none() { Login::read(oauth)?.map(|login| login.id) } else { None };
        let fits = |token: &Arc<Token>| {
            token.login == login && token.until.is_none_or(|until| clock::since_boot() < until)
        };
        Ok(hold(&self.token).clone().filter(fits))
    }
}

impl Token {
    fn new(issued: Issued, client: &Client, login: Option<&Login>) -> Result<Arc<Self>, Refusal> {
        let until = issued.until(login.is_none_or(|login| login.refresh_token.is_some()));
        Ok(Self::lasting(issued.access?, until, client, login))
    }

    fn lasting(
        value: SecretValue,
        until: Option<Duration>,
        client: &Client,
        login: Option<&Login>,
    ) -> Arc<Self> {
        let sources = login.into_iter().flat_map(Login::secrets).chain(client.basic());
        let sources = sources.chain(client.assertion.clone()).collect();
        let login = login.map(|login| login.id.clone());
        Arc::new(Self { value, role: None, login, until, sources })
    }

    /// What must be stored before it is used. It stays valid at its issuer after a lock, and a target
    /// may show it then.
    fn changes(&self, action: &Action) -> Vec<Change> {
        let remember = |value| Change::RememberToken { action: action.name.clone(), value };
        self.sources.iter().chain([&self.value]).cloned().map(remember).collect()
    }
}

impl Bearer {
    pub fn token(&self) -> &SecretValue {
        &self.0.value
    }

    pub fn role(&self) -> Option<&AccessKey> {
        self.0.role.as_ref()
    }

    /// The next call gets another, unless this one has been replaced already.
    fn discard(&self) {
        hold(&self.1.token).take_if(|current| Arc::ptr_eq(current, &self.0));
    }

    /// Drops a token that was turned down, so that the next call gets another. For a login, also
    /// tells the agent what the user can do.
    pub fn note_answer(&self, answer: &Parts, action: &Action) -> Option<Refusal> {
        let (Self(token, slot), name) = (self, &action.name);
        let said = |name| challenge::parameter(&answer.headers, name);
        let message = match answer.status.as_u16() {
            401 => {
                self.discard();
                format!(
                    "The server refused the token with HTTP 401. The next call gets a new one; if \
                     that is refused too, the user must run sp action login {name}."
                )
            }
            403 if said("error")? == "insufficient_scope" => {
                let (scope, mut lacking) = (said("scope").unwrap_or_default(), hold(&slot.lacking));
                let mut new: Vec<_> = scope.split_whitespace().map(String::from).collect();
                new.retain(|scope| !lacking.contains(scope));
                lacking.extend(new);
                lacking.truncate(SCOPES);
                format!(
                    "The server wants a scope that the login lacks (HTTP 403). The user can grant it \
                     with sp action login {name}, after adding it to any scope that the action names itself."
                )
            }
            _ => return None,
        };
        token.login.is_some().then(|| unauthorized(message))
    }
}

/// Makes a token from the action's stored secrets.
async fn mint(oauth: &OAuthClient, auth: &Auth, secrets: &Secrets) -> Result<Arc<Token>, Refusal> {
    let token = match auth.scheme {
        Scheme::GitHubApp => github::installation_token(oauth, auth, secrets).await?,
        Scheme::JwtBearer => machine::jwt_bearer(oauth, auth, secrets).await?,
        Scheme::SigV4 => sts::assume_role(oauth, auth, secrets).await?,
        _ => machine::client_credentials(oauth, auth, secrets).await?,
    };
    oauth.store(token.changes(&oauth.action)).await?;
    Ok(token)
}

/// A parameter with its secrets in place.
fn text(auth: &Auth, name: &str, secrets: &Secrets) -> Result<Option<String>, Refusal> {
    let value = auth.filled(name, secrets).map_err(unusable)?;
    Ok(value.map(|value| String::from_utf8_lossy(value.expose()).into_owned()))
}

/// Runs `work` to its end, even if whoever waits for it gives up.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(failed("No token could be had.")))
}

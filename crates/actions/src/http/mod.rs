//! Sends one HTTP/1.1 request and turns the reply into a result.

mod authorize;
mod aws_chunked;
mod body;
mod connection;
mod connector;
mod cookies;
mod decode;
mod decoder;
mod encoded;
mod ending;
mod exchange;
mod notice;
mod oauth;
mod payload;
mod pool;
pub(crate) mod rejection;
mod relay;
mod reply;
mod request;
mod sigv4;
mod transfer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use sealpoint_core::http::HttpRequest;
use sealpoint_core::http::credential::{Credential, Scheme};
use sealpoint_core::http::written::in_order;
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_core::stream::Rest;
use sealpoint_core::sync::hold;
use sealpoint_wire::spelling;

use self::authorize::authorize;
use self::aws_chunked::ChunkSigner;
use self::body::Body;
use self::connector::Connector;
use self::cookies::Address;
pub(crate) use self::cookies::Jar;
use self::ending::Unframed;
pub(crate) use self::exchange::Exchange;
use self::oauth::Tokens;
pub use self::oauth::check_signing_key;
use self::pool::Pool;
use self::relay::Asked;
use crate::certificates::client::Identity;
use crate::progress::Stage;
use crate::refusal::{timed_out, unusable};
use crate::senders::{Job, cached};
use crate::stream::CallStreams;
use crate::vault_access::VaultAccess;

pub(crate) struct HttpSender {
    /// Actions share no connection, since they may trust and show different certificates.
    pools: Mutex<HashMap<ActionName, Arc<Pool>>>,
    connector: Arc<Connector>,
    pub tokens: Tokens,
    /// Finds every stored secret.
    pub stored: Redactor,
    /// Each action's, with the secrets that it was made for.
    redactors: Mutex<HashMap<ActionName, Arc<(Secrets, Redactor)>>>,
}

impl HttpSender {
    pub fn new(vault: Arc<dyn VaultAccess>, stored: Redactor) -> Self {
        let connector = Arc::new(Connector { vault, trust: Default::default() });
        let tokens = Tokens::new(Arc::clone(&connector));
        Self { pools: Mutex::default(), connector, tokens, stored, redactors: Mutex::default() }
    }

    /// For a call whose secrets stay redacted if the owner replaces them meanwhile.
    pub fn redactor(&self, Job { action, secrets, .. }: &Job<'_>) -> Redactor {
        let new = || {
            let redactor = self.stored.clone().and(secrets.values().map(SecretValue::expose));
            (Secrets::clone(secrets), redactor)
        };
        cached(&self.redactors, &action.name, |(known, _)| known == *secrets, new).1.clone()
    }

    pub fn forget(&self, action: &ActionName) {
        hold(&self.pools).remove(action);
        hold(&self.redactors).remove(action);
        self.tokens.forget(action);
    }

    pub fn reroute(&self) {
        hold(&self.pools).clear();
    }

    pub async fn send(&self, mut request: HttpRequest, job: &Job<'_>) -> Result<Outcome, Refusal> {
        let own = job.caller.session.of(&job.action.name);
        let delivery = std::mem::take(&mut request.delivery);
        reply::delivered(self.open(request, None, &own.cookies, job).await?, delivery, job).await
    }

    /// As [`Self::send`], with both bodies passed on as they come. The action's timeout applies while
    /// nothing moves, until the target begins to answer.
    pub async fn stream(
        &self,
        request: HttpRequest,
        streams: &CallStreams,
        job: &Job<'_>,
    ) -> Result<Outcome, Refusal> {
        let Job { action, progress, caller, .. } = *job;
        let own = caller.session.of(&action.name);
        let asked = Asked::of(&request);
        if request.rest == Rest::Messages {
            progress.expect_more();
        }
        let mut exchange = tokio::select! {
            opened = self.open(request, Some(streams), &own.cookies, job) => opened?,
            () = streams.stalled(action.timeout.0) => return Err(timed_out(action.timeout.0, progress.stage())),
        };
        streams.while_wanted(relay::relay(&mut exchange, &asked, streams, caller)).await?;
        progress.release();
        let status = exchange.head.status.as_u16();
        let headers = http::HeaderMap::new();
        Ok(Outcome::http(status, &headers, Vec::new(), Ending::Whole, &exchange.finish()))
    }

    /// Adds the credential, sends the request once, and waits for the head of the answer.
    pub async fn open(
        &self,
        mut request: HttpRequest,
        streams: Option<&CallStreams>,
        jar: &Jar,
        job: &Job<'_>,
    ) -> Result<Exchange, Refusal> {
        let Job { action, secrets, progress, .. } = *job;
        let own = request.own.take();
        let target = own.as_ref().map(|own| &own.target).or(action.http());
        let target = target.ok_or_else(|| unusable("it has no URL"))?;
        let identity = Identity::of(target, secrets)?;
        let credential = Credential::new(target, &request.base_path, secrets).map_err(unusable)?;
        let mut credential = credential.and(own.as_deref());
        let is_presigned = request.is_presigned();
        credential.headers.retain(|(name, _)| !is_presigned || name != http::header::AUTHORIZATION);
        let auth = target.auth.as_ref().filter(|_| !is_presigned);
        let body = request.body.take().map(Bytes::from);
        let mut head = request::head(&request, body.as_ref().map(Bytes::len), &credential)?;
        let address = Address(&request.origin, head.uri().clone());
        let sets_cookies = credential.headers.iter().any(|(name, _)| name == http::header::COOKIE);
        jar.send(&mut head, &address, sets_cookies);
        let rest = streams.filter(|_| matches!(request.rest, Rest::Body(_)));
        let mut body = Body::new(body.unwrap_or_default(), rest);
        let written = request.written.as_deref();
        let payload = match auth.filter(|auth| auth.scheme == Scheme::SigV4) {
            Some(auth) => payload::describe(&head, &mut body, auth, written.is_some(), job).await?,
            None => String::new(),
        };
        let derived = authorize(&mut head, &payload, auth, job).await?;
        if let Some(signer) = head.extensions_mut().remove::<ChunkSigner>() {
            body.sign_chunks(signer)?;
        }
        if let Some(written) = written {
            *head.headers_mut() = in_order(head.headers(), &written.names);
            *head.extensions_mut() = spelling::extensions(written.names.iter().map(String::as_str));
        }
        let outgoing = head.map(|()| body);
        let redactor = self.redactor(job).and(derived.values.iter().map(SecretValue::expose));
        let redactor = redactor.and(credential.basic.iter().map(SecretValue::expose));

        let key = identity.map(Identity::key_digest);
        let is_current = |pool: &Pool| pool.action == *action && pool.key_digest == key;
        let pool = cached(&self.pools, &action.name, is_current, || Pool::new(action, key));
        let origin = request.origin.clone();
        let asked = async {
            let mut connection = match pool.take(&origin) {
                Some(idle) => idle,
                None => {
                    // Boxed, so that a call on a kept connection doesn't carry a handshake's state.
                    let (ca, tls) = (target.ca.as_deref(), &pool.tls);
                    Box::pin(self.connector.connect(&origin, ca, identity, tls, progress)).await?
                }
            };

            Ok((connection.send(outgoing, progress).await?.into_parts(), connection))
        };
        // A certificate can echo a secret as well as a reply can.
        let ((mut head, body), connection) =
            asked.await.map_err(|why| redactor.scrub_refusal(why))?;
        if head.status == http::StatusCode::UNAUTHORIZED {
            job.fetched.doubt(secrets);
        }
        let names = written.map(|_| spelling::names(&head.headers, &head.extensions));
        let redactor = jar.keep(&mut head.headers, &address, redactor);
        derived.note_answer(&head, action, progress)?;
        let is_empty = hyper::body::Body::is_end_stream(&body);
        let unframed = Unframed::of(&head.headers).filter(|_| !is_empty);
        let lapse = derived.watch(&head, is_empty);
        let (names, trailers) = (names.unwrap_or_default(), None);
        let mut exchange = Exchange {
            head,
            redactor,
            names,
            trailers,
            body,
            ahead: None,
            unframed,
            lapse,
            connection,
            pool,
            origin,
        };
        if exchange.origin.tls
            && let Some(rejected) = rejection::by_page(&mut exchange, identity.is_some()).await?
        {
            // A server that had acted could be passing on the page of another.
            progress.reach(Stage::Sending);
            return Err(rejected);
        }
        Ok(exchange)
    }
}

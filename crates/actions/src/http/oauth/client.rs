//! Sealpoint's own requests to authorization servers, over the gated socket.
//!
//! Each is sent once. None counts towards the call's progress, since the call itself has not left.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::response::Parts;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::limits::{AUTHORIZATION_BYTES, AUTHORIZATION_WAIT, KIB};
use sealpoint_core::permit::SendLease;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_core::time::Span;
use sealpoint_os::clock;
use tokio::sync::OnceCell;

use super::answer::Answer;
use super::grant::form;
use crate::certificates::client::Identity;
use crate::http::body::Body;
use crate::http::connection::Connection;
use crate::http::connector::Connector;
use crate::http::request::CLIENT;
use crate::progress::Progress;
use crate::refusal::{failed, unusable};
use crate::vault_access::ClusterTurn;

#[derive(Clone)]
pub struct OAuthClient {
    pub connector: Arc<Connector>,
    /// Its `--ca` holds for its authorization server too.
    pub action: Arc<Action>,
    /// The call's, with the key of the action's client certificate among them.
    pub secrets: Secrets,
    pub lease: SendLease,
    /// Whether the answer to a request that has left is still read after a lock.
    pub outlasts_lock: bool,
}

pub struct Post {
    pub kind: &'static str,
    pub body: SecretValue,
    pub authorization: Option<HeaderValue>,
}

impl Post {
    pub fn json(body: &serde_json::Value) -> Self {
        let body = SecretValue::new(body.to_string().into());
        Self { kind: "application/json", body, authorization: None }
    }

    pub fn form(fields: &[(&str, &[u8])], authorization: Option<HeaderValue>) -> Self {
        let fields: Vec<_> = fields.iter().map(|(name, value)| (name.as_bytes(), *value)).collect();
        Self { kind: "application/x-www-form-urlencoded", body: form(&fields, b'='), authorization }
    }
}

/// A head, which may still be added to or signed, and its body.
pub type Prepared = (Request<()>, Bytes);

/// A request with `post`, or a GET.
pub fn request(to: &Endpoint, post: Option<Post>) -> Result<Prepared, Refusal> {
    let mut head = Request::builder().uri(&to.target).header(HOST, to.origin.authority());
    head = head.header(USER_AGENT, CLIENT).header(ACCEPT, "application/json");
    let mut bytes = Bytes::new();
    if let Some(Post { kind, body, authorization }) = post {
        bytes = Bytes::from_owner(body);
        head = head.method("POST").header(CONTENT_TYPE, kind).header(CONTENT_LENGTH, bytes.len());
        if let Some(value) = authorization {
            head = head.header(header::AUTHORIZATION, value);
        }
    }
    let head =
        head.body(()).map_err(|_| failed(format!("A URL on {} is not valid.", to.origin)))?;
    Ok((head, bytes))
}

impl OAuthClient {
    /// Returns once `changes` are durable.
    pub async fn store(&self, changes: Vec<Change>) -> Result<(), Refusal> {
        let Self { connector, lease, .. } = self.clone();
        let stored = tokio::task::spawn_blocking(move || connector.vault.store(&changes, &lease));
        stored.await.map_err(|_| failed("The token could not be stored."))?
    }

    /// `None` outside a cluster.
    pub async fn cluster_turn(&self) -> Result<Option<Box<dyn ClusterTurn>>, Refusal> {
        let taking = self.connector.vault.cluster_turn(&self.action.name, &self.lease);
        let Some(taking) = taking else { return Ok(None) };
        taking.await.map(Some)
    }

    pub fn token_endpoint(&self) -> Result<Endpoint, Refusal> {
        let found = self.action.http().map_or(Ok(None), |http| http.token_endpoint());
        found
            .map_err(|why| unusable(format!("it {why}")))?
            .ok_or_else(|| unusable("it has no token endpoint"))
    }

    /// The status and the body of the answer to `post`, or to a GET.
    pub async fn ask(
        &self,
        to: &Endpoint,
        post: Option<Post>,
    ) -> Result<(u16, SecretValue), Refusal> {
        let answer = self.answer(to, request(to, post)?).await?;
        Ok((answer.status, answer.body))
    }

    /// `redactor` finds what the request holds that an error must not repeat.
    pub async fn ask_for_token(
        &self,
        to: &Endpoint,
        request: Prepared,
        redactor: &Redactor,
    ) -> Result<Answer, Refusal> {
        self.answer(to, request).await.map_err(|why| Refusal {
            message: format!("No token could be had. {}", redactor.scrub_text(why.message)),
            ..why
        })
    }

    async fn answer(&self, to: &Endpoint, request: Prepared) -> Result<Answer, Refusal> {
        let asked = clock::since_boot();
        in_time(to, async {
            let (head, body, mut connection) = self.send(to, request).await?;
            let (came, date) = (Timestamp::now(), head.headers.get(header::DATE));
            let date =
                date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
            let body = connection.drive(Limited::new(body, AUTHORIZATION_BYTES).collect()).await;
            let body = body.map_err(|_| {
                let (from, most) = (&to.origin, AUTHORIZATION_BYTES / KIB);
                failed(format!("The answer of {from} broke off, or is larger than {most} KiB."))
            })?;
            let (status, body) = (head.status.as_u16(), SecretValue::new(body.to_bytes().into()));
            Ok(Answer { status, body, asked, came, date })
        })
        .await
    }

    /// The head of an MCP server's answer to a request without a credential.
    pub async fn probe(&self, server: &Endpoint) -> Result<Parts, Refusal> {
        let asked = serde_json::json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list"});
        let (mut head, body) = request(server, Some(Post::json(&asked)))?;
        let either = HeaderValue::from_static("application/json, text/event-stream");
        head.headers_mut().insert(ACCEPT, either);
        Ok(in_time(server, self.send(server, (head, body))).await?.0)
    }

    /// The action's client certificate, for its own servers and the token endpoint that the owner named
    /// (RFC 8705). A server that discovery alone leads to is not shown it.
    fn identity(&self, to: &Endpoint) -> Result<Option<Identity<'_>>, Refusal> {
        let is_named = self.action.targets().contains(&to.origin.to_string());
        let http = self.action.http();
        let http = http.filter(|it| is_named || it.urls.iter().any(|url| url.is_on(&to.origin)));
        http.map_or(Ok(None), |http| Identity::of(http, &self.secrets))
    }

    async fn send(
        &self,
        to: &Endpoint,
        (head, bytes): Prepared,
    ) -> Result<(Parts, Incoming, Connection), Refusal> {
        let request = head.map(|()| Body { start: bytes, rest: None });
        let ca = self.action.http().and_then(|http| http.ca.as_deref());
        let progress = Progress::new(&self.lease);
        let mut connection = self
            .connector
            .connect(&to.origin, ca, self.identity(to)?, &OnceCell::new(), &progress)
            .await?;
        if self.outlasts_lock {
            connection.outlast_lock();
        }
        let (head, body) = connection.send(request, &progress).await?.into_parts();
        Ok((head, body, connection))
    }
}

async fn in_time<T>(
    to: &Endpoint,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    tokio::time::timeout(AUTHORIZATION_WAIT, work).await.unwrap_or_else(|_| {
        let message = format!("{} did not answer within {}.", to.origin, Span(AUTHORIZATION_WAIT));
        Err(Refusal::new(Code::Timeout, message))
    })
}

//! A remote server on Streamable HTTP. Each message is one POST, made once: no status, redirect or
//! broken stream has it made again, and no stream is resumed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use sealpoint_core::http::HttpRequest;
use sealpoint_core::limits::{REPLY_BYTES, SMALL_REPLY_BYTES, STREAM_END_WAIT};
use sealpoint_core::mcp::RemoteServer;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use serde_json::Value;

use super::events::Events;
use super::rpc::{self, Incoming, Outgoing, Response};
use super::session::ServerReply;
use crate::http::{Exchange, Jar};
use crate::progress::{Progress, Stage};
use crate::refusal::{failed, unauthorized};
use crate::senders::{Caller, Job};

const SESSION: &str = "mcp-session-id";

pub struct Remote {
    server: RemoteServer,
    session: Mutex<Option<HeaderValue>>,
    expired: AtomicBool,
    /// They go with the server's session, which all agents share and none can see.
    cookies: Jar,
}

impl Remote {
    pub fn new(server: RemoteServer) -> Self {
        Self { server, session: Mutex::default(), expired: false.into(), cookies: Jar::default() }
    }

    pub fn is_running(&self) -> bool {
        !self.expired.load(Ordering::SeqCst)
    }

    /// The reply's redactor also knows this request's credential, which may be a derived token.
    pub async fn exchange(
        &self,
        job: &Job<'_>,
        message: Outgoing,
        progress: &Progress,
        report: &(dyn Fn(Value, &Redactor) + Sync),
    ) -> Result<ServerReply, Refusal> {
        let (id, routing) = (message.id, message.headers.first().cloned());
        let mut exchange = self.post(job, message, progress).await?;
        // A status says nothing of whether the tool ran. Only a response does.
        progress.reach(Stage::Sending);
        let answer = |answer: Outgoing| {
            let answer = Outgoing { headers: routing.iter().cloned().collect(), ..answer };
            async move { drop(self.post(job, answer, &Progress::new(job.progress.lease())).await) }
        };
        let reply = self.listen(&mut exchange, job.caller_of(progress), id, report, answer).await;
        let response = reply.map_err(|failed| exchange.redactor.scrub_refusal(failed))?;
        let _ = tokio::time::timeout(STREAM_END_WAIT, exchange.skip_rest()).await;
        progress.release();
        progress.mark_sent();
        Ok(ServerReply { response, redactor: exchange.finish() })
    }

    async fn post(
        &self,
        job: &Job<'_>,
        message: Outgoing,
        progress: &Progress,
    ) -> Result<Exchange, Refusal> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers
            .extend(hold(&self.session).clone().map(|id| (HeaderName::from_static(SESSION), id)));
        let routing = message.headers.into_iter();
        headers.extend(routing.filter_map(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        }));
        let RemoteServer { http, suffix } = &self.server;
        let request =
            HttpRequest::own(http, Method::POST, suffix, headers, Some(message.text.into_bytes()))?;
        job.http.open(request, None, &self.cookies, &Job { progress, ..*job }).await
    }

    async fn listen<F: Future<Output = ()>>(
        &self,
        exchange: &mut Exchange,
        caller: Option<&Caller<'_>>,
        id: Option<u64>,
        report: &(dyn Fn(Value, &Redactor) + Sync),
        answer: impl Fn(Outgoing) -> F,
    ) -> Result<Option<Response>, Refusal> {
        let (status, headers) = (exchange.head.status.as_u16(), &exchange.head.headers);
        let had_session = {
            let mut session = hold(&self.session);
            let had = session.is_some();
            *session = session.take().or(headers.get(SESSION).cloned());
            had
        };
        // Servers say that a session is gone with 404, as they should, or with 400.
        if had_session && matches!(status, 400 | 404) {
            self.expired.store(true, Ordering::SeqCst);
        }
        let header = |name| {
            String::from_utf8_lossy(headers.get(name).map_or(b"", HeaderValue::as_bytes))
                .into_owned()
        };
        match status {
            401 | 403 => {
                return Err(unauthorized(format!(
                    "The server refused the credential with HTTP {status}."
                )));
            }
            300..=399 => {
                let to = text::quoted(&exchange.redactor.scrub_text(header(LOCATION)));
                return Err(failed(format!(
                    "The server redirects to {to}, and Sealpoint follows no redirect."
                )));
            }
            404 if had_session => {
                return Err(failed(
                    "The server has forgotten its session; the next call begins a new one.",
                ));
            }
            _ if id.is_none() && exchange.head.status.is_success() => return Ok(None),
            _ => {}
        }

        let kind = header(CONTENT_TYPE).to_ascii_lowercase();
        let mut events = kind.starts_with("text/event-stream").then(Events::default);
        let mut whole = Vec::new();
        while let Some(chunk) = exchange.chunk().await? {
            let messages = events.as_mut().map(|events| events.push(&chunk));
            if messages.is_none() {
                whole.extend_from_slice(&chunk);
            }
            let length = whole.len().max(events.as_ref().map_or(0, Events::pending));
            // A list of tools is fetched for all sessions, and must not wait for this one's replies.
            if length > SMALL_REPLY_BYTES
                && let Some(caller) = caller
            {
                caller.large_reply().await;
                caller.yield_thread().await;
            }
            if length > REPLY_BYTES {
                return Err(rpc::too_large());
            }
            for message in messages.into_iter().flatten() {
                match rpc::read(&message, id) {
                    Some(Incoming::Response(to, response)) if Some(to) == id => {
                        return Ok(Some(response));
                    }
                    Some(Incoming::Progress(to, params)) if Some(to) == id => {
                        report(params, &exchange.redactor)
                    }
                    Some(Incoming::Request(question)) => answer(question.answer(None)).await,
                    _ => {}
                }
            }
        }
        match rpc::read(&whole, id) {
            Some(Incoming::Response(to, response)) if Some(to) == id => Ok(Some(response)),
            _ if events.is_some() => Err(failed("The server ended its stream without an answer.")),
            _ => Err(failed(format!("The server answered HTTP {status} with no MCP response."))),
        }
    }
}

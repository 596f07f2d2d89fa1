//! A remote server on Streamable HTTP. A call is one POST, made once: no status, redirect or broken
//! stream has it made again.

mod redirect;
mod resume;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use sealpoint_core::http::HttpRequest;
use sealpoint_core::http::credential::Credential;
use sealpoint_core::limits::{REPLY_BYTES, SMALL_REPLY_BYTES, STREAM_END_WAIT};
use sealpoint_core::mcp::RemoteServer;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use serde_json::Value;

use self::resume::Resumption;
use super::events::Events;
use super::rpc::{self, Failure, Incoming, Outgoing, Response};
use super::session::ServerReply;
use crate::http::{Exchange, Jar};
use crate::progress::{Progress, Stage};
use crate::refusal::{failed, unauthorized, unusable};
use crate::senders::{Caller, Job};

const SESSION: &str = "mcp-session-id";
/// Redirects that one message of the handshake or the list follows.
const REDIRECTS: usize = 5;

pub struct Remote {
    server: RemoteServer,
    /// What follows the base URL in the endpoint, after any redirects.
    suffix: Mutex<String>,
    session: Mutex<Option<HeaderValue>>,
    expired: AtomicBool,
    /// They go with the server's session, which all agents share and none can see.
    cookies: Jar,
}

/// A request whose response is awaited.
struct Asked<'a> {
    id: u64,
    job: &'a Job<'a>,
    caller: Option<&'a Caller<'a>>,
    /// The header that names the revision.
    revision: &'a [(String, String)],
    report: &'a (dyn Fn(Value, &Redactor) + Sync),
}

enum Heard {
    Response(Response),
    /// A stream has ended without the response, for this reason.
    End(Refusal),
}

impl Remote {
    pub fn new(server: RemoteServer) -> Self {
        let (suffix, cookies) = (Mutex::new(server.suffix.clone()), Jar::default());
        Self { server, suffix, session: Mutex::default(), expired: false.into(), cookies }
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
        let (id, revision) = (message.id, Vec::from_iter(message.headers.first().cloned()));
        let mut exchange = self.post(job, message, progress).await?;
        // A status says nothing of whether the tool ran. Only a response does.
        progress.reach(Stage::Sending);
        self.check_status(&exchange)?;
        let mut response = None;
        if let Some(id) = id {
            let caller = job.caller_of(progress);
            let asked = Asked { id, job, caller, revision: &revision, report };
            let heard = self.response(&mut exchange, &asked, progress).await;
            response = Some(heard.map_err(|failed| exchange.redactor.scrub_refusal(failed))?);
        } else if !exchange.head.status.is_success() {
            return Err(no_response(&exchange));
        }
        let _ = tokio::time::timeout(STREAM_END_WAIT, exchange.skip_rest()).await;
        progress.release();
        progress.mark_sent();
        Ok(ServerReply { response, redactor: exchange.finish() })
    }

    /// Only a message that prepares a call follows a redirect. Later ones go straight to its end.
    async fn post(
        &self,
        job: &Job<'_>,
        message: Outgoing,
        progress: &Progress,
    ) -> Result<Exchange, Refusal> {
        let Outgoing { text, headers, is_repeatable, .. } = message;
        let mut suffix = hold(&self.suffix).clone();
        if !is_repeatable {
            return self.open(job, &suffix, self.headers(&headers), Some(text), progress).await;
        }
        for _ in 0..=REDIRECTS {
            let body = Some(text.clone());
            let exchange = self.open(job, &suffix, self.headers(&headers), body, progress).await?;
            if !matches!(exchange.head.status.as_u16(), 301 | 302 | 307 | 308) {
                *hold(&self.suffix) = suffix;
                return Ok(exchange);
            }
            suffix = redirect::suffix_after(
                &self.base(job)?,
                &suffix,
                &header(&exchange, LOCATION),
            )
            .map_err(|why| {
                let to = location(&exchange);
                failed(format!(
                    "The server redirects to {to}, which {why}, so nothing is sent there. If \
                         that is the server's address, the user can give it as --url."
                ))
            })?;
        }
        Err(failed(format!("The server redirects more than {REDIRECTS} times in a row.")))
    }

    /// The base URL as the server sees it, with any secret in its path.
    fn base(&self, job: &Job<'_>) -> Result<String, Refusal> {
        let http = &self.server.http;
        let base = http.urls.first().ok_or_else(|| unusable("it has no URL"))?;
        let path = Credential::new(http, base.path(), job.secrets).map_err(unusable)?.base_path;
        Ok(format!("{}{}", base.origin_pattern(), String::from_utf8_lossy(path.expose())))
    }

    fn headers(&self, routing: &[(String, String)]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers
            .extend(hold(&self.session).clone().map(|id| (HeaderName::from_static(SESSION), id)));
        headers.extend(routing.iter().filter_map(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        }));
        headers
    }

    /// A POST of `json`, or a GET.
    async fn open(
        &self,
        job: &Job<'_>,
        suffix: &str,
        headers: HeaderMap,
        json: Option<String>,
        progress: &Progress,
    ) -> Result<Exchange, Refusal> {
        let method = if json.is_some() { Method::POST } else { Method::GET };
        let body = json.map(String::into_bytes);
        let request = HttpRequest::own(&self.server.http, method, suffix, headers, body)?;
        job.http.open(request, None, &self.cookies, &Job { progress, ..*job }).await
    }

    fn check_status(&self, exchange: &Exchange) -> Result<(), Refusal> {
        let status = exchange.head.status.as_u16();
        let had_session = {
            let mut session = hold(&self.session);
            let had = session.is_some();
            *session = session.take().or(exchange.head.headers.get(SESSION).cloned());
            had
        };
        // Servers say that a session is gone with 404, as they should, or with 400. The place that a
        // redirect named may be gone too.
        let has_moved = *hold(&self.suffix) != self.server.suffix;
        if had_session && status == 400 || (had_session || has_moved) && status == 404 {
            self.expired.store(true, Ordering::SeqCst);
        }
        Err(match status {
            401 | 403 => {
                unauthorized(format!("The server refused the credential with HTTP {status}."))
            }
            300..=399 => failed(format!(
                "The server redirects to {} with HTTP {status}, and this message is not sent again.",
                location(exchange)
            )),
            404 if had_session => {
                failed("The server has forgotten its session; the next call begins a new one.")
            }
            _ => return Ok(()),
        })
    }

    /// Reads `exchange`, and replaces it with each GET that resumes its stream.
    async fn response(
        &self,
        exchange: &mut Exchange,
        asked: &Asked<'_>,
        progress: &Progress,
    ) -> Result<Response, Refusal> {
        let (mut events, mut resumption) = (Events::default(), Resumption::default());
        let (job, first) = (asked.job, exchange.redactor.clone());
        loop {
            let mut ended = match self.listen(exchange, &mut events, asked).await? {
                Heard::Response(response) => return Ok(response),
                Heard::End(ended) => ended,
            };
            // The request has left, whatever becomes of a GET.
            progress.mark_sent();
            progress.release();
            let mut resumed = loop {
                let (id, wait) = resumption.next(&events, job.timeout, ended)?;
                tokio::time::sleep(wait).await;
                let got = Box::pin(self.resume(asked, id)).await?;
                resumption.note(got.is_ok());
                match got {
                    Ok(resumed) => break resumed,
                    Err(why) => ended = why,
                }
            };
            // A token may have been renewed since the request, and the response may echo either.
            resumed.redactor = first.clone().with(&resumed.redactor);
            std::mem::replace(exchange, resumed).finish();
            events.restart();
        }
    }

    /// The inner error is one that may pass.
    async fn resume(
        &self,
        asked: &Asked<'_>,
        last_id: HeaderValue,
    ) -> Result<Result<Exchange, Refusal>, Refusal> {
        let lease = asked.job.progress.lease();
        lease.check()?;
        let (suffix, mut headers) = (hold(&self.suffix).clone(), self.headers(asked.revision));
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        headers.insert("last-event-id", last_id);
        let broken = |why: &str| {
            failed(format!(
                "The server ended its stream without an answer, and resuming it failed. {why}"
            ))
        };
        let exchange =
            match self.open(asked.job, &suffix, headers, None, &Progress::new(lease)).await {
                Ok(exchange) => exchange,
                Err(why) if matches!(why.code, Code::TargetFailed | Code::TargetUnreachable) => {
                    return Ok(Err(broken(&why.message)));
                }
                Err(why) => return Err(why),
            };
        self.check_status(&exchange)?;
        let status = exchange.head.status.as_u16();
        let refused = broken(&format!("It answered HTTP {status}."));
        match status {
            200 => Ok(Ok(exchange)),
            // With 409, the server has not yet seen the last connection end.
            409 | 429 | 500.. => Ok(Err(refused)),
            _ => Err(refused),
        }
    }

    async fn listen(
        &self,
        exchange: &mut Exchange,
        events: &mut Events,
        asked: &Asked<'_>,
    ) -> Result<Heard, Refusal> {
        let Asked { id, job, caller, revision, report } = *asked;
        let kind = header(exchange, CONTENT_TYPE).to_ascii_lowercase();
        let (is_stream, mut whole) = (kind.starts_with("text/event-stream"), Vec::new());
        loop {
            let chunk = match exchange.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                Err(broken) if is_stream => return Ok(Heard::End(broken)),
                Err(broken) => return Err(broken),
            };
            let messages = if is_stream { events.push(&chunk) } else { Vec::new() };
            if !is_stream {
                whole.extend_from_slice(&chunk);
            }
            let length = whole.len().max(events.pending());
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
            for message in messages {
                match rpc::read(&message, Some(id)) {
                    Some(Incoming::Response(to, response)) if to == id => {
                        return Ok(Heard::Response(response));
                    }
                    Some(Incoming::Progress(to, params)) if to == id => {
                        report(params, &exchange.redactor)
                    }
                    Some(Incoming::Request(question)) => {
                        let answer =
                            Outgoing { headers: revision.to_vec(), ..question.answer(None) };
                        let progress = Progress::new(job.progress.lease());
                        drop(Box::pin(self.post(job, answer, &progress)).await);
                    }
                    _ => {}
                }
            }
        }
        // Some servers leave out the blank line after their last event.
        let last = if is_stream { events.unfinished() } else { whole };
        let cut = || Heard::End(failed("The server ended its stream without an answer."));
        match rpc::read(&last, Some(id)) {
            Some(Incoming::Response(_, Err(Failure::Unreadable(_)))) if is_stream => Ok(cut()),
            Some(Incoming::Response(to, response)) if to == id => Ok(Heard::Response(response)),
            _ if is_stream => Ok(cut()),
            Some(Incoming::Response(..)) => {
                Err(failed("The server's response has another request's id."))
            }
            _ => Err(no_response(exchange)),
        }
    }
}

fn header(exchange: &Exchange, name: HeaderName) -> String {
    let value = exchange.head.headers.get(name);
    String::from_utf8_lossy(value.map_or(b"", HeaderValue::as_bytes)).into_owned()
}

/// For an error's text.
fn location(exchange: &Exchange) -> String {
    text::quoted(&exchange.redactor.scrub_text(header(exchange, LOCATION)))
}

fn no_response(exchange: &Exchange) -> Refusal {
    let status = exchange.head.status.as_u16();
    failed(format!("The server answered HTTP {status} with no MCP response."))
}

//! The proxy's own replies.
//!
//! Clients retry a refused CONNECT, a reset, 408, 409, 429 and 5xx by themselves. So every refusal and
//! every failure is a 403 that says not to, and its body tells them apart.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, PROXY_AUTHENTICATE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame};
use hyper::ext::ReasonPhrase;
use sealpoint_core::id::CallId;
use sealpoint_core::refusal::{Code, Refusal};
use serde_json::json;

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub fn plain(status: StatusCode, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    reply
}

fn last(status: StatusCode, kind: &'static str, body: String) -> Reply {
    let mut reply = plain(status, body);
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    reply
}

/// The form in which a tool shows its user an error's body.
#[derive(Clone, Copy)]
pub enum ErrorFormat {
    Json,
    Text,
    Xml,
}

impl ErrorFormat {
    pub fn of(request: &HeaderMap) -> Self {
        let starts = |name, with: &[u8]| {
            request.get(name).is_some_and(|value| value.as_bytes().starts_with(with))
        };
        match (starts(USER_AGENT, b"git/"), starts(AUTHORIZATION, b"AWS4-")) {
            (true, _) => Self::Text,
            (_, true) => Self::Xml,
            _ => Self::Json,
        }
    }
}

pub fn refused(call: &CallId, refusal: &Refusal, form: ErrorFormat) -> Reply {
    let (error, text) = refusal.in_result(call);
    let (kind, body) = match form {
        ErrorFormat::Json => {
            ("application/json", json!({"call_id": call, "error": error}).to_string())
        }
        ErrorFormat::Text => ("text/plain; charset=utf-8", format!("Sealpoint: {text}")),
        ErrorFormat::Xml => {
            let code = refusal.code;
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let xml =
                format!("<Error><Code>{code}</Code><Message>Sealpoint: {text}</Message></Error>");
            ("application/xml", xml)
        }
    };
    let mut reply = last(StatusCode::FORBIDDEN, kind, body + "\n");
    if let Ok(code) = refusal.code.to_string().try_into() {
        reply.headers_mut().insert("x-sealpoint-error", code);
    }
    with_reason(reply, &refusal.code.to_string())
}

/// For clients that show nothing but the status line.
fn with_reason(mut reply: Reply, why: &str) -> Reply {
    let usual = reply.status().canonical_reason().unwrap_or_default();
    if let Ok(reason) = ReasonPhrase::try_from(format!("{usual} (Sealpoint: {why})")) {
        reply.extensions_mut().insert(reason);
    }
    reply
}

/// Adds the flag that allows a host to the status line of its refusal.
pub fn naming_flag(refused: Reply, flag: Option<String>) -> Reply {
    match flag {
        Some(flag) => with_reason(refused, &format!("{}; {flag} allows it", Code::NotAllowed)),
        None => refused,
    }
}

/// Whether the client would show nothing of a refused CONNECT but its status.
pub fn hides_refused_tunnel(request: &HeaderMap) -> bool {
    let agent = request.get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
    agent.starts_with(b"curl/") || agent.starts_with(b"git/")
}

/// For a request that never became a call.
pub fn rejected(code: Code, message: String, form: ErrorFormat) -> Reply {
    refused(&CallId::fresh(), &Refusal::new(code, message), form)
}

pub fn unauthenticated() -> Reply {
    let body = "This proxy serves only the command that its `sp run` started.\n";
    let mut reply = last(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "text/plain", body.into());
    let challenge = HeaderValue::from_static("Basic realm=\"sp run\"");
    reply.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
    reply
}

/// A host that is no action's could not be reached. No credential is involved, so a retry is harmless.
pub fn unreachable(why: &io::Error) -> Reply {
    let body = format!("Sealpoint could not reach that host: {why}\n");
    last(StatusCode::BAD_GATEWAY, "text/plain; charset=utf-8", body)
}

/// It doesn't say whether the port is in use outside, which the sandbox is not to learn.
pub fn no_listener(port: u16, tunnels: bool) -> Reply {
    let body = format!(
        "Sealpoint: nothing listens on port {port} in the sandbox. If the server runs outside, the \
         user can allow it by starting the run with --pass-port {port}.\n"
    );
    let reply = last(StatusCode::BAD_GATEWAY, "text/plain; charset=utf-8", body);
    let reply =
        with_reason(reply, &format!("no server inside; --pass-port {port} reaches outside"));
    if tunnels { reply } else { broken_off(reply) }
}

/// Breaks the connection after the body. The tool then shows the text and still fails, as it would
/// have without a connection, so `until curl …` doesn't take this reply for the server's.
pub fn broken_off(reply: Reply) -> Reply {
    reply.map(|body| BrokenOff(Some(body)).boxed_unsync())
}

struct BrokenOff(Option<UnsyncBoxBody<Bytes, io::Error>>);

impl Body for BrokenOff {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else {
            return Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into())));
        };
        if let Some(frame) = ready!(Pin::new(body).poll_frame(cx)) {
            return Poll::Ready(Some(frame));
        }
        // At an error hyper drops what it has not written yet. A pause makes it write.
        self.0 = None;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

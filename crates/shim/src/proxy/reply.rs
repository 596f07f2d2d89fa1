//! The proxy's own replies.
//!
//! Clients retry a refused CONNECT, a reset, 408, 409, 429 and 5xx by themselves. So every refusal and
//! every failure is a 403 that says not to, and its body tells them apart.

use std::io;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, PROXY_AUTHENTICATE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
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
    // For clients that show nothing but the status line.
    let reason = format!("Forbidden (Sealpoint: {})", refusal.code);
    if let Ok(reason) = hyper::ext::ReasonPhrase::try_from(reason) {
        reply.extensions_mut().insert(reason);
    }
    reply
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

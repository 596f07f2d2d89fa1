//! How the receiver answers, and where it looks for the credential.

use std::fmt;
use std::time::Duration;

use crate::message::{self, Message};

/// What an `error-reply` asks the gateway to wait.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The `[receiver]` table.
#[derive(Clone, Debug)]
pub struct Settings {
    pub status: u16,
    pub body: String,
    pub headers: Vec<(String, String)>,
    pub tls: bool,
    pub credential_in: Place,
    /// The gateway signs each call, or draws a new token for it.
    pub credential_varies: bool,
}

#[derive(Clone, Debug)]
pub enum Place {
    Header(String),
    Query(String),
}

/// What the receiver does to a call's first arrival, in place of its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Lost,
    Unavailable,
    RetryAfter,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            status: 200,
            body: r#"{"received":true}"#.into(),
            headers: Vec::new(),
            tls: false,
            credential_in: Place::Header("Authorization".into()),
            credential_varies: false,
        }
    }
}

impl Settings {
    pub fn reply(&self, id: &str, method: &str) -> String {
        let is_empty = matches!(self.status, 204 | 304);
        let body = if is_empty { String::new() } else { self.body.replace("{id}", id) };
        let mut headers = self.headers.clone();
        message::suggest(&mut headers, "Content-Type", "application/json");
        message::suggest(&mut headers, "Content-Length", &body.len().to_string());
        let headers = message::lines(&headers).replace("{id}", id);
        let body = if method == "HEAD" { "" } else { &body };
        let phrase = if self.status < 300 { "OK" } else { "Drill" };
        format!("HTTP/1.1 {} {phrase}\r\n{headers}\r\n{body}", self.status)
    }
}

impl Place {
    pub fn find(&self, request: &Message, path: &str) -> Option<Vec<u8>> {
        match self {
            Self::Header(name) => request.header(name).map(Into::into),
            Self::Query(name) => {
                let mut pairs = url::form_urlencoded::parse(path.split_once('?')?.1.as_bytes());
                pairs.find(|(own, _)| own == name).map(|(_, value)| value.as_bytes().into())
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "the header {name}"),
            Self::Query(name) => write!(f, "the query parameter {name}"),
        }
    }
}

impl Mishap {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Lost => "whose reply is lost",
            Self::Unavailable => "which is answered with 503",
            Self::RetryAfter => "which is answered with 503 and Retry-After",
        }
    }

    pub fn reply(self) -> Option<String> {
        let header = match self {
            Self::Lost => return None,
            Self::Unavailable => String::new(),
            Self::RetryAfter => format!("Retry-After: {}\r\n", RETRY_AFTER.as_secs()),
        };
        Some(format!("HTTP/1.1 503 Service Unavailable\r\n{header}Content-Length: 0\r\n\r\n"))
    }
}

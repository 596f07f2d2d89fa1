//! What the journal keeps of a sent call's request or result: text, redacted and bounded.
//!
//! An excerpt is for reading. Nothing turns one back into a call.

use serde::{Deserialize, Serialize};

use crate::arguments::Json;
use crate::call::Request;
use crate::http::HttpRequest;
use crate::limits::{DETAIL_CHARS, EXCERPT_BYTES, ROW_EXCERPT_BYTES};
use crate::outcome::fitting;
use crate::record::RecordingSeal;
use crate::redact::{Ending, MARKER, Redactor};
use crate::stream::Rest;
use crate::{mcp, text};

/// A header with one of these in its name may hold a credential that the vault doesn't know.
const CREDENTIAL_WORDS: [&str; 7] =
    ["authorization", "cookie", "token", "secret", "password", "api-key", "apikey"];
/// A tool's argument whose name ends with one of these says what the call is about.
const SUBJECT_WORDS: [&str; 15] = [
    "path",
    "paths",
    "file",
    "files",
    "filename",
    "directory",
    "source",
    "destination",
    "url",
    "uri",
    "query",
    "sql",
    "command",
    "pattern",
    "repo",
];

/// A stored format: fields may be added, never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
    /// A line for each, as `name: value`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub headers: String,
    /// A tool's, as JSON.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub arguments: String,
    /// Also a command's standard input, and a tool's result.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// What is left out: past the limit, or not text.
    pub omitted_bytes: u64,
    /// More may have followed, of a length that was not known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streamed: bool,
}

/// An excerpt as a row holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowExcerpt {
    #[serde(flatten)]
    pub start: Excerpt,
    /// The file with the whole of an excerpt that is too long for a row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<RecordingSeal>,
    /// Why that file was not stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording_lost: Option<String>,
}

/// Which of a call's two excerpts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Request,
    Result,
}

impl Part {
    /// The name of its recording.
    pub fn of(self, call: &crate::id::CallId) -> String {
        match self {
            Self::Request => format!("{call}-request"),
            Self::Result => format!("{call}-result"),
        }
    }
}

/// An excerpt that may still hold secrets, and so can't be serialised.
pub struct Unredacted(Excerpt);

impl Unredacted {
    /// `None` for the owner's own steps, such as a login, which carry codes and no agent's words.
    pub fn request(request: &Request) -> Option<Self> {
        let mut excerpt = Excerpt::default();
        match request {
            Request::Http(request) => return Some(Self::http_request(request)),
            Request::Ssh(request) => {
                excerpt.command.clone_from(&request.command);
                (excerpt.body, excerpt.omitted_bytes) = text_start(&request.stdin);
                excerpt.streamed = request.streamed;
            }
            Request::Mcp(mcp::Request::Call { arguments, .. }) => {
                (excerpt.arguments, excerpt.omitted_bytes) = text_start(arguments.as_bytes());
            }
            Request::Mcp(mcp::Request::List) | Request::Login(_) | Request::Credential { .. } => {
                return None;
            }
        }
        Some(Self(excerpt))
    }

    fn http_request(request: &HttpRequest) -> Self {
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let body = request.body.as_deref().unwrap_or_default();
        let length = match request.rest {
            Rest::Body(Some(length)) => length,
            _ => body.len() as u64,
        };
        Self(Excerpt {
            method: request.method.to_string(),
            url: request.url(),
            streamed: matches!(request.rest, Rest::Body(None) | Rest::Messages),
            ..Self::message(headers, body, length).0
        })
    }

    /// Headers, and the start of a body of `length` bytes.
    pub fn message<'a>(
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        body: &[u8],
        length: u64,
    ) -> Self {
        let line = |(name, value): (&str, &[u8])| {
            let folded = name.to_ascii_lowercase().replace('_', "-");
            if CREDENTIAL_WORDS.iter().any(|word| folded.contains(word)) {
                format!("{name}: {MARKER}")
            } else {
                format!("{name}: {}", String::from_utf8_lossy(value))
            }
        };
        let headers = headers.into_iter().map(line).collect::<Vec<_>>().join("\n");
        let (body, _) = text_start(body);
        let omitted_bytes = length.saturating_sub(body.len() as u64);
        Self(Excerpt { headers, body, omitted_bytes, ..Excerpt::default() })
    }

    /// Whether redacting it is too much work for the thread that serves all calls.
    pub fn is_large(&self) -> bool {
        self.0.texts().iter().map(|text| text.len()).sum::<usize>() > ROW_EXCERPT_BYTES
    }

    pub fn redact(self, redactor: &Redactor) -> Excerpt {
        let Self(excerpt) = self;
        let is_cut = excerpt.omitted_bytes > 0 || excerpt.streamed;
        let ending = if is_cut { Ending::Cut } else { Ending::Whole };
        let scrub = |text: String, ending| {
            if text.is_empty() {
                return text;
            }
            String::from_utf8_lossy(&redactor.scrub_ending(text.into_bytes(), ending)).into_owned()
        };
        Excerpt {
            method: scrub(excerpt.method, Ending::Whole),
            url: scrub(excerpt.url, Ending::Whole),
            command: scrub(excerpt.command, Ending::Whole),
            headers: scrub(excerpt.headers, Ending::Whole),
            arguments: scrub(excerpt.arguments, ending),
            body: scrub(excerpt.body, ending),
            ..excerpt
        }
    }
}

impl Excerpt {
    fn texts(&self) -> [&str; 5] {
        [&self.url, &self.command, &self.headers, &self.arguments, &self.body]
    }

    /// The start that a row can hold, unless it can hold all.
    pub fn shortened(&self) -> Option<Self> {
        let length: usize = self.texts().into_iter().map(json_length).sum();
        if length <= ROW_EXCERPT_BYTES {
            return None;
        }
        let (mut room, mut omitted_bytes) = (ROW_EXCERPT_BYTES, self.omitted_bytes);
        let mut take = |text: &str, most: usize| {
            let start = fitting(text, most.min(room));
            room = room.saturating_sub(json_length(start));
            omitted_bytes += (text.len() - start.len()) as u64;
            start.to_owned()
        };
        // A long URL or command leaves some room for the body.
        let url = take(&self.url, ROW_EXCERPT_BYTES / 2);
        let command = take(&self.command, ROW_EXCERPT_BYTES * 3 / 4);
        let headers = take(&self.headers, ROW_EXCERPT_BYTES / 4);
        let arguments = take(&self.arguments, ROW_EXCERPT_BYTES);
        let body = take(&self.body, ROW_EXCERPT_BYTES);
        let (method, streamed) = (self.method.clone(), self.streamed);
        Some(Self { method, url, command, headers, arguments, body, omitted_bytes, streamed })
    }
}

/// What a call is about beyond its target: a URL's query, or the arguments that name a file or the like.
pub fn detail(request: &Request, redactor: &Redactor) -> Option<String> {
    let detail = match request {
        Request::Http(request) => format!("?{}", request.query.as_ref()?),
        Request::Mcp(mcp::Request::Call { arguments, .. }) => subject(arguments)?,
        _ => return None,
    };
    Some(redactor.scrub_clipped(text::clip(&detail, DETAIL_CHARS)))
}

fn subject(arguments: &str) -> Option<String> {
    let Ok(Json::Object(members)) = Json::read(arguments) else { return None };
    let names_subject = |name: &str| {
        let name = name.to_ascii_lowercase();
        SUBJECT_WORDS.iter().any(|word| name.ends_with(word))
    };
    let any_named = members.iter().any(|(name, _)| names_subject(name));
    let chosen = members.iter().filter(|(name, json)| match any_named {
        true => names_subject(name),
        false => json.len() <= DETAIL_CHARS,
    });
    let words = chosen.take(DETAIL_CHARS).filter_map(|(name, json)| {
        let value = match Json::read(json).ok()? {
            Json::List(_) | Json::Object(_) => text::clip(json, 2 * DETAIL_CHARS),
            scalar => text::clip(&scalar.scalar()?, 2 * DETAIL_CHARS),
        };
        Some(if any_named { value } else { format!("{name}={value}") })
    });
    Some(words.collect::<Vec<_>>().join(" ")).filter(|subject| !subject.is_empty())
}

/// The text with which `bytes` begin, and how many bytes follow it. Binary data is left out, since
/// a secret in a compressed file can't be found.
fn text_start(bytes: &[u8]) -> (String, u64) {
    let start = bytes.get(..EXCERPT_BYTES).unwrap_or(bytes);
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (text.to_owned(), (bytes.len() - text.len()) as u64)
}

/// As [`fitting`] counts it.
fn json_length(text: &str) -> usize {
    text.bytes().map(crate::outcome::json_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "zq7-Kq2LmP0vRz7Y4f9c1e7a";

    fn redacted(body: &[u8]) -> Excerpt {
        let message = Unredacted::message([("X-Auth-Token", &b"own"[..])], body, body.len() as u64);
        message.redact(&Redactor::new([SECRET.as_bytes()]))
    }

    #[test]
    fn a_secret_that_the_limit_cuts_is_redacted() {
        let excerpt = redacted(format!("{}{SECRET}", " ".repeat(EXCERPT_BYTES - 12)).as_bytes());
        assert!(excerpt.body.ends_with(MARKER) && !excerpt.body.contains("zq7"));
        assert_eq!(excerpt.headers, "X-Auth-Token: [REDACTED]");
    }

    #[test]
    fn binary_data_is_counted_and_not_kept() {
        let excerpt = redacted(b"refs/heads/feat PACK\x9c\xffrest");
        assert_eq!((excerpt.body.as_str(), excerpt.omitted_bytes), ("refs/heads/feat PACK", 6));
    }

    #[test]
    fn a_rows_part_is_bounded_as_json() {
        let long = "\u{1}é".repeat(9000);
        let excerpt = Excerpt { url: long.clone(), body: long, ..Excerpt::default() };
        let start = excerpt.shortened().unwrap();
        assert!(serde_json::to_string(&start).unwrap().len() < ROW_EXCERPT_BYTES + 100);
        assert_eq!(start.url.len() + start.body.len() + start.omitted_bytes as usize, 54_000);
        assert_eq!(start.shortened(), None);
    }

    #[test]
    fn a_tools_subject_is_its_file_or_else_its_short_arguments() {
        assert_eq!(subject(r#"{"content":"x","path":"/a/n\u00e9.txt"}"#).unwrap(), "/a/né.txt");
        assert_eq!(subject(r#"{"issue":7,"state":"closed"}"#).unwrap(), "issue=7 state=closed");
        assert_eq!(subject("{}"), None);
    }
}

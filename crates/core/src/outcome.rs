//! A call's result, scrubbed of its secrets, and the pages in which an agent reads it.

use std::collections::BTreeMap;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::limits::PAGE_BYTES;
use crate::redact::Redactor;
use crate::refusal::{Code, Refusal};

/// Making one takes a [`Redactor`], so no result reaches an agent unscrubbed.
#[derive(Debug)]
pub struct Outcome {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Text(String),
    Binary(Vec<u8>),
}

/// One answer's worth of a result. `structured` and `text` carry the same facts.
#[derive(Debug)]
pub struct Page {
    pub structured: Map<String, Value>,
    pub text: String,
    pub truncated: bool,
}

impl Outcome {
    /// An HTTP reply whose body is already decompressed.
    pub fn http(status: u16, sent: &http::HeaderMap, body: Vec<u8>, redactor: &Redactor) -> Self {
        let scrub = |bytes: &[u8]| String::from_utf8_lossy(&redactor.scrub(bytes.to_vec())).into();
        let mut headers = BTreeMap::<String, String>::new();
        for (name, value) in sent {
            let value: String = scrub(value.as_bytes());
            headers
                .entry(scrub(name.as_ref()))
                .and_modify(|earlier| earlier.extend([", ", &value]))
                .or_insert(value);
        }
        let body = match String::from_utf8(redactor.scrub(body)) {
            Ok(text) if !text.contains('\0') => Body::Text(text),
            Ok(text) => Body::Binary(text.into_bytes()),
            Err(other) => Body::Binary(other.into_bytes()),
        };
        Self { status, headers, body }
    }

    /// The HTTP status.
    pub fn status(&self) -> Option<i64> {
        Some(self.status.into())
    }

    /// The memory that keeping it takes.
    pub fn bytes(&self) -> usize {
        self.header_bytes() + self.body_bytes()
    }

    /// The part that starts `offset` bytes into the body. Only the first holds the headers.
    pub fn page(&self, offset: usize) -> Result<Page, Refusal> {
        let total = self.body_bytes();
        if offset > total {
            let message = format!("The result has only {total} bytes; `offset` is past its end.");
            return Err(Refusal::new(Code::InvalidArguments, message));
        }
        let mut structured = Map::from_iter([("status".into(), json!(self.status))]);
        let mut text = format!("HTTP {}\n", self.status);
        let mut room = PAGE_BYTES;
        if offset == 0 {
            structured.insert("headers".into(), json!(self.headers));
            text.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\n")));
            room = room.saturating_sub(self.header_bytes()).max(PAGE_BYTES / 4);
        }
        let (field, part, end) = match &self.body {
            Body::Text(body) => {
                let start = body.floor_char_boundary(offset);
                let part = fitting(body.get(start..).unwrap_or_default(), room);
                ("body", part.to_owned(), start + part.len())
            }
            Body::Binary(body) => {
                // Whole groups of three bytes, so that the pages' base64 can be joined as text.
                let end = total.min(offset + room / 4 * 3);
                text.push_str("\n[The body is binary and follows in base64.]");
                ("body_base64", STANDARD.encode(body.get(offset..end).unwrap_or_default()), end)
            }
        };
        text.extend(["\n", &part]);
        let truncated = end < total;
        structured.insert(field.into(), part.into());
        structured.insert("truncated".into(), truncated.into());
        if truncated {
            structured.insert("next_offset".into(), end.into());
            structured.insert("total_bytes".into(), total.into());
            let _ = write!(
                text,
                "\n\n[Cut at byte {end} of {total}. For more, call read_result with this call's \
                 call_id and offset {end}; do not repeat the call.]"
            );
        }
        Ok(Page { structured, text, truncated })
    }

    fn header_bytes(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    fn body_bytes(&self) -> usize {
        match &self.body {
            Body::Text(text) => text.len(),
            Body::Binary(bytes) => bytes.len(),
        }
    }
}

/// The longest start of `text` that takes at most `room` bytes as a JSON string.
fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.bytes().position(|byte| {
        used += match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => 6,
            _ => 1,
        };
        used > room
    });
    over.and_then(|end| text.get(..text.floor_char_boundary(end))).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(body: &[u8], field: &str) -> String {
        let outcome = Outcome::http(200, &http::HeaderMap::new(), body.into(), &Redactor::new([]));
        let (mut whole, mut offset) = (String::new(), 0);
        loop {
            let page = outcome.page(offset).unwrap();
            assert!(page.structured[field].to_string().len() <= PAGE_BYTES + 2);
            whole += page.structured[field].as_str().unwrap();
            if !page.truncated {
                assert!(outcome.page(body.len() + 1).is_err());
                return whole;
            }
            offset = page.structured["next_offset"].as_u64().unwrap() as usize;
        }
    }

    #[test]
    fn pages_of_text_join_to_the_body_and_split_no_character() {
        let body = "é\u{1}🙂\"x".repeat(20_000);
        assert_eq!(joined(body.as_bytes(), "body"), body);
    }

    #[test]
    fn pages_of_base64_join_to_the_body() {
        let body: Vec<u8> = (0..=255).cycle().take(100_001).collect();
        assert_eq!(STANDARD.decode(joined(&body, "body_base64")).unwrap(), body);
    }
}

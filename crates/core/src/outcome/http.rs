//! An HTTP reply as a result.

use std::collections::BTreeMap;

use serde_json::{Map, json};

use super::Page;
use super::body::Body;
use crate::limits::PAGE_BYTES;
use crate::redact::{Ending, Redactor};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: Body,
    /// Whether the target may have meant to send more.
    pub incomplete: bool,
}

impl Reply {
    pub fn new(
        status: u16,
        sent: &http::HeaderMap,
        body: Vec<u8>,
        ending: Ending,
        redactor: &Redactor,
    ) -> Self {
        let scrub = |bytes: &[u8]| String::from_utf8_lossy(&redactor.scrub(bytes.to_vec())).into();
        let mut headers = BTreeMap::<String, String>::new();
        for (name, value) in sent {
            let value: String = scrub(value.as_bytes());
            headers
                .entry(scrub(name.as_ref()))
                .and_modify(|earlier| earlier.extend([", ", &value]))
                .or_insert(value);
        }
        let body = Body::new(redactor.scrub_ending(body, ending));
        Self { status, headers, body, incomplete: ending == Ending::Cut }
    }

    pub fn header_bytes(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The page from `offset` on, and where it ends. Only the first holds the headers.
    pub fn page(&self, offset: usize) -> (Page, usize) {
        let mut structured = Map::with_capacity(4);
        structured.insert("status".into(), self.status.into());
        let mut text = format!("HTTP {}\n", self.status);
        let mut limit = PAGE_BYTES;
        if offset == 0 {
            structured.insert("headers".into(), json!(self.headers));
            let head_bytes = self.header_bytes() + 3 * self.headers.len();
            text.reserve(head_bytes + self.body.len().min(limit) + 1);
            text.extend(self.headers.iter().flat_map(|(name, value)| [name, ": ", value, "\n"]));
            limit = limit.saturating_sub(self.header_bytes()).max(PAGE_BYTES / 4);
        }
        if self.incomplete {
            text.push_str(
                "\n[The body may be incomplete: it states no length, and its connection broke off.]",
            );
        }
        if self.body.is_binary() {
            text.push_str("\n[The body is binary and follows in base64.]");
        }
        let (part, end) = self.body.part(offset, limit);
        text.extend(["\n", &part]);
        structured.insert(self.body.field("body"), part.into());
        (Page { structured, text, truncated: false }, end)
    }
}

//! An HTTP reply as a result.

use std::collections::BTreeMap;

use serde_json::{Map, json};

use super::Page;
use super::body::Body;
use crate::limits::PAGE_BYTES;
use crate::redact::{Ending, Redactor};
use crate::select::{Select, SelectError};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: Body,
    /// Whether the target may have meant to send more.
    pub incomplete: bool,
    /// What `select` made of the body, or why it was not applied.
    selected: Option<Result<Body, String>>,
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
        Self { status, headers, body, incomplete: ending == Ending::Cut, selected: None }
    }

    /// The call has run, so a filter that fails leaves the agent the whole body.
    pub fn select(&mut self, select: &Select) {
        let picked = match &self.body {
            // A filter that was written for the data would hide the error's message.
            _ if !(200..300).contains(&self.status) => Err("the status is not 2xx".to_owned()),
            Body::Text(json) => select.apply(json).map_err(|why| why.to_string()),
            Body::Binary(_) => Err(SelectError::NotJson.to_string()),
        };
        self.selected = Some(picked.map(Body::new));
    }

    /// What the agent reads.
    pub fn shown(&self) -> &Body {
        self.picked().unwrap_or(&self.body)
    }

    pub fn picked(&self) -> Option<&Body> {
        self.selected.as_ref()?.as_ref().ok()
    }

    /// How to get by with fewer pages.
    pub fn advice(&self) -> &'static str {
        match self.shown() {
            Body::Text(text) if text.trim_start().starts_with(['{', '[']) => {
                " A call that only reads may be repeated with `select`, to pick the fields that you \
                 need, or with `save_to`, to get all of it in a file."
            }
            _ => {
                " A call that only reads may be repeated with `save_to`, to get all of it in a file."
            }
        }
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
        if let Some(Err(why)) = &self.selected {
            text.extend(["\n[`select` was not applied: ", why, ". The whole body follows.]"]);
            structured.insert("select_error".into(), why.as_str().into());
        }
        if self.body.is_binary() {
            text.push_str("\n[The body is binary and follows in base64.]");
        }
        let (part, end) = self.shown().part(offset, limit);
        text.extend(["\n", &part]);
        structured.insert(self.body.field("body"), part.into());
        (Page { structured, text, truncated: false }, end)
    }
}

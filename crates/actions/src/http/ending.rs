//! Whether a body that states no length has come whole.
//!
//! Such a body ends with its connection, and only TLS's closing alert tells that from a cut. Many
//! servers leave the alert out, so a JSON document that has been closed counts as whole too.

use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use sealpoint_core::redact::Ending;

use super::decode;

pub struct Unframed {
    /// For a body that is declared as one JSON document.
    json: Option<Nesting>,
    broke_off: bool,
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
    documents: usize,
}

impl Unframed {
    /// `None` for a body that has a length or chunks, in which a cut shows by itself.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        if headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING) {
            return None;
        }
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
        let is_json = kind == "application/json" || kind.ends_with("+json");
        let json = (is_json && decode::codings(headers).is_empty()).then(Nesting::default);
        Some(Self { json, broke_off: false })
    }

    pub fn push(&mut self, piece: &[u8]) {
        if let Some(json) = &mut self.json {
            piece.iter().for_each(|byte| json.step(*byte));
        }
    }

    pub fn break_off(&mut self) {
        self.broke_off = true;
    }

    pub fn ending(&self) -> Ending {
        match &self.json {
            // A stream of documents is most often cut between two of them.
            Some(json) if (json.documents, json.depth) == (1, 0) => Ending::Whole,
            // Without TLS, a server that dies closes its connection as one that has finished does.
            Some(json) if json.depth > 0 => Ending::Cut,
            _ if self.broke_off => Ending::Cut,
            _ => Ending::Unsure,
        }
    }
}

impl Nesting {
    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.quoted,
            b'"' => self.quoted = !self.quoted,
            _ if self.quoted => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => {
                self.documents += usize::from(self.depth == 1);
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_after_one_document_is_its_end_and_after_several_a_cut() {
        for (body, ending) in
            [("{}\n", Ending::Whole), ("{}\n{}\n", Ending::Cut), ("{}{", Ending::Cut)]
        {
            let mut unframed = Unframed { json: Some(Nesting::default()), broke_off: true };
            unframed.push(body.as_bytes());
            assert_eq!(unframed.ending(), ending, "{body}");
        }
    }
}

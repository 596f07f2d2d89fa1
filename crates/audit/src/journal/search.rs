//! Finds text in a journal's row and its recordings, however the call had to encode it.

use std::borrow::Cow;

use sealpoint_core::text::percent_decoded;
use serde_json::{Value, json};

use super::JournalRow;
use crate::recordings::Recordings;

/// Short search terms would match these by chance.
const UNSEARCHED: [&str; 8] = [
    "hash",
    "digest",
    "recording_sha256",
    "seq",
    "duration_ms",
    "keyless",
    "omitted_bytes",
    "omitted",
];

pub struct Search<'a> {
    /// In lower case: as given, and without its percent-encoding if it has any.
    spellings: Vec<String>,
    recordings: &'a Recordings,
}

impl<'a> Search<'a> {
    pub fn new(text: &str, recordings: &'a Recordings) -> Self {
        let mut spellings = vec![text.to_lowercase(), percent_decoded(text).to_lowercase()];
        spellings.dedup();
        Self { spellings, recordings }
    }

    pub fn finds(&self, row: &impl JournalRow) -> bool {
        self.is_in(&json!(row)) || self.is_in(&row.recorded(self.recordings))
    }

    pub fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::String(text) => self.is_in_text(text),
            Value::Bool(_) | Value::Number(_) => self.is_spelled_in(&value.to_string()),
            Value::Array(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(fields) => fields
                .iter()
                .any(|(name, value)| !UNSEARCHED.contains(&name.as_str()) && self.is_in(value)),
        }
    }

    /// False only if it is in no value of `json`.
    pub(crate) fn may_be_in_json(&self, json: &str) -> bool {
        // A value's last backslash would be taken for the escape of the quote after it.
        self.spellings.iter().any(|it| it.contains('\\')) || self.is_in_text(&unescaped(json))
    }

    fn is_in_text(&self, text: &str) -> bool {
        let encoded = |text: &str| {
            memchr::memchr2(b'%', b'+', text.as_bytes()).is_some()
                && (self.is_spelled_in(&percent_decoded(text))
                    || self.is_spelled_in(&percent_decoded(&text.replace('+', " "))))
        };
        self.is_spelled_in(text)
            || encoded(text)
            || matches!(unescaped(text), Cow::Owned(text) if self.is_spelled_in(&text) || encoded(&text))
    }

    fn is_spelled_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.spellings.iter().any(|spelling| text.contains(spelling))
    }
}

/// `text` with JSON's escapes undone. A body may be cut anywhere, so it can't be parsed as a whole.
fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        plain.push_str(before);
        // `\n`, `\u00e9`, or a surrogate pair.
        let read = [2, 6, 12].into_iter().find_map(|length| {
            let (escape, after) = escape.split_at_checked(length)?;
            if escape == r#"\""# {
                return Some(('"', after));
            }
            Some((serde_json::from_str::<char>(&format!("\"{escape}\"")).ok()?, after))
        });
        let (meant, after) = read.unwrap_or(('\\', escape.get(1..).unwrap_or_default()));
        plain.push(meant);
        rest = after;
    }
    plain.push_str(rest);
    plain.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_under_percent_and_json_escapes() {
        let recordings = Recordings::new("unused".into());
        let finds = |text, within| Search::new(text, &recordings).is_in_text(within);
        assert!(finds("Été à", "?q=%C3%A9t%C3%A9+%C3%A0"));
        assert!(finds("c++ é", "/c++%20%C3%A9"));
        assert!(finds("%C3%A9t", "été"));
        assert!(finds("a/é🙂\"", r#"{"p":"a\/\u00e9\ud83d\ude42\"\u12"#));
        assert!(!finds("é", r"\\u00e9 \"));
    }
}

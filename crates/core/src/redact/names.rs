//! A password that is a plain word, such as `inventory`, is also a word in an MCP server's names.
//!
//! A name is no echo. Redacting it would break the tool, and the gap would give the word away.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::ordinary::{Role, is_plain_word, role};
use super::{Ending, Redactor, replace};
use crate::limits::ECHO_ESCAPES;
use crate::words::words;

/// So many words on one side of a word, within so many bytes, may call it a credential.
const NEAR_WORDS: usize = 3;
const NEAR_BYTES: usize = 48;
/// How far from a word the ends of its key are looked for.
const KEY_BYTES: usize = 256;

/// A plain word that is also a secret, in its text.
struct Place<'a> {
    before: &'a [u8],
    word: &'a str,
    after: &'a [u8],
}

impl Redactor {
    /// As [`Self::scrub`], but a plain word stays in a JSON key and in a name such as `word_id`.
    pub fn scrub_result(&self, json: Vec<u8>) -> Vec<u8> {
        self.scrub_sparing(json, |it| it.is_in_key() || it.is_joined() && !it.follows_credential())
    }

    /// The first step for a list of tools, which leaves all plain words. Tells whether there was
    /// one, and so whether [`Self::scrub_plain_words`] must follow.
    pub fn scrub_but_plain_words(&self, json: Vec<u8>) -> (Vec<u8>, bool) {
        let mut found = false;
        let clean = self.scrub_sparing(json, |_| {
            found = true;
            true
        });
        (clean, found)
    }

    /// A plain word stays in the names of `tools`, of their arguments and of their choices. If those
    /// show it, it also stays in any text that doesn't give it as a credential.
    pub fn scrub_plain_words(&self, tools: &mut [Value]) {
        let mut names = BTreeSet::new();
        for tool in tools.iter_mut() {
            each_text(tool, Slot::Tool, &mut |text, slot| {
                names.extend((slot == Slot::Name).then(|| text.to_ascii_lowercase()));
            });
        }
        let names = Vec::from_iter(names).join("\n");
        // A text may hold a word many times, and there are few such words.
        let mut known = BTreeMap::new();
        for tool in tools {
            each_text(tool, Slot::Tool, &mut |text, slot| {
                if slot == Slot::Name {
                    return;
                }
                let clean = self.scrub_sparing(std::mem::take(text).into_bytes(), |it| {
                    let is_shown = || names.contains(&it.word.to_ascii_lowercase());
                    *known.entry(it.word.to_owned()).or_insert_with(is_shown)
                        && slot != Slot::Credential
                        && (it.is_joined() || it.is_in_prose())
                });
                *text = String::from_utf8_lossy(&clean).into_owned();
            });
        }
    }

    fn scrub_sparing(&self, text: Vec<u8>, mut spare: impl FnMut(&Place<'_>) -> bool) -> Vec<u8> {
        let mut marks = self.search(&text, ECHO_ESCAPES, Ending::Whole).marks;
        let mut start = 0;
        for run in marks.chunk_by_mut(|a, b| a == b) {
            let span = start..start + run.len();
            start = span.end;
            let echo = text.get(span.clone()).filter(|_| run.first() == Some(&true));
            if let Some(word) = echo.and_then(|echo| str::from_utf8(echo).ok())
                && is_plain_word(word)
                && let (Some(before), Some(after)) = (text.get(..span.start), text.get(span.end..))
                && spare(&Place { before, word, after })
            {
                run.fill(false);
            }
        }
        replace(text, marks, 0)
    }
}

impl Place<'_> {
    /// Also where the JSON is itself inside a string.
    fn is_in_key(&self) -> bool {
        let in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let (before, after) = self.around(KEY_BYTES);
        let before = before.replace("\\n", "").replace("\\t", "").replace(['\\', ' '], "");
        let opened = before.trim_end_matches(in_name).strip_suffix('"');
        opened.is_some_and(|before| before.trim_end().ends_with(['{', ',']))
            && after.trim_start_matches(in_name).trim_start_matches('\\').starts_with("\":")
    }

    fn is_joined(&self) -> bool {
        match (self.before, self.after) {
            ([.., other, b'_'], _) if other.is_ascii_alphanumeric() => true,
            (_, [b'_', other, ..]) => other.is_ascii_alphanumeric(),
            (_, [capital, small, ..]) => capital.is_ascii_uppercase() && small.is_ascii_lowercase(),
            _ => false,
        }
    }

    fn follows_credential(&self) -> bool {
        let before = self.around(NEAR_BYTES).0;
        Vec::from_iter(words(&before)).into_iter().rev().take(NEAR_WORDS).any(is_credential)
    }

    /// Not as in `user:word@host`, `X=word`, `-pword` or `the password is word`.
    fn is_in_prose(&self) -> bool {
        let is_glued = |byte: &u8| byte.is_ascii_alphanumeric() || b":=".contains(byte);
        !self.before.last().is_some_and(is_glued)
            && !self.after.starts_with(b"@")
            && !self.follows_credential()
            && !words(&self.around(NEAR_BYTES).1).take(NEAR_WORDS).any(is_credential)
    }

    fn around(&self, bytes: usize) -> (String, String) {
        let text = |part: Option<&[u8]>| String::from_utf8_lossy(part.unwrap_or_default()).into();
        (text(self.before.rchunks(bytes).next()), text(self.after.chunks(bytes).next()))
    }
}

fn is_credential(name: &str) -> bool {
    role(name) == Role::Credential
}

/// What a part of a tool's definition is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Tool,
    Properties,
    /// A call must spell it as the server does.
    Name,
    /// It belongs to an argument such as `password`.
    Credential,
    Other,
}

/// Visits each string, and a copy of each argument's name. The parser bounds the recursion.
fn each_text(value: &mut Value, slot: Slot, visit: &mut impl FnMut(&mut String, Slot)) {
    match value {
        Value::String(text) => visit(text, slot),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, slot, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if slot == Slot::Properties {
                    visit(&mut key.clone(), Slot::Name);
                }
                let inner = match (slot, key.as_str()) {
                    (Slot::Properties, name) if is_credential(name) => Slot::Credential,
                    (Slot::Properties, _) => Slot::Other,
                    (Slot::Tool, "name") | (_, "required" | "$ref") => Slot::Name,
                    (_, "properties") => Slot::Properties,
                    (Slot::Credential, "title" | "description") => Slot::Other,
                    (Slot::Credential, _) => Slot::Credential,
                    (_, "enum" | "const") => Slot::Name,
                    (_, name) if is_credential(name) => Slot::Credential,
                    _ => Slot::Other,
                };
                each_text(field, inner, visit);
            }
        }
        _ => {}
    }
}

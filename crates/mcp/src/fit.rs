//! Fits an upstream server's result to the client's revision.
//!
//! A client throws away a result that it finds invalid, after the tool has run. So what it would not
//! take is put in a form that it does, and nothing is dropped but nulls. Values stay slices of the
//! text, and a result that fits is passed on byte for byte.

mod block;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::RawValue;

use crate::revision::{STATELESS, STRUCTURED};

/// A result with more blocks to mend gets its content as one text.
const MENDED_BLOCKS: usize = 10_000;
/// It ends an upstream server's result, within so many bytes. Sealpoint's own results fit everywhere.
const UPSTREAM_MARK: (&[u8], usize) = (br#""sealpoint/call_id":"#, 128);

/// An object whose members are still JSON.
struct Object<'a> {
    members: BTreeMap<String, Cow<'a, str>>,
    changed: bool,
}

impl<'a> Object<'a> {
    fn read(json: &'a str) -> Option<Self> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        let members = members.into_iter().map(|(name, value)| (name, value.get().into()));
        Some(Self { members: members.collect(), changed: false })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.members.get(name).map(|value| &**value)
    }

    fn has_string(&self, name: &str) -> bool {
        self.get(name).is_some_and(is_string)
    }

    fn set(&mut self, name: &str, json: String) {
        self.members.insert(name.to_owned(), json.into());
        self.changed = true;
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let taken = self.members.remove(name)?;
        self.changed = true;
        Some(taken.into_owned())
    }

    fn json(&self) -> String {
        let members = self.members.iter().map(|(name, value)| format!("{}:{value}", json!(name)));
        format!("{{{}}}", Vec::from_iter(members).join(","))
    }
}

fn is_string(json: &str) -> bool {
    json.starts_with('"')
}

/// Revisions are dates, so they compare as texts.
pub fn fitted(result: Vec<u8>, revision: &str) -> Vec<u8> {
    let (mark, within) = UPSTREAM_MARK;
    let end = result.rchunks(within).next().unwrap_or_default();
    let upstream = memchr::memmem::find(end, mark).and_then(|_| str::from_utf8(&result).ok());
    upstream.and_then(|json| refitted(json, revision)).map_or(result, String::into_bytes)
}

/// `None` if it fits as it is.
fn refitted(json: &str, revision: &str) -> Option<String> {
    let mut result = Object::read(json)?;
    if revision != STATELESS && result.get("structuredContent") == Some("null") {
        result.take("structuredContent");
    }
    let given = result.members.get("content").filter(|given| *given != "null").cloned();
    let (mut blocks, mut changed) = match &given {
        Some(given) => blocks(given, revision),
        None => (Vec::from_iter(other_members(&result).map(Cow::Owned)), true),
    };

    if let Some(structured) = result.get("structuredContent") {
        let is_object = structured.starts_with('{');
        let needs_text = match revision < STRUCTURED {
            true => !texts(&blocks).any(|text| says(&text, structured)),
            false => (!is_object || given.is_none()) && texts(&blocks).next().is_none(),
        };
        if needs_text {
            blocks.push(block::as_text(structured).into());
            changed = true;
        }
        if !is_object && revision != STATELESS {
            result.set("structuredContent", format!(r#"{{"result":{structured}}}"#));
        }
    }
    if changed {
        result.set("content", format!("[{}]", blocks.join(",")));
    }
    result.changed.then(|| result.json())
}

/// The blocks of `content`, and whether they differ from it.
fn blocks<'a>(content: &'a str, revision: &str) -> (Vec<Cow<'a, str>>, bool) {
    let listed = serde_json::from_str::<Vec<&RawValue>>(content).ok();
    let is_list = listed.is_some();
    let given: Vec<&str> =
        listed.map_or_else(|| vec![content], |all| all.into_iter().map(RawValue::get).collect());
    let (mut blocks, mut mended) = (Vec::new(), 0);
    for given in given {
        let block = block::refitted(given, revision);
        mended += usize::from(block.is_some());
        if mended > MENDED_BLOCKS {
            return (vec![block::as_text(content).into()], true);
        }
        blocks.push(block.map_or(Cow::Borrowed(given), Cow::Owned));
    }
    (blocks, mended > 0 || !is_list)
}

/// As a block, what a result without content has instead, such as the first revision's `toolResult`.
fn other_members(result: &Object<'_>) -> Option<String> {
    let mut members = result.members.clone();
    members
        .retain(|name, _| !["content", "structuredContent", "isError", "_meta"].contains(&&**name));
    (!members.is_empty()).then(|| block::as_text(&Object { members, changed: false }.json()))
}

fn texts<'a>(blocks: &'a [Cow<'a, str>]) -> impl Iterator<Item = String> + 'a {
    blocks.iter().filter_map(|block| serde_json::from_str(Object::read(block)?.get("text")?).ok())
}

/// Whether `text` is `structured`, or the one value that it wraps.
fn says(text: &str, structured: &str) -> bool {
    let is = |json: &str| match serde_json::from_str::<String>(json) {
        Ok(string) => string == text,
        Err(_) => {
            let solid = |byte: &u8| !byte.is_ascii_whitespace();
            json.bytes().filter(solid).eq(text.bytes().filter(solid))
        }
    };
    let wraps = |it: Object<'_>| it.members.len() == 1 && it.members.values().all(|one| is(one));
    is(structured) || Object::read(structured).is_some_and(wraps)
}

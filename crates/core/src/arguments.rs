//! Reads a tool's arguments one level at a time.
//!
//! A tree of values can take dozens of times the memory of its JSON and rounds long numbers, so
//! values stay slices of the text until they are needed.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::limits::{ARGUMENT_MEMBERS, JSON_DEPTH};
use crate::refusal::{Code, Refusal};
use crate::text;

/// A JSON value whose children are still text.
pub enum Json<'a> {
    Null,
    /// A number or a boolean, as written.
    Literal(&'a str),
    Text(String),
    List(Vec<&'a str>),
    /// In the order written, with any repeated names.
    Object(Vec<(String, &'a str)>),
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidArguments, message)
}

impl<'a> Json<'a> {
    pub fn read(json: &'a str) -> Result<Self, Refusal> {
        let json = json.trim();
        let read = match json.as_bytes().first() {
            None => Ok(Self::Null),
            Some(b'"') => serde_json::from_str(json).map(Self::Text),
            Some(b'[' | b'{') => {
                let mut reader = serde_json::Deserializer::from_str(json);
                reader.deserialize_any(Children).and_then(|read| reader.end().map(|()| read))
            }
            Some(_) => serde_json::from_str::<&RawValue>(json)
                .map(|_| if json == "null" { Self::Null } else { Self::Literal(json) }),
        };
        read.map_err(|why| invalid(format!("The arguments can't be read: {why}.")))
    }

    /// The text of a string, a number or a boolean.
    pub fn scalar(self) -> Option<String> {
        match self {
            Self::Literal(text) => Some(text.to_owned()),
            Self::Text(text) => Some(text),
            Self::Null | Self::List(_) | Self::Object(_) => None,
        }
    }
}

/// The arguments by name, each still JSON.
pub(crate) struct Given<'a>(Vec<(String, &'a str)>);

impl<'a> Given<'a> {
    pub fn read(json: &'a str) -> Result<Self, Refusal> {
        match Json::read(json)? {
            Json::Null => Ok(Self(Vec::new())),
            Json::Object(members) => Ok(Self(members)),
            _ => Err(invalid("The arguments must be an object.")),
        }
    }

    /// A misspelt `body` must not turn into a request without one.
    pub fn check_names(&self, names: &[&str]) -> Result<(), Refusal> {
        for (index, (name, _)) in self.0.iter().enumerate() {
            if !names.contains(&name.as_str()) {
                let (name, known) = (text::quoted(name), names.join(", "));
                return Err(invalid(format!("There is no argument {name}; there are {known}.")));
            }
            if self.0.iter().take(index).any(|(earlier, _)| earlier == name) {
                return Err(invalid(format!("`{name}` is given twice.")));
            }
        }
        Ok(())
    }

    pub fn json(&self, wanted: &str) -> Option<&'a str> {
        let (_, json) = self.0.iter().find(|(name, _)| name == wanted)?;
        Some(*json).filter(|json| !matches!(*json, "null" | "\"\""))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Refusal> {
        let Some(json) = self.json(name) else { return Ok(None) };
        let text = Json::read(json)?.scalar();
        text.map(Some).ok_or_else(|| invalid(format!("`{name}` must be a string.")))
    }
}

/// Two arguments of a call that may be malformed, each if it can be read.
pub(crate) fn peek(json: &str, first: &str, second: &str) -> (Option<String>, Option<String>) {
    let Ok(given) = Given::read(json) else { return (None, None) };
    (given.text(first).ok().flatten(), given.text(second).ok().flatten())
}

/// The argument `name`, in either alphabet of base64, with or without padding and line breaks.
pub(crate) fn from_base64(name: &str, encoded: &str) -> Result<Vec<u8>, Refusal> {
    let bare: Vec<u8> = encoded.bytes().filter(|b| !b.is_ascii_whitespace()).collect();
    let bare = bare.strip_suffix(b"==").or(bare.strip_suffix(b"=")).unwrap_or(&bare);
    let decoded = STANDARD_NO_PAD.decode(bare).or_else(|_| URL_SAFE_NO_PAD.decode(bare));
    decoded.map_err(|_| invalid(format!("`{name}` is not base64.")))
}

struct Children;

impl<'de> Visitor<'de> for Children {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json<'de>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<&RawValue>()? {
            push_bounded(&mut items, item.get())?;
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json<'de>, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            push_bounded(&mut members, (name, value.get()))?;
        }
        Ok(Json::Object(members))
    }
}

fn push_bounded<T, E: de::Error>(items: &mut Vec<T>, item: T) -> Result<(), E> {
    if items.len() >= ARGUMENT_MEMBERS {
        return Err(E::custom(format!("more than {ARGUMENT_MEMBERS} members")));
    }
    items.push(item);
    Ok(())
}

/// `json`, or the object or array inside it where a client wrapped one in a string.
pub fn unwrapped(json: &str) -> Result<Cow<'_, str>, Refusal> {
    let inner = json.trim_start().starts_with('"').then(|| serde_json::from_str::<String>(json));
    let json = match inner {
        Some(Ok(inner)) if is_structure(&inner) => Cow::Owned(inner),
        _ => Cow::Borrowed(json),
    };
    let mut depth = 0usize;
    for (byte, _) in bytes(&json).filter(|(_, quoted)| !quoted) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > JSON_DEPTH {
            return Err(invalid(format!("The arguments nest deeper than {JSON_DEPTH} levels.")));
        }
    }
    Ok(json)
}

/// Whether `text` is a JSON object or array.
pub fn is_structure(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok()
}

/// `json` without the white space between its tokens, and otherwise as written.
pub fn compact(json: &str) -> Vec<u8> {
    let kept = bytes(json).filter(|(byte, quoted)| *quoted || !byte.is_ascii_whitespace());
    kept.map(|(byte, _)| byte).collect()
}

/// Each byte, and whether it lies in a string.
fn bytes(json: &str) -> impl Iterator<Item = (u8, bool)> {
    let (mut quoted, mut escaped) = (false, false);
    json.bytes().map(move |byte| {
        quoted ^= byte == b'"' && !escaped;
        escaped = quoted && byte == b'\\' && !escaped;
        (byte, quoted)
    })
}

/// SHA-256 over a tool's name and the value of its arguments, whatever their order and spacing.
/// Arguments that can't be read within the limits are hashed as raw bytes.
pub fn digest(tool: &str, json: &str) -> String {
    let mut start = Sha256::new();
    absorb(&mut start, b't', tool.as_bytes());
    let mut hash = start.clone();
    let mut reader = serde_json::Deserializer::from_str(json);
    if Absorb(&mut hash).deserialize(&mut reader).and_then(|()| reader.end()).is_err() {
        hash = start;
        absorb(&mut hash, b'?', json.as_bytes());
    }
    hex::encode(hash.finalize())
}

fn absorb(hash: &mut Sha256, kind: u8, bytes: &[u8]) {
    hash.update([kind]);
    hash.update((bytes.len() as u64).to_be_bytes());
    hash.update(bytes);
}

struct Absorb<'a>(&'a mut Sha256);

impl Absorb<'_> {
    fn leaf<E>(self, kind: u8, bytes: &[u8]) -> Result<(), E> {
        absorb(self.0, kind, bytes);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Absorb<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Absorb<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.leaf(b'0', &[])
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.leaf(b'b', &[value.into()])
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.leaf(b'u', &value.to_be_bytes())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.leaf(b'i', &value.to_be_bytes())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.leaf(b'f', &value.to_be_bytes())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.leaf(b's', value.as_bytes())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.0.update(b"[");
        while list.next_element_seed(Absorb(self.0))?.is_some() {}
        self.leaf(b']', &[])
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut members = Vec::<[u8; 32]>::new();
        let mut member = Sha256::new();
        while map.next_key_seed(Absorb(&mut member))?.is_some() {
            map.next_value_seed(Absorb(&mut member))?;
            push_bounded(&mut members, member.finalize_reset().into())?;
        }
        members.sort_unstable();
        self.leaf(b'o', members.as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_ignores_order_and_spacing_and_nothing_else() {
        let first = digest("t", r#"{"a":[1,"x"],"b":{"c":null,"d":true}}"#);
        assert_eq!(first, digest("t", r#"{ "b": {"d": true, "c": null}, "a": [1, "\u0078"] }"#));
        assert_ne!(first, digest("u", r#"{"a":[1,"x"],"b":{"c":null,"d":true}}"#));
        assert_ne!(first, digest("t", r#"{"a":["x",1],"b":{"c":null,"d":true}}"#));
        assert_ne!(digest("t", "[[1],2]"), digest("t", "[[1,2]]"));
        assert_ne!(digest("t", "{"), digest("t", &"[".repeat(100_000)));
    }

    #[test]
    fn compacting_keeps_strings_and_numbers_as_written() {
        let json = r#"{ "a b\\": "c \" d", "n": [ 1.10, 123456789012345678901234567890 ] }"#;
        let expected = r#"{"a b\\":"c \" d","n":[1.10,123456789012345678901234567890]}"#;
        assert_eq!(compact(json), expected.as_bytes());
    }
}

//! Reads the messages of servers whose JSON is not quite valid.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// What Python's and Ruby's encoders write for numbers that JSON lacks.
const NO_NUMBERS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// A message's members, as far as it could be read. Of a repeated one, the last counts.
#[derive(Default)]
pub struct Members<'a> {
    pub jsonrpc: Option<&'a RawValue>,
    pub id: Option<&'a RawValue>,
    pub method: Option<&'a RawValue>,
    pub params: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    /// Whether a result or an error at least begins in it.
    pub responds: bool,
    /// Why it could not be read to its end.
    pub fault: Option<serde_json::Error>,
}

impl<'a> Members<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let mut members = Self::default();
        let fault = serde_json::Deserializer::from_slice(text).deserialize_map(&mut members).err();
        Self { fault, ..members }
    }
}

impl<'de> Visitor<'de> for &mut Members<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.responds |= name == "result" || name == "error";
            let value = Some(map.next_value::<&RawValue>()?);
            let given = value.filter(|value| value.get() != "null");
            match name.as_str() {
                "jsonrpc" => self.jsonrpc = given,
                "id" => self.id = given,
                "method" => self.method = given,
                "params" => self.params = given,
                "result" => self.result = value,
                "error" => self.error = given,
                _ => {}
            }
        }
        Ok(())
    }
}

/// `text` with `NaN` and `Infinity` as strings, control characters in strings escaped, and U+FFFD
/// for half of a surrogate pair and for each byte that is not UTF-8. Redaction knows these forms.
pub fn mended(text: &[u8]) -> String {
    let mut valid = String::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        valid.push_str(chunk.valid());
        valid.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    let (mut rest, mut mended, mut quoted) = (valid.as_str(), String::new(), false);
    while let Some(next) = rest.chars().next() {
        let (length, instead) = match next {
            '\\' if quoted => match (unit(rest), rest.get(6..).and_then(unit)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
                (Some(0xd800..=0xdfff), _) => (6, Some("\u{fffd}".to_owned())),
                _ => (rest.chars().take(2).map(char::len_utf8).sum(), None),
            },
            ..' ' if quoted => (1, Some(format!("\\u{:04x}", u32::from(next)))),
            _ => match NO_NUMBERS.iter().find(|word| !quoted && rest.starts_with(**word)) {
                Some(word) => (word.len(), Some(format!("\"{word}\""))),
                None => (next.len_utf8(), None),
            },
        };
        quoted ^= next == '"';
        let (taken, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        mended.push_str(instead.as_deref().unwrap_or(taken));
        rest = after;
    }
    mended
}

/// The code unit of the `\u` escape with which `text` starts.
fn unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

//! URL-encodes the `query` and `form` arguments, with brackets for nesting.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::arguments::{Json, invalid, unwrapped};
use crate::refusal::{Code, Refusal};

pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How a list of plain values is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lists {
    /// `a=1&a=2`, as queries usually have it.
    Repeated,
    /// `a[0]=1&a[1]=2`, as the APIs that take forms do.
    Indexed,
}

/// Encodes the argument `what` in at most `limit` bytes. A string counts as already encoded.
pub fn encode(what: &str, json: &str, lists: Lists, limit: usize) -> Result<String, Refusal> {
    let mut form = Form { what, lists, limit, encoded: String::new() };
    match Json::read(&unwrapped(json)?)? {
        Json::Null => {}
        Json::List(items) if items.is_empty() => {}
        Json::Text(encoded) => return Ok(encoded),
        Json::Object(members) => {
            members.iter().try_for_each(|(name, value)| form.add(name, value))?;
        }
        _ => return Err(invalid(format!("`{what}` must be an object of names and values."))),
    }
    Ok(form.encoded)
}

struct Form<'a> {
    what: &'a str,
    lists: Lists,
    limit: usize,
    encoded: String,
}

impl Form<'_> {
    fn add(&mut self, name: &str, json: &str) -> Result<(), Refusal> {
        // A long name is copied once for each value under it, also for those that add nothing.
        self.spend(name.len())?;
        match Json::read(json)? {
            Json::Null => Ok(()),
            Json::Literal(value) => self.pair(name, value),
            Json::Text(value) => self.pair(name, &value),
            Json::Object(members) => members
                .iter()
                .try_for_each(|(key, value)| self.add(&format!("{name}[{key}]"), value)),
            Json::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
                if self.lists == Lists::Repeated && !item.starts_with(['{', '[']) {
                    return self.add(name, item);
                }
                self.add(&format!("{name}[{index}]"), item)
            }),
        }
    }

    fn pair(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let before = self.encoded.len();
        if before > 0 {
            self.encoded.push('&');
        }
        self.encoded.extend(utf8_percent_encode(name, ESCAPED));
        self.encoded.push('=');
        self.encoded.extend(utf8_percent_encode(value, ESCAPED));
        self.spend(self.encoded.len() - before - name.len())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.limit = self.limit.checked_sub(bytes).ok_or_else(|| {
            Refusal::new(Code::TooLarge, format!("`{}` is too long once encoded.", self.what))
        })?;
        Ok(())
    }
}

/// The decoded pairs of a query or form, also where a `;` separates them as it does for some servers.
pub fn pairs(encoded: &[u8]) -> impl Iterator<Item = (String, String)> {
    let parts = encoded.split(|byte| *byte == b';');
    parts.flat_map(|part| url::form_urlencoded::parse(part).into_owned())
}

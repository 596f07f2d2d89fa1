//! Visits the members of a JSON array or object, each as a slice of its text.

use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Budget, SelectError, Step, spend};

/// `visit` gets each member's name, which is empty in an array, and its value.
pub(super) fn for_each_child<'a>(
    json: &'a str,
    budget: &Budget,
    visit: &mut dyn FnMut(&str, &'a str) -> Step,
) -> Step {
    spend(&budget.read_bytes, json.len())?;
    let mut failure = None;
    let children = Children(|name: &str, value: &'a RawValue| {
        failure = spend(&budget.values, 1).and_then(|()| visit(name, value.get())).err();
        failure.is_none()
    });
    let read = serde_json::Deserializer::from_str(json).deserialize_any(children);
    read.map_err(|_| failure.unwrap_or(SelectError::NotJson))
}

/// Stops once its function returns false.
struct Children<F>(F);

impl<'de, F: FnMut(&str, &'de RawValue) -> bool> Visitor<'de> for Children<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        while let Some(value) = list.next_element()? {
            if !(self.0)("", value) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if !(self.0)(&name, value) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

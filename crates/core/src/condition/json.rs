//! A JSON body or a tool's arguments, as far as all parsers agree on them.

use std::sync::Arc;

use super::value::{Doubt, Known, Object, Source, TOO_LARGE, Value, caseless, decimal, doubt};
use super::{CONDITION_DEPTH, CONDITION_INPUT_BYTES, CONDITION_VALUES};
use crate::arguments::Json;

const UNREADABLE: Doubt = doubt("the JSON can't be read");

pub(crate) fn read(bytes: &[u8]) -> Known {
    if bytes.len() > CONDITION_INPUT_BYTES {
        return Err(TOO_LARGE);
    }
    let mut left = CONDITION_VALUES;
    value(str::from_utf8(bytes).map_err(|_| UNREADABLE)?, 0, &mut left)?
}

/// The outer doubt is about the whole text, and the inner one about this value alone.
fn value(json: &str, depth: usize, left: &mut usize) -> Known<Known> {
    *left = left.checked_sub(1).filter(|_| depth <= CONDITION_DEPTH).ok_or(TOO_LARGE)?;
    Ok(match Json::read(json).map_err(|_| UNREADABLE)? {
        Json::Null => Ok(Value::Null),
        Json::Literal("true") => Ok(Value::Bool(true)),
        Json::Literal("false") => Ok(Value::Bool(false)),
        Json::Literal(number) => decimal(number).map(Value::Double),
        Json::Text(text) => Ok(Value::exact(&text)),
        Json::List(items) => {
            let items = items.iter().map(|item| value(item, depth + 1, left));
            Ok(Value::List(items.collect::<Known<_>>()?))
        }
        Json::Object(members) => {
            let mut object = Object::new(Source::Json);
            for (name, json) in members {
                let earlier = object.insert(&name, value(json, depth + 1, left)?);
                if earlier.is_some_and(|earlier| caseless(&earlier) == caseless(&name)) {
                    return Err(doubt("the JSON has a duplicate key"));
                }
            }
            Ok(Value::Object(Arc::new(object)))
        }
    })
}

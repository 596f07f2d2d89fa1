//! The members of one flat JSON object, with the comments and last commas that editors allow.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use sealpoint_core::dotenv::{Entry, Malformed};
use sealpoint_core::secret::SecretValue;

pub fn entries(text: &str) -> Result<Vec<Entry>, Malformed> {
    let malformed = |at, why: &str| Malformed { at, why: why.into() };
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    // The parser's own message may quote a piece of a value.
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let why = "this is not valid JSON; check its quotes, commas and braces";
        malformed(error.range().start, why)
    })?;
    let Some(Value::Object(object)) = parsed.value else {
        return Err(malformed(0, r#"JSON must be one object, as in {"NAME": "value"}"#));
    };
    let mut entries = Vec::new();
    for member in object.properties {
        let (at, key) = (member.start(), member.name.as_str().to_owned());
        let value = match member.value {
            Value::StringLit(string) => string.value.into_owned(),
            // As written, since a PIN or an id may have more digits than a float.
            Value::NumberLit(number) => number.value.to_owned(),
            Value::BooleanLit(boolean) => boolean.value.to_string(),
            Value::NullKeyword(_) => String::new(),
            Value::Object(_) | Value::Array(_) => {
                let why = "the value is an object or a list; import a flat object, or store a \
                           whole file as one secret with `sp secret set NAME < FILE`";
                return Err(malformed(at, why));
            }
        };
        entries.push(Entry { at, key, value: SecretValue::new(value.into_bytes()) });
    }
    Ok(entries)
}

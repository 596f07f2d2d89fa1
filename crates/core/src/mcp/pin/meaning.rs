//! One spelling for all definitions of a tool that mean the same.
//!
//! Only what is known to say nothing is dropped. Texts and unknown fields stay as they are. The
//! parser that read a definition bounds the recursion.

use serde_json::{Map, Value, json};

/// Libraries name one or another of these for the same schema.
const DIALECTS: [&str; 5] = ["draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"];

pub fn meaning(definition: &Value) -> Value {
    fields(definition, |name, value| {
        let value = match name {
            "_meta" | "icons" => return None,
            "title" | "description" if value == "" => return None,
            "inputSchema" | "outputSchema" => {
                let mut root = schema(value);
                if let Some(root) = root.as_object_mut() {
                    root.retain(|name, kind| name != "type" || *kind != "object");
                }
                root
            }
            "annotations" | "execution" => fields(value, hint),
            _ => data(value),
        };
        Some(value).filter(|value| !value.is_null() && !is_empty(value))
    })
}

fn hint(name: &str, value: &Value) -> Option<Value> {
    let is_default = match name {
        "readOnlyHint" | "idempotentHint" => value == false,
        "destructiveHint" | "openWorldHint" => value == true,
        "taskSupport" => value == "forbidden",
        _ => false,
    };
    (!is_default && !value.is_null()).then(|| data(value))
}

fn schema(given: &Value) -> Value {
    let keywords = match given {
        Value::Bool(true) => return json!({}),
        Value::Array(schemas) => return schemas.iter().map(schema).collect(),
        Value::Object(keywords) => keywords,
        other => return data(other),
    };
    // A list such as `enumNames` goes with the values by position.
    let is_labelled = keywords.keys().any(|it| it != "enum" && it.to_lowercase().contains("enum"));
    fields(given, |name, value| {
        let value = match name {
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                fields(value, |_, named| Some(schema(named)))
            }
            "anyOf" | "oneOf" | "allOf" => sorted(schema(value)),
            "items"
            | "prefixItems"
            | "additionalItems"
            | "additionalProperties"
            | "contains"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else" => schema(value),
            "enum" if is_labelled => data(value),
            "enum" | "required" | "type" => match sorted(data(value)) {
                Value::Array(mut set) => {
                    set.dedup();
                    match set.as_slice() {
                        [only] if name == "type" => only.clone(),
                        _ => set.into(),
                    }
                }
                other => other,
            },
            _ => data(value),
        };
        (!says_nothing(name, &value)).then_some(value)
    })
}

fn says_nothing(keyword: &str, value: &Value) -> bool {
    match keyword {
        "const" => false,
        _ if value.is_null() => true,
        "properties"
        | "patternProperties"
        | "$defs"
        | "definitions"
        | "required"
        | "items"
        | "additionalProperties"
        | "propertyNames" => is_empty(value),
        "minLength" | "minItems" | "minProperties" => value == 0,
        "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" | "nullable" => value == false,
        "title" | "description" => value == "",
        "$schema" => value.as_str().and_then(dialect).is_some_and(|it| DIALECTS.contains(&it)),
        _ => false,
    }
}

fn dialect(url: &str) -> Option<&str> {
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"))?;
    rest.strip_prefix("json-schema.org/")?.trim_end_matches('#').strip_suffix("/schema")
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// A value that is no schema. Only the order of its keys and the spelling of its numbers are free.
fn data(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(data).collect(),
        Value::Object(_) => fields(value, |_, field| Some(data(field))),
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(whole) if whole.fract() == 0.0 && whole.abs() < i64::MAX as f64 => {
                json!(whole as i64)
            }
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

/// What `keep` makes of an object's fields, in the order of their names.
fn fields(value: &Value, keep: impl Fn(&str, &Value) -> Option<Value>) -> Value {
    let Value::Object(given) = value else { return value.clone() };
    let kept = given.iter().filter_map(|(name, field)| Some((name.clone(), keep(name, field)?)));
    let mut kept = Map::from_iter(kept);
    kept.sort_keys();
    kept.into()
}

fn sorted(mut list: Value) -> Value {
    if let Some(items) = list.as_array_mut() {
        items.sort_by_cached_key(Value::to_string);
    }
    list
}

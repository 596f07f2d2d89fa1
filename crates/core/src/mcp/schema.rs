//! Repairs an input schema, since one that a client rejects can hide all of a server's tools.
//!
//! The result may accept more than the original. The server still checks its own arguments.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

const UNIONS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
const ANY_TYPE: [&str; 6] = ["string", "number", "boolean", "object", "array", "null"];

/// A plain object at the root, a type on every property, `items` on every array, and no keyword that
/// is null.
pub fn repaired(schema: Option<&Value>) -> Value {
    let mut root = schema.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut properties =
        root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    // Side by side, since nesting them would grow deeper with each branch.
    let mut choices = BTreeMap::<String, Vec<Value>>::new();
    for branches in UNIONS.map(|union| root.shift_remove(union)).into_iter().flatten() {
        let branches =
            branches.as_array().into_iter().flatten().map(|branch| followed(branch, &root));
        for (name, property) in branches.filter_map(|b| b.get("properties")?.as_object()).flatten()
        {
            let first = properties.entry(name).or_insert_with(|| property.clone());
            let known = choices.entry(name.clone()).or_insert_with(|| vec![first.clone()]);
            if !known.contains(property) {
                known.push(property.clone());
            }
        }
    }
    let differing = choices.into_iter().filter(|(_, known)| known.len() > 1);
    properties.extend(differing.map(|(name, known)| (name, json!({"anyOf": known}))));
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());
    let original = root.clone();
    mend(&mut root, &original);
    root.into()
}

/// What a local `$ref` points to, or `schema` itself.
fn followed<'a>(schema: &'a Value, root: &'a Map<String, Value>) -> &'a Value {
    let target = || {
        let (section, name) = schema.get("$ref")?.as_str()?.strip_prefix("#/")?.split_once('/')?;
        root.get(section)?.get(name)
    };
    target().unwrap_or(schema)
}

/// The depth is bounded by the parser that read the schema.
fn mend(schema: &mut Map<String, Value>, root: &Map<String, Value>) {
    schema.retain(|keyword, value| match keyword.as_str() {
        "const" | "default" => true,
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        _ => !value.is_null(),
    });
    let is_array = |kind: &Value| {
        kind == "array" || kind.as_array().is_some_and(|k| k.contains(&"array".into()))
    };
    if schema.get("type").is_some_and(is_array) {
        schema.entry("items").or_insert_with(|| json!({}));
    }
    for (key, value) in schema.iter_mut() {
        let children: Vec<&mut Value> = match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.values_mut().map(|property| typed(property, root)).collect()
            }
            ("$defs" | "definitions", Value::Object(named)) => named.values_mut().collect(),
            ("oneOf" | "anyOf" | "allOf" | "prefixItems", Value::Array(all)) => {
                all.iter_mut().collect()
            }
            ("items" | "additionalProperties", one) => vec![one],
            _ => Vec::new(),
        };
        children.into_iter().filter_map(Value::as_object_mut).for_each(|child| mend(child, root));
    }
}

fn typed<'a>(property: &'a mut Value, root: &Map<String, Value>) -> &'a mut Value {
    match property.as_object_mut() {
        Some(keywords) => keywords.retain(|keyword, value| keyword != "type" || !value.is_null()),
        None => *property = json!({}),
    }
    let mut kinds = kinds(property, root).unwrap_or_else(|| ANY_TYPE.map(Value::from).into());
    kinds.sort_by_key(Value::to_string);
    kinds.dedup();
    if let Some(fields) = property.as_object_mut() {
        let kind = if let [only] = kinds.as_slice() { only.clone() } else { kinds.into() };
        fields.entry("type").or_insert(kind);
    }
    property
}

/// The types that a schema's keywords allow, if they say.
fn kinds(schema: &Value, root: &Map<String, Value>) -> Option<Vec<Value>> {
    let direct = |schema| match followed(schema, root) {
        schema if schema.get("const").is_some_and(Value::is_string) => Some(vec!["string".into()]),
        schema => match (schema.get("type"), schema.get("enum").and_then(Value::as_array)) {
            (Some(Value::Array(kinds)), _) => Some(kinds.clone()),
            (Some(kind), _) => Some(vec![kind.clone()]),
            (None, values) => values?.iter().all(Value::is_string).then(|| vec!["string".into()]),
        },
    };
    direct(schema).or_else(|| {
        let branches = UNIONS.iter().find_map(|union| schema.get(union)?.as_array())?;
        let kinds = branches.iter().map(direct).collect::<Option<Vec<_>>>()?.concat();
        (!kinds.is_empty()).then_some(kinds)
    })
}

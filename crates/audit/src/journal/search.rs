//! Finds text in a journal's row.

use serde_json::Value;

/// Short search terms would match these by chance.
const UNSEARCHED: [&str; 6] =
    ["hash", "digest", "recording_sha256", "seq", "duration_ms", "keyless"];

/// Whether a value in `row` holds `text`, which must be in lower case.
pub fn mentions(row: &Value, text: &str) -> bool {
    match row {
        Value::Null => false,
        Value::String(string) => string.to_lowercase().contains(text),
        Value::Bool(_) | Value::Number(_) => row.to_string().contains(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, value)| !UNSEARCHED.contains(&name.as_str()) && mentions(value, text)),
    }
}

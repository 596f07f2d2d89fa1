//! One block of a result's content, as the official SDKs check it.

use serde_json::json;
use serde_json::value::RawValue;

use super::{Object, is_string};
use crate::revision::{AUDIO, STRUCTURED};

/// The address of an embedded resource that had none.
const NO_URI: &str = r#""sealpoint:content""#;

/// A block that shows `json`.
pub fn as_text(json: &str) -> String {
    let text = if is_string(json) { json.to_owned() } else { json!(json).to_string() };
    format!(r#"{{"type":"text","text":{text}}}"#)
}

/// `None` if it fits as it is.
pub fn refitted(json: &str, revision: &str) -> Option<String> {
    match Object::read(json).and_then(|block| mended(block, revision)) {
        Some(block) => block.changed.then(|| block.json()),
        None => Some(as_text(json)),
    }
}

/// `None` if only text can carry it.
fn mended<'a>(mut block: Object<'a>, revision: &str) -> Option<Object<'a>> {
    tidy(&mut block);
    if block.get("type").is_none() {
        block.set("type", r#""text""#.into());
    }
    match serde_json::from_str::<String>(block.get("type")?).ok()?.as_str() {
        "text" if block.has_string("text") => {}
        "text" => block.set("text", json!(block.get("text")?).to_string()),
        kind @ ("image" | "audio") => {
            mend_base64(&mut block, "data")?;
            if !block.has_string("mimeType") || kind == "audio" && revision < AUDIO {
                let kind = block.take("mimeType").map(|it| format!(r#""mimeType":{it},"#));
                let (kind, blob) = (kind.unwrap_or_default(), block.take("data")?);
                block.set("type", r#""resource""#.into());
                block.set("resource", format!(r#"{{"uri":{NO_URI},{kind}"blob":{blob}}}"#));
            }
        }
        "resource" => {
            let mut resource = Object::read(block.get("resource")?)?;
            tidy(&mut resource);
            if resource.get("uri").is_none() {
                resource.set("uri", NO_URI.into());
            }
            if !resource.has_string("text") {
                mend_base64(&mut resource, "blob")?;
            }
            if let Some(json) = resource.changed.then(|| resource.json()) {
                block.set("resource", json);
            }
        }
        "resource_link" if revision >= STRUCTURED => {
            let uri = block.get("uri")?.to_owned();
            if block.get("name").is_none() {
                block.set("name", uri);
            }
        }
        _ => return None,
    }
    Some(block)
}

/// Drops nulls, and renames a field with a wrong value to `x-NAME`, which clients pass over.
fn tidy(object: &mut Object<'_>) {
    let unfit = object.members.iter().filter(|(name, json)| !is_valid(name, json));
    for name in Vec::from_iter(unfit.map(|(name, _)| name.clone())) {
        if let Some(json) = object.take(&name).filter(|json| json != "null") {
            object.set(&format!("x-{name}"), json);
        }
    }
    if object.get("mimeType").is_none()
        && object.has_string("mime_type")
        && let Some(kind) = object.take("mime_type")
    {
        object.set("mimeType", kind);
    }
}

fn is_valid(field: &str, json: &str) -> bool {
    // Neither of these nests in itself or in the other, which bounds the recursion.
    let is_flat_and_valid = |it: &Object<'_>| {
        let is_flat = it.get("annotations").is_none() && it.get("icons").is_none();
        is_flat && it.members.iter().all(|(name, json)| is_valid(name, json))
    };
    let each = |is_right: &dyn Fn(&str) -> bool| {
        let items = serde_json::from_str::<Vec<&RawValue>>(json);
        items.is_ok_and(|items| items.iter().all(|item| is_right(item.get())))
    };
    match field {
        "uri" | "name" | "title" | "description" | "mimeType" => is_string(json),
        "size" => json.parse::<u64>().is_ok(),
        "_meta" => json.starts_with('{'),
        "annotations" => Object::read(json).is_some_and(|it| is_flat_and_valid(&it)),
        "audience" => each(&|role| matches!(role, r#""user""# | r#""assistant""#)),
        "priority" => json.parse::<f64>().is_ok_and(|it| (0.0..=1.0).contains(&it)),
        "lastModified" => serde_json::from_str::<String>(json).is_ok_and(|it| is_time(&it)),
        "icons" => each(&|icon| {
            Object::read(icon).is_some_and(|it| it.has_string("src") && is_flat_and_valid(&it))
        }),
        "sizes" => each(&is_string),
        "theme" => matches!(json, r#""light""# | r#""dark""#),
        _ => json != "null",
    }
}

/// Whether it has the shape of RFC 3339.
fn is_time(text: &str) -> bool {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    shape.strip_prefix("0000-00-00T00:00:00").is_some_and(|rest| {
        let zone = rest.strip_prefix(".0").map_or(rest, |rest| rest.trim_start_matches('0'));
        matches!(zone, "Z" | "+00:00" | "-00:00")
    })
}

/// Makes `field` standard base64 if it is a `data:` URL or in the other alphabet. `None` if it is
/// no base64, as when a secret was redacted from it.
fn mend_base64(object: &mut Object<'_>, field: &str) -> Option<()> {
    let given: String = serde_json::from_str(object.get(field)?).ok()?;
    let url = given.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let data = url.map_or(given.as_str(), |(_, data)| data);
    let (mut digits, mut padding, mut is_standard) = (0_usize, 0_usize, url.is_none());
    for byte in data.as_bytes() {
        match byte {
            b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' if padding == 0 => digits += 1,
            b'-' | b'_' if padding == 0 => (digits, is_standard) = (digits + 1, false),
            b'=' => padding += 1,
            b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => return None,
        }
    }
    if !matches!((digits % 4, padding), (0 | 2 | 3, 0) | (2, 2) | (3, 1)) {
        return None;
    }
    if !is_standard {
        object.set(field, json!(data.replace('-', "+").replace('_', "/")).to_string());
    }
    if let Some((kind, _)) = url.filter(|_| object.get("mimeType").is_none()) {
        object.set("mimeType", json!(kind).to_string());
    }
    Some(())
}

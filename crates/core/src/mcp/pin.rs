//! Tool definitions as the owner accepted them, under names that every client takes.

mod meaning;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

pub use self::meaning::meaning;
use super::schema;
use crate::limits::{TOOL_BYTES, TOOL_DEPTH, TOOL_NAME_CHARS};
use crate::name::ActionName;
use crate::redact::MARKER;
use crate::ssh::rule::joins;

const HASH_CHARS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// What follows `ACTION__`. Once given, it stays with its tool.
    pub name: String,
    /// As the server gave it.
    pub definition: Arc<Value>,
}

impl Pin {
    pub fn own_name(&self) -> &str {
        own_name(&self.definition)
    }

    /// Whether `now` means the same. Where a secret was redacted from the pin, any text will do: that
    /// secret may be gone since, and agents are shown only the pin.
    pub fn fits(&self, now: &Value) -> bool {
        fits(&self.definition, now) || fits(&meaning(&self.definition), &meaning(now))
    }

    /// The definition for agents.
    ///
    /// It has no `outputSchema`, which clients would check against a refusal or a redacted result, and
    /// no hint of being read-only or idempotent, on which some clients send a call again.
    pub(super) fn listed(&self, action: &ActionName) -> Value {
        let field = |name: &str| self.definition.get(name);
        let mut hints =
            Map::from_iter(["readOnlyHint", "idempotentHint"].map(|h| (h.into(), false.into())));
        for name in ["destructiveHint", "openWorldHint"] {
            let hint = field("annotations").and_then(|hints| hints.get(name)?.as_bool());
            hints.extend(hint.map(|hint| (name.to_owned(), hint.into())));
        }
        let title = field("annotations").and_then(|hints| hints.get("title")?.as_str());
        hints.extend(title.map(|title| ("title".to_owned(), title.into())));
        let mut listed =
            Map::from_iter([("name".to_owned(), json!(format!("{action}__{}", self.name)))]);
        for name in ["title", "description"] {
            let text = field(name).filter(|text| text.is_string());
            listed.extend(text.map(|text| (name.to_owned(), text.clone())));
        }
        listed.insert("inputSchema".into(), schema::repaired(field("inputSchema")));
        listed.insert("annotations".into(), hints.into());
        listed.into()
    }
}

/// The depth of a pin bounds the recursion.
fn fits(pinned: &Value, now: &Value) -> bool {
    match (pinned, now) {
        (Value::Object(pinned), Value::Object(now)) => {
            pinned.len() == now.len()
                && pinned.iter().all(|(key, it)| now.get(key).is_some_and(|now| fits(it, now)))
        }
        (Value::Array(pinned), Value::Array(now)) => {
            pinned.len() == now.len() && pinned.iter().zip(now).all(|(it, now)| fits(it, now))
        }
        (Value::String(pinned), Value::String(now)) if pinned.contains(MARKER) => {
            joins(pinned.split(MARKER).collect::<Vec<_>>().into_iter(), now)
        }
        _ => pinned == now,
    }
}

pub fn own_name(definition: &Value) -> &str {
    definition.get("name").and_then(Value::as_str).unwrap_or_default()
}

/// What a server offers, as pins, and each tool that is left out with the reason.
pub fn pin(
    action: &ActionName,
    offered: Vec<Value>,
    before: &[Pin],
) -> (Vec<Pin>, Vec<(String, &'static str)>) {
    let (mut usable, mut left_out, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for definition in offered {
        let own = own_name(&definition).to_owned();
        match unusable(&definition)
            .or((!seen.insert(own.clone())).then_some("an earlier tool has its name"))
        {
            Some(reason) => left_out.push((own, reason)),
            None => usable.push(definition),
        }
    }

    let longest = TOOL_NAME_CHARS.saturating_sub(action.as_str().len() + "__".len());
    // A new tool never gets a name that another tool had before, or that is another's own name.
    let mut taken: BTreeSet<String> = before.iter().map(|pin| pin.name.clone()).collect();
    let mut name_for = |own: &str| {
        if let Some(pin) = before.iter().find(|pin| pin.own_name() == own) {
            return pin.name.clone();
        }
        let plain = plain(own);
        let hashed = (0..).map(|round| {
            let hash = hex::encode(Sha256::digest(format!("{round}{own}")));
            let start: String =
                plain.chars().take(longest.saturating_sub(HASH_CHARS + 1)).collect();
            format!("{start}-{}", hash.get(..HASH_CHARS).unwrap_or_default())
        });
        let free = |name: &String| {
            name.len() <= longest && !taken.contains(name) && (name == own || !seen.contains(name))
        };
        let name =
            [plain.clone()].into_iter().chain(hashed.take(100)).find(free).unwrap_or_default();
        taken.insert(name.clone());
        name
    };
    let pins = usable
        .into_iter()
        .map(|tool| Pin { name: name_for(own_name(&tool)), definition: Arc::new(tool) });
    (pins.collect(), left_out)
}

fn plain(own: &str) -> String {
    let fit =
        |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    let name: String = own.chars().map(fit).collect();
    match name.trim_start_matches('_') {
        "" => "tool".to_owned(),
        name => name.to_owned(),
    }
}

fn unusable(definition: &Value) -> Option<&'static str> {
    let kind = definition.pointer("/inputSchema/type");
    Some(if own_name(definition).is_empty() {
        "it has no name"
    } else if own_name(definition).contains(MARKER) {
        "its name holds a stored secret"
    } else if definition.to_string().len() > TOOL_BYTES {
        "its definition is too large"
    } else if depth(definition) > TOOL_DEPTH {
        "its definition is nested too deeply"
    } else if kind.is_some_and(|kind| kind.is_string() && kind != "object") {
        "its arguments are not an object"
    } else if definition.pointer("/execution/taskSupport").is_some_and(|need| need == "required") {
        "it runs only as a task, which Sealpoint doesn't forward"
    } else {
        return None;
    })
}

/// The parser that read `value` bounds the recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

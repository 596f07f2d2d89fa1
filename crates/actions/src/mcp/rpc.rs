//! The JSON-RPC that passes between Sealpoint and an upstream server.

mod lenient;

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::limits::{MIB, REPLY_BYTES, UPSTREAM_NOTE_BYTES};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_mcp::message::{self, METHOD_NOT_FOUND, RpcError};
use sealpoint_mcp::revision::STATELESS;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::lenient::Members;
pub use self::lenient::mended;

/// The methods that prepare a call, and do nothing at the server that can't be done twice.
const REPEATABLE: [&str; 4] =
    ["initialize", "notifications/initialized", "server/discover", "tools/list"];
const NO_ERRORS: [&str; 4] = ["false", "0", "{}", r#""""#];
/// Messages of a batch among which a response is looked for.
const BATCH_PARTS: usize = 64;

/// A message for the server.
pub struct Outgoing {
    /// Set if a response is wanted. It is the progress token too.
    pub id: Option<u64>,
    /// JSON on one line.
    pub text: String,
    /// The HTTP headers that repeat parts of it, for routing.
    pub headers: Vec<(String, String)>,
    pub is_repeatable: bool,
}

/// A response: the result as the server wrote it, or why there is none.
pub type Response = Result<Box<RawValue>, Failure>;

pub enum Failure {
    /// The server's own.
    Error(Value),
    /// What is wrong with the response. It quotes nothing of it.
    Unreadable(String),
}

pub enum Incoming {
    Response(u64, Response),
    /// The response to this request was skipped.
    TooLarge(u64),
    Progress(u64, Value),
    Request(Question),
}

/// What a server asks of its client.
pub struct Question {
    id: Value,
    method: String,
}

impl Question {
    /// `root` is the folder in which a local server runs.
    pub fn answer(&self, root: Option<&Path>) -> Outgoing {
        let result = match (self.method.as_str(), root) {
            ("ping", _) => Some(json!({})),
            ("roots/list", Some(root)) => Some(json!({"roots": Vec::from_iter(as_root(root))})),
            _ => None,
        };
        let text = match result {
            Some(result) => json!({"jsonrpc": "2.0", "id": self.id, "result": result}).to_string(),
            None => {
                RpcError::new(METHOD_NOT_FOUND, "Sealpoint forwards no requests to its client.")
                    .response(&self.id.to_string())
            }
        };
        Outgoing { id: None, text, headers: Vec::new(), is_repeatable: false }
    }
}

/// `None` for `/`, where a server runs that has no folder. Servers take a root as leave to use all
/// that is below it.
fn as_root(folder: &Path) -> Option<Value> {
    let name = folder.file_name()?.to_string_lossy();
    Some(json!({"uri": url::Url::from_file_path(folder).ok()?.as_str(), "name": name}))
}

pub fn too_large() -> Refusal {
    let message = format!("The server's answer is larger than {} MiB.", REPLY_BYTES / MIB);
    Refusal::new(Code::TooLarge, message)
}

pub fn client_info() -> Value {
    json!({"name": "sealpoint", "version": env!("CARGO_PKG_VERSION")})
}

impl Outgoing {
    /// `members` are those of `params`, as JSON without the braces. `revision` is the one agreed.
    pub fn new(id: Option<u64>, method: &str, members: &str, revision: Option<&str>) -> Self {
        let mut meta = serde_json::Map::new();
        let mut headers =
            Vec::from_iter(revision.map(|r| ("mcp-protocol-version".into(), r.into())));
        if revision == Some(STATELESS) {
            headers.push(("mcp-method".into(), method.into()));
            let key = |name| format!("io.modelcontextprotocol/{name}");
            meta.insert(key("protocolVersion"), json!(STATELESS));
            meta.insert(key("clientCapabilities"), json!({}));
            meta.insert(key("clientInfo"), client_info());
        }
        if method == "tools/call" {
            meta.insert("progressToken".into(), json!(id));
        }
        let meta =
            if meta.is_empty() { String::new() } else { format!(r#""_meta":{}"#, json!(meta)) };
        let comma = if members.is_empty() || meta.is_empty() { "" } else { "," };
        let text = message::request(id, method, &format!("{members}{comma}{meta}"));
        Self { id, text, headers, is_repeatable: REPEATABLE.contains(&method) }
    }

    /// Adds the tool's name, and the arguments that its schema wants repeated as headers.
    pub fn mirror(&mut self, name: &str, schema: Option<&Value>, arguments: &str) {
        self.headers.push(("mcp-name".into(), header_value(name)));
        schema.inspect(|schema| self.mirror_within(schema, arguments));
    }

    fn mirror_within(&mut self, schema: &Value, json: &str) {
        let properties = schema.get("properties").and_then(Value::as_object);
        let marked = |property: &Value| property.to_string().contains("x-mcp-header");
        for (name, property) in
            properties.into_iter().flatten().filter(|(_, property)| marked(property))
        {
            let given = serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json);
            let Some(value) = given.ok().and_then(|given| given.get(name).map(|value| value.get()))
            else {
                continue;
            };
            match property.get("x-mcp-header").and_then(Value::as_str) {
                None => self.mirror_within(property, value),
                Some(_) if value == "null" || value.starts_with(['{', '[']) => {}
                Some(header) => {
                    let value = serde_json::from_str(value).unwrap_or_else(|_| value.to_owned());
                    self.headers.push((format!("mcp-param-{header}"), header_value(&value)));
                }
            }
        }
    }
}

fn header_value(text: &str) -> String {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    match plain && !text.starts_with("=?base64?") {
        true => text.to_owned(),
        false => format!("=?base64?{}?=", STANDARD.encode(text)),
    }
}

fn small(raw: Option<&RawValue>) -> Option<Value> {
    serde_json::from_str(raw.filter(|raw| raw.get().len() <= UPSTREAM_NOTE_BYTES)?.get()).ok()
}

/// `None` for whatever needs nothing done, such as a banner or a log message. A response with no
/// usable id counts as one to `otherwise`.
pub fn read(text: &[u8], otherwise: Option<u64>) -> Option<Incoming> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii_start();
    if !text.starts_with(b"[") {
        return read_one(text, otherwise);
    }
    let batch: Vec<&RawValue> = serde_json::from_slice(text).ok()?;
    let parts = batch.iter().take(BATCH_PARTS);
    let mut messages = parts.filter_map(|part| read_one(part.get().as_bytes(), otherwise));
    messages.find(|message| matches!(message, Incoming::Response(..)))
}

fn read_one(text: &[u8], otherwise: Option<u64>) -> Option<Incoming> {
    if !text.starts_with(b"{") {
        return None;
    }
    match Members::of(text) {
        Members { fault: Some(_), .. } => incoming(Members::of(mended(text).as_bytes()), otherwise),
        members => incoming(members, otherwise),
    }
}

fn incoming(members: Members<'_>, otherwise: Option<u64>) -> Option<Incoming> {
    let Members { jsonrpc, id, method, params, result, error, responds, fault } = members;
    let method: Option<String> = serde_json::from_str(method.map_or("null", RawValue::get)).ok()?;
    // Some servers repeat the request's method in their response.
    match (method.as_deref().filter(|_| !responds), small(id)) {
        (None, id) => {
            // Others write an error such as `false` or `{}` beside every result.
            let error = error.filter(|it| result.is_none() || !NO_ERRORS.contains(&it.get()));
            let response = match (fault, error, result) {
                (Some(fault), ..) if responds && jsonrpc.is_some() => {
                    Err(Failure::Unreadable(format!("it is no valid JSON ({fault})")))
                }
                (Some(_), ..) => return None,
                (None, Some(error), _) => {
                    Err(Failure::Error(small(Some(error)).unwrap_or_default()))
                }
                (None, None, Some(result)) => Ok(result.to_owned()),
                (None, None, None) if jsonrpc.is_some() && id.is_some() => {
                    Err(Failure::Unreadable("it has neither a result nor an error".into()))
                }
                (None, None, None) => return None,
            };
            Some(Incoming::Response(id.as_ref().and_then(number).or(otherwise)?, response))
        }
        (Some(method), Some(id)) => {
            Some(Incoming::Request(Question { id, method: method.to_owned() }))
        }
        (Some("notifications/progress"), None) => {
            let params = small(params)?;
            Some(Incoming::Progress(number(params.get("progressToken")?)?, params))
        }
        (Some(_), None) => None,
    }
}

/// One of our ids, also as `"7"` or `7.0`.
fn number(id: &Value) -> Option<u64> {
    let whole = || id.as_f64().filter(|it| it.fract() == 0.0 && *it > 0.0).map(|it| it as u64);
    id.as_u64().or_else(whole).or_else(|| id.as_str()?.parse().ok())
}

//! Heads as a tool or a target wrote them, which the proxy passes on with their order and spelling.

use http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_TYPE, COOKIE, HOST, SEC_WEBSOCKET_EXTENSIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::base::Origin;
use super::header;
use crate::arguments::invalid;
use crate::limits::{HEADER_BYTES, HEADERS};
use crate::refusal::{Code, Refusal};
use crate::text;

/// The codings in which a reply can be searched for secrets while it streams.
const SEARCHABLE: [&str; 5] = ["identity", "gzip", "x-gzip", "deflate", "br"];

/// One line of a head: a name as it was spelled, and a value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field(pub String, Value);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReplyHead {
    pub status: u16,
    /// Set where it is not the usual one for the status.
    pub reason: Option<Vec<u8>>,
    pub fields: Vec<Field>,
}

/// What a request from the proxy has beside the headers that rules and cards see.
pub struct Written {
    /// Of all its headers, in order.
    pub names: Vec<String>,
    /// Those of its framing headers that change neither where it goes nor where it ends.
    pub framing: HeaderMap,
}

impl Field {
    pub fn new(name: String, value: Vec<u8>) -> Self {
        let value = String::from_utf8(value);
        Self(name, value.map_or_else(|other| Value::Bytes(other.into_bytes()), Value::Text))
    }

    pub fn value(&self) -> &[u8] {
        match &self.1 {
            Value::Text(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
        }
    }

    pub fn parsed(&self) -> Option<(HeaderName, HeaderValue)> {
        Some((self.0.parse().ok()?, HeaderValue::from_bytes(self.value()).ok()?))
    }
}

impl ReplyHead {
    /// The headers as results and recordings show them.
    pub fn shown(&self) -> Vec<(String, String)> {
        let shown =
            |it: &Field| (it.0.to_ascii_lowercase(), String::from_utf8_lossy(it.value()).into());
        self.fields.iter().map(shown).collect()
    }
}

impl Written {
    /// Also returns the headers that are to be judged.
    pub(crate) fn read(
        fields: Vec<Field>,
        origin: Option<&Origin>,
    ) -> Result<(Self, HeaderMap), Refusal> {
        let bytes: usize = fields.iter().map(|it| it.0.len() + it.value().len()).sum();
        if fields.len() > HEADERS || bytes > HEADER_BYTES {
            let message =
                format!("A request has at most {HEADERS} headers in {HEADER_BYTES} bytes.");
            return Err(Refusal::new(Code::TooLarge, message));
        }
        let (mut framing, mut headers) = (HeaderMap::new(), HeaderMap::new());
        for field in &fields {
            let wrong = |why| invalid(format!("The header {} {why}.", text::quoted(&field.0)));
            let (name, value) = field.parsed().ok_or_else(|| wrong("is not valid"))?;
            if header::is_override(&name) {
                return Err(wrong("can't be set by a call; leave it out"));
            } else if !header::is_framing(&name) {
                add(&mut headers, name, value);
            } else if is_harmless(&name, &value, origin) {
                framing.insert(name, value);
            }
        }
        Ok((Self { names: fields.into_iter().map(|it| it.0).collect(), framing }, headers))
    }

    pub fn has(&self, name: &HeaderName) -> bool {
        self.names.iter().any(|it| it.eq_ignore_ascii_case(name.as_str()))
    }
}

fn add(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    // Compressed messages would hide an echoed secret.
    if name == SEC_WEBSOCKET_EXTENSIONS {
        return;
    }
    let value = if name == ACCEPT_ENCODING { searchable(value) } else { value };
    // Of two types a server might take another than the rules did. Cookies are read from one line.
    let is_single = name == CONTENT_TYPE || name == COOKIE;
    let separator = if name == COOKIE { b"; " } else { b", " };
    match headers.get_mut(&name).filter(|_| is_single) {
        Some(first) => {
            let joined = [first.as_bytes(), separator.as_slice(), value.as_bytes()].concat();
            *first = HeaderValue::from_bytes(&joined).unwrap_or(value);
        }
        None => drop(headers.append(name, value)),
    }
}

/// An `Accept-Encoding` without the codings that are not [`SEARCHABLE`].
fn searchable(offer: HeaderValue) -> HeaderValue {
    let is_kept = |item: &&str| {
        let coding = item.split(';').next().unwrap_or_default().trim();
        coding.is_empty() || SEARCHABLE.iter().any(|it| it.eq_ignore_ascii_case(coding))
    };
    let kept: Vec<_> = offer.to_str().unwrap_or("*").split(',').filter(is_kept).collect();
    let value = HeaderValue::from_str(kept.join(",").trim()).ok().filter(|_| !kept.is_empty());
    value.unwrap_or(HeaderValue::from_static("identity"))
}

fn is_harmless(name: &HeaderName, value: &HeaderValue, origin: Option<&Origin>) -> bool {
    let is = |word: &str| value.as_bytes().eq_ignore_ascii_case(word.as_bytes());
    match name.as_str() {
        "host" => origin.is_some_and(|it| is(&it.authority()) || is(&it.host_and_port())),
        "expect" => is("100-continue"),
        "te" => is("trailers"),
        _ => is_about_reuse(name, value),
    }
}

/// Whether a header only says if, and how long, its connection stays open. Any other word in
/// `Connection` has the next hop drop the header of that name.
pub fn is_about_reuse(name: &HeaderName, value: &HeaderValue) -> bool {
    let is = |word: &[u8]| value.as_bytes().eq_ignore_ascii_case(word);
    name == "keep-alive" || name == CONNECTION && (is(b"close") || is(b"keep-alive"))
}

/// `headers` in the order of `names`. Those that it lacks go last, but for `Host`.
pub fn in_order(headers: &HeaderMap, names: &[String]) -> HeaderMap {
    let mut keys: Vec<_> = headers.keys().collect();
    keys.sort_by_cached_key(|key| {
        let place = names.iter().position(|name| name.eq_ignore_ascii_case(key.as_str()));
        place.map_or(if **key == HOST { 0 } else { usize::MAX }, |place| place + 1)
    });
    let mut ordered = HeaderMap::with_capacity(keys.len());
    for key in keys {
        for value in headers.get_all(key) {
            ordered.append(key, value.clone());
        }
    }
    ordered
}

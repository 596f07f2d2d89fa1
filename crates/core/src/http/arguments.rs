//! The arguments of `http_request`, read leniently: models often send the wrong JSON type, or an
//! empty value for an argument that they don't mean to give.

use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::base::Origin;
use super::delivery::{BODY_FILE, Delivery, SAVE_TO};
use super::form::{self, Lists};
use super::{HttpTarget, header, path};
use crate::arguments::{Given, Json, compact, from_base64, invalid, is_structure, unwrapped};
use crate::limits::{FORM_BYTES, HEADER_BYTES, HEADERS, RECORDED_CHARS, URL_BYTES};
use crate::refusal::{Code, Refusal};
use crate::stream::Rest;
use crate::text;

const NAMES: [&str; 12] = [
    "action",
    "method",
    "path",
    "url",
    "query",
    "headers",
    "body",
    "form",
    "body_base64",
    BODY_FILE,
    SAVE_TO,
    "select",
];

/// The longest registered method has 17 letters.
const METHOD_BYTES: usize = 32;

pub const JSON: &str = "application/json";
pub const FORM: &str = "application/x-www-form-urlencoded";

pub struct Arguments {
    pub action: Option<String>,
    pub method: Method,
    /// Given with `url`. Without one, `path` is relative to the action's first base.
    pub origin: Option<Origin>,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub body: Option<Body>,
    pub rest: Rest,
    pub delivery: Delivery,
}

pub struct Body {
    pub bytes: Vec<u8>,
    /// The content type, unless a header gives another.
    pub kind: &'static str,
}

impl Given<'_> {
    fn encoded(&self, name: &str, lists: Lists, limit: usize) -> Result<Option<String>, Refusal> {
        let encoded = self.json(name).map(|json| form::encode(name, json, lists, limit));
        Ok(encoded.transpose()?.filter(|encoded| !encoded.is_empty()))
    }

    fn place(&self) -> Result<(Option<Origin>, String), Refusal> {
        let is_url = |path: &str| {
            path.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?']))
        };
        match (self.text("path")?, self.text("url")?) {
            (Some(_), Some(_)) => Err(invalid("Give `path` or `url`, not both.")),
            (None, None) => Err(invalid("Give `path`, such as \"/\", or `url`.")),
            (Some(path), None) if !is_url(&path) => Ok((None, path)),
            (None, Some(path)) if path.starts_with('/') => Ok((None, path)),
            (Some(url), None) | (None, Some(url)) => {
                let (origin, rest) =
                    Origin::split(&url).map_err(|why| invalid(format!("The URL {why}.")))?;
                Ok((Some(origin), rest.to_owned()))
            }
        }
    }

    fn body(&self, file: Option<Body>) -> Result<Option<Body>, Refusal> {
        let plain = self.json("body").map(plain_body).transpose()?;
        let form = self.encoded("form", Lists::Indexed, FORM_BYTES)?;
        let form = form.map(|form| Body { bytes: form.into_bytes(), kind: FORM });
        let binary =
            self.text("body_base64")?.map(|it| from_base64("body_base64", &it)).transpose()?;
        let binary = binary.map(|bytes| Body { bytes, kind: "application/octet-stream" });
        let mut given = [plain, form, binary, file].into_iter().flatten();
        match (given.next(), given.next()) {
            (body, None) => Ok(body),
            _ => Err(invalid("Give only one of `body`, `form`, `body_base64` and `body_file`.")),
        }
    }
}

impl Arguments {
    pub fn read(json: &str) -> Result<Self, Refusal> {
        let json = unwrapped(json)?;
        let given = Given::read(&json)?;
        given.check_names(&NAMES)?;
        let (origin, target) = given.place()?;
        let (path, query) =
            path_and_query(&target, given.encoded("query", Lists::Repeated, URL_BYTES)?)?;
        let (file, rest) = given.file_body()?;
        let body = given.body(file)?;
        let method = match given.text("method")? {
            Some(name) => method(&name)?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        let headers = given.json("headers").map(headers).transpose()?.unwrap_or_default();
        let (action, delivery) = (given.text("action")?, given.delivery()?);
        Ok(Self { action, method, origin, path, query, headers, body, rest, delivery })
    }

    /// Whether the call could be meant for `target`.
    pub fn fits(&self, target: &HttpTarget) -> bool {
        self.origin.as_ref().is_none_or(|origin| {
            target.urls.iter().any(|base| base.relative(origin, &self.path).is_some())
        })
    }
}

/// The action and the target as the agent wrote them, as far as they can be read.
pub fn summarize(json: &str) -> (Option<String>, Option<String>) {
    let unwrapped = unwrapped(json).unwrap_or(json.into());
    let Ok(given) = Given::read(&unwrapped) else { return (None, None) };
    let said = |name| Some(text::clip(&given.text(name).ok()??, RECORDED_CHARS));
    let has_body =
        ["body", "form", "body_base64", BODY_FILE].iter().any(|name| given.json(name).is_some());
    let method = said("method").unwrap_or_else(|| if has_body { "POST" } else { "GET" }.into());
    let method = text::clip(&method.to_ascii_uppercase(), METHOD_BYTES);
    let place = said("path").or_else(|| said("url"));
    let path = place.as_ref().and_then(|place| place.split('?').next());
    (said("action"), path.map(|path| format!("{method} {path}")))
}

fn path_and_query(target: &str, more: Option<String>) -> Result<(String, Option<String>), Refusal> {
    let bounded = |bytes: usize| {
        let message = || format!("The path and query are longer than {URL_BYTES} bytes.");
        (bytes <= URL_BYTES).then_some(()).ok_or_else(|| Refusal::new(Code::TooLarge, message()))
    };
    bounded(target.len() + more.as_ref().map_or(0, String::len))?;
    if target.contains('#') {
        return Err(invalid("A fragment is never sent: leave it out, or write '#' as %23."));
    }
    let (path, query) = path::split_query(target);
    let mut path = path::for_wire(path)
        .map_err(|why| Refusal::new(Code::NotAllowed, format!("The path {why}.")))?;
    if !path.is_empty() && !path.starts_with('/') {
        path.insert(0, '/');
    }
    let query = match (query, more.as_deref().map(|more| more.trim_start_matches('?'))) {
        (Some(query), Some(more)) if !query.is_empty() => Some(format!("{query}&{more}")),
        (query, more) => more.or(query).map(str::to_owned),
    };
    let query = query.as_deref().map(path::query_for_wire);
    bounded(path.len() + query.as_ref().map_or(0, String::len))?;
    Ok((path, query))
}

fn method(name: &str) -> Result<Method, Refusal> {
    let method = parse_method(name.trim())
        .ok_or_else(|| invalid(format!("{} is not an HTTP method.", text::quoted(name))))?;
    // CONNECT opens a tunnel, and the other two exist to echo the credential.
    if matches!(method.as_str(), "CONNECT" | "TRACE" | "TRACK") {
        return Err(Refusal::new(Code::NotAllowed, format!("Sealpoint never sends {method}.")));
    }
    Ok(method)
}

pub fn parse_method(name: &str) -> Option<Method> {
    let plain = |byte: u8| byte.is_ascii_alphabetic() || byte == b'-';
    (name.len() <= METHOD_BYTES && name.bytes().all(plain))
        .then(|| name.to_ascii_uppercase().parse().ok())?
}

fn headers(json: &str) -> Result<HeaderMap, Refusal> {
    let json = unwrapped(json)?;
    let members = match Json::read(&json)? {
        Json::Object(members) => members,
        Json::List(items) if items.is_empty() => Vec::new(),
        _ => return Err(invalid("`headers` must be an object of names and values.")),
    };
    if json.len() > HEADER_BYTES || members.len() > HEADERS {
        let message = format!("`headers` holds at most {HEADERS} headers in {HEADER_BYTES} bytes.");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    let mut headers = HeaderMap::new();
    for (written, json) in members.into_iter().filter(|(_, json)| *json != "null") {
        let wrong = |why| invalid(format!("The header {} {why}.", text::quoted(&written)));
        let name: HeaderName = written.parse().map_err(|_| wrong("has no valid name"))?;
        if header::is_framing(&name) || header::is_override(&name) {
            return Err(wrong("can't be set by a call; leave it out"));
        }
        let value = header_text(json)
            .and_then(|value| HeaderValue::from_str(value.trim_matches([' ', '\t'])).ok())
            .ok_or_else(|| wrong("must be a string without line breaks or control characters"))?;
        if headers.insert(name, value).is_some() {
            return Err(wrong("is given twice"));
        }
    }
    Ok(headers)
}

fn header_text(json: &str) -> Option<String> {
    let items = match Json::read(json).ok()? {
        Json::List(items) => items,
        other => return other.scalar(),
    };
    let values = items.iter().map(|item| Json::read(item).ok()?.scalar());
    Some(values.collect::<Option<Vec<_>>>()?.join(", "))
}

fn plain_body(json: &str) -> Result<Body, Refusal> {
    if !json.starts_with('"') {
        return Ok(Body { bytes: compact(json), kind: JSON });
    }
    let text = Json::read(json)?.scalar().unwrap_or_default();
    let kind = if is_structure(&text) { JSON } else { "text/plain; charset=utf-8" };
    Ok(Body { bytes: text.into_bytes(), kind })
}

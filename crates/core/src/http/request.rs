//! A request that lies inside its action: all that will be sent, but for the credential.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};

use super::arguments::{Arguments, Body, JSON};
use super::base::Origin;
use super::credential::Auth;
use super::delivery::Delivery;
use super::inject::OwnCredential;
use super::template::Template;
use super::written::Written;
use super::{HttpTarget, form, header, path};
use crate::arguments::invalid;
use crate::refusal::{Code, Refusal};
use crate::stream::Rest;

pub struct HttpRequest {
    pub method: Method,
    pub origin: Origin,
    /// The owner's part of the path.
    pub base_path: Template,
    /// The agent's part: empty, or with a slash at its start.
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
    pub rest: Rest,
    /// Set where it doesn't get all of the action's credential.
    pub own: Option<Box<OwnCredential>>,
    pub delivery: Delivery,
    /// Set for a request from the proxy.
    pub written: Option<Box<Written>>,
    /// How much of a body of unknown length the front door says it has read.
    pub(crate) read_ahead: u64,
    /// The path relative to each base that covers it; bases may nest.
    pub(super) relative_paths: Vec<String>,
    /// The paths of all bases on the request's origin.
    base_paths: Vec<String>,
    /// The body's media type, as sent. `None` also for a body that is encoded.
    pub(super) media_type: Option<String>,
    on_first_origin: bool,
}

impl HttpRequest {
    /// A request that Sealpoint itself makes, to `suffix` under the target's first base.
    pub fn own(
        target: &HttpTarget,
        method: Method,
        suffix: &str,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Self, Refusal> {
        let (path, query) = path::split_query(suffix);
        let (path, query) = (path.to_owned(), query.map(str::to_owned));
        let body = body.map(|bytes| Body { bytes, kind: JSON });
        let (rest, delivery) = Default::default();
        let asked = Arguments {
            action: None,
            method,
            origin: None,
            path,
            query,
            headers,
            body,
            rest,
            delivery,
        };
        Self::plan(asked, target)
    }

    pub(crate) fn plan(asked: Arguments, target: &HttpTarget) -> Result<Self, Refusal> {
        let Arguments { method, origin, path, query, mut headers, body, rest, delivery, .. } =
            asked;
        let outside =
            || Refusal::new(Code::NotAllowed, "The URL is outside the action's base URLs.");
        let first = target.urls.first().ok_or_else(outside)?;
        let (origin, whole_path) = match (origin, first.origin()) {
            (Some(origin), _) => (origin, path),
            (None, Some(origin)) => (origin.clone(), format!("{}{path}", first.path())),
            (None, None) => {
                return Err(invalid(format!("Give a whole `url` under {first}, not a `path`.")));
            }
        };
        let covering: Vec<_> = (target.urls.iter())
            .filter_map(|base| Some((base, base.relative(&origin, &whole_path)?)))
            .collect();
        // The longest base, so that a secret in its path is filled in.
        let (base, path) =
            covering.iter().min_by_key(|(_, rest)| rest.len()).ok_or_else(outside)?;

        if let Some(body) = body.as_ref().filter(|_| !matches!(delivery, Delivery::Relayed)) {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(body.kind));
        }
        let own: Vec<_> = target.header_names().map(|name| header::folded(&name)).collect();
        let kept = headers.iter().filter(|(name, _)| !own.contains(&header::folded(name)));
        let headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let on_origin = target.urls.iter().filter(|base| base.is_on(&origin));
        Ok(Self {
            method,
            base_path: base.path().clone(),
            path: (*path).to_owned(),
            query: query.and_then(|query| without_credential(query, target)),
            media_type: media_type(&headers, target),
            headers,
            body: body.map(|body| body.bytes),
            own: None,
            rest,
            delivery,
            written: None,
            read_ahead: 0,
            relative_paths: covering.iter().map(|(_, rest)| rooted(rest).to_owned()).collect(),
            base_paths: on_origin.map(|base| base.path().to_string()).collect(),
            on_first_origin: first.origin() == Some(&origin),
            origin,
        })
    }

    /// The method and path, with the origin where the action's name doesn't imply it, and the refs
    /// of a git push.
    pub(crate) fn label(&self) -> String {
        let origin = if self.on_first_origin { String::new() } else { self.origin.to_string() };
        let refs = self.push().map(|push| format!(" ({push})")).unwrap_or_default();
        format!("{} {origin}{}{refs}", self.method, self.whole_path())
    }

    /// Whether some server would find no name after the path's last slash.
    pub(crate) fn names_a_folder(&self) -> bool {
        let last = self.path.rsplit('/').next().unwrap_or_default();
        path::readings(last).iter().any(|reading| reading == "/")
    }

    /// With a secret's name where the base has one, and without the credential.
    pub(crate) fn url(&self) -> String {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{}{}{query}", self.origin, self.whole_path())
    }

    /// What servers might make of the path, relative to each base that they might find it under.
    pub(super) fn readings(&self) -> Vec<String> {
        let mut readings: Vec<_> =
            self.relative_paths.iter().flat_map(|path| path::readings(path)).collect();
        if self.base_paths.len() > 1 {
            let wholes = path::readings(&self.whole_path());
            for base in self.base_paths.iter().flat_map(|base| path::readings(base)) {
                let rests = wholes.iter().filter_map(|whole| whole.strip_prefix(&base));
                readings.extend(rests.map(rooted).filter(|r| r.starts_with('/')).map(Into::into));
            }
        }
        readings.sort_unstable();
        readings.dedup();
        readings
    }

    /// Readings of the path with the base's path before it, or the last segments of that.
    pub(super) fn readings_with_base(&self) -> Vec<String> {
        let base = self.base_path.to_string();
        let tails = base.match_indices('/').filter_map(|(at, _)| base.get(at..));
        tails.flat_map(|tail| path::readings(&format!("{tail}{}", self.path))).collect()
    }

    pub(super) fn whole_path(&self) -> String {
        rooted(&format!("{}{}", self.base_path, self.path)).to_owned()
    }
}

fn rooted(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// `query` without the parameters that the action sets itself.
fn without_credential(query: String, target: &HttpTarget) -> Option<String> {
    let own = target.auth.as_ref().map(Auth::query).unwrap_or_default();
    if own.is_empty() {
        return Some(query);
    }
    let is_own = |name: &str| own.iter().any(|param| param.name.eq_ignore_ascii_case(name));
    let kept =
        query.split('&').filter(|p| !form::pairs(p.as_bytes()).any(|(name, _)| is_own(&name)));
    Some(kept.collect::<Vec<_>>().join("&")).filter(|query| !query.is_empty())
}

fn media_type(headers: &HeaderMap, target: &HttpTarget) -> Option<String> {
    if headers.contains_key(CONTENT_ENCODING) {
        return None;
    }
    let value = match target.headers.iter().find(|header| header.name == CONTENT_TYPE) {
        Some(fixed) => fixed.value.to_string(),
        None => headers.get(CONTENT_TYPE)?.to_str().ok()?.to_owned(),
    };
    let value = value.to_ascii_lowercase().replace(' ', "");
    Some(value.trim_end_matches(";charset=utf-8").to_owned())
}

//! The placeholders that `sp run` gives tools for tokens, as they come back in requests.
//!
//! A placeholder is never exchanged for the secret where the tool put it: an agent could then have the
//! target store or publish the secret. It is dropped where the action puts its credential, and refused
//! in any other place where a target would take it for one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use memchr::memmem;

use super::arguments::{Arguments, FORM};
use super::credential::Scheme;
use super::{HttpRequest, HttpTarget, form};
use crate::name::ActionName;
use crate::refusal::{Code, Refusal};
use crate::route::{self, HEX_MARK_START, MARK_START, Placeholder};
use crate::stream::Rest;
use crate::text;

/// SigV4's signer replaces it.
const AWS_SESSION_TOKEN: &str = "x-amz-security-token";

/// Vendors that also take their key as a bearer token, each known by a header that its actions set, and
/// the parameter of the query in which it takes the key too.
const OTHER_PLACES: [(&str, Option<&str>); 3] = [
    ("x-goog-api-key", Some("key")),
    ("private-token", Some("private_token")),
    ("anthropic-version", None),
];

/// The placeholders of one action.
pub(crate) struct Dummies<'a> {
    action: &'a ActionName,
    target: &'a HttpTarget,
    mark: String,
}

pub(super) fn header_holds(value: &HeaderValue, mark: &str) -> bool {
    let value = value.as_bytes();
    let basic = value.split_at_checked(6).filter(|(it, _)| it.eq_ignore_ascii_case(b"basic "));
    let decoded = basic.and_then(|(_, login)| STANDARD.decode(login.trim_ascii()).ok());
    holds(value, mark) || decoded.is_some_and(|login| holds(login, mark))
}

/// In either spelling of `mark`.
pub(super) fn holds(text: impl AsRef<[u8]>, mark: &str) -> bool {
    let has = |mark: &str| memmem::find(text.as_ref(), mark.as_bytes()).is_some();
    has(mark) || has(&mark.replace(MARK_START, HEX_MARK_START))
}

impl<'a> Dummies<'a> {
    pub fn of(action: &'a ActionName, target: &'a HttpTarget) -> Self {
        Self { action, target, mark: route::mark(action) }
    }

    pub(super) fn mark(&self) -> &str {
        &self.mark
    }

    fn values(&self) -> impl Iterator<Item = String> {
        let kinds = self.target.placeholders.iter().flat_map(Placeholder::kinds);
        let values = kinds.map(|it| it.value(self.action));
        values.flat_map(|value| [value.replace(':', "%3A"), value])
    }

    /// Whether the URL or a header holds one.
    pub fn are_in(&self, asked: &Arguments) -> bool {
        let in_url = [&asked.path].into_iter().chain(&asked.query).any(|it| holds(it, &self.mark));
        let in_headers = asked.headers.values().any(|value| header_holds(value, &self.mark));
        !self.target.placeholders.is_empty() && (in_url || in_headers)
    }

    /// The path of `asked`, with `{secret:NAME}` for each placeholder that stands where a base URL has it.
    pub fn named_path(&self, asked: &Arguments) -> String {
        let values: Vec<_> = self.values().collect();
        let is_on = |base: &&super::BaseUrl| asked.origin.as_ref().is_some_and(|it| base.is_on(it));
        let fitting = self.target.urls.iter().filter(is_on).filter_map(|base| {
            let rest = base.path().strip_from(&asked.path, &values)?;
            (rest.is_empty() || rest.starts_with('/')).then_some((base, rest))
        });
        let longest = fitting.min_by_key(|(_, rest)| rest.len());
        longest.map_or_else(|| asked.path.clone(), |(base, rest)| format!("{}{rest}", base.path()))
    }

    /// Drops a placeholder from the vendor's [`OTHER_PLACES`]. The key goes where the action puts it.
    pub(super) fn drop_from_other_places(&self, asked: &mut Arguments) {
        let sets = |header: &str| self.target.header_names().any(|name| name == header);
        let Some((_, param)) = OTHER_PLACES.iter().find(|(header, _)| sets(header)) else { return };
        if asked.headers.get(AUTHORIZATION).is_some_and(|value| header_holds(value, &self.mark)) {
            asked.headers.remove(AUTHORIZATION);
        }
        let is_key = |pair: &str| {
            pair.split_once('=').is_some_and(|it| Some(it.0) == *param && holds(it.1, &self.mark))
        };
        if let Some(query) = asked.query.take_if(|query| query.split('&').any(is_key)) {
            let kept: Vec<_> = query.split('&').filter(|pair| !is_key(pair)).collect();
            asked.query = (!kept.is_empty()).then(|| kept.join("&"));
        }
    }

    /// Drops each field of a whole form that is a placeholder, if the target gets the key all the same:
    /// the request `presents` it where the action puts it, or the action has it in the query under the
    /// field's name. Returns whether there was one.
    pub(super) fn drop_from_form(&self, request: &mut HttpRequest, presents: bool) -> bool {
        let is_whole_form = is_form(request) && request.rest == Rest::Nothing;
        let Some(body) = request.body.as_mut().filter(|_| is_whole_form) else { return false };
        let values: Vec<_> = self.values().collect();
        let is_copy = |field: &[u8]| {
            url::form_urlencoded::parse(field).any(|(name, value)| {
                values.iter().any(|it| *it == value) && (presents || self.target.sets_param(&name))
            })
        };
        let fields = body.split(|byte| *byte == b'&').filter(|field| !is_copy(field));
        let kept = fields.collect::<Vec<_>>().join(&b'&');
        let has_dropped = kept.len() < body.len();
        *body = kept;
        has_dropped
    }

    /// Refuses a request that would still carry a placeholder, of this action or another. Other bodies
    /// may hold one as mere text, as a conversation with a model does.
    pub(super) fn refuse_rest(&self, request: &HttpRequest) -> Result<(), Refusal> {
        let secret = self.target.secrets().first().map_or("NAME".into(), ToString::to_string);
        let body = request.body.as_deref().unwrap_or_default();
        let is_signed = request.own.is_none()
            && self.target.auth.as_ref().is_some_and(|auth| auth.scheme == Scheme::SigV4);
        let is_sent = |name: &HeaderName| !(is_signed && name == AWS_SESSION_TOKEN);

        if holds(text::percent_decoded(&request.path).as_bytes(), MARK_START) {
            let flag = format!("a --url that has {{secret:{secret}}} in its place");
            return Err(self.misplaced("The path", &flag));
        }
        let mut headers = request.headers.iter().filter(|(name, _)| is_sent(name));
        if let Some((name, value)) = headers.find(|(_, value)| header_holds(value, MARK_START)) {
            let name = plain(name.as_str());
            let flag = match value.as_bytes().to_ascii_lowercase() {
                it if it.starts_with(b"basic ") => "--auth basic:USER".to_owned(),
                it if it.starts_with(b"bearer ") => {
                    format!("--header '{name}: Bearer {{secret:{secret}}}'")
                }
                _ => format!("--header '{name}: {{secret:{secret}}}'"),
            };
            return Err(self.misplaced(&format!("The header {name}"), &flag));
        }
        let query = request.query.as_deref().unwrap_or_default().as_bytes();
        let form = if is_form(request) { body } else { &[] };
        for (place, encoded) in [("The query's parameter", query), ("The form's field", form)] {
            let is_dummy = |text: &str| holds(text, MARK_START);
            if let Some((name, _)) =
                form::pairs(encoded).find(|it| is_dummy(&it.0) || is_dummy(&it.1))
            {
                let name = plain(&name);
                return Err(
                    self.misplaced(&format!("{place} {name}"), &format!("--auth query:{name}"))
                );
            }
        }
        let is_multipart =
            request.media_type.as_ref().is_some_and(|it| it.starts_with("multipart/"));
        if is_multipart && self.values().any(|value| holds(body, &format!("\r\n\r\n{value}\r\n--")))
        {
            return Err(self.misplaced("A field of the multipart form", "--auth or --header"));
        }
        Ok(())
    }

    fn misplaced(&self, place: &str, flag: &str) -> Refusal {
        let action = self.action;
        let message = format!(
            "{place} holds a placeholder, but the action {action} puts no secret there. Leave it \
             out. If the target expects this action's key there, the user can run `sp action edit \
             {action}` with {flag}."
        );
        Refusal::new(Code::NotAllowed, message)
    }

    /// For a placeholder of another action, in a place that would be passed on as the tool wrote it.
    pub(super) fn foreign(&self, place: &str) -> Refusal {
        let action = self.action;
        let message = format!(
            "{place} holds the placeholder of another action than {action}. Use one that \
             `sp action edit {action} --placeholder` names."
        );
        Refusal::new(Code::NotAllowed, message)
    }
}

fn is_form(request: &HttpRequest) -> bool {
    request.media_type.as_ref().is_some_and(|kind| kind.starts_with(FORM))
}

/// A name from the agent, unless it is unfit for a command that the user may copy.
fn plain(name: &str) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_plain) { name } else { "NAME" }
}

//! HTTP rules: `[unless] METHODS PATH [QUALIFIER] [if CONDITION]`.

use std::cell::LazyCell;
use std::str::FromStr;

use http::Method;

use super::arguments::{FORM, parse_method};
use super::base::BaseUrl;
use super::graphql::{self, Operation};
use super::{HttpRequest, form, path, placeholder};
use crate::arguments::Json;
use crate::condition::{self, Expression, OF_HTTP, Trial};
use crate::name::Invalid;
use crate::refusal::Refusal;
use crate::rules::cache::Cache;
use crate::rules::{Otherwise, Reading, Rules, Ruling};
use crate::stream::Rest;
use crate::text;

/// The rule that an action gets when it is made without an `--allow`.
pub const EVERYTHING: &str = "* /**";

/// Starts a `confirm` rule that names calls which need not ask. With one, every other call asks.
pub const UNLESS: &str = "unless ";

static PARSED: Cache<Rule> = Cache::new();

pub struct Rule {
    is_exception: bool,
    /// `None` for any.
    pub(super) methods: Option<Vec<Method>>,
    /// The origin of a whole URL. The paths then count from it, and not from a base.
    pub(super) host: Option<BaseUrl>,
    /// As written. `None` if it has a query, since to ignore that would widen an `allow` rule.
    pub(super) path: Option<String>,
    /// With stars for parameters, and without a query.
    pub(super) wide_path: String,
    /// What servers make of that.
    readings: Vec<String>,
    pub(super) operation: Option<Operation>,
    /// What a GraphQL document must hold, in lower case.
    word: Option<String>,
    pub(super) condition: Option<Expression>,
}

/// What follows [`UNLESS`] in such a rule.
pub fn exception(rule: &str) -> Option<&str> {
    rule.trim_start().strip_prefix(UNLESS)
}

pub(crate) fn judge(
    rules: &Rules,
    request: &HttpRequest,
    trial: &Trial<'_>,
) -> Result<Ruling, Refusal> {
    let whole = LazyCell::new(|| [request.whole_path()]);
    let whole_readings = LazyCell::new(|| path::readings(&request.whole_path()));
    let readings = LazyCell::new(|| request.readings());
    let with_base = LazyCell::new(|| request.readings_with_base());
    let methods = LazyCell::new(|| methods(request));
    let documents =
        LazyCell::new(|| graphql::documents(request).filter(|_| request.rest == Rest::Nothing));
    let operations = LazyCell::new(|| graphql::operations(documents.as_deref()?));
    let matches = |text: &str, reading: Reading| -> Result<bool, Invalid> {
        let rule = PARSED.get(text, || text.parse())?;
        if rule.is_exception || rule.host.as_ref().is_some_and(|host| !host.is_on(&request.origin))
        {
            return Ok(false);
        }
        let as_written = || {
            let paths = if rule.host.is_some() { &whole[..] } else { &request.relative_paths };
            rule.path.as_ref().is_some_and(|path| paths.iter().any(|written| glob(path, written)))
        };
        let as_read = || {
            let patterns = &rule.readings;
            let any = |paths: &[String]| patterns.iter().any(|p| paths.iter().any(|r| glob(p, r)));
            match rule.host {
                Some(_) => any(&whole_readings),
                None => any(&readings) || rule.may_repeat_base() && any(&with_base),
            }
        };
        let method_fits = |listed: &Vec<Method>| match (&*methods, reading) {
            (None, _) => reading == Reading::Possibly,
            (Some(all), Reading::Surely) => all.iter().all(|method| listed.contains(method)),
            (Some(all), Reading::Possibly) => all.iter().any(|method| listed.contains(method)),
        };
        let operation_fits = |kind| match reading {
            Reading::Surely => operations.as_deref() == Some(&[kind]),
            Reading::Possibly => operations.as_ref().is_none_or(|all| all.contains(&kind)),
        };
        let word_fits = |word: &String| match documents.as_deref() {
            Some(all) => all.iter().any(|document| document.to_ascii_lowercase().contains(word)),
            None => reading == Reading::Possibly,
        };
        Ok(rule.methods.as_ref().is_none_or(method_fits)
            && (as_written() || reading == Reading::Possibly && as_read())
            && rule.operation.is_none_or(operation_fits)
            && rule.word.as_ref().is_none_or(word_fits)
            && rule.condition.as_ref().is_none_or(|it| trial.satisfies(text, it, reading)))
    };
    let ruling = trial.explain(rules.judge(matches))?;
    let allow: Vec<_> =
        rules.confirm.iter().filter_map(|it| exception(it)).map(Into::into).collect();
    if allow.is_empty() || ruling.confirm_reason.is_some() {
        return Ok(ruling);
    }
    let confirm = ruling.confirm.clone();
    let exceptions = Rules { allow, deny: Vec::new(), confirm, otherwise: Otherwise::Confirm };
    Ok(match exceptions.judge(matches)?.confirm_reason {
        Some(_) => ruling.always_asking("none of the action's \"unless\" rules names it".into()),
        None => ruling,
    })
}

/// The request's method, and the one that a `_method` parameter makes of it in common web
/// frameworks. `None` if there are several such parameters, or part of a form is yet to come.
pub(super) fn methods(request: &HttpRequest) -> Option<Vec<Method>> {
    let is_form = request.media_type.as_ref().is_none_or(|kind| kind.starts_with(FORM));
    if is_form && request.method == Method::POST && request.rest != Rest::Nothing {
        return None;
    }
    let body = request.body.as_deref().filter(|_| is_form);
    let encoded = request.query.iter().map(String::as_bytes).chain(body);
    // PHP drops a name's leading spaces, and reads its dots as underscores.
    let named = (encoded.flat_map(form::pairs))
        .filter(|(name, _)| matches!(name.trim_start(), "_method" | ".method"));
    let mut overrides =
        named.map(|(_, name)| parse_method(name.trim())).chain(methods_in_json(request)?);
    let other = overrides.next().flatten();
    overrides.next().is_none().then(|| [request.method.clone()].into_iter().chain(other).collect())
}

/// What each `_method` member of a JSON body names; Laravel reads those too. `None` if the body may
/// have one and can't be read.
fn methods_in_json(request: &HttpRequest) -> Option<Vec<Option<Method>>> {
    let is_json = request.media_type.as_ref().is_some_and(|kind| kind.contains("json"));
    let body = request.body.as_deref().filter(|_| is_json).unwrap_or_default();
    // The name, or an escape of one of its characters. Most bodies have neither, and are not parsed.
    let signs = ["\"_method\"", "\\u005", "\\u006", "\\u007"];
    if !signs.iter().any(|sign| memchr::memmem::find(body, sign.as_bytes()).is_some()) {
        return Some(Vec::new());
    }
    let Json::Object(members) = Json::read(str::from_utf8(body).ok()?).ok()? else {
        return Some(Vec::new());
    };
    let method = |json: &str| parse_method(Json::read(json).ok()?.scalar()?.trim());
    Some(members.iter().filter(|(name, _)| name == "_method").map(|it| method(it.1)).collect())
}

/// Whether `path` matches `pattern`, in time that is the product of their lengths.
fn glob(pattern: &str, path: &str) -> bool {
    // Most rules fail at what precedes their first star or follows their last.
    let Some((start, _)) = pattern.split_once('*') else { return pattern == path };
    let start = start.strip_suffix('/').unwrap_or(start);
    let end = pattern.rsplit('*').next().unwrap_or_default();
    let rests = pattern.strip_prefix(start).zip(path.strip_prefix(start));
    let Some((pattern, path)) = rests.filter(|_| path.ends_with(end)) else { return false };
    let path = path.as_bytes();
    // Whether the pattern so far can match the first `i` bytes of the path, for each `i`.
    let mut reach: Vec<_> = (0..=path.len()).map(|i| i == 0).collect();
    let mut rest = pattern.as_bytes();
    loop {
        rest = match rest {
            [] => return reach.last() == Some(&true),
            // Any number of whole segments, which may be none.
            [b'/', b'*', b'*', after @ ..] if matches!(after, [] | [b'/', ..]) => {
                let none = reach.clone();
                one(&mut reach, path, |byte| byte == b'/');
                any(&mut reach, path, |_| true);
                reach.iter_mut().zip(none).for_each(|(some, none)| *some |= none);
                after
            }
            // An inner segment can't be empty, or a server that merges slashes would skip it.
            [b'/', b'*', after @ ..] if after.starts_with(b"/") => {
                one(&mut reach, path, |byte| byte == b'/');
                one(&mut reach, path, |byte| byte != b'/');
                any(&mut reach, path, |byte| byte != b'/');
                after
            }
            [b'*', b'*', after @ ..] => {
                any(&mut reach, path, |_| true);
                after
            }
            [b'*', after @ ..] => {
                any(&mut reach, path, |byte| byte != b'/');
                after
            }
            [literal, after @ ..] => {
                one(&mut reach, path, |byte| byte == *literal);
                after
            }
        };
        if !reach.contains(&true) {
            return false;
        }
    }
}

/// Extends each match by exactly one byte that `fits`.
fn one(reach: &mut [bool], path: &[u8], fits: impl Fn(u8) -> bool) {
    let mut arriving = false;
    for (index, here) in reach.iter_mut().enumerate() {
        let leaving = *here && path.get(index).is_some_and(|byte| fits(*byte));
        *here = std::mem::replace(&mut arriving, leaving);
    }
}

/// Extends each match by any number of bytes that `fits`.
fn any(reach: &mut [bool], path: &[u8], fits: impl Fn(u8) -> bool) {
    let mut arriving = false;
    for (index, here) in reach.iter_mut().enumerate() {
        *here |= arriving;
        arriving = *here && path.get(index).is_some_and(|byte| fits(*byte));
    }
}

impl Rule {
    fn read(rule: &str) -> Result<Self, String> {
        let condition = Expression::of_rule(rule, OF_HTTP).map_err(|it| format!("has {it}"))?;
        let rule = condition::split(rule).0;
        let is_exception = exception(rule).is_some();
        let words: Vec<_> = exception(rule).unwrap_or(rule).split_whitespace().collect();
        let (methods, path, qualifier) = match words.as_slice() {
            [methods, path] => (*methods, *path, None),
            [methods, path, qualifier] => (*methods, *path, Some(*qualifier)),
            _ => {
                return Err(
                    "must read METHODS PATH [QUALIFIER] [if CONDITION], as in 'GET,HEAD /repos/**'"
                        .into(),
                );
            }
        };
        let methods = (methods != "*").then(|| {
            let listed = methods.split(',').map(parse_method).collect::<Option<_>>();
            listed.ok_or("must start with '*' or with methods, as in GET,HEAD")
        });
        let methods = methods.transpose()?;
        let (host, path) = split_host(path)?;
        let starred = placeholder::starred(path);
        let wide_path = starred.split(['?', '#']).next().unwrap_or_default();
        let for_wire = |path| path::for_wire(path).map_err(|why| why.to_string());
        let wide_path = for_wire(wide_path)?;
        let path = (!path.contains(['?', '#'])).then(|| for_wire(path)).transpose()?;
        let word = qualifier.and_then(|it| it.strip_prefix("graphql:has:"));
        let word = word.filter(|it| !it.is_empty()).map(str::to_ascii_lowercase);
        let operation = qualifier.filter(|_| word.is_none()).map(|qualifier| {
            let kind = qualifier.strip_prefix("graphql:").map(str::as_bytes);
            kind.and_then(Operation::named).ok_or(
                "has an unknown qualifier; there are graphql:query, graphql:mutation, \
                 graphql:subscription and graphql:has:WORD",
            )
        });
        let operation = operation.transpose()?;
        let readings = path::readings(&wide_path);
        Ok(Self {
            is_exception,
            methods,
            host,
            path,
            wide_path,
            readings,
            operation,
            word,
            condition,
        })
    }

    /// Whether the path could start with a base's path. A star for one segment is not taken for that.
    pub(super) fn may_repeat_base(&self) -> bool {
        !self.wide_path.starts_with("/*") || self.wide_path.starts_with("/**")
    }
}

fn split_host(place: &str) -> Result<(Option<BaseUrl>, &str), String> {
    if place.starts_with('/') {
        return Ok((None, place));
    }
    let (_, rest) = (place.split_once("://"))
        .ok_or("needs a path that starts with '/', as in /**, or a whole URL")?;
    let path = rest.find('/').and_then(|at| rest.get(at..));
    let path = path.ok_or("needs a path after its host, as in https://example.com/**")?;
    let host = place.strip_suffix(path).unwrap_or(place).parse();
    Ok((Some(host.map_err(|why| format!("is wrong: {why}"))?), path))
}

impl FromStr for Rule {
    type Err = Invalid;

    fn from_str(rule: &str) -> Result<Self, Invalid> {
        Self::read(rule).map_err(|why| Invalid(format!("the rule {} {why}", text::quoted(rule))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_stays_in_a_segment_and_two_span_any_number() {
        for (pattern, matching, other) in [
            ("/**", "/ /a /a/b/", ""),
            ("/repos/**", "/repos /repos/ /repos/a/b", "/repository /a/repos /Repos/a"),
            ("/a/*/c", "/a/b/c /a/b%2Fb/c", "/a/c /a//c /a/b/b/c /a/b/c/"),
            ("/a/**/c", "/a/c /a/b/b/c", "/ac /a/bc /a/c/d"),
            ("/admin.*", "/admin. /admin.users.list", "/admin /admin.a/b /adminXa"),
            ("/**.json", "/a.json /a/b.json", "/a.json/b"),
        ] {
            assert!(matching.split_whitespace().all(|path| glob(pattern, path)), "{pattern}");
            assert!(!other.split_whitespace().any(|path| glob(pattern, path)), "{pattern}");
        }
        assert!(!glob(&format!("/{}b", "**a".repeat(30)), &format!("/{}", "a".repeat(5000))));
    }

    #[test]
    fn malformed_rules_are_refused() {
        for rule in [
            "",
            "GET",
            "/a",
            "GET a",
            "GET, /a",
            "GET,* /a",
            "GET https://a.test",
            "GET /a/../b",
            "POST /a graphql:delete",
            "POST /a soap:call",
            "POST /a graphql:query more",
        ] {
            assert!(rule.parse::<Rule>().is_err(), "{rule}");
        }
    }
}

//! Tells credentials from settings, by name and by shape, for adoption, the sandbox and `sp doctor`.
//!
//! A value counts as a token unless it is plainly a setting.

mod name;
mod shape;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::name::Role;

const SWITCHES: [&str; 14] = [
    "", "0", "1", "auto", "disabled", "enabled", "false", "no", "none", "null", "off", "on",
    "true", "yes",
];
/// How often a value is taken apart: a URL in a list in JSON is three levels deep.
const NESTING: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Setting,
    /// Neither its name nor its shape says what it is.
    Unknown,
    Credential,
}

pub fn kind(name: &str, value: &str) -> Kind {
    judge(name::role(name), value, NESTING)
}

pub fn is_token(name: &str, value: &str) -> bool {
    kind(name, value) != Kind::Setting
}

/// For text in which any words are usual: a segment of a path, a user's name, a comment.
pub fn in_text(text: &str) -> bool {
    judge(Role::Setting, text, NESTING) != Kind::Setting
}

pub fn in_url(url: &str) -> bool {
    judge_url(url, NESTING) != Kind::Setting
}

/// The positions of the words after the program that hold a token.
pub fn in_arguments(words: &[String]) -> Vec<usize> {
    let pairs = words.iter().zip(words.iter().enumerate().skip(1));
    pairs
        .filter(|(before, (_, word))| {
            judge_word(Role::Setting, before, word, NESTING) != Kind::Setting
        })
        .map(|(_, (at, _))| at)
        .collect()
}

fn judge(role: Role, value: &str, depth: usize) -> Kind {
    let value = value.trim().trim_matches(['"', '\'']);
    let Some(depth) = depth.checked_sub(1) else { return Kind::Unknown };
    if SWITCHES.iter().any(|it| value.eq_ignore_ascii_case(it)) || shape::is_reference(value) {
        return Kind::Setting;
    }
    if shape::is_path(value) {
        return Kind::Setting;
    }
    if role == Role::Credential || value.contains("PRIVATE KEY-----") {
        return Kind::Credential;
    }
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
        return judge_json(role, &json, depth);
    }
    let words: Vec<_> = value.split_whitespace().collect();
    if words.len() > 1 {
        let before = [""].into_iter().chain(words.iter().copied());
        let kinds = before.zip(&words).map(|(before, word)| judge_word(role, before, word, depth));
        let is_phrase = role == Role::Unknown && shape::is_phrase(&words);
        return worst(kinds.chain(is_phrase.then_some(Kind::Unknown)));
    }
    let first = value.split([';', ',', '=']).next().unwrap_or_default();
    if first.contains("://") {
        return judge_url(value, depth);
    }
    if value.contains([';', ',']) {
        return worst(value.split([';', ',']).map(|item| judge(role, item, depth)));
    }
    match assignment(value, '=') {
        Some((name, inner)) => judge_named(role, name, inner, depth),
        None => shape::judge(role, value),
    }
}

/// One word of a command line or a sentence, which the word before it may name.
fn judge_word(role: Role, before: &str, word: &str, depth: usize) -> Kind {
    // A digest pins an image, and is public.
    if word.contains("@sha256:") {
        return Kind::Setting;
    }
    if let Some((name, value)) = assignment(word, '=').or_else(|| header(word)) {
        let is_named = !word.starts_with('-') && role_after(role, before) == Role::Credential;
        return if is_named { Kind::Credential } else { judge_named(role, name, value, depth) };
    }
    let role = match role_after(role, before) {
        _ if word.starts_with('-') => Role::Setting,
        // A flag may take no value, and be followed by the name of a package.
        Role::Unknown if shape::is_package(word) => role,
        named => named,
    };
    judge(role, word, depth)
}

fn role_after(role: Role, before: &str) -> Role {
    let is_flag = before.starts_with('-') && !before.contains('=');
    let is_label = before.ends_with(':') || before.eq_ignore_ascii_case("bearer");
    match name::role(before) {
        // One letter says nothing.
        Role::Unknown if !before.starts_with("--") => role,
        named if is_flag || is_label => named,
        _ => role,
    }
}

/// What stands before an `=` may be the token itself, as in Base64.
fn judge_named(outer: Role, name: &str, value: &str, depth: usize) -> Kind {
    let role = match name::role(name) {
        Role::Unknown if value.trim_matches('=').is_empty() => return shape::judge(outer, name),
        // A letter or two say nothing, as in `LS_COLORS`.
        Role::Unknown if name.len() <= 2 => outer,
        role => role,
    };
    judge(role, value, depth).max(shape::judge(Role::Setting, name))
}

fn judge_json(role: Role, json: &Value, depth: usize) -> Kind {
    match json {
        Value::Array(items) => worst(items.iter().map(|item| judge_json(role, item, depth))),
        Value::Object(fields) => {
            worst(fields.iter().map(|(name, field)| judge_json(name::role(name), field, depth)))
        }
        Value::String(text) => judge(role, text, depth),
        Value::Number(number) => judge(role, &number.to_string(), depth),
        Value::Bool(_) | Value::Null => Kind::Setting,
    }
}

/// Its host is a setting, whatever it looks like.
fn judge_url(url: &str, depth: usize) -> Kind {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    if shape::has_password(rest) {
        return Kind::Credential;
    }
    let (rest, query) = rest.split_once(['?', ';', '#']).unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let user = authority.rsplit_once('@').map(|(user, _)| user);
    let path = Some(path).filter(|_| !(authority.is_empty() && shape::is_path(rest)));
    let parts = user.into_iter().chain(path).map(|part| shape::judge(Role::Setting, part));
    let parameters = query.split(['&', ';', '#']).map(|parameter| {
        let decoded = percent_encoding::percent_decode_str(parameter).decode_utf8_lossy();
        let (name, value) = decoded.split_once('=').unwrap_or(("", &decoded));
        judge(name::role(name), value, depth)
    });
    worst(parts.chain(parameters))
}

fn assignment(text: &str, sign: char) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    text.split_once(sign).filter(|(name, _)| !name.is_empty() && is_name(name))
}

/// `Name: value`, and not `image:tag` or `host:port`.
fn header(word: &str) -> Option<(&str, &str)> {
    assignment(word, ':').filter(|(name, value)| {
        value.starts_with(' ') || name.starts_with("X-") || name::role(name) == Role::Credential
    })
}

fn worst(kinds: impl Iterator<Item = Kind>) -> Kind {
    kinds.max().unwrap_or(Kind::Setting)
}

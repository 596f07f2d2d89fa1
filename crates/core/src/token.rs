//! Tells credentials from settings, by name and by shape, for adoption, the sandbox and `sp doctor`.
//!
//! A value counts as a token unless it is plainly a setting.

mod name;
mod shape;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::Value;

use self::name::Role;
use crate::words::is_in;

const SWITCHES: &str = "0 1 auto disabled enabled false no none null off on true yes";
/// How many levels of a value are parsed: a URL in a list in JSON is three levels deep.
const NESTING: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Setting,
    /// Neither its name nor its shape says what it is.
    Unknown,
    Credential,
}

type Exists = fn(&Path) -> bool;

#[derive(Clone, Copy)]
pub struct Classifier {
    exists: Exists,
    /// How many more levels of a value may be parsed.
    depth: usize,
}

impl Classifier {
    /// `exists` says whether there is such a file, which tells a path from Base64.
    pub const fn new(exists: Exists) -> Self {
        Self { exists, depth: NESTING }
    }

    pub fn kind(self, name: &str, value: &str) -> Kind {
        self.judge(name::role(name), value)
    }

    pub fn is_token(self, name: &str, value: &str) -> bool {
        self.kind(name, value) != Kind::Setting
    }

    /// For text in which any words are usual: a segment of a path, a user's name, a comment.
    pub fn in_text(self, text: &str) -> bool {
        self.judge(Role::Setting, text) != Kind::Setting
    }

    pub fn in_url(self, url: &str) -> bool {
        self.judge_url(url) != Kind::Setting
    }

    /// The positions of the words after the program that hold a token.
    pub fn in_arguments(self, words: &[String]) -> Vec<usize> {
        let pairs = (1..).zip(words.iter().zip(words.iter().skip(1)));
        let kinds =
            pairs.map(|(at, (before, word))| (at, self.judge_word(Role::Setting, before, word)));
        kinds.filter(|(_, kind)| *kind != Kind::Setting).map(|(at, _)| at).collect()
    }

    fn judge(mut self, role: Role, value: &str) -> Kind {
        let value = value.trim().trim_matches(['"', '\'']);
        let Some(depth) = self.depth.checked_sub(1) else { return Kind::Unknown };
        self.depth = depth;
        if value.is_empty()
            || is_in(SWITCHES, value)
            || shape::is_reference(value)
            || shape::is_path(value, self.exists)
        {
            return Kind::Setting;
        }
        if role == Role::Credential || value.contains("PRIVATE KEY-----") {
            return Kind::Credential;
        }
        if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
            return self.judge_json(role, &json);
        }
        let words: Vec<_> = value.split_whitespace().collect();
        if words.len() > 1 {
            let before = [""].into_iter().chain(words.iter().copied());
            let kinds =
                before.zip(&words).map(|(before, word)| self.judge_word(role, before, word));
            let is_phrase = role == Role::Unknown && shape::is_phrase(&words);
            return worst(kinds.chain(is_phrase.then_some(Kind::Unknown)));
        }
        let first = value.split([';', ',', '=']).next().unwrap_or_default();
        if first.contains("://") {
            return self.judge_url(value);
        }
        if value.contains([';', ',']) {
            return worst(value.split([';', ',']).map(|item| self.judge(role, item)));
        }
        match assignment(value, '=') {
            Some((name, inner)) => self.judge_named(role, name, inner),
            None => shape::judge(role, value, self.exists),
        }
    }

    /// One word of a command line or a sentence, which the word before it may name.
    fn judge_word(self, role: Role, before: &str, word: &str) -> Kind {
        // A digest pins an image, and is public.
        if word.contains("@sha256:") {
            return Kind::Setting;
        }
        if let Some((name, value)) = assignment(word, '=').or_else(|| header(word)) {
            let is_named = !word.starts_with('-') && role_after(role, before) == Role::Credential;
            return if is_named { Kind::Credential } else { self.judge_named(role, name, value) };
        }
        let role = match role_after(role, before) {
            _ if word.starts_with('-') => Role::Setting,
            // A flag may take no value, and be followed by the name of a package.
            Role::Unknown if shape::is_package(word) => role,
            named => named,
        };
        self.judge(role, word)
    }

    /// What stands before an `=` may be the token itself, as in Base64.
    fn judge_named(self, outer: Role, name: &str, value: &str) -> Kind {
        let role = match name::role(name) {
            Role::Unknown if value.trim_matches('=').is_empty() => {
                return shape::judge(outer, name, self.exists);
            }
            // A letter or two say nothing, as in `LS_COLORS`.
            Role::Unknown if name.len() <= 2 => outer,
            role => role,
        };
        self.judge(role, value).max(shape::judge(Role::Setting, name, self.exists))
    }

    fn judge_json(self, role: Role, json: &Value) -> Kind {
        match json {
            Value::Array(items) => worst(items.iter().map(|item| self.judge_json(role, item))),
            Value::Object(fields) => {
                worst(fields.iter().map(|(name, field)| self.judge_json(name::role(name), field)))
            }
            Value::String(text) => self.judge(role, text),
            Value::Number(number) => self.judge(role, &number.to_string()),
            Value::Bool(_) | Value::Null => Kind::Setting,
        }
    }

    /// Its host is a setting, whatever it looks like.
    fn judge_url(self, url: &str) -> Kind {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        if shape::has_password(rest) {
            return Kind::Credential;
        }
        let (rest, query) = rest.split_once(['?', ';', '#']).unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        let path =
            Some(path).filter(|_| !(authority.is_empty() && shape::is_path(rest, self.exists)));
        let parts =
            user.into_iter().chain(path).map(|part| shape::judge(Role::Setting, part, self.exists));
        let parameters = query.split(['&', ';', '#']).map(|parameter| {
            let decoded = percent_encoding::percent_decode_str(parameter).decode_utf8_lossy();
            let (name, value) = decoded.split_once('=').unwrap_or(("", &decoded));
            self.judge(name::role(name), value)
        });
        worst(parts.chain(parameters))
    }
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

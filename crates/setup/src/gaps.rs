//! Cuts the tokens out of a server's entry, and puts their current values back in.
//!
//! A token is cut only where adoption found it. Its text may also be an ordinary word elsewhere.

use std::ops::Range;

use percent_encoding::percent_encode_byte;
use sealpoint_core::adoption::{Adoption, Gap};
use sealpoint_core::name::SecretName;
use sealpoint_core::secret::Secrets;
use serde_json::Value;

use crate::client::Client;
use crate::config::Config;
use crate::plan::{Move, Place};
use crate::remote::decoded;
use crate::server::{HEADERS, Server, URLS, VARIABLES};

/// A JSON pointer to a value, and a range of its text.
type Spot = (String, Range<usize>);

pub fn record(config: &Config, server: &Server, plan: &Move) -> Result<Adoption, String> {
    let mut cuts: Vec<(Spot, &SecretName)> = Vec::new();
    for (secret, place) in &plan.tokens.places {
        if matches!(place, Place::Shell(_)) {
            continue;
        }
        let lost = || format!("Sealpoint could not put {place} back later");
        let token = plan.tokens.secrets.get(secret).ok_or_else(lost)?;
        let token = str::from_utf8(token.expose()).map_err(|_| lost())?;
        let mut spots = spots(server, place, token);
        spots.retain(|spot| cuts.iter().all(|(taken, _)| taken != spot));
        // A variable may be set twice. Anywhere else, a second copy has a secret of its own.
        if !matches!(place, Place::Variable(_)) {
            spots.truncate(1);
        }
        if spots.is_empty() {
            return Err(lost());
        }
        cuts.extend(spots.into_iter().map(|spot| (spot, secret)));
    }
    cuts.sort_by_key(|((pointer, range), _)| (pointer.clone(), range.start));

    let (mut entry, mut gaps) = (server.entry.clone(), Vec::new());
    for ((pointer, range), secret) in cuts {
        let unfit = || "Sealpoint could not put its tokens back later".to_owned();
        let original = server.entry.pointer(&pointer).map(text_of).ok_or_else(unfit)?;
        let value = entry.pointer_mut(&pointer).ok_or_else(unfit)?;
        let (bare, text) = (!value.is_string(), text_of(value));
        let at = range.start.checked_sub(original.len() - text.len()).ok_or_else(unfit)?;
        let (before, after) = text.get(..at).zip(original.get(range.end..)).ok_or_else(unfit)?;
        *value = format!("{before}{after}").into();
        let in_url = URLS.iter().any(|field| pointer.strip_prefix('/') == Some(field));
        let unescaped = in_url.then(|| {
            let token = original.get(range).unwrap_or_default();
            "!$&'()*+,/:;=?@[]|".chars().filter(|c| token.contains(*c)).collect()
        });
        gaps.push(Gap { pointer, at: at as u64, secret: secret.clone(), unescaped, bare });
    }
    Ok(Adoption {
        action: plan.action.name.clone(),
        client: config.client.name().into(),
        file: config.path.to_string_lossy().into_owned(),
        place: server.place.clone(),
        entry,
        gaps,
    })
}

/// Where the entry has `token` in the role of `place`.
fn spots(server: &Server, place: &Place, token: &str) -> Vec<Spot> {
    let last_in = |(pointer, text): (String, String)| {
        text.rfind(token).map(|at| (pointer, at..at + token.len()))
    };
    let member = |fields: &[&'static str], name: &str| {
        let (field, members) = server.field(fields)?;
        Some((pointer(field, name), text_of(members.get(name)?)))
    };
    let sets = |word: &str, name: &str| {
        word.strip_prefix("--env=").unwrap_or(word).split_once('=') == Some((name, token))
    };
    let words = words(server).into_iter();
    match place {
        Place::Shell(_) => Vec::new(),
        Place::Header(name) => member(&HEADERS, name).and_then(last_in).into_iter().collect(),
        Place::Variable(name) => {
            let words = words.filter(|(_, word)| sets(word, name));
            member(&VARIABLES, name).into_iter().chain(words).filter_map(last_in).collect()
        }
        Place::Argument(_, name) => {
            let is_header =
                |word: &str| word.split_once(':').is_some_and(|it| it.1.trim() == token);
            words.filter(|(_, it)| sets(it, name) || is_header(it)).filter_map(last_in).collect()
        }
        Place::Path | Place::Parameter(_) | Place::User | Place::Password => {
            let (Some((field, _)), Some(url)) = (server.field(&URLS), server.url()) else {
                return Vec::new();
            };
            let is_token = |part: &&str| decoded(part).is_ok_and(|part| part == token);
            let parts = url_parts(url, place).unwrap_or_default().into_iter().filter(is_token);
            let start = |part: &str| part.as_ptr().addr() - url.as_ptr().addr();
            parts.map(|part| (format!("/{field}"), start(part)..start(part) + part.len())).collect()
        }
    }
}

/// The slices of `url` that have the role of `place`.
fn url_parts<'a>(url: &'a str, place: &Place) -> Option<Vec<&'a str>> {
    let (_, rest) = url.split('#').next()?.split_once("://")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut segments = rest.split('/');
    let login = segments.next()?.rsplit_once('@').map(|(login, _)| login);
    Some(match place {
        Place::User => vec![login?.split(':').next()?],
        Place::Password => vec![login?.split_once(':')?.1],
        Place::Parameter(wanted) => {
            let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            let named = pairs.filter(|(name, _)| decoded(name).as_ref() == Ok(wanted));
            named.map(|(_, value)| value).collect()
        }
        _ => segments.collect(),
    })
}

/// The program and its arguments, each with its pointer.
fn words(server: &Server) -> Vec<(String, String)> {
    let mut words = Vec::new();
    for field in ["command", "args"] {
        match server.entry.get(field) {
            Some(Value::Array(items)) => words.extend(
                items.iter().enumerate().map(|(at, it)| (format!("/{field}/{at}"), text_of(it))),
            ),
            Some(one) => words.push((format!("/{field}"), text_of(one))),
            None => {}
        }
    }
    words
}

pub fn pointer(field: &str, member: &str) -> String {
    format!("/{field}/{}", member.replace('~', "~0").replace('/', "~1"))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The entry with its tokens. The error says why there is none, and quotes no value.
pub fn fill(adoption: &Adoption, client: Client, secrets: &Secrets) -> Result<Value, String> {
    let mut entry = adoption.entry.clone();
    for Gap { pointer, at, secret, unescaped, bare } in adoption.gaps.iter().rev() {
        let token = secrets.get(secret).ok_or_else(|| format!("the secret {secret} is gone"))?;
        let token = match (unescaped, str::from_utf8(token.expose())) {
            (Some(unescaped), _) => encoded(token.expose(), unescaped),
            (None, Ok(text)) if !text.contains('\0') && !client.expands(text) => text.to_owned(),
            _ => return Err(format!("{} would misread the value of {secret}", client.title())),
        };
        let damaged = || "its record in the vault is damaged".to_owned();
        let value = entry.pointer_mut(pointer).ok_or_else(damaged)?;
        let at = usize::try_from(*at).map_err(|_| damaged())?;
        let halves = value.as_str().and_then(|text| text.split_at_checked(at));
        let (before, after) = halves.ok_or_else(damaged)?;
        let text = format!("{before}{token}{after}");
        let number = text.parse::<serde_json::Number>().ok();
        let number = number.filter(|number| *bare && number.to_string() == text);
        *value = number.map_or(Value::String(text), Value::Number);
    }
    Ok(entry)
}

pub fn encoded(token: &[u8], unescaped: &str) -> String {
    let mut text = String::new();
    for &byte in token {
        let c = char::from(byte);
        if c.is_ascii_alphanumeric() || "-._~".contains(c) || unescaped.contains(c) {
            text.push(c);
        } else {
            text.push_str(percent_encode_byte(byte));
        }
    }
    text
}

/// Whether `entry` is the adopted one, whatever tokens it has.
pub fn matches(adoption: &Adoption, entry: &Value) -> bool {
    let without_tokens = |mut entry: Value| {
        for gap in &adoption.gaps {
            entry.pointer_mut(&gap.pointer)?.take();
        }
        Some(entry)
    };
    without_tokens(entry.clone()) == without_tokens(adoption.entry.clone())
}

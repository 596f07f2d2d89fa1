//! The lines of a .env file. The usual libraries expand `$NAME` and quote the line in their errors,
//! and neither will do for secrets.

use sealpoint_core::secret::SecretValue;

use super::import::{Entry, Malformed};

const QUOTES: [char; 3] = ['"', '\'', '`'];
const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];

type Read<T> = Result<T, &'static str>;

pub fn entries(text: &str) -> Result<Vec<Entry>, Malformed> {
    let (mut entries, mut rest) = (Vec::new(), text);
    loop {
        // Files that were joined have a byte order mark in the middle.
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let at = text.len() - rest.len();
        if rest.is_empty() {
            return Ok(entries);
        } else if rest.starts_with('#') {
            rest = first_line(rest).1;
        } else {
            let (key, value, after) =
                assignment(rest).map_err(|why| Malformed { at, why: why.into() })?;
            entries.push(Entry { at, key: key.to_owned(), value });
            rest = after;
        }
    }
}

/// The key, the value, and the lines after them.
fn assignment(text: &str) -> Read<(&str, SecretValue, &str)> {
    let (key, rest) = (text.split_once('=').filter(|(key, _)| !key.contains('\n')))
        .ok_or("this is not NAME=value; put a value of several lines in quotes")?;
    let exported = key.strip_prefix("export").filter(|key| key.starts_with(is_blank));
    let key = exported.filter(|key| !key.trim().is_empty()).unwrap_or(key).trim();
    let mut chars = rest.trim_start_matches(is_blank).chars();
    let (value, after) = match chars.next() {
        Some(quote) if QUOTES.contains(&quote) => quoted(chars.as_str(), quote)?,
        Some(quote) if CURLY_QUOTES.contains(&quote) => {
            return Err("the value starts with a curly quote; use a straight one");
        }
        _ => {
            let (line, after) = first_line(rest);
            (bare(line)?, after)
        }
    };
    Ok((key, value, after))
}

/// A `#` starts a comment only after a space, as in a shell.
fn bare(line: &str) -> Read<SecretValue> {
    let mut marks = line.match_indices('#').filter_map(|(index, _)| line.get(..index));
    let value = marks.find(|before| before.ends_with(is_blank)).unwrap_or(line).trim();
    if value.starts_with("-----BEGIN ") && !value.contains("-----END ") {
        return Err("the value goes on below; put a value of several lines in quotes");
    }
    if value == "=" {
        return Err("this looks like the end of the value above; put that on one line");
    }
    Ok(SecretValue::new(value.into()))
}

/// Reads on from an opening quote. Only double quotes have escapes.
fn quoted(text: &str, quote: char) -> Read<(SecretValue, &str)> {
    let mut escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !escaped;
        escaped = quote == '"' && c == '\\' && !escaped;
        closes
    };
    let (inner, rest) = text.split_once(closes).ok_or("the quote is never closed")?;
    let (tail, after) = first_line(rest);
    if !tail.trim().is_empty() && !tail.trim_start().starts_with('#') {
        return Err(match inner.contains('\n') {
            true => "the quote is not closed before the next one opens",
            false => "text follows the closing quote; put the whole value in one pair of quotes",
        });
    }
    // Never longer than `inner`, so it doesn't move and leave a copy.
    let mut value = Vec::with_capacity(inner.len());
    let mut bytes = inner.bytes();
    while let Some(byte) = bytes.next() {
        match (byte == b'\\' && quote == '"').then(|| bytes.next()).flatten() {
            None => value.push(byte),
            Some(b'n') => value.push(b'\n'),
            Some(b'r') => value.push(b'\r'),
            Some(b't') => value.push(b'\t'),
            Some(itself @ (b'"' | b'\\' | b'$' | b'`')) => value.push(itself),
            Some(other) => value.extend([byte, other]),
        }
    }
    Ok((SecretValue::new(value), after))
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}

//! The lines of a .env file. The usual libraries expand `$NAME` and quote the line in their errors,
//! and neither will do for secrets.

use crate::secret::SecretValue;

const QUOTES: [char; 3] = ['"', '\'', '`'];
const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];

type Read<T> = Result<T, &'static str>;

/// A key and its value, at an offset in the file.
pub struct Entry {
    pub at: usize,
    pub key: String,
    pub value: SecretValue,
}

/// What is wrong at an offset, in a message that quotes nothing from the file but a valid name.
pub struct Malformed {
    pub at: usize,
    pub why: String,
}

/// An assignment with all of its lines, or one other line.
pub struct Statement<'a> {
    pub at: usize,
    pub text: &'a str,
    /// Also true of an empty line.
    pub is_comment: bool,
    /// A key and its value, also where they are commented out.
    pub assignment: Read<(&'a str, SecretValue)>,
}

/// The assignments of a file that has nothing else but comments.
pub fn entries(text: &str) -> Result<Vec<Entry>, Malformed> {
    let entry = |Statement { at, assignment, .. }| match assignment {
        Ok((key, value)) => Ok(Entry { at, key: key.to_owned(), value }),
        Err(why) => Err(Malformed { at, why: why.into() }),
    };
    statements(text).filter(|statement| !statement.is_comment).map(entry).collect()
}

/// All of `text`. It goes on past a line that is no assignment, as in a script for direnv.
pub fn statements(text: &str) -> impl Iterator<Item = Statement<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = text.get(at..)?;
        let line = rest.split_inclusive('\n').next()?;
        let is_comment = unindented(line).starts_with('#') || unindented(line).trim().is_empty();
        let source = if is_comment { line } else { rest };
        let read = assignment(unindented(unindented(source).trim_start_matches('#')));
        let length = read.as_ref().map_or(line.len(), |(.., after)| source.len() - after.len());
        let assignment = read.map(|(key, value, _)| (key, value));
        let statement = Statement { at, text: rest.get(..length)?, is_comment, assignment };
        at += length;
        Some(statement)
    })
}

/// Files that were joined have a byte order mark in the middle.
fn unindented(text: &str) -> &str {
    text.trim_start_matches(|c| is_blank(c) || c == '\u{feff}')
}

/// The key, the value, and the lines after them.
fn assignment(text: &str) -> Read<(&str, SecretValue, &str)> {
    let (key, rest) = (first_line(text).0.find('=').and_then(|_| text.split_once('=')))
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
    Ok(SecretValue::typed(value.as_bytes()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_cover_the_whole_text_and_go_on_past_other_lines() {
        let lines =
            ["use nix\n", "\n", " A='1\n2' # b\n", "# B=3\n", "# C='4\n", "D=\"5\n", "E=6'"];
        let text = lines.concat();
        assert!(statements(&text).map(|it| it.text).eq(lines));
        let keys = statements(&text).filter_map(|it| Some(it.assignment.ok()?.0));
        assert!(keys.eq(["A", "B", "E"]));
    }
}

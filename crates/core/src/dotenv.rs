//! The lines of a .env file. The usual libraries expand `$NAME` and quote the line in their errors,
//! and neither will do for secrets.
//!
//! Whoever looks for tokens gets the likeliest reading of each line. An import takes only what is
//! beyond doubt.

mod doubt;

use crate::pasted::{self, CURLY_QUOTES};
use crate::secret::SecretValue;

const QUOTES: [char; 3] = ['"', '\'', '`'];
const NO_ASSIGNMENT: &str = "this is not NAME=value; put a value of several lines in quotes";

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
    /// Why the value may have been meant otherwise.
    doubt: Option<&'static str>,
}

/// One reading of a value, and the lines after it.
struct Value<'a> {
    value: SecretValue,
    doubt: Option<&'static str>,
    after: &'a str,
}

/// What stands before a key.
#[derive(Clone, Copy, PartialEq)]
enum Keyword {
    None,
    Export,
    /// As a shell prints its variables.
    Declare,
}

/// The assignments of a file that has nothing else but comments.
pub fn entries(text: &str) -> Result<Vec<Entry>, Malformed> {
    let entry = |Statement { at, assignment, doubt, .. }| match (assignment, doubt) {
        (Err(why), _) | (_, Some(why)) => Err(Malformed { at, why: why.into() }),
        (Ok((key, value)), None) => Ok(Entry { at, key: key.to_owned(), value }),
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
        let read = assignment(unindented(unindented(source).trim_start_matches('#')), is_comment);
        let length = read.as_ref().map_or(line.len(), |(_, it)| source.len() - it.after.len());
        let doubt = read.as_ref().ok().and_then(|(key, it)| doubt::invisible(key).or(it.doubt));
        let assignment = read.map(|(key, it)| (key, it.value));
        let statement = Statement { at, text: rest.get(..length)?, is_comment, assignment, doubt };
        at += length;
        Some(statement)
    })
}

/// Files that were joined have a byte order mark in the middle.
fn unindented(text: &str) -> &str {
    text.trim_start_matches(|c| is_blank(c) || c == '\u{feff}')
}

fn assignment(text: &str, is_comment: bool) -> Read<(&str, Value<'_>)> {
    let (keyword, text) = keyword(text);
    let (line, after) = first_line(text);
    let is_name = |key: &str| {
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    // In a comment, a colon is prose.
    if let Some((key, rest)) = line.split_once(": ").filter(|(key, _)| !is_comment && is_name(key))
    {
        let rest = rest.trim().trim_matches(QUOTES);
        let doubt = Some("this is not NAME=value; only some readers take a colon, so write =");
        return Ok((key, Value { value: SecretValue::typed(rest.as_bytes()), doubt, after }));
    }
    let Some((key, rest)) = line.find('=').and_then(|_| text.split_once('=')) else {
        if keyword == Keyword::Declare && is_name(line.trim()) {
            let value = SecretValue::new(Vec::new());
            return Ok((line.trim(), Value { value, doubt: None, after }));
        }
        return Err(if pasted::is_fence(line) { pasted::STRAY_FENCE } else { NO_ASSIGNMENT });
    };
    let mut chars = rest.trim_start_matches(is_blank).chars();
    let value = match chars.next() {
        Some(quote) if QUOTES.contains(&quote) => quoted(chars.as_str(), quote, keyword)?,
        Some(quote) if CURLY_QUOTES.contains(&quote) => {
            return Err("the value starts with a curly quote; use a straight one");
        }
        _ => bare(rest, keyword)?,
    };
    Ok((key.trim(), value))
}

/// Splits off `export`, `declare -x` or `typeset -x`, unless that word is the key itself.
fn keyword(text: &str) -> (Keyword, &str) {
    fn word(text: &str) -> Option<(&str, &str)> {
        let (word, rest) = text.split_at_checked(first_line(text).0.find(is_blank)?)?;
        Some((word, rest.trim_start_matches(is_blank))).filter(|(_, rest)| !rest.starts_with('='))
    }
    match word(text) {
        Some(("export", rest)) => (Keyword::Export, rest),
        Some(("declare" | "typeset", rest)) => match word(rest) {
            Some(("-x" | "-rx" | "-xr" | "-gx" | "-xg" | "--", rest)) => (Keyword::Declare, rest),
            _ => (Keyword::None, text),
        },
        _ => (Keyword::None, text),
    }
}

/// A `#` starts a comment only after a space, as in a shell.
fn bare(text: &str, keyword: Keyword) -> Read<Value<'_>> {
    let (line, after) = first_line(text);
    let mut marks = line.match_indices('#').filter_map(|(index, _)| line.get(..index));
    let value = marks.find(|before| before.ends_with(is_blank)).unwrap_or(line).trim();
    if value.starts_with("-----BEGIN ") && !value.contains("-----END ") {
        return Err("the value goes on below; put a value of several lines in quotes");
    }
    if value == "=" {
        return Err("this looks like the end of the value above; put that on one line");
    }
    let value = SecretValue::typed(value.as_bytes());
    let text = str::from_utf8(value.expose()).unwrap_or_default();
    let doubt = if text.starts_with(QUOTES) {
        Some("an invisible character stands before the quote; type the line again")
    } else if keyword == Keyword::Declare && text.contains(['\\', '\'', '"', '`']) {
        Some("a shell would rewrite a part of the value; store it with `sp secret set`")
    } else {
        doubt::bare(text, keyword != Keyword::None)
    };
    Ok(Value { value, doubt, after })
}

/// Reads on from an opening quote. Only double quotes have escapes.
fn quoted(text: &str, quote: char, keyword: Keyword) -> Read<Value<'_>> {
    let mut escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !escaped;
        escaped = quote == '"' && c == '\\' && !escaped;
        closes
    };
    let (inner, rest) = text.split_once(closes).ok_or("the quote is never closed")?;
    let (tail, after) = first_line(rest);
    let ends = match tail.trim().strip_prefix(';') {
        Some(rest) => rest.is_empty() || rest.starts_with(" #"),
        None => tail.trim().is_empty() || tail.trim_start().starts_with('#'),
    };
    if !ends {
        return Err(match inner.contains('\n') {
            true => "the quote is not closed before the next one opens",
            false => doubt::invisible(tail).unwrap_or(
                "text follows the closing quote; put the whole value in one pair of quotes",
            ),
        });
    }
    let is_declared = keyword == Keyword::Declare;
    // Never longer than `inner`, so it doesn't move and leave a copy.
    let mut value = Vec::with_capacity(inner.len());
    let mut bytes = inner.bytes();
    while let Some(byte) = bytes.next() {
        match (byte == b'\\' && quote == '"').then(|| bytes.next()).flatten() {
            None => value.push(byte),
            Some(b'n') if !is_declared => value.push(b'\n'),
            Some(b'r') if !is_declared => value.push(b'\r'),
            Some(b't') if !is_declared => value.push(b'\t'),
            Some(itself @ (b'"' | b'\\' | b'$' | b'`')) => value.push(itself),
            Some(other) => value.extend([byte, other]),
        }
    }
    let doubt = match is_declared {
        true => doubt::declared(inner, quote, tail),
        false => doubt::quoted(inner, quote, tail),
    };
    Ok(Value { value: SecretValue::new(value), doubt, after })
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

    #[test]
    fn a_line_that_an_import_refuses_still_has_a_value_to_search() {
        for (line, value) in [("A=x#y", "x#y"), ("A=`x`", "x"), ("A: 'x'", "x"), ("A=$x", "$x")] {
            assert!(entries(line).is_err(), "{line}");
            let (key, read) = statements(line).next().unwrap().assignment.unwrap();
            assert_eq!((key, read.expose()), ("A", value.as_bytes()));
        }
    }
}

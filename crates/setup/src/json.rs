//! Edits JSON, with or without comments, by splicing its text.
//!
//! The parser's own editor lays out an object anew when it adds to it, so only its ranges are used.

use std::ops::Range;

use jsonc_parser::ast::{self, Object, ObjectProp};
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::config::Splice;

/// JSON with comments and trailing commas. No client reads JSON5.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub fn parse(text: &str) -> Result<Value, String> {
    // Not by way of the syntax tree, which would take as much memory again.
    match jsonc_parser::parse_to_serde_value(text, &DIALECT) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Ok(root(text)?.map_or_else(|| json!({}), |root| ast::Value::Object(root).into())),
    }
}

/// `None` for a file with nothing but blanks and comments.
fn root(text: &str) -> Result<Option<Object<'_>>, String> {
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &DIALECT);
    match parsed.map(|parsed| parsed.value) {
        Ok(None) => Ok(None),
        Ok(Some(ast::Value::Object(root))) => Ok(Some(root)),
        Ok(Some(_)) => Err("is not a JSON object".into()),
        Err(error) => {
            let (line, column) = (error.line_display(), error.column_display());
            Err(format!("is not valid JSON at line {line}, column {column}"))
        }
    }
}

pub fn set(text: &str, place: &[String], new: &Value) -> Option<Vec<Splice>> {
    let nested = |keys: &[String]| keys.iter().rfold(new.clone(), |inner, key| json!({key: inner}));
    let Some(root) = root(text).ok()? else {
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        return Some(vec![(text.len()..text.len(), format!("{gap}{:#}\n", nested(place)))]);
    };
    let step = root.properties.first().and_then(|first| own_line_indent(text, first.start()));
    let step = step.filter(|step| !step.is_empty()).unwrap_or("  ");
    let (mut object, mut keys) = (&root, place);
    loop {
        let (key, below) = keys.split_first()?;
        let Some(property) = named(object, key) else {
            return append(text, object, key, &nested(below), step);
        };
        match &property.value {
            ast::Value::Object(inner) if !below.is_empty() => (object, keys) = (inner, below),
            old => {
                let new = match own_line_indent(text, property.start()) {
                    Some(indent) => pretty(&nested(below), indent, step)?,
                    None => nested(below).to_string(),
                };
                return Some(vec![(old.start()..old.end(), new)]);
            }
        }
    }
}

fn append(text: &str, to: &Object, key: &str, new: &Value, step: &str) -> Option<Vec<Splice>> {
    let close = to.end().checked_sub(1)?;
    let end = text.get(..close)?.trim_end().len();
    let (key, last) = (json!(key), to.properties.last());
    let one_line = !text.get(to.start()..close)?.contains('\n');
    let outer = line_indent(text, to.start())?;
    let mut added = match last {
        Some(_) if one_line => format!(" {key}: {new}"),
        _ => {
            let beside = last.and_then(|last| own_line_indent(text, last.start()));
            let indent = beside.map_or_else(|| format!("{outer}{step}"), str::to_owned);
            format!("\n{indent}{key}: {}", pretty(new, &indent, step)?)
        }
    };
    let mut splices = Vec::new();
    match last {
        Some(last) if comma_after(text, last).is_some() => added.push(','),
        Some(last) => splices.push((last.end()..last.end(), ",".into())),
        None if one_line => added.extend(["\n", outer]),
        None => {}
    }
    splices.push((end..end, added));
    Some(splices)
}

pub fn remove(text: &str, place: &[String]) -> Option<Vec<Splice>> {
    let (root, (name, above)) = (root(text).ok()??, place.split_last()?);
    let object =
        above.iter().try_fold(&root, |object, key| named(object, key)?.value.as_object())?;
    let property = named(object, name)?;
    let (mut start, mut end, mut commas) = (property.start(), property.end(), None);
    match comma_after(text, property) {
        Some(comma) if comma == end => end += 1,
        Some(comma) => commas = Some(comma),
        None => {
            let before = object.properties.iter().rfind(|other| other.end() <= start);
            commas = before.and_then(|before| comma_after(text, before));
        }
    }
    let (before, after) = (text.get(..start)?, text.get(end..)?);
    // What follows on the line must not be drawn into a comment on the line before.
    start = match after.lines().next().is_some_and(|rest| rest.trim().is_empty()) {
        true => before.trim_end().len(),
        false if own_line_indent(text, start).is_some() => start,
        false => before.trim_end_matches(' ').len(),
    };
    let close = object.end().checked_sub(1)?;
    if start == object.start() + 1 && text.get(end..close)?.trim().is_empty() {
        end = close;
    }
    let ranges = commas.map(|comma| comma..comma + 1).into_iter().chain(Some(start..end));
    Some(ranges.map(|range| (range, String::new())).collect())
}

/// The range of the list at `place`, and those of its items.
fn list(text: &str, place: &[String]) -> Option<(Range<usize>, Vec<Range<usize>>)> {
    let (root, (name, above)) = (root(text).ok()??, place.split_last()?);
    let object =
        above.iter().try_fold(&root, |object, key| named(object, key)?.value.as_object())?;
    let list = named(object, name)?.value.as_array()?;
    Some((list.start()..list.end(), list.elements.iter().map(|it| it.start()..it.end()).collect()))
}

pub fn push(text: &str, place: &[String], item: &Value) -> Option<Vec<Splice>> {
    let (list, items) = list(text, place)?;
    let (at, added) = match items.last().map(|last| (last.end, own_line_indent(text, last.start))) {
        None => (list.start + 1, item.to_string()),
        Some((end, None)) => (end, format!(", {item}")),
        Some((end, Some(indent))) => (end, format!(",\n{indent}{item}")),
    };
    Some(vec![(at..at, added)])
}

pub fn pull(text: &str, place: &[String], at: usize) -> Option<Vec<Splice>> {
    let (_, items) = list(text, place)?;
    let item = items.get(at)?;
    let ranges = match at.checked_sub(1).and_then(|before| items.get(before)) {
        Some(before) => {
            let comma = comma_at(text, before.end)?;
            // The line end after a comment must stay.
            let is_blank = text.get(comma + 1..item.start)?.trim().is_empty();
            [
                Some(comma..comma + 1),
                Some(if is_blank { comma + 1..item.end } else { item.clone() }),
            ]
        }
        None => [Some(item.clone()), comma_at(text, item.end).map(|comma| comma..comma + 1)],
    };
    Some(ranges.into_iter().flatten().map(|range| (range, String::new())).collect())
}

/// Of two with one name, clients take the later.
fn named<'a, 'b>(object: &'a Object<'b>, key: &str) -> Option<&'a ObjectProp<'b>> {
    object.properties.iter().rfind(|property| property.name.as_str() == key)
}

fn comma_after(text: &str, property: &ObjectProp) -> Option<usize> {
    comma_at(text, property.end())
}

/// Where the comma is, if one comes next from `end` on.
fn comma_at(text: &str, end: usize) -> Option<usize> {
    let mut scanner = Scanner::new(text.get(end..)?, &ScannerOptions::default());
    loop {
        match scanner.scan().ok()?? {
            Token::CommentLine(_) | Token::CommentBlock(_) => {}
            Token::Comma => return Some(end + scanner.token_start()),
            _ => return None,
        }
    }
}

/// The blanks at the start of the line that `at` is on.
fn line_indent(text: &str, at: usize) -> Option<&str> {
    let line = text.get(..at)?.rsplit('\n').next()?;
    line.strip_suffix(line.trim_start())
}

/// As [`line_indent`], if nothing else comes before `at` on its line.
fn own_line_indent(text: &str, at: usize) -> Option<&str> {
    let (_, line) = text.get(..at)?.rsplit_once('\n')?;
    line.trim().is_empty().then_some(line)
}

fn pretty(value: &Value, indent: &str, step: &str) -> Option<String> {
    let (mut bytes, formatter) = (Vec::new(), PrettyFormatter::with_indent(step.as_bytes()));
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).ok()?;
    Some(String::from_utf8(bytes).ok()?.replace('\n', &format!("\n{indent}")))
}

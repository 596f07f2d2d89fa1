//! Edits TOML by splicing its text.
//!
//! Printing a parsed document would change its line ends and the order of its dotted keys, so only
//! the parser's spans are used.

use std::ops::Range;

use serde_json::{Value, json};
use toml_edit::{Document, InlineTable, Item, Key};

use crate::config::Splice;

pub fn parse(text: &str) -> Result<Value, String> {
    match Document::parse(text) {
        Ok(document) => Ok(plain(document.as_item())),
        Err(error) => {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or(text);
            Err(format!("is not valid TOML at line {}", before.matches('\n').count() + 1))
        }
    }
}

fn plain(item: &Item) -> Value {
    use toml_edit::Value as Toml;
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, plain(item))).collect();
    }
    match item {
        Item::ArrayOfTables(tables) => tables.iter().map(|it| plain(&it.clone().into())).collect(),
        Item::Value(Toml::Array(values)) => values.iter().map(|it| plain(&it.into())).collect(),
        Item::Value(Toml::String(text)) => json!(text.value()),
        Item::Value(Toml::Integer(number)) => json!(number.value()),
        Item::Value(Toml::Float(number)) => json!(number.value()),
        Item::Value(Toml::Boolean(truth)) => json!(truth.value()),
        Item::Value(Toml::Datetime(time)) => json!(time.value().to_string()),
        _ => Value::Null,
    }
}

fn written(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::String(text) => text.into(),
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) if number.is_f64() => number.as_f64()?.into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::Array(values) => {
            values.iter().map(written).collect::<Option<toml_edit::Array>>()?.into()
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| Some((key, written(value)?)));
            fields.collect::<Option<InlineTable>>()?.into()
        }
        Value::Null => return None,
    })
}

/// A new document. What TOML has no form for is left out.
pub fn document(value: &Value) -> String {
    let fields = value.as_object().into_iter().flatten();
    let items = fields.filter_map(|(key, value)| Some((key, expanded(written(value)?))));
    toml_edit::DocumentMut::from(items.collect::<toml_edit::Table>()).to_string()
}

/// With tables under headers, as the client writes them and expects to edit them.
fn expanded(value: toml_edit::Value) -> Item {
    match value {
        toml_edit::Value::InlineTable(fields) => {
            Item::Table(fields.into_iter().map(|(key, value)| (key, expanded(value))).collect())
        }
        other => Item::Value(other),
    }
}

/// Sets a whole new server, or one field of a server that has a `command`.
pub fn set(text: &str, place: &[String], new: &Value) -> Option<Vec<Splice>> {
    let (document, (name, above)) = (Document::parse(text).ok()?, place.split_last()?);
    let (key, value) = (Key::new(name), written(new)?);
    let parent = above.iter().try_fold(document.as_item(), |item, key| item.get(key));
    if let Some(old) = parent.and_then(|parent| parent.get(name)) {
        return Some(vec![(old.as_value()?.span()?, value.to_string())]);
    }
    let (at, added) = match (parent, new.as_object()) {
        (Some(Item::Value(toml_edit::Value::InlineTable(table))), _) => {
            let comma = if table.is_empty() { " " } else { "," };
            (table.span()?.start + 1, format!(" {key} = {value}{comma}"))
        }
        (_, Some(fields)) => {
            let (gap, end) = match text {
                "" => ("", "\n"),
                _ if text.ends_with('\n') => ("\n", "\n"),
                _ => ("\n\n", ""),
            };
            let lines = fields
                .iter()
                .map(|(field, value)| Some(format!("\n{} = {}", Key::new(field), written(value)?)));
            let lines: String = lines.collect::<Option<_>>()?;
            let keys: Vec<_> = place.iter().map(|key| Key::new(key).to_string()).collect();
            (text.len(), format!("{gap}[{}]{lines}{end}", keys.join(".")))
        }
        // Beside `command`, behind the same dotted keys.
        (parent, None) => {
            let (beside, item) = parent?.as_table()?.get_key_value("command")?;
            let line = lines(text, item.span()?)?;
            let start = text.get(line.start..beside.span()?.start)?;
            (line.start, format!("{start}{key} = {value}\n"))
        }
    };
    Some(vec![(at..at, added)])
}

pub fn remove(text: &str, place: &[String]) -> Option<Vec<Splice>> {
    let (document, (name, above)) = (Document::parse(text).ok()?, place.split_last()?);
    let parent = above.iter().try_fold(document.as_item(), |item, key| item.get(key))?;
    let (key, item) = parent.as_table_like()?.get_key_value(name)?;
    let mut ranges = Vec::new();
    if parent.is_inline_table() {
        let (start, end) = (key.span()?.start, item.span()?.end);
        let (before, after) = (text.get(..start)?.trim_end_matches(' '), text.get(end..)?);
        ranges.push(match after.trim_start().strip_prefix(',') {
            Some(rest) => before.len()..text.len() - rest.len(),
            None => before.strip_suffix(',').unwrap_or(before).len()..end,
        });
    } else {
        gather(text, item, &mut ranges)?;
    }
    Some(ranges.into_iter().map(|range| (range, String::new())).collect())
}

/// Adds an item to a list that is there, or a table to a list of tables at the top.
pub fn push(text: &str, place: &[String], item: &Value) -> Option<Vec<Splice>> {
    if item.is_object() {
        let gap = if text.is_empty() { "" } else { "\n" };
        let added = format!("{gap}[[{}]]\n{}", place.join("."), document(item));
        return Some(vec![(text.len()..text.len(), added)]);
    }
    let mut items = items(text, place)?;
    items.push(item.clone());
    set(text, place, &items.into())
}

pub fn pull(text: &str, place: &[String], at: usize) -> Option<Vec<Splice>> {
    let document = Document::parse(text).ok()?;
    let list = place.iter().try_fold(document.as_item(), |item, key| item.get(key))?;
    if let Some(tables) = list.as_array_of_tables() {
        let mut ranges = Vec::new();
        gather(text, &Item::Table(tables.get(at)?.clone()), &mut ranges)?;
        return Some(ranges.into_iter().map(|range| (range, String::new())).collect());
    }
    let others = items(text, place)?.into_iter().enumerate().filter(|(index, _)| *index != at);
    set(text, place, &others.map(|(_, item)| item).collect())
}

fn items(text: &str, place: &[String]) -> Option<Vec<Value>> {
    let root = parse(text).ok()?;
    place.iter().try_fold(&root, |value, key| value.get(key))?.as_array().cloned()
}

/// The lines that define `item`, which may be all over the file.
fn gather(text: &str, item: &Item, ranges: &mut Vec<Range<usize>>) -> Option<()> {
    let Item::Table(table) = item else {
        ranges.push(lines(text, item.as_value()?.span()?)?);
        return Some(());
    };
    if !table.is_implicit() && !table.is_dotted() {
        let header = table.span()?;
        let ends = table.get_values().into_iter().filter_map(|(_, value)| value.span());
        let end = ends.map(|span| span.end).max().unwrap_or(header.end);
        let whole = lines(text, header.start..end)?;
        // With the blank line that sets it apart.
        let mut before = text.get(..whole.start)?;
        if before.ends_with("\n\n") || before.ends_with("\n\r\n") {
            before = without_line_end(before);
        }
        // A file that has no last line end gets none.
        if !text.get(whole.clone())?.ends_with('\n') {
            before = without_line_end(before);
        }
        ranges.push(before.len()..whole.end);
    }
    table.iter().try_for_each(|(_, item)| gather(text, item, ranges))
}

fn without_line_end(text: &str) -> &str {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)
}

/// `span`, widened to whole lines.
fn lines(text: &str, span: Range<usize>) -> Option<Range<usize>> {
    let start = text.get(..span.start)?.rfind('\n').map_or(0, |at| at + 1);
    let end = text.get(span.end..)?.find('\n').map_or(text.len(), |at| span.end + at + 1);
    Some(start..end)
}

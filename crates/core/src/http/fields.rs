//! A query or a form as conditions see it, with brackets for nesting.

use std::collections::BTreeMap;
use std::sync::Arc;

use percent_encoding::percent_decode;

use crate::condition::value::{
    Doubt, Known, Object, REPEATED, Source, Spelling, TOO_LARGE, Value, doubt,
};
use crate::condition::{CONDITION_DEPTH, CONDITION_PARAMETERS};

const MALFORMED: Doubt =
    doubt("a query or form is not URL-encoded in a way that all servers share");

/// What is left of a parameter's name, and its value.
type Field<'a> = (&'a [String], &'a Known);

pub(super) fn read(encoded: &[u8]) -> Known<Object> {
    let mut fields = Vec::new();
    for (count, pair) in encoded.split(|byte| *byte == b'&').enumerate() {
        // Servers disagree on whether a ';' separates parameters.
        let is_split = pair.contains(&b';');
        for part in pair.split(|byte| *byte == b';') {
            if count.max(fields.len()) >= CONDITION_PARAMETERS {
                return Err(TOO_LARGE);
            }
            let mut halves = part.splitn(2, |byte| *byte == b'=');
            let Some(name) = halves.next().filter(|_| !part.is_empty()) else { continue };
            let value = decoded(halves.next().unwrap_or_default()).filter(|_| !is_split);
            let value = value.map(|text| Value::Text(text.into(), Spelling::Untyped));
            fields.push((steps(name).ok_or(MALFORMED)?, value.ok_or(MALFORMED)));
        }
    }
    Ok(object(grouped(fields.iter().map(|(steps, value)| (steps.as_slice(), value)))))
}

fn decoded(encoded: &[u8]) -> Option<String> {
    let is_escape = |it: &[u8]| it.get(..2).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    if !encoded.split(|byte| *byte == b'%').skip(1).all(is_escape) {
        return None;
    }
    let spaced: Vec<u8> = encoded.iter().map(|it| if *it == b'+' { b' ' } else { *it }).collect();
    String::from_utf8(percent_decode(&spaced).collect()).ok()
}

/// `a`, `b` and `0` for `a[b][0]`. `None` for stray brackets, and for JSON or XML that poses as a form.
fn steps(name: &[u8]) -> Option<Vec<String>> {
    let name = decoded(name)?;
    let steps: Vec<&str> = match name.split_once('[') {
        Some((first, rest)) => {
            [first].into_iter().chain(rest.strip_suffix(']')?.split("][")).collect()
        }
        None => vec![name.as_str()],
    };
    let is_odd = |c: char| c.is_control() || "[]{}<\"".contains(c);
    let is_plain = !name.starts_with('[') && !steps.iter().any(|step| step.contains(is_odd));
    (is_plain && steps.len() <= CONDITION_DEPTH)
        .then(|| steps.into_iter().map(Into::into).collect())
}

fn grouped<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> BTreeMap<&'a str, Vec<Field<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (steps, value) in fields {
        if let Some((first, rest)) = steps.split_first() {
            groups.entry(first.as_str()).or_default().push((rest, value));
        }
    }
    groups
}

fn object(groups: BTreeMap<&str, Vec<Field<'_>>>) -> Object {
    let mut object = Object::new(Source::Form);
    for (name, fields) in groups {
        object.insert(name, nested(fields));
    }
    object
}

/// The value of the fields that share the start of their name.
fn nested(fields: Vec<Field<'_>>) -> Known {
    if let [([], value)] = fields.as_slice() {
        return (*value).clone();
    }
    if fields.iter().all(|(steps, _)| matches!(steps, [only] if only.is_empty())) {
        return Ok(Value::List(fields.iter().map(|(_, value)| (*value).clone()).collect()));
    }
    if fields.iter().any(|(steps, _)| steps.first().is_none_or(String::is_empty)) {
        return Err(REPEATED);
    }
    let mut groups = grouped(fields);
    if !groups.keys().any(|name| name.trim().parse::<f64>().is_ok_and(f64::is_finite)) {
        return Ok(Value::Object(Arc::new(object(groups))));
    }
    // Some servers close the gaps between indices, and others make a map of them.
    let items =
        (0..groups.len()).map(|index| groups.remove(index.to_string().as_str()).map(nested));
    items.collect::<Option<_>>().map(Value::List).ok_or(MALFORMED)
}

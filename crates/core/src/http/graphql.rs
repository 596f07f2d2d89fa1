//! Finds the kinds of GraphQL operation in a request, where that can be done with certainty.

use super::arguments::{FORM, JSON};
use super::{HttpRequest, form};
use crate::arguments::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Query,
    Mutation,
    Subscription,
}

impl Operation {
    pub fn named(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"query" => Some(Self::Query),
            b"mutation" => Some(Self::Mutation),
            b"subscription" => Some(Self::Subscription),
            _ => None,
        }
    }
}

/// The documents in the request's query string and body. `None` if a server might find others.
pub fn documents(request: &HttpRequest) -> Option<Vec<String>> {
    let mut found = Vec::new();
    in_form(request.query.as_deref().unwrap_or_default().as_bytes(), &mut found)?;
    if let Some(body) = &request.body {
        match request.media_type.as_deref()? {
            JSON => match Json::read(str::from_utf8(body).ok()?).ok()? {
                Json::List(batch) => batch
                    .iter()
                    .try_for_each(|single| in_json(Json::read(single).ok()?, &mut found))?,
                single => in_json(single, &mut found)?,
            },
            FORM => in_form(body, &mut found)?,
            "application/graphql" => found.push(str::from_utf8(body).ok()?.to_owned()),
            _ => return None,
        }
    }
    (!found.is_empty()).then_some(found)
}

/// The kinds in `documents`. `None` if a server might find others.
pub fn operations(documents: &[String]) -> Option<Vec<Operation>> {
    let mut found = Vec::new();
    documents.iter().try_for_each(|document| in_document(document.as_bytes(), &mut found))?;
    (!found.is_empty()).then_some(found)
}

/// Any other parameter may name an operation that the server has stored.
fn is_inert(parameter: &str) -> bool {
    matches!(parameter, "variables" | "operationName")
}

fn in_form(encoded: &[u8], found: &mut Vec<String>) -> Option<()> {
    // Servers disagree on whether a ';' separates parameters.
    if encoded.contains(&b';') {
        return None;
    }
    form::pairs(encoded).try_for_each(|(name, value)| match name.as_str() {
        "query" => {
            found.push(value);
            Some(())
        }
        other => is_inert(other).then_some(()),
    })
}

fn in_json(request: Json<'_>, found: &mut Vec<String>) -> Option<()> {
    let Json::Object(members) = request else { return None };
    members.iter().find(|(name, _)| name == "query")?;
    members.iter().try_for_each(|(name, json)| match name.as_str() {
        "query" => Json::read(json).ok()?.scalar().map(|document| found.push(document)),
        other => is_inert(other).then_some(()),
    })
}

/// Reads the keyword of each definition, and of the rest only enough to find where it ends.
fn in_document(mut rest: &[u8], found: &mut Vec<Operation>) -> Option<()> {
    let (mut depth, mut in_definition) = (0usize, false);
    let mut note = |operation| {
        if !found.contains(&operation) {
            found.push(operation);
        }
    };
    while let Some((&byte, after)) = rest.split_first() {
        rest = match byte {
            b' ' | b'\t' | b'\n' | b'\r' | b',' => after,
            b'#' => after_comment(after)?,
            b'{' | b'(' | b'[' if in_definition => {
                depth += 1;
                after
            }
            b'}' | b')' | b']' => {
                depth = depth.checked_sub(1)?;
                in_definition = depth > 0 || byte != b'}';
                after
            }
            b'"' if in_definition => after_string(after)?,
            _ if in_definition => after,
            _ => {
                let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
                let (keyword, after) = rest.split_at(rest.iter().take_while(in_name).count());
                match keyword {
                    b"fragment" => {}
                    b"" if byte == b'{' => note(Operation::Query),
                    keyword => note(Operation::named(keyword)?),
                }
                in_definition = true;
                after
            }
        };
    }
    (!in_definition).then_some(())
}

/// `None` for a comment that parsers end at different places.
fn after_comment(text: &[u8]) -> Option<&[u8]> {
    let (comment, rest) = text.split_at(text.iter().take_while(|byte| **byte != b'\n').count());
    let comment = str::from_utf8(comment).ok()?.trim_end_matches('\r');
    let breaks = |c: char| c != '\t' && c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    (!comment.contains(breaks)).then_some(rest)
}

/// What follows a string, given the text after its first quotation mark.
fn after_string(text: &[u8]) -> Option<&[u8]> {
    let block = text.strip_prefix(b"\"\"");
    let mut rest = block.unwrap_or(text);
    loop {
        rest = match (rest, block.is_some()) {
            ([b'"', b'"', b'"', after @ ..], true) | ([b'"', after @ ..], false) => {
                return Some(after);
            }
            ([b'\\', b'"', b'"', b'"', after @ ..], true) | ([b'\\', _, after @ ..], false) => {
                after
            }
            ([], _) | ([b'\n' | b'\r', ..], false) => return None,
            ([_, after @ ..], _) => after,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::{Mutation, Query};
    use super::*;

    fn kinds(document: &str) -> Option<Vec<Operation>> {
        let mut found = Vec::new();
        in_document(document.as_bytes(), &mut found).map(|()| found)
    }

    #[test]
    fn only_the_keyword_of_a_definition_counts() {
        for query in [
            "{ mutation }",
            "# mutation { a }\r\nquery mutation($a: [In] = [{b: \"} mutation {\\\"\"}]) { c }",
            "fragment mutation on T { a } query { a(b: \"\"\" \\\"\"\" } mutation { \"\"\") }",
        ] {
            assert_eq!(kinds(query), Some(vec![Query]), "{query}");
        }
        assert_eq!(kinds("query A { a(b: \"\") },mutation B{b}"), Some(vec![Query, Mutation]));
    }

    #[test]
    fn a_document_that_cannot_be_followed_has_no_known_kind() {
        for odd in ["{ a", "{ a } }", "Mutation { a }", "{ a(b: \"x) }", "{a} #\rmutation{b}"] {
            assert_eq!(kinds(odd), None, "{odd}");
        }
    }
}

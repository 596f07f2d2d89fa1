//! The grammar of `select`.
//!
//! ```text
//! pipe   = each { "|" each }
//! each   = term { "," term }
//! term   = start { "." name | ["."] "[" [ string | integer | [integer] ":" [integer] ] "]" | "?" }
//! start  = "." [name] | "(" pipe ")" | "[" pipe "]" | "{" member { "," member } "}"
//!        | "map(" pipe ")" | "select(" pipe [ ("==" | "!=") scalar ] ")" | "length" | "keys"
//! member = name [ ":" term { "|" term } ]
//! name   = word | string
//! ```

use serde_json::value::RawValue;

use super::Filter;
use crate::arguments::invalid;
use crate::limits::{SELECT_BYTES, SELECT_TERMS};
use crate::refusal::Refusal;
use crate::text;

const SYNTAX: &str = "It takes this part of jq: .a.b, .[0], .[2:5], .[], |, {a, b: .c.d}, [f], \
    map(f), select(.a == \"x\") or !=, length and keys.";

pub(super) fn parse(filter: &str) -> Result<Filter, Refusal> {
    let mut parser = Parser { rest: filter, terms: 0 };
    let parsed = (filter.len() <= SELECT_BYTES).then(|| parser.pipe()).flatten();
    if filter.len() > SELECT_BYTES || parser.terms > SELECT_TERMS {
        let limit = format!("{SELECT_BYTES} bytes and {SELECT_TERMS} steps");
        return Err(invalid(format!("`select` is too long; it has at most {limit}.")));
    }
    match (parsed, parser.rest.trim_start()) {
        (Some(filter), "") => Ok(filter),
        (None, "") => Err(invalid(format!("`select` ends too early. {SYNTAX}"))),
        (_, rest) => {
            Err(invalid(format!("`select` can't be read from {} on. {SYNTAX}", text::quoted(rest))))
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// Bounds the depth of the stack, here and when the filter runs.
    terms: usize,
}

impl<'a> Parser<'a> {
    fn pipe(&mut self) -> Option<Filter> {
        self.separated("|", Self::each).map(Filter::Pipe)
    }

    fn each(&mut self) -> Option<Filter> {
        let mut terms = self.separated(",", Self::term)?;
        if terms.len() == 1 { terms.pop() } else { Some(Filter::Each(terms)) }
    }

    fn term(&mut self) -> Option<Filter> {
        self.count()?;
        let mut steps = vec![self.start()?];
        loop {
            if self.take(".[") || self.take("[") {
                steps.push(self.subscript()?);
            } else if self.take(".") {
                steps.push(Filter::Field(self.name()?));
            } else if !self.take("?") {
                return Some(Filter::Pipe(steps));
            }
            self.count()?;
        }
    }

    fn start(&mut self) -> Option<Filter> {
        Some(if self.take(".") {
            self.name().map_or(Filter::Pipe(Vec::new()), Filter::Field)
        } else if self.take("(") {
            self.pipe_until(")")?
        } else if self.take("[") {
            Filter::Array(self.pipe_until("]")?.into())
        } else if self.take("{") {
            let members = self.separated(",", Self::member)?;
            self.take("}").then_some(Filter::Object(members))?
        } else if self.take("map(") {
            Filter::Array(Filter::Pipe(vec![Filter::Children, self.pipe_until(")")?]).into())
        } else if self.take("select(") {
            let condition = self.condition()?;
            self.take(")").then_some(condition)?
        } else if self.take("length") {
            Filter::Length
        } else {
            self.take("keys").then_some(Filter::Keys)?
        })
    }

    fn subscript(&mut self) -> Option<Filter> {
        let filter = match (self.string(), self.integer(), self.take(":")) {
            (Some(name), None, false) => Filter::Field(name),
            (None, from, true) => Filter::Slice(from, self.integer()),
            (None, Some(index), false) => Filter::Index(index),
            (None, None, false) => Filter::Children,
            _ => return None,
        };
        self.take("]").then_some(filter)
    }

    fn member(&mut self) -> Option<(String, Filter)> {
        let name = self.name()?;
        if self.take(":") {
            return Some((name, Filter::Pipe(self.separated("|", Self::term)?)));
        }
        Some((name.clone(), Filter::Field(name)))
    }

    fn condition(&mut self) -> Option<Filter> {
        let filter = Box::new(self.pipe()?);
        let wanted = self.take("==");
        if !wanted && !self.take("!=") {
            return Some(Filter::Truthy(filter));
        }
        if let Some(text) = self.string() {
            return Some(Filter::Compare { filter, value: super::quoted(&text), wanted });
        }
        let value = self.word(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))?;
        serde_json::from_str::<&RawValue>(value).ok()?;
        Some(Filter::Compare { filter, value: value.to_owned(), wanted })
    }

    fn pipe_until(&mut self, closing: &str) -> Option<Filter> {
        self.pipe().filter(|_| self.take(closing))
    }

    fn separated<T>(&mut self, by: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(by) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn name(&mut self) -> Option<String> {
        self.string().or_else(|| self.word(|c| c.is_alphanumeric() || c == '_').map(Into::into))
    }

    fn string(&mut self) -> Option<String> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let text = values.next()?.ok()?;
        self.rest = self.rest.get(values.byte_offset()..)?;
        Some(text)
    }

    fn integer(&mut self) -> Option<i64> {
        let before = self.rest;
        let integer = self.word(|c| c.is_ascii_digit() || c == '-')?.parse().ok();
        if integer.is_none() {
            self.rest = before;
        }
        integer
    }

    fn word(&mut self, is_part: fn(char) -> bool) -> Option<&'a str> {
        let rest = self.rest.trim_start();
        let (word, rest) =
            rest.split_at_checked(rest.find(|c| !is_part(c)).unwrap_or(rest.len()))?;
        self.rest = rest;
        Some(word).filter(|word| !word.is_empty())
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn count(&mut self) -> Option<()> {
        self.terms += 1;
        (self.terms <= SELECT_TERMS).then_some(())
    }
}

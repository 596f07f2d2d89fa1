//! The `select` argument: a subset of jq that picks parts of a JSON reply.
//!
//! The filter comes from an agent and runs in the daemon, so each step is paid from a budget. The
//! libraries for jq and JMESPath have none, and a short filter can double its output at every step.
//! Values stay slices of the reply's text, which keeps long numbers exact.

mod children;
mod parse;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use self::children::for_each_child;
use crate::arguments::compact;
use crate::limits::{SELECT_BUILT_BYTES, SELECT_READ_BYTES, SELECT_VALUES};
use crate::refusal::Refusal;

pub struct Select(Filter);

/// Takes one value, and yields any number of them.
enum Filter {
    /// Each filter takes what the one before it yields. With none, this is `.`.
    Pipe(Vec<Filter>),
    /// `a, b`
    Each(Vec<Filter>),
    Field(String),
    Index(i64),
    Slice(Option<i64>, Option<i64>),
    /// `.[]`
    Children,
    Array(Box<Filter>),
    Object(Vec<(String, Filter)>),
    /// `select(filter == value)`, or with `wanted` false `!=`. The value is JSON.
    Compare {
        filter: Box<Filter>,
        value: String,
        wanted: bool,
    },
    /// `select(filter)`
    Truthy(Box<Filter>),
    Length,
    Keys,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    #[error("the body is not JSON")]
    NotJson,
    #[error("it uses {step} on {found}")]
    WrongType { step: String, found: &'static str },
    #[error("it takes too much work on a body of this size")]
    OverBudget,
}

type Step = Result<(), SelectError>;
type Yield<'a> = &'a mut dyn FnMut(&str) -> Step;

/// What a filter may still use.
struct Budget {
    read_bytes: Cell<usize>,
    built_bytes: Cell<usize>,
    values: Cell<usize>,
}

impl Select {
    pub fn parse(filter: &str) -> Result<Self, Refusal> {
        parse::parse(filter).map(Self)
    }

    /// What the filter yields, as compact JSON. That is an array if it can yield several values.
    pub fn apply(&self, json: &str) -> Result<Vec<u8>, SelectError> {
        let json: &serde_json::value::RawValue =
            serde_json::from_str(json.trim_start_matches('\u{feff}'))
                .map_err(|_| SelectError::NotJson)?;
        let budget = Budget {
            read_bytes: SELECT_READ_BYTES.into(),
            built_bytes: SELECT_BUILT_BYTES.into(),
            values: SELECT_VALUES.into(),
        };
        self.0.one_value(json.get(), &budget).map(|picked| compact(&picked))
    }
}

impl Filter {
    fn run(&self, input: &str, budget: &Budget, out: Yield<'_>) -> Step {
        spend(&budget.values, 1)?;
        let kind = kind(input);
        let wrong = |step: String| Err(SelectError::WrongType { step, found: kind });
        match (self, kind) {
            (Self::Pipe(filters), _) => pipe(filters, input, budget, out),
            (Self::Each(filters), _) => {
                filters.iter().try_for_each(|filter| filter.run(input, budget, out))
            }
            (Self::Array(filter), _) => out(&filter.array(input, budget)?),
            (Self::Object(members), _) => out(&object(members, input, budget)?),
            (Self::Compare { filter, value, wanted }, _) => {
                spend(&budget.read_bytes, value.len())?;
                let is_equal = is_same(&filter.one_value(input, budget)?, value);
                if is_equal == *wanted { out(input) } else { Ok(()) }
            }
            (Self::Truthy(filter), _) => match filter.one_value(input, budget)?.as_str() {
                "null" | "false" => Ok(()),
                _ => out(input),
            },

            (Self::Field(_) | Self::Index(_) | Self::Slice(..), NULL) => out(input),
            (Self::Children, NULL) => Ok(()),
            (Self::Length, NULL) => out("0"),

            (Self::Field(name), OBJECT) => {
                let mut found = "null";
                for_each_child(input, budget, &mut |key, value| {
                    if key == name {
                        found = value;
                    }
                    Ok(())
                })?;
                out(found)
            }
            (Self::Index(index), ARRAY) => {
                let items = items(input, budget)?;
                let at = position(*index, items.len());
                out(at.and_then(|at| items.get(at)).unwrap_or(&"null"))
            }
            (Self::Slice(from, to), ARRAY) => {
                let items = items(input, budget)?;
                let place = |index| position(index, items.len()).unwrap_or(0).min(items.len());
                let range = from.map_or(0, place)..to.map_or(items.len(), place);
                let mut array = Builder::new('[', budget);
                items.get(range).into_iter().flatten().try_for_each(|item| array.add(&[item]))?;
                out(&array.close(']'))
            }
            (Self::Children, ARRAY | OBJECT) => {
                for_each_child(input, budget, &mut |_, value| out(value))
            }
            (Self::Length, ARRAY | OBJECT) => out(&items(input, budget)?.len().to_string()),
            (Self::Keys, OBJECT) => {
                let mut array = Builder::new('[', budget);
                for_each_child(input, budget, &mut |key, _| array.add(&[&quoted(key)]))?;
                out(&array.close(']'))
            }

            (Self::Field(name), _) => wrong(format!(".{name}")),
            (Self::Index(index), _) => wrong(format!("[{index}]")),
            (Self::Slice(..), _) => wrong("a slice".into()),
            (Self::Children, _) => wrong("[]".into()),
            (Self::Length, _) => wrong("length".into()),
            (Self::Keys, _) => wrong("keys".into()),
        }
    }

    /// Whether it may yield more or fewer values than one.
    fn is_plural(&self) -> bool {
        match self {
            Self::Pipe(filters) => filters.iter().any(Self::is_plural),
            Self::Each(_) | Self::Children | Self::Compare { .. } | Self::Truthy(_) => true,
            _ => false,
        }
    }

    fn one_value(&self, input: &str, budget: &Budget) -> Result<String, SelectError> {
        if self.is_plural() {
            return self.array(input, budget);
        }
        let mut only = String::new();
        self.run(input, budget, &mut |value| {
            spend(&budget.built_bytes, value.len()).map(|()| only.push_str(value))
        })?;
        Ok(only)
    }

    fn array(&self, input: &str, budget: &Budget) -> Result<String, SelectError> {
        let mut array = Builder::new('[', budget);
        self.run(input, budget, &mut |value| array.add(&[value]))?;
        Ok(array.close(']'))
    }
}

fn pipe(filters: &[Filter], input: &str, budget: &Budget, out: Yield<'_>) -> Step {
    match filters.split_first() {
        None => out(input),
        Some((first, rest)) => first.run(input, budget, &mut |it| pipe(rest, it, budget, out)),
    }
}

fn object(
    members: &[(String, Filter)],
    input: &str,
    budget: &Budget,
) -> Result<String, SelectError> {
    let mut object = Builder::new('{', budget);
    for (name, filter) in members {
        object.add(&[&quoted(name), ":", &filter.one_value(input, budget)?])?;
    }
    Ok(object.close('}'))
}

fn items<'a>(input: &'a str, budget: &Budget) -> Result<Vec<&'a str>, SelectError> {
    let mut items = Vec::new();
    for_each_child(input, budget, &mut |_, value| {
        items.push(value);
        Ok(())
    })?;
    Ok(items)
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

/// Strings are compared by what they spell, and all else as it is written.
fn is_same(one: &str, other: &str) -> bool {
    let text = |json| serde_json::from_str::<String>(json).ok();
    one == other || text(one).is_some_and(|one| Some(one) == text(other))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

const NULL: &str = "null";
const ARRAY: &str = "an array";
const OBJECT: &str = "an object";

fn kind(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'{') => OBJECT,
        Some(b'[') => ARRAY,
        Some(b'n') => NULL,
        Some(b'"') => "a string",
        Some(b't' | b'f') => "a boolean",
        _ => "a number",
    }
}

fn spend(left: &Cell<usize>, amount: usize) -> Step {
    left.set(left.get().checked_sub(amount).ok_or(SelectError::OverBudget)?);
    Ok(())
}

/// The text of an array or an object, as it grows.
struct Builder<'a> {
    text: String,
    budget: &'a Budget,
}

impl<'a> Builder<'a> {
    fn new(opening: char, budget: &'a Budget) -> Self {
        Self { text: opening.into(), budget }
    }

    fn add(&mut self, parts: &[&str]) -> Step {
        spend(&self.budget.built_bytes, parts.iter().map(|part| part.len()).sum::<usize>() + 1)?;
        if self.text.len() > 1 {
            self.text.push(',');
        }
        self.text.extend(parts.iter().copied());
        Ok(())
    }

    fn close(mut self, closing: char) -> String {
        self.text.push(closing);
        self.text
    }
}

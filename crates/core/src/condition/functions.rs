//! Operators and functions. An operand of another type is a doubt, and never simply unequal.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use cel::common::ast::operators;
use regex_lite::{Regex, RegexBuilder};

use super::compile::Type::{self, Any, Bool, List, Number, Text};
use super::value::{
    Budget, Known, MISSING, RESPELLED, Spelling, Value, WRONG_TYPE, caseless, decimal, folded,
    in_range,
};

/// Sizes of a compiled pattern. A search is charged by the least that the pattern fits in.
const PATTERN_BYTES: [usize; 4] = [1 << 10, 1 << 12, 1 << 14, 1 << 16];

#[derive(Clone, Copy)]
pub(super) enum Function {
    Index,
    Has,
    In,
    Not,
    /// `==` with true, and `!=` with false.
    Equals(bool),
    IsNull(bool),
    Orders(fn(Ordering) -> bool),
    Add,
    Negate,
    Arithmetic(fn(f64, f64) -> f64),
    Size,
    Sum,
    Finds(fn(&str, &str) -> bool),
    Rewrites(fn(&str) -> String),
    Split,
    Int,
    Double,
    String,
}

/// Each with what it takes, its receiver first, and what it gives.
pub(super) const FUNCTIONS: &[(&str, Function, &[Type], Type)] = &[
    (operators::INDEX, Function::Index, &[Any, Any], Any),
    (operators::IN, Function::In, &[Any, Any], Bool),
    (operators::LOGICAL_NOT, Function::Not, &[Bool], Bool),
    (operators::EQUALS, Function::Equals(true), &[Any, Any], Bool),
    (operators::NOT_EQUALS, Function::Equals(false), &[Any, Any], Bool),
    (operators::LESS, Function::Orders(Ordering::is_lt), &[Any, Any], Bool),
    (operators::LESS_EQUALS, Function::Orders(Ordering::is_le), &[Any, Any], Bool),
    (operators::GREATER, Function::Orders(Ordering::is_gt), &[Any, Any], Bool),
    (operators::GREATER_EQUALS, Function::Orders(Ordering::is_ge), &[Any, Any], Bool),
    (operators::ADD, Function::Add, &[Any, Any], Any),
    (operators::NEGATE, Function::Negate, &[Number], Number),
    (operators::SUBSTRACT, Function::Arithmetic(|a, b| a - b), &[Number, Number], Number),
    (operators::MULTIPLY, Function::Arithmetic(|a, b| a * b), &[Number, Number], Number),
    (operators::DIVIDE, Function::Arithmetic(|a, b| a / b), &[Number, Number], Number),
    (operators::MODULO, Function::Arithmetic(|a, b| a % b), &[Number, Number], Number),
    ("size", Function::Size, &[Any], Number),
    ("sum", Function::Sum, &[List], Number),
    ("contains", Function::Finds(|a, b| a.contains(b)), &[Text, Text], Bool),
    ("startsWith", Function::Finds(|a, b| a.starts_with(b)), &[Text, Text], Bool),
    ("endsWith", Function::Finds(|a, b| a.ends_with(b)), &[Text, Text], Bool),
    ("lowerAscii", Function::Rewrites(str::to_ascii_lowercase), &[Text], Text),
    ("upperAscii", Function::Rewrites(str::to_ascii_uppercase), &[Text], Text),
    ("trim", Function::Rewrites(|it| it.trim().to_owned()), &[Text], Text),
    ("split", Function::Split, &[Text, Text], List),
    ("int", Function::Int, &[Any], Number),
    ("double", Function::Double, &[Any], Number),
    ("string", Function::String, &[Any], Text),
];

impl Function {
    /// The caller has paid for reading the operands' own text.
    pub fn apply(self, operands: &[Value], budget: &Budget) -> Known {
        Ok(match (self, operands) {
            (Self::Index, [Value::Object(object), name]) => {
                object.get(name.text()?)?.ok_or(MISSING)?
            }
            (Self::Index, [Value::List(items), index]) => {
                let index = Some(index.number()?).filter(|it| *it >= 0.0 && it.fract() == 0.0);
                items.get(index.ok_or(WRONG_TYPE)? as usize).ok_or(MISSING)?.clone()?
            }
            (Self::Has, [Value::Object(object), name])
            | (Self::In, [name, Value::Object(object)]) => {
                Value::Bool(object.get(name.text()?)?.is_some())
            }
            (Self::In, [wanted, Value::List(items)]) => {
                budget.spend(items.len())?;
                let each = items.iter().map(|item| equal(wanted, &item.clone()?, budget));
                Value::Bool(decided(true, each)?)
            }
            (Self::Not, [value]) => Value::Bool(!value.truth()?),
            (Self::Equals(wanted), [a, b]) => Value::Bool(equal(a, b, budget)? == wanted),
            (Self::IsNull(wanted), [value]) => Value::Bool(matches!(value, Value::Null) == wanted),
            (Self::Orders(fits), [a, b]) if are_texts(a, b) => {
                let (a, b) = texts(a, b)?;
                Value::Bool(fits(a.cmp(&b)))
            }
            (Self::Orders(fits), [a, b]) => {
                Value::Bool(fits(a.number()?.partial_cmp(&b.number()?).ok_or(WRONG_TYPE)?))
            }
            (Self::Add, [Value::List(a), Value::List(b)]) => {
                budget.spend(a.len() + b.len())?;
                Value::List(a.iter().chain(b.iter()).cloned().collect())
            }
            (Self::Add, [a, b]) if are_texts(a, b) => {
                made_of(operands, &[a.text()?, b.text()?].concat())
            }
            (Self::Add, [a, b]) => computed(operands, a.number()? + b.number()?)?,
            (Self::Negate, [value]) => computed(operands, -value.number()?)?,
            (Self::Arithmetic(of), [a, b]) => computed(operands, of(a.number()?, b.number()?))?,
            (Self::Size, [Value::List(items)]) => Value::Int(items.len() as f64),
            (Self::Size, [Value::Object(object)]) => Value::Int(object.names(budget)?.len() as f64),
            (Self::Size, [value]) => Value::Int(value.text()?.chars().count() as f64),
            (Self::Sum, [Value::List(items)]) => {
                Value::Double(items.iter().try_fold(0.0, |sum: f64, item| -> Known<f64> {
                    let item = item.clone()?;
                    budget.spend(1 + item.weight())?;
                    in_range(sum + item.number()?)
                })?)
            }
            (Self::Finds(finds), [a, b]) => {
                let (a, b) = texts(a, b)?;
                Value::Bool(finds(&a, &b))
            }
            (Self::Rewrites(rewrite), [value]) => made_of(operands, &rewrite(value.text()?)),
            (Self::Split, [a, b]) => {
                let (whole, separator) = texts(a, b)?;
                let parts = whole.split(&*separator);
                let parts = parts.filter(|part| !separator.is_empty() || !part.is_empty());
                let parts = parts.map(|part| budget.spend(2).map(|()| Ok(made_of(operands, part))));
                Value::List(parts.collect::<Known<Arc<[Known]>>>()?)
            }
            (Self::Int, [Value::Text(text, _)]) if !text.contains('.') => {
                Value::Int(decimal(text)?)
            }
            (Self::Int, [value]) => Value::Int(value.number()?.trunc()),
            (Self::Double, [Value::Text(text, _)]) => Value::Double(decimal(text)?),
            (Self::Double, [value]) => Value::Double(value.number()?),
            (Self::String, [Value::Text(text, _)]) => made_of(operands, text),
            (Self::String, [Value::Bool(truth)]) => Value::exact(&truth.to_string()),
            (Self::String, [value]) => Value::exact(&value.number()?.to_string()),
            _ => return Err(WRONG_TYPE),
        })
    }
}

/// `decides` if any of `truths` is, whatever the others are. Otherwise any doubt among them stands.
pub(super) fn decided(decides: bool, truths: impl Iterator<Item = Known<bool>>) -> Known<bool> {
    let mut result = Ok(!decides);
    for truth in truths {
        match truth {
            Ok(truth) if truth == decides => return Ok(decides),
            Err(doubt) if result.is_ok() => result = Err(doubt),
            _ => {}
        }
    }
    result
}

/// Two values from a form are ordered and added as numbers, or `9` would be more than `10`.
fn are_texts(a: &Value, b: &Value) -> bool {
    a.text().is_ok() && b.text().is_ok() && !(a.is(Spelling::Untyped) && b.is(Spelling::Untyped))
}

fn texts<'a>(a: &'a Value, b: &'a Value) -> Known<(Cow<'a, str>, Cow<'a, str>)> {
    let (one, other) = (a.text()?, b.text()?);
    Ok(match a.is(Spelling::Caseless) || b.is(Spelling::Caseless) {
        true => (caseless(one).into(), caseless(other).into()),
        false => (one.into(), other.into()),
    })
}

fn made_of(operands: &[Value], text: &str) -> Value {
    let is_caseless = operands.iter().any(|it| it.is(Spelling::Caseless));
    Value::Text(text.into(), if is_caseless { Spelling::Caseless } else { Spelling::Exact })
}

fn computed(operands: &[Value], number: f64) -> Known {
    let is_whole = operands.iter().all(|it| matches!(it, Value::Int(_)));
    in_range(number).map(|it| if is_whole { Value::Int(it.trunc()) } else { Value::Double(it) })
}

fn equal(a: &Value, b: &Value, budget: &Budget) -> Known<bool> {
    budget.spend(1 + a.weight() + b.weight())?;
    match (a, b) {
        (Value::Null, Value::Null) => Ok(true),
        (Value::Text(..), Value::Text(..)) => {
            let (one, other) = texts(a, b)?;
            let is_name = a.is(Spelling::Name) || b.is(Spelling::Name);
            if one != other && is_name && folded(&one) == folded(&other) {
                return Err(RESPELLED);
            }
            Ok(one == other)
        }
        (Value::Bool(_), _) | (_, Value::Bool(_)) => Ok(a.truth()? == b.truth()?),
        (Value::List(a), Value::List(b)) if a.len() != b.len() => Ok(false),
        (Value::List(a), Value::List(b)) => {
            budget.spend(a.len())?;
            let each = a.iter().zip(b.iter()).map(|(a, b)| equal(&a.clone()?, &b.clone()?, budget));
            decided(false, each)
        }
        (Value::Object(a), Value::Object(b)) => {
            let names = a.names(budget)?;
            if names.len() != b.names(budget)?.len() {
                return Ok(false);
            }
            let same = |name: &Known| -> Known<bool> {
                let name = name.clone()?;
                budget.spend(name.weight())?;
                let both = a.get(name.text()?)?.zip(b.get(name.text()?)?);
                both.map_or(Ok(false), |(a, b)| equal(&a, &b, budget))
            };
            decided(false, names.iter().map(same))
        }
        _ => Ok(a.number()? == b.number()?),
    }
}

/// A regular expression, whose search takes time in proportion to its size times the text's.
pub(super) struct Pattern {
    exact: Regex,
    caseless: Regex,
    steps_per_byte: usize,
}

impl Pattern {
    pub fn new(written: &str) -> Result<Self, String> {
        let within = |bytes: usize| -> Result<Self, regex_lite::Error> {
            let build = |caseless| {
                RegexBuilder::new(written).size_limit(bytes).case_insensitive(caseless).build()
            };
            Ok(Self { exact: build(false)?, caseless: build(true)?, steps_per_byte: bytes / 256 })
        };
        let [least, larger @ ..] = PATTERN_BYTES;
        let built =
            larger.into_iter().fold(within(least), |it, bytes| it.or_else(|_| within(bytes)));
        built.map_err(|why| format!("the pattern can't be used: {why}"))
    }

    pub fn finds(&self, subject: &Value, budget: &Budget) -> Known<bool> {
        let text = subject.text()?;
        budget.spend((text.len() + 1).saturating_mul(self.steps_per_byte))?;
        let regex = if subject.is(Spelling::Caseless) { &self.caseless } else { &self.exact };
        Ok(regex.is_match(text))
    }
}

//! What an expression computes with, and the doubt that takes a value's place.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::text;

/// Why there is no telling what a server will make of something. It holds nothing of the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Doubt {
    why: &'static str,
    /// As the expression names it.
    field: Option<Arc<str>>,
}

pub(crate) type Known<T = Value> = Result<T, Doubt>;

pub(crate) const fn doubt(why: &'static str) -> Doubt {
    Doubt { why, field: None }
}

pub(crate) const MISSING: Doubt = doubt("a field is missing");
pub(crate) const WRONG_TYPE: Doubt = doubt("a value has another type than the expression needs");
pub(crate) const REPEATED: Doubt = doubt("a name is given more than once");
pub(crate) const RESPELLED: Doubt = doubt("a name is spelled in a way that only some servers take");
pub(crate) const TOO_LARGE: Doubt =
    doubt("the call is too large or too deeply nested for an expression to read");
const ODD_NUMBER: Doubt =
    doubt("a number is not a plain decimal below 2^53, so servers may read it differently");
const BESIDE: Doubt = doubt("the query and the body may be read as one, and the other has a say");

/// Up to here, every parser reads a whole number exactly.
const EXACT: f64 = 9_007_199_254_740_991.0;

impl Doubt {
    pub fn about(self, field: &Arc<str>) -> Self {
        Self { field: Some(Arc::clone(field)), ..self }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.why)?;
        self.field.iter().try_for_each(|field| write!(f, " ({})", text::quoted(field)))
    }
}

/// The steps that are left.
pub(crate) struct Budget(pub Cell<usize>);

impl Budget {
    pub fn spend(&self, steps: usize) -> Known<()> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(doubt("it takes too many steps on this call"))
    }
}

#[derive(Clone)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    /// Differs from a double only in how it divides. A call's numbers are doubles, as CEL has it.
    Int(f64),
    Double(f64),
    Text(Arc<str>, Spelling),
    List(Arc<[Known]>),
    Object(Arc<Object>),
}

/// How a text compares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    Exact,
    /// From a form, a query or a header, where numbers and booleans are text too.
    Untyped,
    Caseless,
    /// An object's key. Against another spelling of itself, it is in doubt.
    Name,
}

impl Value {
    pub fn exact(text: &str) -> Self {
        Self::Text(text.into(), Spelling::Exact)
    }

    pub fn truth(&self) -> Known<bool> {
        match self {
            Self::Bool(truth) => Ok(*truth),
            Self::Text(text, Spelling::Untyped) => text.parse().map_err(|_| WRONG_TYPE),
            _ => Err(WRONG_TYPE),
        }
    }

    pub fn number(&self) -> Known<f64> {
        match self {
            Self::Int(number) | Self::Double(number) => Ok(*number),
            Self::Text(text, Spelling::Untyped) => decimal(text),
            _ => Err(WRONG_TYPE),
        }
    }

    pub fn text(&self) -> Known<&str> {
        match self {
            Self::Text(text, _) => Ok(text),
            _ => Err(WRONG_TYPE),
        }
    }

    pub fn is(&self, spelling: Spelling) -> bool {
        matches!(self, Self::Text(_, own) if *own == spelling)
    }

    /// The steps that it takes to read its text.
    pub fn weight(&self) -> usize {
        self.text().map_or(0, |text| text.len() / 16)
    }
}

pub(crate) fn in_range(number: f64) -> Known<f64> {
    (number.abs() <= EXACT).then_some(number).ok_or(ODD_NUMBER)
}

/// A number that has no sign but a minus, no exponent, no leading zero and no digit that is lost.
pub(crate) fn decimal(text: &str) -> Known<f64> {
    let number = in_range(text.parse().map_err(|_| ODD_NUMBER)?)?;
    let shortest = match text.contains('.') && !text.ends_with('.') {
        true => text.trim_end_matches('0').trim_end_matches('.'),
        false => text,
    };
    (number.to_string() == shortest).then_some(number).ok_or(ODD_NUMBER)
}

/// Through upper case, so that 'ſ' meets the letter that a server would match it with.
pub(crate) fn caseless(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

/// What is left of a name for servers that ignore case, take `dryRun` for `dry_run`, or stop at a NUL.
pub(crate) fn folded(name: &str) -> String {
    let name = caseless(name.split('\0').next().unwrap_or_default());
    let counts = |(at, c): &(usize, char)| (*at, *c) == (0, '_') || !"_-. ".contains(*c);
    name.char_indices().filter(counts).map(|(_, c)| c).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Json,
    Form,
    Headers,
}

pub(crate) struct Object {
    source: Source,
    /// By folded name.
    members: BTreeMap<String, (Arc<str>, Known)>,
    /// The folded names in the other of the query and the body, which many servers merge.
    pub beside: Known<BTreeSet<String>>,
    /// Why there is no telling which names it has in all.
    unlisted: Option<Doubt>,
}

impl Object {
    pub fn new(source: Source) -> Self {
        Self { source, members: BTreeMap::new(), beside: Ok(BTreeSet::new()), unlisted: None }
    }

    /// Returns the earlier name that this one may be taken for. Both are then in doubt.
    pub fn insert(&mut self, name: &str, value: Known) -> Option<Arc<str>> {
        let key = folded(name);
        let Some((earlier, first)) = self.members.get_mut(&key) else {
            self.members.insert(key, (name.into(), value));
            return None;
        };
        *first = Err(REPEATED);
        if **earlier != *name {
            self.unlisted = Some(REPEATED);
        }
        Some(Arc::clone(earlier))
    }

    pub fn folded_names(&self) -> BTreeSet<String> {
        self.members.keys().cloned().collect()
    }

    /// For a body, to which a server may add the query's parameters.
    pub fn merge(&mut self, query: Known<BTreeSet<String>>) {
        if !query.as_ref().is_ok_and(BTreeSet::is_empty) {
            self.unlisted = Some(BESIDE);
        }
        self.beside = query;
    }

    pub fn names(&self, budget: &Budget) -> Known<Arc<[Known]>> {
        self.unlisted.clone().map_or(Ok(()), Err)?;
        budget.spend(self.members.len())?;
        let is_headers = self.source == Source::Headers;
        let spelling = if is_headers { Spelling::Caseless } else { Spelling::Name };
        let names = self.members.values().map(|(name, _)| Ok(Value::Text(name.clone(), spelling)));
        Ok(names.collect())
    }

    /// `None` only if no server would find it.
    pub fn get(&self, name: &str) -> Known<Option<Value>> {
        if let Some((first, rest)) = name.split_once('[').filter(|_| self.source == Source::Form) {
            return rest.trim_end_matches(']').split("][").try_fold(self.get(first)?, step);
        }
        let key = folded(name);
        if self.beside.as_ref().map_err(Doubt::clone)?.contains(&key) {
            return Err(BESIDE);
        }
        let Some((own, value)) = self.members.get(&key) else { return Ok(None) };
        let value = value.clone()?;
        let is_same =
            **own == *name || self.source == Source::Headers && own.eq_ignore_ascii_case(name);
        if is_same { Ok(Some(value)) } else { Err(RESPELLED) }
    }
}

/// Follows one pair of brackets in a form's name.
fn step(outer: Option<Value>, name: &str) -> Known<Option<Value>> {
    match outer {
        None => Ok(None),
        Some(Value::Object(object)) if !name.is_empty() => object.get(name),
        Some(list @ Value::List(_)) if name.is_empty() => Ok(Some(list)),
        Some(Value::List(items)) => {
            items.get(name.parse::<usize>().map_err(|_| WRONG_TYPE)?).cloned().transpose()
        }
        Some(_) => Err(WRONG_TYPE),
    }
}

//! Conditions on rules, in CEL: `POST /refunds if body.amount <= 5000`.
//!
//! The `cel` crate parses them. Its interpreter is not used: to it, values of different types are
//! unequal, so a list in `base` would satisfy `args.base != "main"`, and its budget counts neither
//! the bytes that a step reads nor those that it makes.

mod compile;
mod evaluate;
mod functions;
pub(crate) mod json;
mod syntax;
mod trial;
pub(crate) mod value;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use self::compile::{Compiled, Type};
pub(crate) use self::syntax::is_cel;
pub(crate) use self::trial::{Parsed, Subject, Trial};
use crate::action::{Action, Target};
use crate::limits::CARD_BYTES;
use crate::name::Invalid;
use crate::text;

/// An expression's text. It also bounds how deep the parser's own recursion goes.
pub const CONDITION_BYTES: usize = 1024;
/// Nesting of an expression's operators, and of the JSON or form that it reads.
pub const CONDITION_DEPTH: usize = 32;
/// A body, or a tool's arguments. Every door gathers this much before a call is judged.
pub const CONDITION_INPUT_BYTES: usize = CARD_BYTES;
/// Values in such JSON.
pub const CONDITION_VALUES: usize = 20_000;
/// Parameters of a query or a form. Common servers drop those after the first thousand.
pub const CONDITION_PARAMETERS: usize = 1000;
/// What one set of rules may spend on a call. A step is an operation, an item or 16 bytes of text.
pub const CONDITION_STEPS: usize = 500_000;
/// The same two bounds for the rule that narrows a grant, which is tried under the gate's mutex.
pub const GRANT_INPUT_BYTES: usize = 8 * 1024;
pub const GRANT_STEPS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Method,
    Path,
    Query,
    Headers,
    Body,
    Args,
}

pub(crate) type Variables = &'static [(&'static str, Variable)];

pub(crate) const OF_HTTP: Variables = &[
    ("method", Variable::Method),
    ("path", Variable::Path),
    ("query", Variable::Query),
    ("headers", Variable::Headers),
    ("body", Variable::Body),
];
pub(crate) const OF_TOOLS: Variables = &[("args", Variable::Args)];

/// A rule without its condition, and what follows its first word `if`. Not for SSH rules.
pub fn split(rule: &str) -> (&str, Option<&str>) {
    let at_word = |(at, word): (usize, &str)| {
        let (before, after) = (rule.get(..at)?, rule.get(at + word.len()..)?);
        let is_word = before.ends_with(char::is_whitespace)
            && after.chars().next().is_none_or(|next| next.is_whitespace() || next == '(');
        (is_word && !before.trim().is_empty()).then(|| (before.trim_end(), Some(after.trim())))
    };
    rule.match_indices("if").find_map(at_word).unwrap_or((rule, None))
}

/// A condition, or the amount that a limit adds up.
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

/// What is wrong with an expression, and after how many of its characters.
struct Mistake {
    at: usize,
    why: String,
}

impl Mistake {
    /// Its place in `whole`, which ends with the expression `source`.
    fn within(self, whole: &str, source: &str) -> String {
        let before = whole.trim_end().chars().count().saturating_sub(source.chars().count());
        let rest: String = source.chars().skip(self.at).collect();
        let near = match rest.is_empty() {
            true => "at its end".to_owned(),
            false => format!("at {}", text::quoted(&text::clip(&rest, 20))),
        };
        format!("a mistake in column {}, {near}: {}", before + self.at + 1, self.why)
    }
}

impl Expression {
    /// The condition of `rule`, if it has one. An error reads "a mistake in column…".
    pub(crate) fn of_rule(rule: &str, variables: Variables) -> Result<Option<Self>, String> {
        let Some(source) = split(rule).1 else { return Ok(None) };
        let compiled = compile::compile(source, variables).and_then(|compiled| {
            let why = format!(
                "a condition is true or false, and this is {}; compare it, as with == or <=",
                compiled.kind
            );
            compiled.kind.fits(Type::Bool).then_some(compiled).ok_or(Mistake { at: 0, why })
        });
        compiled.map(|it| Some(Self(Arc::new(it)))).map_err(|it| it.within(rule, source))
    }

    fn read(source: &str, variables: &[(&str, Variable)]) -> Result<Self, Invalid> {
        let source = source.trim();
        compile::compile(source, variables).map(|it| Self(Arc::new(it))).map_err(|mistake| {
            let (shown, mistake) = (text::quoted(source), mistake.within(source, source));
            Invalid(format!("the expression {shown} has {mistake}"))
        })
    }

    /// Fails unless calls on `action` have all that it reads.
    pub fn check_for(&self, action: &Action) -> Result<(), Invalid> {
        let variables = match action.target {
            Target::Http(_) => OF_HTTP,
            Target::Mcp(_) => OF_TOOLS,
            Target::Ssh(_) => {
                let why = "an SSH command has no fields for an expression to read; leave it out";
                return Err(Invalid(why.into()));
            }
        };
        Self::read(&self.0.source, variables).map(drop)
    }

    /// False where its text alone shows that it is something else.
    pub fn may_be_number(&self) -> bool {
        self.0.kind.fits(Type::Number)
    }

    /// Why no call can satisfy it, where that doesn't depend on the call.
    pub(crate) fn unmet(&self) -> Option<String> {
        (Trial::blind().truth(self) == Ok(false)).then(|| "its condition is always false".into())
    }
}

impl FromStr for Expression {
    type Err = Invalid;

    fn from_str(source: &str) -> Result<Self, Invalid> {
        Self::read(source, &[OF_HTTP, OF_TOOLS].concat())
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.source)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.source, f)
    }
}

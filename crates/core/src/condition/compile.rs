//! From CEL's syntax tree to one whose names are all resolved and whose types may fit.

use std::fmt;
use std::sync::Arc;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, operators,
};

use super::evaluate::{Loop, Node};
use super::functions::{FUNCTIONS, Function, Pattern};
use super::value::{Value, in_range};
use super::{CONDITION_DEPTH, Mistake, Variable, syntax};
use crate::rules::dead::nearest;
use crate::text;

const MACROS: [&str; 7] = ["has", "all", "exists", "exists_one", "filter", "map", "matches"];

pub(super) struct Compiled {
    pub source: String,
    pub root: Node,
    pub kind: Type,
    pub reads_path: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    /// Only a call will tell.
    Any,
    Bool,
    Number,
    Text,
    List,
    Map,
}

impl Type {
    pub fn fits(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "a value",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::List => "a list",
            Self::Map => "a map",
        })
    }
}

type Typed = Result<(Node, Type), Mistake>;

struct Compiler<'a> {
    source: &'a str,
    variables: &'a [(&'a str, Variable)],
    /// Those of the loops around the node at hand, the outermost first.
    locals: Vec<String>,
    depth: usize,
    reads_path: bool,
}

pub(super) fn compile(source: &str, variables: &[(&str, Variable)]) -> Result<Compiled, Mistake> {
    let mut compiler =
        Compiler { source, variables, locals: Vec::new(), depth: 0, reads_path: false };
    let (root, kind) = compiler.node(&syntax::parse(source)?)?;
    Ok(Compiled { source: source.to_owned(), root, kind, reads_path: compiler.reads_path })
}

impl Compiler<'_> {
    fn wrong(&self, at: &IdedExpr, why: impl Into<String>) -> Mistake {
        // A call's place is that of its parenthesis.
        let name = match &at.expr {
            Expr::Call(call) if is_named(&call.func_name) => call.func_name.len(),
            _ => 0,
        };
        Mistake { at: syntax::place(self.source, at.id).saturating_sub(name), why: why.into() }
    }

    fn unsupported(&self, at: &IdedExpr) -> Mistake {
        self.wrong(at, "this part of CEL is not supported; use strings, numbers, lists and maps")
    }

    fn typed(&mut self, expr: &IdedExpr, wanted: Type) -> Typed {
        let (node, kind) = self.node(expr)?;
        if !kind.fits(wanted) {
            return Err(self.wrong(expr, format!("this is {kind}, where {wanted} is needed")));
        }
        Ok((node, kind))
    }

    fn boxed(&mut self, expr: &IdedExpr, wanted: Type) -> Result<Box<Node>, Mistake> {
        Ok(Box::new(self.typed(expr, wanted)?.0))
    }

    fn node(&mut self, expr: &IdedExpr) -> Typed {
        if self.depth >= CONDITION_DEPTH {
            return Err(self.wrong(expr, syntax::too_deep()));
        }
        self.depth += 1;
        let typed = match &expr.expr {
            Expr::Literal(literal) => self.literal(expr, literal)?,
            Expr::Ident(name) => self.name(expr, name)?,
            Expr::Select(select) => {
                let object = self.typed(&select.operand, Type::Map)?.0;
                let operands = vec![object, Node::Literal(Value::exact(&select.field))];
                match select.test {
                    true => (Node::Call(Function::Has, operands), Type::Bool),
                    false => (Node::Call(Function::Index, operands), Type::Any),
                }
            }
            Expr::List(list) => {
                let items = list.elements.iter().map(|item| Ok(self.node(item)?.0));
                (Node::List(items.collect::<Result<_, Mistake>>()?), Type::List)
            }
            Expr::Map(map) => self.map(expr, map)?,
            Expr::Call(call) => self.call(expr, call)?,
            Expr::Comprehension(each) => self.each(expr, each)?,
            Expr::Struct(_) | Expr::Unspecified => return Err(self.unsupported(expr)),
        };
        self.depth -= 1;
        Ok(typed)
    }

    fn literal(&self, at: &IdedExpr, literal: &LiteralValue) -> Typed {
        let bounded = |number| {
            in_range(number)
                .map_err(|_| self.wrong(at, "numbers are below 2^53; use a smaller one"))
        };
        let (value, kind) = match literal {
            LiteralValue::Null => (Value::Null, Type::Any),
            LiteralValue::Boolean(it) => (Value::Bool(*it.inner()), Type::Bool),
            LiteralValue::Int(it) => (Value::Int(bounded(*it.inner() as f64)?), Type::Number),
            LiteralValue::UInt(it) => (Value::Int(bounded(*it.inner() as f64)?), Type::Number),
            LiteralValue::Double(it) => (Value::Double(bounded(*it.inner())?), Type::Number),
            LiteralValue::String(it) => (Value::exact(it.inner()), Type::Text),
            LiteralValue::Bytes(_) => return Err(self.unsupported(at)),
        };
        Ok((Node::Literal(value), kind))
    }

    fn name(&mut self, at: &IdedExpr, name: &str) -> Typed {
        if let Some(index) = self.locals.iter().rposition(|local| local == name) {
            return Ok((Node::Local(index), Type::Any));
        }
        let Some(&(_, variable)) = self.variables.iter().find(|(known, _)| *known == name) else {
            let known = self.variables.iter().map(|(known, _)| *known);
            let known: Vec<&str> = known.chain(self.locals.iter().map(String::as_str)).collect();
            return Err(self.wrong(at, unknown("variable", name, &known)));
        };
        self.reads_path |= variable == Variable::Path;
        let kind = match variable {
            Variable::Method | Variable::Path => Type::Text,
            Variable::Query | Variable::Headers | Variable::Args => Type::Map,
            Variable::Body => Type::Any,
        };
        Ok((Node::Variable(variable), kind))
    }

    fn map(&mut self, at: &IdedExpr, map: &MapExpr) -> Typed {
        let mut members = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(self.unsupported(at)) };
            members.push((self.typed(&entry.key, Type::Text)?.0, self.node(&entry.value)?.0));
        }
        Ok((Node::Map(members), Type::Map))
    }

    fn call(&mut self, at: &IdedExpr, call: &CallExpr) -> Typed {
        let name = call.func_name.as_str();
        let operands: Vec<&IdedExpr> =
            call.target.as_deref().into_iter().chain(&call.args).collect();
        let is_null = |it: &IdedExpr| matches!(it.expr, Expr::Literal(LiteralValue::Null));
        let node = match (name, operands.as_slice()) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, [left, right]) => Node::Either {
                decides: name == operators::LOGICAL_OR,
                sides: [self.boxed(left, Type::Bool)?, self.boxed(right, Type::Bool)?],
            },
            (operators::CONDITIONAL, [test, then, otherwise]) => {
                let test = self.boxed(test, Type::Bool)?;
                let ((then, one), (otherwise, other)) = (self.node(then)?, self.node(otherwise)?);
                let kind = if one == other { one } else { Type::Any };
                return Ok((Node::If(test, Box::new(then), Box::new(otherwise)), kind));
            }
            // Only where the owner wrote `null` is that no wrong type.
            (operators::EQUALS | operators::NOT_EQUALS, [left, right])
                if is_null(left) || is_null(right) =>
            {
                let other = self.node(if is_null(left) { right } else { left })?.0;
                Node::Call(Function::IsNull(name == operators::EQUALS), vec![other])
            }
            ("matches", [subject, pattern]) => {
                let Expr::Literal(LiteralValue::String(written)) = &pattern.expr else {
                    return Err(self.wrong(pattern, "matches() takes a pattern in quotes"));
                };
                let pattern =
                    Pattern::new(written.inner()).map_err(|why| self.wrong(pattern, why))?;
                Node::Matches(self.boxed(subject, Type::Text)?, Arc::new(pattern))
            }
            _ => return self.function(at, name, &operands),
        };
        Ok((node, Type::Bool))
    }

    fn function(&mut self, at: &IdedExpr, name: &str, operands: &[&IdedExpr]) -> Typed {
        let found = FUNCTIONS.iter().find(|(known, ..)| *known == name);
        let Some(&(_, function, takes, gives)) = found.filter(|it| it.2.len() == operands.len())
        else {
            let named = FUNCTIONS.iter().map(|it| it.0).filter(|name| is_named(name));
            let known: Vec<&str> = named.chain(MACROS).collect();
            let why = match known.contains(&name) {
                true => format!("{name}() takes another number of arguments"),
                false => unknown("function", name, &known),
            };
            return Err(self.wrong(at, why));
        };
        let typed = operands.iter().zip(takes).map(|(operand, kind)| self.typed(operand, *kind));
        let (nodes, kinds): (Vec<Node>, Vec<Type>) = typed.collect::<Result<_, Mistake>>()?;
        let gives = match (function, kinds.as_slice()) {
            (Function::Equals(_) | Function::Orders(_) | Function::Add, [left, right])
                if !left.fits(*right) =>
            {
                return Err(
                    self.wrong(at, format!("it has {left} on one side and {right} on the other"))
                );
            }
            (Function::In, [_, within]) if !within.fits(Type::List) && *within != Type::Map => {
                return Err(self.wrong(at, "`in` takes a list or a map; for text, use contains()"));
            }
            (Function::Add, [Type::Any, kind] | [kind, _]) => *kind,
            _ => gives,
        };
        Ok((Node::Call(function, nodes), gives))
    }

    /// Finds the macro in what the parser expanded it to.
    fn each(&mut self, at: &IdedExpr, each: &ComprehensionExpr) -> Typed {
        let over = Box::new(self.node(&each.iter_range)?.0);
        let Expr::Call(step) = &each.loop_step.expr else { return Err(self.unsupported(at)) };
        self.locals.push(each.iter_var.clone());
        let (kind, gives) = match (step.func_name.as_str(), step.args.as_slice()) {
            (operators::LOGICAL_AND, [_, test]) => {
                (Loop::All(self.boxed(test, Type::Bool)?), Type::Bool)
            }
            (operators::LOGICAL_OR, [_, test]) => {
                (Loop::Exists(self.boxed(test, Type::Bool)?), Type::Bool)
            }
            (operators::CONDITIONAL, [test, then, _]) => {
                let test = self.boxed(test, Type::Bool)?;
                match appended(then) {
                    Some(item) => (Loop::Map(Some(test), self.boxed(item, Type::Any)?), Type::List),
                    None => (Loop::ExistsOne(test), Type::Bool),
                }
            }
            _ => {
                let item = appended(&each.loop_step).ok_or_else(|| self.unsupported(at))?;
                (Loop::Map(None, self.boxed(item, Type::Any)?), Type::List)
            }
        };
        self.locals.pop();
        Ok((Node::Each(over, kind), gives))
    }
}

/// The `item` of `result + [item]`.
fn appended(step: &IdedExpr) -> Option<&IdedExpr> {
    let Expr::Call(add) = &step.expr else { return None };
    let Expr::List(list) = &add.args.get(1)?.expr else { return None };
    list.elements.first()
}

/// Whether it is a function's name, and not an operator's.
fn is_named(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
}

fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    let advice = match nearest(name, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("use one of {}", text::listed(known)),
    };
    format!("there is no {what} {}; {advice}", text::quoted(name))
}

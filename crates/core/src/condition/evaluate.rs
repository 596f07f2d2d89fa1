//! Evaluates an expression within a budget. A doubt spreads, unless the result is the same without it.

use std::sync::Arc;

use super::Variable;
use super::functions::{Function, Pattern, decided};
use super::value::{Budget, Known, Object, Source, Value, WRONG_TYPE};

pub(super) enum Node {
    Literal(Value),
    Variable(Variable),
    /// The item of a loop, counted from the outermost.
    Local(usize),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    /// `||`, which a true side decides, or `&&`, which a false one does.
    Either {
        decides: bool,
        sides: [Box<Node>; 2],
    },
    If(Box<Node>, Box<Node>, Box<Node>),
    Call(Function, Vec<Node>),
    Matches(Box<Node>, Arc<Pattern>),
    Each(Box<Node>, Loop),
}

pub(super) enum Loop {
    All(Box<Node>),
    Exists(Box<Node>),
    ExistsOne(Box<Node>),
    /// Which items to keep, and what to make of each.
    Map(Option<Box<Node>>, Box<Node>),
}

pub(super) struct Run<'a> {
    pub variable: &'a dyn Fn(Variable) -> Known,
    pub budget: &'a Budget,
    pub locals: Vec<Known>,
}

impl Run<'_> {
    pub fn value(&mut self, node: &Node) -> Known {
        self.budget.spend(1)?;
        match node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Variable(variable) => (self.variable)(*variable),
            Node::Local(index) => self.locals.get(*index).ok_or(WRONG_TYPE)?.clone(),
            Node::List(items) => Ok(Value::List(items.iter().map(|it| self.value(it)).collect())),
            Node::Map(members) => {
                let mut object = Object::new(Source::Json);
                for (name, value) in members {
                    let name = self.value(name)?;
                    self.budget.spend(name.weight())?;
                    object.insert(name.text()?, self.value(value));
                }
                Ok(Value::Object(Arc::new(object)))
            }
            Node::Either { decides, sides } => {
                decided(*decides, sides.iter().map(|side| self.truth(side))).map(Value::Bool)
            }
            Node::If(test, then, otherwise) => {
                let chosen = if self.truth(test)? { then } else { otherwise };
                self.value(chosen)
            }
            Node::Call(function, operands) => self.call(*function, operands),
            Node::Matches(subject, pattern) => {
                pattern.finds(&self.value(subject)?, self.budget).map(Value::Bool)
            }
            Node::Each(over, kind) => self.each(over, kind),
        }
    }

    fn truth(&mut self, node: &Node) -> Known<bool> {
        self.value(node)?.truth()
    }

    fn call(&mut self, function: Function, operands: &[Node]) -> Known {
        let values = operands.iter().map(|it| self.value(it)).collect::<Known<Vec<_>>>()?;
        self.budget.spend(values.iter().map(Value::weight).sum())?;
        function.apply(&values, self.budget).map_err(|doubt| match (function, operands) {
            (Function::Index | Function::Has, [_, Node::Literal(Value::Text(field, _))]) => {
                doubt.about(field)
            }
            _ => doubt,
        })
    }

    fn each(&mut self, over: &Node, kind: &Loop) -> Known {
        let items = match self.value(over)? {
            Value::List(items) => items,
            Value::Object(object) => object.names(self.budget)?,
            _ => return Err(WRONG_TYPE),
        };
        self.budget.spend(items.len())?;
        let mut with = |item: &Known, node: &Node| {
            self.locals.push(item.clone());
            let value = self.value(node);
            self.locals.pop();
            value
        };
        match kind {
            Loop::All(test) | Loop::Exists(test) => {
                let truths = items.iter().map(|item| with(item, test)?.truth());
                decided(matches!(kind, Loop::Exists(_)), truths).map(Value::Bool)
            }
            Loop::ExistsOne(test) => {
                let ones = items.iter().map(|item| with(item, test)?.truth().map(usize::from));
                Ok(Value::Bool(ones.sum::<Known<usize>>()? == 1))
            }
            Loop::Map(test, make) => {
                let mut made = Vec::new();
                for item in items.iter() {
                    if test.as_ref().map_or(Ok(true), |test| with(item, test)?.truth())? {
                        made.push(with(item, make));
                    }
                }
                Ok(Value::List(made.into()))
            }
        }
    }
}

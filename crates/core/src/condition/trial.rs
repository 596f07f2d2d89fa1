//! Tries the conditions of one set of rules on one call, and keeps what to say of those that fail.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

use super::evaluate::Run;
use super::value::{Budget, Doubt, Known, Value, doubt};
use super::{CONDITION_STEPS, Expression, Variable, json};
use crate::http::HttpRequest;
use crate::refusal::Refusal;
use crate::rules::{Reading, Ruling};

/// The unmet conditions that a refusal names.
const NAMED: usize = 3;

const ABSENT: Doubt = doubt("this kind of call has no such part");

/// The parts of a call, each read when an expression first needs it.
#[derive(Default)]
pub(crate) struct Parsed {
    method: OnceLock<Known>,
    paths: OnceLock<Vec<Value>>,
    headers: OnceLock<Value>,
    query_and_body: OnceLock<(Known, Known)>,
    arguments: OnceLock<Known>,
}

#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Http(&'a HttpRequest, &'a Parsed),
    Tool(&'a str, &'a Parsed),
    Unknown,
}

pub(crate) struct Trial<'a> {
    subject: Subject<'a>,
    budget: Budget,
    /// Rules that would grant but for their conditions.
    unmet: RefCell<Vec<(String, Option<Doubt>)>>,
    /// The last rule that restricts only because of a doubt.
    doubted: RefCell<Option<(String, Doubt)>>,
}

impl<'a> Trial<'a> {
    pub fn new(subject: Subject<'a>, steps: usize) -> Self {
        let budget = Budget(Cell::new(steps));
        Self { subject, budget, unmet: RefCell::default(), doubted: RefCell::default() }
    }

    /// Tells only what holds for every call.
    pub fn blind() -> Self {
        Self::new(Subject::Unknown, CONDITION_STEPS)
    }

    pub fn truth(&self, expression: &Expression) -> Known<bool> {
        self.agreed(expression, Value::truth)
    }

    pub fn number(&self, expression: &Expression) -> Known<f64> {
        self.agreed(expression, Value::number)
    }

    /// Whether the call satisfies the `condition` of `rule`. Doubt falls against the call.
    pub fn satisfies(&self, rule: &str, condition: &Expression, reading: Reading) -> bool {
        match (self.truth(condition), reading) {
            (Ok(true), _) => true,
            (Ok(false), Reading::Possibly) => false,
            (Err(doubt), Reading::Possibly) => {
                self.doubted.replace(Some((rule.to_owned(), doubt)));
                true
            }
            (failed, Reading::Surely) => {
                let mut unmet = self.unmet.borrow_mut();
                if unmet.len() < NAMED {
                    unmet.push((rule.to_owned(), failed.err()));
                }
                false
            }
        }
    }

    /// Adds the part that conditions had in a refusal, or in a card that no rule raised.
    pub fn explain(&self, mut judged: Result<Ruling, Refusal>) -> Result<Ruling, Refusal> {
        let unmet = self.unmet.take().into_iter().map(|(rule, doubt)| {
            let fault = doubt.map_or("is not met".to_owned(), |it| format!("is in doubt: {it}"));
            format!("condition of \"{rule}\" {fault}")
        });
        match &mut judged {
            Err(Refusal { rule: Some(denied), message, .. }) => {
                if let Some((_, doubt)) = self.doubted.take().filter(|(rule, _)| *rule == *denied) {
                    message.push_str(&format!(" Its condition is in doubt: {doubt}."));
                }
            }
            Err(refusal) => refusal.message.extend(unmet.map(|it| format!(" The {it}."))),
            Ok(Ruling { confirm_reason: Some(reason), .. }) => {
                reason.extend(unmet.map(|it| format!("; the {it}")));
            }
            Ok(_) => {}
        }
        judged
    }

    /// The result, if it is the same for every path that a server might take the call's for.
    fn agreed<T: PartialEq>(
        &self,
        expression: &Expression,
        read: fn(&Value) -> Known<T>,
    ) -> Known<T> {
        let paths: &[Value] = match self.subject {
            Subject::Http(request, parsed) if expression.0.reads_path => {
                parsed.paths.get_or_init(|| request.path_values())
            }
            _ => &[],
        };
        let with = |path: Option<&Value>| -> Known<T> {
            let variable = |variable: Variable| self.variable(variable, path);
            let mut run = Run { variable: &variable, budget: &self.budget, locals: Vec::new() };
            let value = run.value(&expression.0.root)?;
            self.budget.spend(value.weight())?;
            read(&value)
        };
        let result = with(paths.first())?;
        for path in paths.iter().skip(1) {
            if with(Some(path))? != result {
                return Err(doubt("servers may read the path in ways that give different results"));
            }
        }
        Ok(result)
    }

    fn variable(&self, variable: Variable, path: Option<&Value>) -> Known {
        match (self.subject, variable) {
            (Subject::Tool(arguments, parsed), Variable::Args) => {
                parsed.arguments.get_or_init(|| json::read(arguments.as_bytes())).clone()
            }
            (Subject::Http(request, parsed), _) => {
                let both = || parsed.query_and_body.get_or_init(|| request.query_and_body());
                match variable {
                    Variable::Method => {
                        parsed.method.get_or_init(|| request.method_value()).clone()
                    }
                    Variable::Path => path.cloned().ok_or(ABSENT),
                    Variable::Headers => {
                        Ok(parsed.headers.get_or_init(|| request.header_values()).clone())
                    }
                    Variable::Query => both().0.clone(),
                    Variable::Body => both().1.clone(),
                    Variable::Args => Err(ABSENT),
                }
            }
            _ => Err(ABSENT),
        }
    }
}

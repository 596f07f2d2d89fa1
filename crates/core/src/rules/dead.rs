//! Finds the rules of an action that can decide no call, and what each was likely meant to be.

use std::fmt;

use super::{Reading, Rules};
use crate::action::{Action, Target};
use crate::name::Invalid;
use crate::{condition, http, mcp, ssh, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Allow,
    Deny,
    Confirm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadRule {
    pub list: List,
    pub rule: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No call matches it, for this reason.
    Unmatched(String),
    /// It is a `deny` rule too, with or without its condition.
    Denied,
    /// A `confirm` rule whose calls no `allow` rule matches.
    Uncovered,
}

impl List {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Confirm => "confirm",
        }
    }

    fn of(self, rules: &Rules) -> &[String] {
        match self {
            Self::Allow => &rules.allow,
            Self::Deny => &rules.deny,
            Self::Confirm => &rules.confirm,
        }
    }
}

impl DeadRule {
    pub fn is_in(&self, action: &Action) -> bool {
        self.list.of(&action.rules).contains(&self.rule)
    }

    /// The error for storing it in `action`.
    pub fn refusal(&self, action: &Action) -> Invalid {
        Invalid(format!("action \"{}\": {self}", action.name))
    }
}

impl fmt::Display for DeadRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} rule {} ", self.list.name(), text::quoted(&self.rule))?;
        match &self.cause {
            Cause::Unmatched(why) => write!(f, "can never match: {why}"),
            Cause::Denied => f.write_str("has no effect: it is also a deny rule, and deny wins"),
            Cause::Uncovered => f.write_str(
                "can never ask: no allow rule covers its calls, so they are refused; give it to \
                 --allow as well, or add --otherwise confirm",
            ),
        }
    }
}

impl Action {
    pub fn dead_rules(&self) -> Vec<DeadRule> {
        let mut dead = Vec::new();
        for list in [List::Allow, List::Deny, List::Confirm] {
            for rule in list.of(&self.rules) {
                let cause = self.cause(list, rule);
                dead.extend(cause.map(|cause| DeadRule { list, rule: rule.clone(), cause }));
            }
        }
        dead
    }

    fn cause(&self, list: List, rule: &str) -> Option<Cause> {
        if let (Target::Http(target), Some(calls)) = (&self.target, http::rule::exception(rule)) {
            let why = match list {
                List::Confirm => http::dead_rule::unmatched(calls, Reading::Surely, target),
                _ => Some("only a confirm rule may start with \"unless\"".into()),
            };
            return why.map(Cause::Unmatched);
        }
        let reading = if list == List::Allow { Reading::Surely } else { Reading::Possibly };
        let unmatched = match &self.target {
            Target::Http(target) => http::dead_rule::unmatched(rule, reading, target),
            Target::Ssh(_) => ssh::rule::unmatched(rule),
            Target::Mcp(target) => mcp::rule::unmatched(rule, reading, &self.name, target),
        };
        if let Some(why) = unmatched {
            return Some(Cause::Unmatched(why));
        }
        let bare = match self.target {
            Target::Ssh(_) => rule,
            _ => condition::split(rule).0,
        };
        if list != List::Deny && self.rules.deny.iter().any(|it| it == rule || it == bare) {
            return Some(Cause::Denied);
        }
        if list == List::Allow && bare != rule && self.rules.allow.iter().any(|it| it == bare) {
            let bare = text::quoted(bare);
            let why = format!("{bare} allows its calls whatever the condition; remove that rule");
            return Some(Cause::Unmatched(why));
        }
        let covers = |allow: &String| match &self.target {
            Target::Http(target) => http::dead_rule::overlaps(allow, rule, target),
            Target::Ssh(_) => ssh::rule::overlaps(allow, rule),
            Target::Mcp(target) => mcp::rule::overlaps(allow, rule, &self.name, target),
        };
        let needs_allow = list == List::Confirm && self.rules.otherwise.is_deny();
        (needs_allow && !self.rules.allow.iter().any(covers)).then_some(Cause::Uncovered)
    }
}

/// The one of `known` that `typed` is most like, if it is like any.
pub(crate) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase());
    let alike = known.map(|name| (likeness(name), name)).filter(|(score, _)| *score >= 0.5);
    alike.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

//! Judges a call of which parts were not kept. Each rule that reads such a part is taken once in the
//! call's favour and once against it. If both come to one decision, the true call gets that too.

use std::sync::Arc;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::call::Call;
use sealpoint_core::condition;
use sealpoint_core::http::rule::{UNLESS, exception};
use sealpoint_core::profile::{ForAction, Profile};
use sealpoint_core::refs::RefRules;

/// Takes the place of a rule that allows, since an empty list has a meaning of its own.
const NO_REQUEST: &str = "TRACE /sealpoint-nothing";
const NO_NAME: &str = "sealpoint-nothing";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missing {
    /// The path or the command.
    pub target: bool,
    pub query: bool,
    pub headers: bool,
    /// Also a tool's arguments.
    pub body: bool,
    /// Those that a git push moves.
    pub refs: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lean {
    For,
    Against,
}

impl Missing {
    /// Gives `call` the rules that lean this way. Rules on refs that can't be applied are left out.
    pub fn lean(self, call: &mut Call, lean: Lean) {
        if self == Self::default() {
            return;
        }
        let old = Arc::clone(&call.action);
        let settle = |rule: &str, allows| self.settle(&old, rule, allows, lean);
        let mut action = Action::clone(&old);
        let rules = &mut action.rules;
        for (list, allows) in
            [(&mut rules.allow, true), (&mut rules.deny, false), (&mut rules.confirm, false)]
        {
            *list = list.iter().filter_map(|rule| settle(rule, allows)).collect();
        }
        if self.refs {
            action.refs = RefRules::default();
        }
        call.action = Arc::new(action);
        for profile in &mut call.profiles {
            let Profile { allow, deny, confirm, .. } = Arc::make_mut(profile);
            for (list, allows) in [(allow, true), (deny, false), (confirm, false)] {
                let own = list.iter().filter(|it| it.action == old.name);
                let settled = own.filter_map(|it| settle(&it.text, allows));
                *list = settled.map(|text| ForAction { action: old.name.clone(), text }).collect();
            }
        }
    }

    fn settle(self, action: &Action, rule: &str, allows: bool, lean: Lean) -> Option<String> {
        let is_http = matches!(action.target, Target::Http(_));
        let excepted = exception(rule).filter(|_| is_http);
        let (start, allows) = (excepted.map_or("", |_| UNLESS), allows || excepted.is_some());
        match self.widened(action, excepted.unwrap_or(rule)) {
            None => Some(rule.to_owned()),
            Some(wide) if allows == (lean == Lean::For) => Some(format!("{start}{wide}")),
            Some(_) => {
                allows.then(|| format!("{start}{}", if is_http { NO_REQUEST } else { NO_NAME }))
            }
        }
    }

    /// `rule` without its parts that read what is missing, or `None` if it has none.
    pub fn widened(self, action: &Action, rule: &str) -> Option<String> {
        let (pattern, condition) = match action.target {
            Target::Ssh(_) => (rule, None),
            _ => condition::split(rule),
        };
        let words: Vec<_> = pattern.split_whitespace().collect();
        let wide = match (&action.target, words.as_slice()) {
            (Target::Http(_), [methods, ..]) if self.target => format!("{methods} /**"),
            _ if self.target => action.everything().to_owned(),
            // A GraphQL document is in the query or the body.
            (Target::Http(_), [methods, path, _]) if self.query || self.body => {
                format!("{methods} {path}")
            }
            _ => pattern.to_owned(),
        };
        let known = condition.filter(|condition| !self.is_read_by(condition));
        if wide == pattern && known == condition {
            return None;
        }
        Some(known.map_or_else(|| wide.clone(), |condition| format!("{wide} if {condition}")))
    }

    fn is_read_by(self, condition: &str) -> bool {
        condition.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| match word {
            "path" => self.target,
            "query" => self.query,
            "headers" => self.headers,
            "body" | "args" => self.body,
            _ => false,
        })
    }
}

//! Rules on tools: a name as the server gives it or as agents see it, in which `*` is anything,
//! and then perhaps `if CONDITION`.

use super::pin::Pin;
use super::{EVERYTHING, McpTarget};
use crate::action::{Action, Target};
use crate::condition::{Expression, OF_TOOLS, Trial, split};
use crate::name::ActionName;
use crate::refusal::Refusal;
use crate::rules::cache::Cache;
use crate::rules::dead::nearest;
use crate::rules::{Reading, Rules, Ruling};
use crate::ssh::rule::wildcard;
use crate::text;

static CONDITIONS: Cache<Option<Expression>> = Cache::new();

/// Without a call on `trial`, it refuses only a tool of which no call could pass.
pub(crate) fn judge(
    rules: &Rules,
    action: &Action,
    pin: &Pin,
    trial: Option<&Trial<'_>>,
) -> Result<Ruling, Refusal> {
    let tools = match &action.target {
        Target::Mcp(target) => target.tools.as_slice(),
        _ => &[],
    };
    let judged = rules.judge(|rule, reading| {
        let (name, condition) = parts(rule, &action.name, tools);
        if !matches(name, reading, &action.name, tools, pin) {
            return Ok(false);
        }
        Ok(match (condition, trial) {
            (Ok(None), _) => true,
            (Ok(Some(it)), Some(trial)) => trial.satisfies(rule, &it, reading),
            (Ok(Some(it)), None) => Trial::blind().truth(&it).unwrap_or(reading == Reading::Surely),
            (Err(_), _) => reading == Reading::Possibly,
        })
    });
    match trial {
        Some(trial) => trial.explain(judged),
        None => judged,
    }
}

/// A rule's name and condition. A tool's own name may hold the word `if`, but what can be read as a
/// condition is one, or a server could switch it off by naming a tool after the whole rule.
fn parts<'a>(
    rule: &'a str,
    action: &ActionName,
    tools: &[Pin],
) -> (&'a str, Result<Option<Expression>, String>) {
    let (name, Some(_)) = split(rule) else { return (rule, Ok(None)) };
    match CONDITIONS.get(rule, || Expression::of_rule(rule, OF_TOOLS)) {
        Ok(condition) => (name, Ok((*condition).clone())),
        Err(_) if tools.iter().any(|pin| matches(rule, Reading::Possibly, action, tools, pin)) => {
            (rule, Ok(None))
        }
        Err(mistake) => (name, Err(mistake)),
    }
}

fn matches(rule: &str, reading: Reading, action: &ActionName, tools: &[Pin], pin: &Pin) -> bool {
    if reading == Reading::Surely {
        let names = |rule: &str, pin: &Pin| wildcard(rule, pin.own_name()) || rule == pin.name;
        // A server's own names may start with `ACTION__` too, and then the rule means those.
        let unprefixed = rule.strip_prefix(action.as_str()).and_then(|it| it.strip_prefix("__"));
        return names(rule, pin)
            || unprefixed.is_some_and(|bare| names(bare, pin))
                && !tools.iter().any(|other| names(rule, other));
    }
    let (rule, own) = (rule.to_lowercase(), pin.own_name().to_lowercase());
    let names = |rule: &str| wildcard(rule, &own) || wildcard(rule, &pin.name);
    // Clients put a prefix of their own before the action's name, as in `mcp__sealpoint__`.
    let after_action = |(at, _): (usize, &str)| {
        let last = rule.get(..at)?.rsplit("__").next()?;
        rule.get(at + 2..).filter(|_| wildcard(last, action.as_str()))
    };
    names(&rule) || rule.rmatch_indices("__").filter_map(after_action).any(names)
}

/// Why `rule` matches none of the pinned tools. Before any is pinned, there is no telling.
pub(crate) fn unmatched(
    rule: &str,
    reading: Reading,
    action: &ActionName,
    McpTarget { tools, .. }: &McpTarget,
) -> Option<String> {
    let (rule, condition) = parts(rule, action, tools);
    let fault = match condition {
        Ok(condition) => condition.and_then(|it| it.unmet()),
        Err(mistake) => Some(format!("it has {mistake}")),
    };
    if fault.is_some() {
        return fault;
    }
    let fits = |pin| matches(rule, reading, action, tools, pin);
    if tools.is_empty() || rule == EVERYTHING || tools.iter().any(fits) {
        return None;
    }
    let names = || tools.iter().map(Pin::own_name);
    let advice = match nearest(rule.rsplit("__").next().unwrap_or(rule), names()) {
        Some(name) => format!("did you mean {}?", text::quoted(name)),
        None => format!("it has {}", text::line(&text::clip(&text::listed(names()), 400))),
    };
    Some(format!("the server has no such tool; {advice}"))
}

/// Whether a tool could match both.
pub(crate) fn overlaps(
    allow: &str,
    confirm: &str,
    action: &ActionName,
    target: &McpTarget,
) -> bool {
    let tools = &target.tools;
    let (allow, confirm) = (parts(allow, action, tools).0, parts(confirm, action, tools).0);
    let both = |pin| {
        matches(allow, Reading::Surely, action, tools, pin)
            && matches(confirm, Reading::Possibly, action, tools, pin)
    };
    tools.is_empty() || tools.iter().any(both)
}

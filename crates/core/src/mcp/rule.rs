//! Rules on tools: a name as the server gives it or as agents see it, in which `*` is anything.

use super::pin::Pin;
use super::{EVERYTHING, McpTarget};
use crate::action::{Action, Target};
use crate::name::ActionName;
use crate::refusal::Refusal;
use crate::rules::dead::nearest;
use crate::rules::{Reading, Rules, Ruling};
use crate::ssh::rule::wildcard;
use crate::text;

/// Without `arguments`, it refuses only a tool of which no call could pass.
pub(crate) fn judge(
    rules: &Rules,
    action: &Action,
    pin: &Pin,
    _arguments: Option<&str>,
) -> Result<Ruling, Refusal> {
    let tools = match &action.target {
        Target::Mcp(target) => target.tools.as_slice(),
        _ => &[],
    };
    rules.judge(|rule, reading| Ok(matches(rule, reading, &action.name, tools, pin)))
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
    let both = |pin| {
        matches(allow, Reading::Surely, action, tools, pin)
            && matches(confirm, Reading::Possibly, action, tools, pin)
    };
    tools.is_empty() || tools.iter().any(both)
}

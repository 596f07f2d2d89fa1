//! A host that serves as a jump runs no command, unless its owner has allowed one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::rule::EVERYTHING;
use crate::action::{Action, Actions, Target};
use crate::name::ActionName;

/// Removes the allow-all rule from each jump host that has it only by default.
pub fn close(actions: &mut Actions) {
    for name in hosts(actions.values().map(AsRef::as_ref)) {
        if let Some(jump) = actions.get_mut(&name).filter(|jump| is_open_by_default(jump)) {
            Arc::make_mut(jump).rules.allow.retain(|rule| rule != EVERYTHING);
        }
    }
}

/// Whether storing `new` removes that rule from `jump`.
pub fn closes(new: &Action, jump: &Action) -> bool {
    via(new) == Some(&jump.name) && is_open_by_default(jump)
}

/// The actions that one of `actions` goes through.
pub fn hosts<'a>(actions: impl Iterator<Item = &'a Action>) -> BTreeSet<ActionName> {
    actions.filter_map(via).cloned().collect()
}

/// Records whether the owner chose the allow-all rule, if `action` has it.
pub fn set_chosen(action: &mut Action, chosen: bool) {
    let has_rule = has_rule(action);
    if let Target::Ssh(target) = &mut action.target {
        target.allows_all = chosen && has_rule;
    }
}

pub fn is_chosen(action: &Action) -> bool {
    matches!(&action.target, Target::Ssh(target) if target.allows_all)
}

fn is_open_by_default(action: &Action) -> bool {
    matches!(&action.target, Target::Ssh(target) if !target.allows_all) && has_rule(action)
}

fn has_rule(action: &Action) -> bool {
    action.rules.allow.iter().any(|rule| rule == EVERYTHING)
}

fn via(action: &Action) -> Option<&ActionName> {
    match &action.target {
        Target::Ssh(target) => target.via.as_ref(),
        _ => None,
    }
}

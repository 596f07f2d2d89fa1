//! Refuses a new rule that can decide no call. Every way to make or edit an action asks here.

use sealpoint_core::action::Action;
use sealpoint_core::name::Invalid;
use sealpoint_core::rules::dead::{Cause, DeadRule};

use crate::preset;

/// Fails for the first dead rule that `old` lacks. What is stored never blocks another change.
pub fn check(new: &Action, old: Option<&Action>) -> Result<(), Invalid> {
    let is_new = |dead: &DeadRule| !old.is_some_and(|old| dead.is_in(old));
    dead(new).into_iter().find(is_new).map_or(Ok(()), |dead| Err(dead.refusal(new)))
}

/// The action's dead rules. A preset's aren't among them where only the owner's own leave them without
/// effect: they stay, to guard a wider `allow` later.
pub fn dead(action: &Action) -> Vec<DeadRule> {
    let mut dead = action.dead_rules();
    let is_idle = |dead: &DeadRule| matches!(dead.cause, Cause::Uncovered | Cause::Denied);
    if dead.iter().any(is_idle)
        && let Some(own) = preset::of(action)
    {
        dead.retain(|dead| !is_idle(dead) || !preset::is_rule_of(&own, &dead.rule));
    }
    dead
}

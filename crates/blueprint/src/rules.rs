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

/// The action's dead rules. A preset's `confirm` rules aren't among them: under a narrow `allow`
/// they stay, to guard a wider one later.
pub fn dead(action: &Action) -> Vec<DeadRule> {
    let mut dead = action.dead_rules();
    if dead.iter().any(|dead| dead.cause == Cause::Uncovered) {
        let presets = preset::all().into_iter().flat_map(|preset| preset.actions);
        for preset in presets.filter(|preset| preset.places() == action.places()) {
            dead.retain(|dead| dead.cause != Cause::Uncovered || !dead.is_in(&preset));
        }
    }
    dead
}

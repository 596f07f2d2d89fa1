//! Stored rules that can decide no call. Rules are in the vault, so this takes the passphrase.

use sealpoint_core::action::Action;
use sealpoint_core::rules::dead::{Cause, DeadRule};

use super::Check;
use crate::{Context, Done, Owner};

const CHECK: &str = "rules";

/// Asks for the passphrase only if `wanted`.
pub fn check(cx: &Context, wanted: bool) -> Vec<Check> {
    if cx.local().sealed().is_err() {
        return Vec::new();
    }
    if !wanted && cx.passphrase_file.is_none() {
        let fix = "Run `sp doctor --rules` to find rules that can never match.";
        return vec![Check::note(CHECK, "Rules can't be read without the passphrase.", fix)];
    }
    match dead(cx) {
        Ok(found) => Check::all_or_ok(found, CHECK, "Every rule can match a call."),
        Err(why) => {
            let message = format!("The rules could not be read: {why}.");
            vec![Check::problem(CHECK, message, "Run `sp doctor --rules` again.")]
        }
    }
}

fn dead(cx: &Context) -> Done<Vec<Check>> {
    let shown = Owner::prove(cx, "doctor")?.client.inventory()?;
    let mut found = Vec::new();
    for action in shown.actions.values() {
        let dead = sealpoint_blueprint::rules::dead(action);
        found.extend(dead.iter().map(|dead| finding(action, dead)));
    }
    Ok(found)
}

fn finding(action: &Action, dead: &DeadRule) -> Check {
    let (name, list) = (&action.name, dead.list.name());
    let rule = shlex::try_quote(&dead.rule).unwrap_or_default();
    let message = format!("In the action {name}, {dead}");
    let fix = format!("Correct it, or run `sp action edit {name} --remove-{list} {rule}`.");
    match dead.cause {
        Cause::Unmatched(_) => Check::problem(CHECK, message, fix),
        // Its calls are refused, so nothing runs that the owner meant to stop.
        Cause::Denied | Cause::Uncovered => Check::note(CHECK, message, fix),
    }
}

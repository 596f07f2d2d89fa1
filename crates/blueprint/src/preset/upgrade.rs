//! Finds the preset that a stored action was made from, and brings the action up to date with it.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::git::PUSH_PATH;
use sealpoint_core::http::HttpTarget;
use sealpoint_core::http::rule::EVERYTHING;
use sealpoint_core::rules::Rules;

use super::{as_exceptions, has_exceptions, hosted, named};

/// The `confirm` rules that a preset had in the first release and has no more.
const RETIRED: [(&str, &str); 2] =
    [("github", "PUT /**"), ("cloudflare", "POST,PUT,PATCH,DELETE /**")];
/// What `gitlab-git` allowed in the first release. The others allowed everything.
const FIRST_GIT_RULES: [&str; 4] = [
    "GET,HEAD /**",
    "POST /**/git-upload-pack",
    "POST /**/git-receive-pack",
    "POST /**/info/lfs/**",
];

/// Today's version of the preset's action. The first release didn't store the preset's name, so its
/// actions are known by their first URL, or by their description if the owner has moved them.
pub fn of(action: &Action) -> Option<Action> {
    let Target::Http(_) = action.target else { return None };
    if let Some(name) = &action.preset {
        return named(name).ok()?.actions.pop();
    }
    hosted().into_iter().flat_map(|preset| preset.actions).find(|preset| {
        preset.places().first() == action.places().first() || preset.about == action.about
    })
}

/// Whether `preset` has or had `rule`.
pub fn is_rule_of(preset: &Action, rule: &str) -> bool {
    preset.rules.all().any(|own| own == rule) || is_retired(preset, rule)
}

fn is_retired(preset: &Action, rule: &str) -> bool {
    RETIRED.iter().any(|it| it.0 == preset.name.as_str() && it.1 == rule)
}

/// `action` with what `preset` has gained, if it lacks any of that. Its secret, its URLs and the rules
/// that the owner added stay.
pub fn upgraded(action: &Action, preset: &Action) -> Option<Action> {
    let mut new = action.clone();
    // In an action that may be of the owner's own making, a retired rule may be the owner's too.
    let is_released = action.preset.is_none() && action.about == preset.about;
    new.rules.confirm.retain(|rule| !(is_released && is_retired(preset, rule)));
    for rule in &preset.rules.confirm {
        // The owner has put rules on refs in the place of a card for every push.
        let is_replaced = rule.ends_with(PUSH_PATH) && !action.refs.allow.is_empty();
        if !is_replaced && !new.rules.confirm.contains(rule) && !new.rules.deny.contains(rule) {
            new.rules.confirm.push(rule.clone());
        }
    }
    ask_about_the_rest(&mut new.rules, &preset.rules, action.preset.is_some());
    if let (Target::Http(target), Some(own), None) =
        (&mut new.target, preset.http(), &action.preset)
    {
        renew_placeholders(target, own);
    }
    (new != *action).then(|| Action { preset: preset.preset.clone(), ..new })
}

fn ask_about_the_rest(rules: &mut Rules, preset: &Rules, names_its_preset: bool) {
    if preset.otherwise.is_deny() {
        if rules.allow == FIRST_GIT_RULES && !names_its_preset {
            rules.allow.clone_from(&preset.allow);
        }
        return;
    }
    let allows_all = rules.allow.iter().any(|rule| rule == EVERYTHING);
    let is_own_list = names_its_preset && !rules.otherwise.is_deny() && !allows_all;
    if has_exceptions(rules) || is_own_list {
        return;
    }
    if allows_all {
        rules.allow.clone_from(&preset.allow);
        rules.otherwise = preset.otherwise;
    } else if !names_its_preset || rules.allow.iter().any(|rule| !preset.allow.contains(rule)) {
        rules.confirm.extend(as_exceptions(&preset.allow));
    }
}

/// Gives the action's placeholders the prefixes that they lack. One that the owner removed stays out.
fn renew_placeholders(target: &mut HttpTarget, preset: &HttpTarget) {
    for old in target.placeholders.iter_mut().filter(|it| !it.has_prefix()) {
        if let Some(new) = preset.placeholders.iter().find(|it| it.variable == old.variable) {
            old.clone_from(new);
        }
    }
    if !preset.inject.is_always() && !target.placeholders.is_empty() {
        target.inject = preset.inject;
    }
}

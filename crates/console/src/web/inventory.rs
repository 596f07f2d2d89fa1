//! Actions, profiles, secrets, passkeys and settings, as the page lists them.

use sealpoint_audit::uses;
use sealpoint_blueprint::preset;
use sealpoint_core::action::{Action, Target};
use sealpoint_core::inventory::Inventory;
use sealpoint_core::reply::State;
use sealpoint_core::time::Time;
use serde_json::{Value, json};

use super::problem::Handled;
use super::sign_in::SignIn;

pub fn current(sign_in: &SignIn) -> Handled<Inventory> {
    if sign_in.view()?.status.state != State::Open {
        return sign_in.last_inventory().cloned();
    }
    Ok(sign_in.daemon.inventory()?)
}

pub fn list(sign_in: &SignIn) -> Handled {
    let mut inventory = current(sign_in)?;
    // A locked daemon knows of no uses.
    if sign_in.view()?.status.state != State::Open
        && let Ok(chains) = sign_in.home.journals()
        && let Ok(uses) = uses::of_all(&chains, &sign_in.journal_key()?, None)
    {
        uses.fill(&mut inventory);
    }
    let Inventory { actions, profiles, secrets, passkeys, trusted, settings, .. } = inventory;
    let now = Time::now();
    let expiring = secrets.iter().filter_map(|it| {
        Some(json!({"name": it.name, "expiry": it.expiry(now)?, "left": it.time_left(now)}))
    });
    let passkeys = passkeys
        .iter()
        .map(|key| json!({"name": key.name, "added": key.added, "origin": key.origin}));
    let trusted =
        trusted.iter().map(|program| json!({"path": program.path(), "actions": program.actions, "profile": program.profile}));
    let presets = preset::hosted().into_iter().map(|preset| {
        json!({
            "name": preset.name, "about": preset.about, "secrets": preset.secrets,
            "actions": Value::from_iter(preset.actions.iter().map(action)),
            "example": preset.example(),
        })
    });
    Ok(json!({
        "actions": Value::from_iter(actions.values().map(|it| action(it))),
        "profiles": Vec::from_iter(profiles.values()),
        "secrets": secrets,
        "expiring": Value::from_iter(expiring),
        "passkeys": Value::from_iter(passkeys),
        "trusted": Value::from_iter(trusted),
        "settings": Vec::from_iter(settings.keys().map(|key| (key, settings.shown(key).unwrap_or_default()))),
        "presets": Value::from_iter(presets),
    }))
}

pub fn action(action: &Action) -> Value {
    let auth = match &action.target {
        Target::Http(target) => target.auth.as_ref(),
        _ => None,
    };
    json!({
        "name": action.name, "kind": action.kind(), "about": action.about,
        "places": action.places(), "secrets": action.secrets(), "rules": action.rules,
        "refs": action.refs, "limits": action.limits, "approvers": action.approvers,
        "auth": auth.map(|auth| auth.scheme.to_string()),
        "secret": auth.and_then(|auth| auth.secret.as_ref()),
    })
}

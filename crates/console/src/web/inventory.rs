//! Actions, secrets and passkeys: listing them, and the changes that the page's forms make.

use std::collections::BTreeMap;

use sealpoint_blueprint::preset;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::Invalid;
use sealpoint_core::reply::State;
use sealpoint_core::secret::SecretValue;
use sealpoint_core::settings::KEYS;
use sealpoint_core::sync::hold;
use sealpoint_passkey::Enrolment;
use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::problem::{Handled, Problem};
use super::routes::Console;
use super::sign_in::SignIn;
use crate::draft::{self, Draft};

/// Names are parsed after the request, so that an error can say what is wrong with one.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    SetSecret { name: String, value: Zeroizing<String>, confirm: bool, verify: bool },
    RemoveSecret(String),
    AddAction { draft: Draft, values: BTreeMap<String, Zeroizing<String>> },
    RemoveAction(String),
    Distrust(String),
}

/// An edit, with fresh proof of the owner where the daemon has asked for it.
#[derive(Deserialize)]
pub struct Proved {
    #[serde(flatten)]
    edit: Edit,
    passphrase: Option<Zeroizing<String>>,
    /// A passkey's answer to a challenge for no card.
    touch: Option<String>,
}

#[derive(Deserialize)]
pub struct PasskeyForm {
    name: String,
    passphrase: Zeroizing<String>,
    #[serde(default)]
    answer: String,
}

fn current(sign_in: &SignIn) -> Handled<Inventory> {
    if sign_in.view()?.status.state != State::Open {
        return Ok(sign_in.inventory.clone());
    }
    Ok(sign_in.daemon.inventory()?)
}

pub fn list(sign_in: &SignIn) -> Handled {
    let Inventory { actions, secrets, passkeys, trusted, settings, .. } = current(sign_in)?;
    let actions = actions.values().map(|action| {
        json!({
            "name": action.name, "kind": action.kind(), "about": action.about,
            "places": action.places(), "secrets": action.secrets(), "rules": action.rules,
        })
    });
    let passkeys = passkeys
        .iter()
        .map(|key| json!({"name": key.name, "added": key.added, "origin": key.origin}));
    let trusted =
        trusted.iter().map(|program| json!({"path": program.path(), "actions": program.actions}));
    let presets = preset::all().into_iter().map(
        |preset| json!({"name": preset.name, "about": preset.about, "secrets": preset.secrets}),
    );
    Ok(json!({
        "actions": Value::from_iter(actions),
        "secrets": secrets,
        "passkeys": Value::from_iter(passkeys),
        "trusted": Value::from_iter(trusted),
        "settings": KEYS.map(|key| (key, settings.get(key).unwrap_or_default())),
        "presets": Value::from_iter(presets),
    }))
}

pub fn change(console: &Console, sign_in: &SignIn, proved: Proved) -> Handled {
    let changes = changes(sign_in, proved.edit)?;

    let key = proved.passphrase.map(|typed| console.prove(&typed)).transpose()?;
    let warning = sign_in.daemon.with_key(key.as_ref()).with_touch(proved.touch).change(changes)?;
    Ok(json!({"ok": true, "warning": warning}))
}

fn changes(sign_in: &SignIn, edit: Edit) -> Handled<Vec<Change>> {
    Ok(match edit {
        Edit::SetSecret { name, value, confirm, verify } => {
            let (name, value) = (name.trim().parse()?, SecretValue::typed(value.as_bytes()));
            let mark = verify.then(|| Change::MarkSecret { name: Clone::clone(&name), verify });
            let known = current(sign_in)?.secrets.into_iter().find(|known| known.name == name);
            let confirmed = known
                .filter(|known| !known.unproved.is_empty())
                .map(|known| Change::ConfirmTargets { name: known.name, targets: known.targets });
            let set = Change::SetSecret { name, value, confirm: confirm.then_some(true) };
            confirmed.into_iter().chain([set]).chain(mark).collect()
        }
        Edit::RemoveSecret(name) => vec![Change::RemoveSecret(name.parse()?)],
        Edit::AddAction { draft, values } => {
            let values = values.iter().map(|(name, value)| {
                Ok((name.trim().parse()?, SecretValue::typed(value.as_bytes())))
            });
            draft::additions(draft.actions()?, values.collect::<Result<_, Invalid>>()?)
        }
        Edit::RemoveAction(name) => vec![Change::RemoveAction(name.parse()?)],
        Edit::Distrust(path) => vec![Change::Distrust(path)],
    })
}

/// The passphrase is checked before the device makes a key, and again to store it.
pub fn begin_enrolment(console: &Console, sign_in: &SignIn, form: PasskeyForm) -> Handled {
    console.prove(&form.passphrase)?;
    let (enrolment, options) = Enrolment::begin(&current(sign_in)?.passkeys)?;
    *hold(&sign_in.enrolment) = Some(enrolment);
    Ok(json!({"options": options}))
}

pub fn enrol(console: &Console, sign_in: &SignIn, form: PasskeyForm) -> Handled {
    let enrolment = hold(&sign_in.enrolment).take();
    let enrolment =
        enrolment.ok_or_else(|| Problem::refused("no enrolment is under way; try again"))?;
    let passkey = enrolment.finish(&form.answer, &form.name, &console.origin)?;
    with_key(console, sign_in, &form.passphrase, Change::AddPasskey(passkey))
}

pub fn remove_passkey(console: &Console, sign_in: &SignIn, form: PasskeyForm) -> Handled {
    with_key(console, sign_in, &form.passphrase, Change::RemovePasskey(form.name))
}

fn with_key(console: &Console, sign_in: &SignIn, passphrase: &str, change: Change) -> Handled {
    let key = console.prove(passphrase)?;
    Ok(sign_in.daemon.with_key(Some(&key)).change(vec![change]).map(|_| json!({"ok": true}))?)
}

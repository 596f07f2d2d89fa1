//! What each form asks for, and the steps that its answers make.

use std::sync::Arc;

use sealpoint_blueprint::preset::Preset;
use sealpoint_core::action::{Action, Target};
use sealpoint_core::card::Card;
use sealpoint_core::change::Change;
use sealpoint_core::grant::Terms;
use sealpoint_core::http::credential::Scheme;
use sealpoint_core::id::CardId;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::{Invalid, SecretName};
use sealpoint_core::proposal;
use sealpoint_core::reply::State;
use sealpoint_core::time::Span;

use super::form::{Field, Form};
use super::work::{Step, Steps};
use crate::draft::{self, Draft};

const VALUE_HINT: &str = "Type or paste it. It is never shown, here or anywhere else.";
const SECRET_HINT: &str = "A stored secret, or a name for the token other than the action's.";
const AUTH_HINT: &str = "How the secret is sent: bearer, basic:USER, header:NAME or query:NAME.";

pub enum Purpose {
    /// Unlocks or signs in, and then returns to the form that a lock has interrupted.
    Unlock(Option<Box<Form>>),
    /// Asks for the passphrase, and then does what that form asked for.
    Prove(Option<Box<Form>>),
    Secret,
    Action,
    /// With the secrets that the vault lacks, one for each field.
    Preset(String, Vec<SecretName>),
    Credential(CardId, Arc<Action>),
    /// With the rule that narrows it.
    Grant(CardId, Option<String>),
}

/// While the vault is open, this only signs the console in.
pub fn unlock(state: State, waiting: Option<Form>) -> Form {
    let (title, about) = if state == State::Open {
        ("Sign in again", "This console answers cards again once it has the new passphrase.")
    } else {
        ("Unlock the vault", "Calls that the lock refused stay refused. Unlocking runs nothing.")
    };
    let fields = vec![Field::hidden("Passphrase", "")];
    Form::new(Purpose::Unlock(waiting.map(Box::new)), title, vec![about.into()], fields)
}

/// A passphrase file would prove nothing about who sits here, so this is always typed.
pub fn prove(what: String, waiting: Form) -> Form {
    let about = vec![what, "That takes your passphrase.".into()];
    let fields = vec![Field::hidden("Passphrase", "")];
    Form::new(Purpose::Prove(Some(Box::new(waiting))), "Is that you?", about, fields)
}

pub fn secret() -> Form {
    let about = vec!["Agents use a secret through an action, and never see it.".into()];
    let fields = vec![
        Field::plain("Name", "", "Letters, digits, '-', '_' or '.'."),
        Field::secret("Value", VALUE_HINT),
        Field::plain("Always ask", "no", "With yes, every use of this secret raises a card."),
    ];
    Form::new(Purpose::Secret, "New secret", about, fields)
}

pub fn action() -> Form {
    let about = vec!["An HTTP API for agents to call. For SSH and MCP, use sp action add.".into()];
    let fields = vec![
        Field::plain("Name", "", "What agents call it: lower-case letters, digits, '-' or '_'."),
        Field::plain("Base URL", "", "Such as https://api.example.com/v1. Calls stay below it."),
        Field::hidden("Token", "Type or paste it. Leave it empty to use a stored secret, or none."),
        Field::plain("Secret", "", SECRET_HINT),
        Field::plain("Send as", "bearer", AUTH_HINT),
        Field::plain("Confirm", "", "Calls that ask you each time, such as POST,DELETE /**."),
    ];
    Form::new(Purpose::Action, "New action", about, fields)
}

pub fn preset(preset: &Preset, inventory: &Inventory) -> Form {
    let mut about = vec![preset.about.clone()];
    let actions = preset.actions.iter();
    about.extend(actions.map(|new| format!("  {}: {}", new.name, new.places().join(", "))));
    let (stored, lacking): (Vec<_>, Vec<_>) =
        preset.secrets.iter().partition(|(name, _)| inventory.has_secret(name));
    about.extend(stored.iter().map(|(name, _)| format!("It uses your stored secret {name}.")));
    let fields = lacking.iter().map(|(name, hint)| Field::secret(name.as_str(), hint)).collect();
    let names = lacking.iter().map(|(name, _)| name.clone()).collect();
    let title = format!("Add {}", preset.name);
    Form::new(Purpose::Preset(preset.name.clone(), names), &title, about, fields)
}

pub fn credential(card: &Card, action: &Arc<Action>) -> Form {
    let about = vec![format!("What you enter will be sent to {}.", action.places().concat())];
    let fields =
        vec![Field::secret("Value", VALUE_HINT), Field::plain("Send as", "bearer", AUTH_HINT)];
    let purpose = Purpose::Credential(card.id.clone(), Arc::clone(action));
    Form::new(purpose, &format!("Credential for {}", action.name), about, fields)
}

pub fn grant(card: &Card, only: Option<&str>) -> Form {
    let (who, action) = (card.agent.name(), &card.action);
    let mut about =
        vec![format!("Approves this call, and all that {who} sends to {action} under:")];
    match only {
        Some(only) => about.push(format!("  {only}")),
        None => about.extend(card.rules.iter().map(|rule| format!("  {rule}"))),
    }
    about.push("That includes the calls that are waiting now.".into());
    about
        .extend(card.secrets.iter().map(|name| format!("The secret {name} still asks each time.")));
    let hint = "Such as 90s, 15m or 8h. It ends with the session, or at a lock.";
    let fields = vec![Field::plain("For", "15m", hint)];
    let purpose = Purpose::Grant(card.id.clone(), only.map(str::to_owned));
    Form::new(purpose, "Approve for a time", about, fields)
}

impl Purpose {
    /// The card that the form answers.
    pub fn card(&self) -> Option<&CardId> {
        match self {
            Self::Credential(card, _) | Self::Grant(card, _) => Some(card),
            Self::Prove(Some(waiting)) => waiting.purpose.card(),
            _ => None,
        }
    }
}

/// An unlock has no steps here, since it takes the key.
pub fn steps(form: &Form, inventory: &Inventory) -> Result<Steps, Invalid> {
    Ok(match (&form.purpose, form.fields.as_slice()) {
        (Purpose::Prove(Some(waiting)), _) => steps(waiting, inventory)?,
        (Purpose::Secret, [name, typed, asks]) => {
            let name: SecretName = name.text().trim().parse()?;
            let (value, said) = (typed.value(), format!("Stored the secret {name}."));
            let mut changes = vec![Change::NewSecret { name: name.clone(), value: value.clone() }];
            match asks.text().trim().to_lowercase().as_str() {
                "y" | "yes" => changes.push(Change::SetSecret { name, value, confirm: Some(true) }),
                "n" | "no" => {}
                _ => return Err(Invalid("answer \"Always ask\" with yes or no".into())),
            }
            vec![(Step::Change(changes), said)]
        }
        (Purpose::Action, [name, url, token, secret, auth, confirm]) => {
            let [name, url, mut secret, auth, confirm] =
                [name, url, secret, auth, confirm].map(|field| field.text().trim().to_owned());
            if secret.is_empty() && !token.text().is_empty() {
                secret.clone_from(&name);
            }
            let draft = Draft { name, url, auth, secret, confirm, ..Draft::default() };
            let (actions, mut secrets) = (draft.actions()?, Vec::new());
            if !draft.secret.is_empty() {
                let name = draft.secret.parse()?;
                if !token.text().is_empty() || !inventory.has_secret(&name) {
                    secrets.push((name, token.value()));
                }
            }
            let said = format!("Added the action {}.", draft.name);
            vec![(Step::Change(draft::additions(actions, secrets)), said)]
        }
        (Purpose::Preset(preset, names), fields) => {
            let actions = Draft { preset: preset.clone(), ..Draft::default() }.actions()?;
            let filled = names.iter().zip(fields);
            let secrets = filled.map(|(name, typed)| (name.clone(), typed.value()));
            let changes = draft::additions(actions, secrets.collect());
            vec![(Step::Change(changes), format!("Added {preset}."))]
        }
        (Purpose::Credential(card, action), [typed, auth]) => {
            let (mut action, scheme) =
                (Action::clone(action), auth.text().trim().parse::<Scheme>()?);
            if let Target::Http(target) = &mut action.target {
                target.auth.iter_mut().for_each(|auth| auth.scheme = scheme.clone());
            }
            let said = format!("Added the action {} and its secret.", action.name);
            let add = Step::Change(proposal::changes(action, &typed.value()));
            vec![(add, said.clone()), (Step::Approve(card.clone(), None), said)]
        }
        (Purpose::Grant(card, only), [span]) => {
            let span: Span = span.text().parse()?;
            let said = format!(
                "Approved {card}, and {} for {span}.",
                only.as_deref().unwrap_or("its rule")
            );
            vec![(Step::Approve(card.clone(), Some(Terms { span, only: only.clone() })), said)]
        }
        _ => Vec::new(),
    })
}

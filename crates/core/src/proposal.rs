//! `request_credential`: an agent proposes an action, and the owner supplies its secret.

use crate::action::{Action, Actions, Target};
use crate::arguments::{Given, invalid, unwrapped};
use crate::call::Shown;
use crate::change::Change;
use crate::http::HttpTarget;
use crate::http::base::BaseUrl;
use crate::http::credential::{Auth, Scheme};
use crate::limits::RECORDED_CHARS;
use crate::name::{ActionName, Invalid};
use crate::refusal::Refusal;
use crate::secret::SecretValue;
use crate::text;

const NAMES: [&str; 3] = ["name", "url", "reason"];

/// The action that the arguments propose, and the agent's reason.
pub(crate) fn read(json: &str, actions: &Actions) -> Result<(Action, String), Refusal> {
    let json = unwrapped(json)?;
    let given = Given::read(&json)?;
    given.check_names(&NAMES)?;
    let needed = |name| given.text(name)?.ok_or_else(|| invalid(format!("Give `{name}`.")));
    let unfit = |Invalid(why)| invalid(format!("That won't do: {why}."));
    let name: ActionName = needed("name")?.parse().map_err(unfit)?;
    if actions.contains_key(&name) {
        let message = format!("There is an action {name} already; use it, or choose another name.");
        return Err(invalid(message));
    }
    // The value would otherwise also go to the target of an action whose secret was removed.
    if actions.values().any(|action| action.secrets().contains(name.as_str())) {
        return Err(invalid(format!("The name {name} is taken; choose another.")));
    }
    let url: BaseUrl = needed("url")?.parse().map_err(unfit)?;
    // A template would have the owner send one of their other secrets to a host of the agent's choice.
    if url.origin().is_none() || url.path().secrets().next().is_some() {
        return Err(invalid("`url` must be one plain base URL."));
    }
    let secret = Some(name.as_str().parse().map_err(unfit)?);
    let auth = Some(Auth { scheme: Scheme::Bearer, secret, params: Vec::new() });
    let target =
        Target::Http(Box::new(HttpTarget { urls: vec![url], auth, ..HttpTarget::default() }));
    let action = Action::new(name, target);
    action.check_definition().map_err(unfit)?;
    Ok((action, text::clip(&needed("reason")?, RECORDED_CHARS)))
}

pub(crate) fn shown(action: &Action, reason: &str) -> Shown {
    let url = text::line(&action.places().concat());
    let lines = vec![
        format!("What you type will be sent to {url} as a bearer token, for any call."),
        format!("The agent's reason: {}", text::line(reason)),
    ];
    Shown { summary: text::clip(&format!("a credential for {url}"), RECORDED_CHARS), lines }
}

/// The changes that grant a proposal. They fail rather than replace a secret or an action.
pub fn changes(action: Action, value: &SecretValue) -> Vec<Change> {
    let secrets =
        action.secrets().into_iter().map(|name| Change::NewSecret { name, value: value.clone() });
    secrets.chain([Change::AddAction(action)]).collect()
}

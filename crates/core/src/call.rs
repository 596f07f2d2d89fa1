//! From a tool's name and arguments to a call on one action.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::action::{Action, Target};
use crate::arguments;
use crate::http;
use crate::limits::RECORDED_CHARS;
use crate::name::ActionName;
use crate::refusal::{Code, Refusal};
use crate::text;
use crate::tool::HTTP_REQUEST;

/// What the log keeps of a call that was refused before it was planned. Nothing in it can be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sketch {
    pub action: Option<String>,
    pub target: Option<String>,
    pub digest: String,
}

/// Describes any call, however malformed.
pub fn sketch(tool: &str, arguments: &str) -> Sketch {
    let (action, target) = match tool {
        HTTP_REQUEST => http::arguments::sketch(arguments),
        _ => (None, None),
    };
    let clip = |said: String| text::clip(&said, RECORDED_CHARS);
    Sketch {
        action: action.map(clip),
        target: target.map(clip),
        digest: arguments::digest(tool, arguments),
    }
}

/// A call that stays within its action's target. It holds no secret, and can be neither cloned nor
/// serialised.
pub struct Call {
    pub action: Arc<Action>,
    request: Request,
}

pub enum Request {
    Http(http::Request),
}

/// A call as a card shows it: whole, and inert on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shown {
    pub summary: String,
    pub lines: Vec<String>,
}

impl Call {
    /// Reads the arguments and chooses the action, among those in `limit` if there is one.
    pub fn plan(
        tool: &str,
        arguments: &str,
        actions: &BTreeMap<ActionName, Arc<Action>>,
        limit: Option<&[ActionName]>,
    ) -> Result<Self, Refusal> {
        if tool != HTTP_REQUEST {
            let message = format!("There is no tool {}.", text::quoted(tool));
            return Err(Refusal::new(Code::UnknownAction, message));
        }
        let asked = http::arguments::Arguments::read(arguments)?;
        let action = choose(asked.action.as_deref(), actions, limit, |action| {
            let Target::Http(target) = &action.target;
            asked.fits(target)
        })?;
        let Target::Http(target) = &action.target;
        let request = Request::Http(http::Request::plan(asked, target)?);
        Ok(Self { action: Arc::clone(action), request })
    }

    /// Refuses the call by the action's rules, or names the `--confirm` rules that match it.
    pub fn ruling(&self) -> Result<Vec<String>, Refusal> {
        match &self.request {
            Request::Http(request) => http::rule::judge(&self.action.rules, request),
        }
    }

    /// What the journal calls its target.
    pub fn target(&self) -> String {
        match &self.request {
            Request::Http(request) => text::clip(&request.label(), RECORDED_CHARS),
        }
    }

    /// Fails for a call that is too long to be shown whole.
    pub fn shown(&self) -> Result<Shown, Refusal> {
        match &self.request {
            Request::Http(request) => request.shown(),
        }
    }

    pub fn into_request(self) -> Request {
        self.request
    }
}

fn choose<'a>(
    named: Option<&str>,
    actions: &'a BTreeMap<ActionName, Arc<Action>>,
    limit: Option<&[ActionName]>,
    fits: impl Fn(&Action) -> bool,
) -> Result<&'a Arc<Action>, Refusal> {
    let permitted = |action: &Action| limit.is_none_or(|limit| limit.contains(&action.name));
    let refuse = |code, message: &str| Err(Refusal::new(code, message));
    if let Some(name) = named {
        let shown = text::quoted(name);
        return match actions.get(name) {
            Some(action) if permitted(action) => Ok(action),
            Some(_) => refuse(Code::NotAllowed, &format!("This session may not use {shown}.")),
            None => refuse(Code::UnknownAction, &format!("There is no action {shown}.")),
        };
    }
    let fitting: Vec<_> = actions.values().filter(|a| permitted(a) && fits(a)).collect();
    match fitting.as_slice() {
        [only] => Ok(only),
        [] if actions.is_empty() => refuse(
            Code::UnknownAction,
            "There is no action yet; the user adds one (sp action add).",
        ),
        [] => refuse(Code::NotAllowed, "No action that this session may use covers this target."),
        several => {
            let names: Vec<_> = several.iter().map(|action| action.name.as_str()).collect();
            let names = text::clip(&names.join(", "), RECORDED_CHARS);
            refuse(Code::AmbiguousAction, &format!("Name one in `action`; these fit: {names}."))
        }
    }
}

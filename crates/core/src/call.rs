//! From a tool's name and arguments to a call on one action.

mod content;
mod similar;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::action::{Action, Actions, Target};
pub use crate::arguments::digest;
use crate::condition::{CONDITION_STEPS, Expression, Parsed, Subject, Trial};
use crate::http::delivery::Delivery;
use crate::limits::{CARD_BYTES, RECORDED_CHARS, TOOL_LIST_WAIT};
use crate::name::{ActionName, SecretName};
use crate::permit::Ruled;
use crate::profile::Profile;
use crate::refusal::{Code, Refusal};
use crate::rules::{Rules, Ruling};
use crate::stream::{PROXY_REQUEST, Rest, SSH_STREAM};
pub use crate::tool::HTTP_REQUEST;
use crate::tool::{LIST_UPSTREAM, LOGIN, REQUEST_CREDENTIAL, SSH_EXEC};
use crate::{arguments, http, login, mcp, proposal, ssh, stream, text};

/// The action and the target of any call, however malformed. Nothing in them can be run.
pub fn summarize(tool: &str, arguments: &str) -> (Option<String>, Option<String>) {
    let (action, target) = match tool {
        HTTP_REQUEST => http::arguments::summarize(arguments),
        SSH_EXEC => ssh::request::summarize(arguments),
        PROXY_REQUEST | SSH_STREAM => (None, stream::summarize(tool, arguments)),
        REQUEST_CREDENTIAL => arguments::peek(arguments, "name", "url"),
        _ => mcp::split(tool).map(|(action, name)| (action.to_owned(), name.to_owned())).unzip(),
    };
    let clip = |given: String| text::clip(&given, RECORDED_CHARS);
    (action.map(clip), target.map(clip))
}

/// A call that stays within its action's target. It holds no secret, and can be neither cloned nor
/// serialised.
pub struct Call {
    pub action: Arc<Action>,
    /// The actions through whose hosts it goes, nearest first.
    pub jumps: Vec<Arc<Action>>,
    /// Those of its session, by name. Planning leaves this empty.
    pub profiles: Vec<Arc<Profile>>,
    secrets: BTreeSet<SecretName>,
    request: Request,
    parsed: Box<Parsed>,
}

pub enum Request {
    Http(Box<http::HttpRequest>),
    Ssh(ssh::SshRequest),
    Mcp(mcp::Request),
    Login(login::Step),
    /// The call's action is one that the agent proposes, and not yet in the vault.
    Credential {
        reason: String,
    },
}

/// A call as a card shows it: complete, and safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shown {
    pub summary: String,
    pub lines: Vec<String>,
}

impl Shown {
    /// Starts with one line, which is also the summary.
    pub(crate) fn titled(title: &str) -> Self {
        let title = text::line(title);
        Self { summary: text::clip(&title, RECORDED_CHARS), lines: vec![title] }
    }

    /// Adds a part of the call whole, or fails.
    pub(crate) fn add_block(&mut self, name: &str, bytes: &[u8]) -> Result<(), Refusal> {
        if bytes.len() > CARD_BYTES {
            let message = format!(
                "This call needs the user's confirmation, and a card can't show a {name} of more \
                 than {CARD_BYTES} bytes."
            );
            return Err(Refusal::new(Code::TooLarge, message));
        }
        self.lines.push(format!("{name}, {} bytes:", bytes.len()));
        // The bar keeps a line of the block from posing as a line of the card.
        let lines = bytes.split(|byte| *byte == b'\n');
        self.lines.extend(lines.map(|line| format!("| {}", text::bytes(line))));
        Ok(())
    }
}

impl Call {
    /// Reads the arguments and chooses the action, among those in `limit` if there is one.
    pub fn plan(
        tool: &str,
        arguments: &str,
        actions: &Actions,
        limit: Option<&[ActionName]>,
    ) -> Result<Self, Refusal> {
        let (action, request) = match tool {
            HTTP_REQUEST => {
                let (action, request) = plan_http_request(arguments, actions, limit)?;
                if request.rest != Rest::Nothing || matches!(request.delivery, Delivery::Saved) {
                    return Err(http::delivery::needs_shim());
                }
                (action, Request::Http(Box::new(request)))
            }
            SSH_EXEC => {
                let (named, request) = ssh::SshRequest::read(arguments)?;
                let is_ssh = |action: &Action| matches!(action.target, Target::Ssh(_));
                let action = choose(named.as_deref(), actions, limit, is_ssh)?;
                if !is_ssh(action) {
                    return Err(other_kind(action));
                }
                (action, Request::Ssh(request))
            }
            REQUEST_CREDENTIAL if limit.is_some() => {
                let message = "This session is limited to its actions, and can't ask for another.";
                return Err(Refusal::new(Code::NotAllowed, message));
            }
            REQUEST_CREDENTIAL => {
                let (action, reason) = proposal::read(arguments, actions)?;
                let request = Request::Credential { reason };
                return Ok(Self::new(Arc::new(action), Vec::new(), request));
            }
            _ => {
                let Some((named, name)) = mcp::split(tool) else {
                    let message = format!("There is no tool {}.", text::quoted(tool));
                    return Err(Refusal::new(Code::UnknownAction, message));
                };
                let action = choose(Some(named), actions, limit, |_| true)?;
                (action, Request::Mcp(mcp::Request::plan(action, name, arguments)?))
            }
        };
        Self::on(action, request, actions)
    }

    /// As [`Self::plan`], for a call that comes with streams.
    pub fn plan_streamed(
        tool: &str,
        arguments: &str,
        actions: &Actions,
        limit: Option<&[ActionName]>,
    ) -> Result<Self, Refusal> {
        if tool == SSH_STREAM {
            let (action, request) = stream::plan_ssh(arguments, actions, limit)?;
            return Self::on(action, Request::Ssh(request), actions);
        }
        if tool == HTTP_REQUEST {
            let (action, request) = plan_http_request(arguments, actions, limit)?;
            return Self::on(action, Request::Http(Box::new(request)), actions);
        }
        let (action, request) = stream::plan_http(arguments, actions, limit)?;
        Self::on(action, Request::Http(Box::new(request)), actions)
    }

    fn on(action: &Arc<Action>, request: Request, actions: &Actions) -> Result<Self, Refusal> {
        let jumps = ssh::request::jumps(action, actions).map_err(crate::rules::unusable)?;
        Ok(Self::new(Arc::clone(action), jumps, request))
    }

    fn new(action: Arc<Action>, jumps: Vec<Arc<Action>>, request: Request) -> Self {
        let (profiles, secrets, parsed) = Default::default();
        let mut call = Self { action, jumps, profiles, secrets, request, parsed };
        call.secrets = call.route().flat_map(|action| action.secrets()).collect();
        call
    }

    /// As [`Self::plan`], with the tools that only the owner has.
    pub fn plan_for_owner(tool: &str, arguments: &str, actions: &Actions) -> Result<Self, Refusal> {
        if !matches!(tool, LIST_UPSTREAM | LOGIN) {
            return Self::plan(tool, arguments, actions, None);
        }
        let given = arguments::Given::read(arguments)?;
        let named = given.text("action")?;
        let action = Arc::clone(choose(named.as_deref(), actions, None, |_| false)?);
        let request = match tool {
            LOGIN => Request::Login(login::Step::read(&given)?),
            _ => Request::Mcp(mcp::Request::List),
        };
        Ok(Self::new(action, Vec::new(), request))
    }

    /// The action that the call asks the owner to make, if that is what it does.
    pub fn proposal(&self) -> Option<&Arc<Action>> {
        matches!(self.request, Request::Credential { .. }).then_some(&self.action)
    }

    /// Every stored action that the call depends on, its own last.
    pub fn route(&self) -> impl Iterator<Item = &Arc<Action>> {
        self.jumps.iter().chain(self.proposal().is_none().then_some(&self.action))
    }

    pub fn secrets(&self) -> &BTreeSet<SecretName> {
        &self.secrets
    }

    pub fn timeout(&self) -> Duration {
        let timeout = self.action.timeout.0;
        match &self.request {
            Request::Ssh(ssh::SshRequest { timeout: Some(asked), .. }) => timeout.min(*asked),
            Request::Mcp(mcp::Request::List) | Request::Login(_) => timeout.max(TOOL_LIST_WAIT),
            _ => timeout,
        }
    }

    /// Its target, as the journal records it.
    pub fn target(&self) -> String {
        let target = match &self.request {
            Request::Http(request) => &request.label(),
            Request::Ssh(request) => &request.label(),
            Request::Mcp(request) => request.label(),
            Request::Login(step) => step.label(),
            Request::Credential { .. } => &self.action.places().concat(),
        };
        text::clip(target, RECORDED_CHARS)
    }

    /// Fails for a call that is too long to be shown whole.
    pub fn shown(&self) -> Result<Shown, Refusal> {
        match (&self.request, &self.action.target) {
            (Request::Http(request), _) => request.shown(),
            (Request::Ssh(request), Target::Ssh(target)) => request.shown(target),
            (Request::Mcp(request), _) => request.shown(&self.action),
            (Request::Credential { reason }, _) => Ok(proposal::shown(&self.action, reason)),
            (Request::Login(step), _) => {
                let summary =
                    text::line(&format!("{} to {}", step.label(), self.action.places().concat()));
                Ok(Shown { lines: vec![summary.clone()], summary })
            }
            (Request::Ssh(_), _) => Err(other_kind(&self.action)),
        }
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn into_request(self) -> Request {
        self.request
    }
}

impl Call {
    /// What `rules` alone make of the call, if they were its action's.
    pub fn judged_by(&self, rules: &Rules) -> Result<Ruling, Refusal> {
        self.judged_within(rules, CONDITION_STEPS)
    }

    /// The value of `expression` for the call, or what is in doubt, in words that quote nothing of it.
    pub fn number(&self, expression: &Expression) -> Result<f64, String> {
        self.trial(CONDITION_STEPS).number(expression).map_err(|doubt| doubt.to_string())
    }

    fn trial(&self, steps: usize) -> Trial<'_> {
        let subject = match &self.request {
            Request::Http(request) => Subject::Http(request, &self.parsed),
            Request::Mcp(mcp::Request::Call { arguments, .. }) => {
                Subject::Tool(arguments, &self.parsed)
            }
            _ => Subject::Unknown,
        };
        Trial::new(subject, steps)
    }

    fn judged_within(&self, rules: &Rules, steps: usize) -> Result<Ruling, Refusal> {
        let trial = self.trial(steps);
        match &self.request {
            Request::Http(request) => http::rule::judge(rules, request, &trial),
            Request::Ssh(request) => request.judged_by(rules),
            Request::Mcp(mcp::Request::Call { pin, .. }) => {
                mcp::rule::judge(rules, &self.action, pin, Some(&trial))
            }
            Request::Mcp(mcp::Request::List) | Request::Login(_) | Request::Credential { .. } => {
                Ok(Ruling::default())
            }
        }
    }
}

impl Ruled for Call {
    fn ruling(&self) -> Result<Ruling, Refusal> {
        let mut ruling = self.judged_by(&self.action.rules)?;
        ruling = ruling.and(self.action.refs.ruling(&self.request)?);
        for profile in &self.profiles {
            ruling = ruling.and(profile.ruling(&self.action, |rules| self.judged_by(rules))?);
        }
        Ok(ruling)
    }
}

fn plan_http_request<'a>(
    arguments: &str,
    actions: &'a Actions,
    limit: Option<&[ActionName]>,
) -> Result<(&'a Arc<Action>, http::HttpRequest), Refusal> {
    let asked = http::arguments::Arguments::read(arguments)?;
    let fits = |it: &Action| matches!(&it.target, Target::Http(to) if asked.fits(to));
    let action = choose(asked.action.as_deref(), actions, limit, fits)?;
    let Target::Http(target) = &action.target else { return Err(other_kind(action)) };
    Ok((action, http::HttpRequest::plan(asked, target)?))
}

fn other_kind(action: &Action) -> Refusal {
    let (name, kind) = (&action.name, action.kind());
    let message = format!("The action {name} is of the kind {kind}, which this tool doesn't call.");
    Refusal::new(Code::UnknownAction, message)
}

pub(crate) fn uncovered() -> Refusal {
    Refusal::new(Code::NotAllowed, "No action that this session may use covers this target.")
}

fn choose<'a>(
    named: Option<&str>,
    actions: &'a Actions,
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
        [] => Err(uncovered()),
        several => {
            let names =
                text::clip(&text::listed(several.iter().map(|it| &it.name)), RECORDED_CHARS);
            refuse(Code::AmbiguousAction, &format!("Name one in `action`; these fit: {names}."))
        }
    }
}

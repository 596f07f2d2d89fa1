//! Calls from `sp run`, whose bodies flow while they run. They name no action: their target picks it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::action::{Action, Actions, Target};
use crate::arguments::invalid;
use crate::http::arguments::Arguments;
use crate::http::delivery::Delivery;
use crate::http::dummy::Dummies;
use crate::http::written::{Field, Written};
use crate::name::ActionName;
use crate::refusal::{Code, Refusal};
use crate::ssh::Destination;
use crate::{http, ssh};

/// The journal's names for the two kinds.
pub const PROXY_REQUEST: &str = "proxy_request";
pub const SSH_STREAM: &str = "ssh_stream";

/// How much of its stream's window a piece uses. There is a minimum, so that tiny ones can't pile up.
pub fn weight(bytes: usize) -> usize {
    bytes.max(256)
}

#[derive(Serialize, Deserialize)]
pub struct ProxyRequest<'a> {
    /// As for `http_request`, with the start of the body and without the headers.
    #[serde(borrow)]
    pub request: &'a RawValue,
    #[serde(default)]
    pub fields: Vec<Field>,
    pub rest: Rest,
    /// How much of a git push has been read, where that was not all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_ahead: Option<u64>,
}

/// What follows the part of a request that the rules and a card can see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    #[default]
    Nothing,
    /// More of the body, which has this length in all if that is known.
    Body(Option<u64>),
    /// The messages of a WebSocket.
    Messages,
}

#[derive(Serialize, Deserialize)]
pub struct SshStream {
    /// `USER@HOST:PORT`.
    pub to: String,
    /// False where the user is only `ssh`'s default, and any action for the host will do.
    pub user_is_named: bool,
    /// As for `ssh_exec`.
    pub request: Box<RawValue>,
}

pub(crate) fn summarize(tool: &str, json: &str) -> Option<String> {
    if tool == PROXY_REQUEST {
        let ProxyRequest { request, .. } = serde_json::from_str(json).ok()?;
        return http::arguments::summarize(request.get()).1;
    }
    ssh::request::summarize(serde_json::from_str::<SshStream>(json).ok()?.request.get()).1
}

fn unreadable(_: serde_json::Error) -> Refusal {
    invalid("The request can't be read.")
}

pub(crate) fn plan_http<'a>(
    json: &str,
    actions: &'a Actions,
    limit: Option<&[ActionName]>,
) -> Result<(&'a Arc<Action>, http::HttpRequest), Refusal> {
    let ProxyRequest { request, fields, rest, read_ahead } =
        serde_json::from_str(json).map_err(unreadable)?;
    let mut asked = Arguments::read(request.get())?;
    let (written, headers) = Written::read(fields, asked.origin.as_ref())?;
    (asked.headers, asked.delivery) = (headers, Delivery::Relayed);
    // A placeholder that the tool sent names its action. Otherwise the longest base wins.
    let action = best(actions, limit, |action| {
        let (Target::Http(target), Some(origin)) = (&action.target, &asked.origin) else {
            return None;
        };
        if !target.urls.iter().any(|base| base.is_on(origin)) {
            return None;
        }
        let dummies = Dummies::of(&action.name, target);
        let path = dummies.named_path(&asked);
        let rests = target.urls.iter().filter_map(|base| base.relative(origin, &path));
        let unmatched = rests.map(str::len).min()?;
        Some((dummies.are_in(&asked), std::cmp::Reverse(unmatched)))
    })?;
    let target = action.http().ok_or_else(|| invalid("The action has no URL."))?;
    asked.path = Dummies::of(&action.name, target).named_path(&asked);
    http::presigned::unsign(&mut asked, target, &crate::route::mark(&action.name));
    let mut request = http::inject::plan(asked, rest, &action.name, target)?;
    request.written = Some(Box::new(written));
    request.read_ahead = read_ahead.unwrap_or(0);
    Ok((action, request))
}

pub(crate) fn plan_ssh<'a>(
    json: &str,
    actions: &'a Actions,
    limit: Option<&[ActionName]>,
) -> Result<(&'a Arc<Action>, ssh::SshRequest), Refusal> {
    let SshStream { to, user_is_named, request } =
        serde_json::from_str(json).map_err(unreadable)?;
    let to: Destination = to.parse().map_err(|why| invalid(format!("That won't do: {why}.")))?;
    let action = best(actions, limit, |action| match &action.target {
        Target::Ssh(target) if target.to.origin == to.origin => {
            Some(target.to.user == to.user).filter(|same| *same || !user_is_named)
        }
        _ => None,
    })?;
    let (_, request) = ssh::SshRequest::read(request.get())?;
    let mut request = ssh::SshRequest { streamed: true, ..request };
    if !action.refs.is_empty() {
        request.split_push();
    }
    Ok((action, request))
}

/// The one action that fits best, among those that the session may use.
fn best<'a, R: Ord>(
    actions: &'a Actions,
    limit: Option<&[ActionName]>,
    rank: impl Fn(&Action) -> Option<R>,
) -> Result<&'a Arc<Action>, Refusal> {
    let permitted =
        actions.values().filter(|action| limit.is_none_or(|limit| limit.contains(&action.name)));
    let mut ranked: Vec<_> = permitted.filter_map(|action| Some((rank(action)?, action))).collect();
    ranked.sort_by(|(a, _), (b, _)| b.cmp(a));
    match ranked.as_slice() {
        [] => Err(crate::call::uncovered()),
        [(a, first), (b, second), ..] if a == b => {
            let (first, second) = (&first.name, &second.name);
            let message = format!(
                "Both {first} and {second} cover this target; choose with sp run --action."
            );
            Err(Refusal::new(Code::AmbiguousAction, message))
        }
        [(_, action), ..] => Ok(action),
    }
}

//! Cards and running sessions, and the owner's answers to them.

use std::sync::Arc;

use sealpoint_core::approvals::AnswerError;
use sealpoint_core::card::Card;
use sealpoint_core::grant::Terms;
use sealpoint_core::id::{CardId, GrantId, SessionId};
use sealpoint_core::proposal;
use sealpoint_core::reply::View;
use sealpoint_core::secret::SecretValue;
use sealpoint_core::time::{Span, Time};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;
use super::team;

#[derive(Deserialize)]
pub struct One<T> {
    id: T,
}

#[derive(Deserialize)]
pub struct Yes {
    id: CardId,
    grant: Option<Span>,
    /// Narrows the grant to the rule that the card offers.
    #[serde(default)]
    similar: bool,
    /// A passkey's answer to this card's challenge.
    touch: Option<String>,
    /// For a credential's card.
    value: Option<Zeroizing<String>>,
}

#[derive(Deserialize)]
pub struct No {
    id: CardId,
    /// For the agent.
    reason: Option<String>,
}

#[derive(Deserialize)]
pub struct Seen {
    /// The `count` of the page's last view.
    #[serde(default)]
    seen: u64,
}

/// Answers with the engine's next event. A stream would keep one of the six connections that a
/// browser allows a site, so six tabs would leave none for a lock.
pub fn view(sign_in: &SignIn, Seen { seen }: Seen) -> Handled {
    let count = sign_in.events.wait(seen);
    let View { status, revision, rows, cards, sessions, limits, .. } = sign_in.view()?;
    // The page reads the journals again when this changes.
    let rows = rows.saturating_add(sealpoint_audit::journal::growth(&sign_in.home.chains()));
    Ok(json!({
        "count": count, "state": status.state, "reason": status.reason,
        "trouble": status.trouble(), "cut_off": status.problem.is_some(),
        "silent": sign_in.events.is_silent(), "revision": revision, "rows": rows, "cards": cards,
        "sessions": sessions, "limits": limits, "you": team::you(sign_in)?,
    }))
}

pub fn card(sign_in: &SignIn, One { id }: One<CardId>) -> Handled {
    let Some(card) = sign_in.daemon.card(id)? else { return Ok(json!(null)) };
    Ok(json!({
        "id": card.id,
        "session_id": card.session_id,
        "action": card.action,
        "proposed_url": card.proposal.as_ref().map(|action| action.places().concat()),
        "kind": card.kind,
        "summary": card.summary,
        "call": card.call.summary,
        "program": card.agent.name(),
        "left_ms": card.expires.since(Time::now()).as_millis(),
        "facts": card.facts(),
        "lines": card.call.lines,
        "grantable": card.grant.is_some(),
        "similar": card.similar(),
        "needs_passkey": card.needs_passkey,
        "approvers": card.approvers,
        "approved": card.approved,
        "person": card.agent.person(),
    }))
}

/// For a card, or without one as proof of the owner.
pub fn challenge(sign_in: &SignIn, One { id }: One<Option<CardId>>) -> Handled {
    Ok(json!({"options": sign_in.daemon.challenge(id)?}))
}

pub fn approve(sign_in: &SignIn, Yes { id: card, grant, similar, touch, value }: Yes) -> Handled {
    let mut grant = grant.map(|span| Terms { span, only: None });
    if let Some(terms) = grant.as_mut().filter(|_| similar) {
        let offered = waiting(sign_in, card.clone())?.similar().map(str::to_owned);
        let none = || Problem::refused("this card offers no grant of similar calls");
        terms.only = Some(offered.ok_or_else(none)?);
    }
    let mut warning = None;
    if let Some(value) = value
        && let Some(action) = waiting(sign_in, card.clone())?.proposal
    {
        let value = SecretValue::typed(value.as_bytes());
        let changes = proposal::changes(Arc::unwrap_or_clone(action), &value);
        warning = sign_in.daemon.change(changes)?;
    }
    let more = sign_in.daemon.with_touch(touch).approve(card, Default::default(), grant)?;
    Ok(json!({"ok": true, "warning": warning, "more": more}))
}

pub fn deny(sign_in: &SignIn, No { id, reason }: No) -> Handled {
    match reason {
        Some(reason) => sign_in.daemon.deny_with_reason(id, reason)?,
        None => sign_in.daemon.deny(id)?,
    }
    Ok(json!({"ok": true}))
}

pub fn revoke(sign_in: &SignIn, One { id }: One<SessionId>) -> Handled {
    Ok(sign_in.daemon.revoke(id).map(|()| json!({"ok": true}))?)
}

pub fn end_grant(sign_in: &SignIn, One { id }: One<GrantId>) -> Handled {
    Ok(sign_in.daemon.end_grant(id).map(|()| json!({"ok": true}))?)
}

fn waiting(sign_in: &SignIn, id: CardId) -> Handled<Card> {
    sign_in.daemon.card(id)?.ok_or_else(|| Problem::refused(AnswerError::Gone))
}

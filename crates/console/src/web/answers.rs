//! Cards and running sessions, and the owner's answers to them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealpoint_core::approvals::AnswerError;
use sealpoint_core::card::Card;
use sealpoint_core::grant::Terms;
use sealpoint_core::id::{CardId, GrantId, SessionId};
use sealpoint_core::proposal;
use sealpoint_core::secret::SecretValue;
use sealpoint_core::time::{Span, Time};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;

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

pub fn view(sign_in: &SignIn) -> Handled {
    let view = sign_in.view()?;
    let calls = sign_in.calls.load(Ordering::Relaxed);
    Ok(json!({
        "state": view.status.state, "reason": view.status.reason, "cards": view.cards,
        "sessions": view.sessions, "calls": calls,
    }))
}

pub fn card(sign_in: &SignIn, One { id }: One<CardId>) -> Handled {
    let card = waiting(sign_in, id)?;
    Ok(json!({
        "id": card.id,
        "kind": card.kind,
        "summary": card.summary,
        "left_ms": card.expires.since(Time::now()).as_millis(),
        "facts": card.facts(),
        "lines": card.call.lines,
        "grantable": card.grant.is_some(),
        "similar": card.similar(),
        "needs_passkey": card.needs_passkey,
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
    sign_in.daemon.with_touch(touch).approve(card, None, grant)?;
    Ok(json!({"ok": true, "warning": warning}))
}

pub fn deny(sign_in: &SignIn, One { id }: One<CardId>) -> Handled {
    Ok(sign_in.daemon.deny(id).map(|()| json!({"ok": true}))?)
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

//! Cards and running sessions, and the owner's answers to them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealpoint_core::approvals::AnswerError;
use sealpoint_core::card::Card;
use sealpoint_core::id::{CardId, SessionId};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::time::{Span, Time};
use sealpoint_core::{change, proposal};
use sealpoint_wire::owner::{Reply, Request};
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
    /// A passkey's answer to this card's challenge.
    touch: Option<String>,
    /// For a credential's card.
    value: Option<Zeroizing<String>>,
}

pub fn view(sign_in: &SignIn) -> Handled {
    let view = sign_in.view()?;
    let Reply::Sessions(sessions) = sign_in.ask(None, Request::Sessions)? else {
        return Err(Problem::unexpected());
    };
    let calls = sign_in.calls.load(Ordering::Relaxed);
    let (state, reason) = (view.status.state, view.status.reason);
    Ok(
        json!({"state": state, "reason": reason, "cards": view.cards, "sessions": sessions, "calls": calls}),
    )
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
        "grantable": !card.rules.is_empty() && card.secrets.is_empty() && !card.call.lines.is_empty(),
        "needs_passkey": card.needs_passkey,
    }))
}

/// For a card, or without one as proof of the owner.
pub fn challenge(sign_in: &SignIn, One { id }: One<Option<CardId>>) -> Handled {
    match sign_in.ask(None, Request::Challenge(id))? {
        Reply::Challenge(options) => Ok(json!({"options": options})),
        _ => Err(Problem::unexpected()),
    }
}

pub fn approve(sign_in: &SignIn, Yes { id: card, grant, touch, value }: Yes) -> Handled {
    let mut warning = None;
    if let Some(value) = value
        && let Some(action) = waiting(sign_in, card.clone())?.proposal
    {
        let value = SecretValue::new(value.as_bytes().to_vec());
        let changes = proposal::changes(Arc::unwrap_or_clone(action), &value);
        warning = change::unredacted(&changes);
        sign_in.ask(None, Request::Change(changes))?;
    }
    let request = match touch {
        Some(answer) => Request::Touch { answer, card, actions: None, grant },
        None => Request::Approve { card, actions: None, grant },
    };
    sign_in.ask(None, request).map(|_| json!({"ok": true, "warning": warning}))
}

pub fn deny(sign_in: &SignIn, One { id }: One<CardId>) -> Handled {
    done(sign_in, Request::Deny(id))
}

pub fn revoke(sign_in: &SignIn, One { id }: One<SessionId>) -> Handled {
    done(sign_in, Request::Revoke(id))
}

fn waiting(sign_in: &SignIn, id: CardId) -> Handled<Box<Card>> {
    match sign_in.ask(None, Request::Card(id))? {
        Reply::Card(card) => card.ok_or_else(|| Problem::refused(AnswerError::Gone)),
        _ => Err(Problem::unexpected()),
    }
}

fn done(sign_in: &SignIn, request: Request) -> Handled {
    sign_in.ask(None, request).map(|_| json!({"ok": true}))
}

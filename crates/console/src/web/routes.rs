//! What the page can ask under a sign-in. The engine decides whether that sign-in may.

use http::StatusCode;
use sealpoint_core::name::Invalid;
use sealpoint_core::reply::Status;
use sealpoint_core::text;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::local::Console;
use super::problem::{Handled, Problem};
use super::sign_in::SignIn;
use super::{answers, edits, inventory, journals, recordings, summary, team, timeline};

pub fn for_owner(console: &Console, sign_in: &SignIn, name: &str, body: &[u8]) -> Handled {
    match name {
        "enrolment" | "enrol" | "remove-passkey" if sign_in.events.is_silent() => Err(silent()),
        "enrolment" => edits::begin_enrolment(console, sign_in, parse(body)?),
        "enrol" => edits::enrol(console, sign_in, parse(body)?),
        "remove-passkey" => edits::remove_passkey(console, sign_in, parse(body)?),
        _ => for_anyone(Some(console), sign_in, name, body),
    }
}

pub fn for_person(sign_in: &SignIn, name: &str, body: &[u8]) -> Handled {
    match name {
        "status" => {
            let Status { state, cards, .. } = sign_in.daemon.status()?;
            Ok(json!({"state": state, "cards": cards}))
        }
        "lock" => {
            // The sign-in's own connection may be waiting for another replica.
            let apart = sign_in.teammate().and_then(|teammate| teammate.connect().ok());
            let (state, said) = apart.as_ref().unwrap_or(&sign_in.daemon).lock_server()?;
            Ok(json!({"state": state, "said": said}))
        }
        "team" => team::list(sign_in),
        "change-team" => team::change(sign_in, parse(body)?),
        _ => for_anyone(None, sign_in, name, body),
    }
}

/// Only the owner's `console` takes a passphrase.
fn for_anyone(console: Option<&Console>, sign_in: &SignIn, name: &str, body: &[u8]) -> Handled {
    // For what the daemon doesn't answer itself. The event of a lock may still be on its way, and
    // a search can outlast a sign-in.
    let if_still_in =
        |read: Handled| sign_in.daemon.status().map_err(|_| Problem::signed_out()).and(read);
    match name {
        "view" => answers::view(sign_in, parse(body)?),
        _ if sign_in.events.is_silent() => Err(silent()),
        "card" => answers::card(sign_in, parse(body)?),
        "touch" => answers::challenge(sign_in, parse(body)?),
        "approve" => answers::approve(sign_in, parse(body)?),
        "deny" => answers::deny(sign_in, parse(body)?),
        "revoke" => answers::revoke(sign_in, parse(body)?),
        "end-grant" => answers::end_grant(sign_in, parse(body)?),
        "journal" => if_still_in(journals::page(sign_in, parse(body)?)),
        "timeline" => if_still_in(timeline::period(sign_in, parse(body)?)),
        "summary" => if_still_in(summary::read(sign_in, parse(body)?)),
        "recording" => if_still_in(recordings::of_call(sign_in, parse(body)?)),
        "chain" => if_still_in(journals::chain(sign_in)),
        "inventory" => if_still_in(inventory::list(sign_in)),
        "change" => edits::change(console, sign_in, parse(body)?),
        "test" => edits::test(console, sign_in, parse(body)?),
        _ => Err(Problem::new(StatusCode::NOT_FOUND, "there is no such request")),
    }
}

fn silent() -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon does not answer; a lock ends it")
}

/// Serde's own message could repeat a secret.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Invalid> {
    serde_json::from_slice(body)
        .map_err(|_| Invalid("the request is malformed; reload the page".into()))
}

/// A browser obeys bidirectional marks even in plain text, so they are spelled out in every answer.
pub fn inert(value: Value) -> Value {
    match value {
        Value::String(string) => text::ordered_line(&string).into(),
        Value::Array(items) => items.into_iter().map(inert).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, inert(value))).collect()
        }
        other => other,
    }
}

//! What the page can ask, and which of that needs a sign-in.

use std::sync::{Arc, Mutex};

use http::StatusCode;
use sealpoint_core::limits::{WATCH_INTERVAL, WRONG_PASSPHRASE_PAUSE};
use sealpoint_core::name::Invalid;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::text;
use sealpoint_wire::owner::{Reply, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::problem::{Handled, Problem};
use super::sign_in::{Line, SignIn, Tokens};
use super::{Site, answers, inventory, journals};

pub struct Console {
    pub site: Box<dyn Site>,
    pub origin: String,
    sign_ins: Tokens<Arc<SignIn>>,
    /// Connections whose challenge waits for a passkey.
    challenged: Tokens<Line>,
    /// Held while a passphrase is tried.
    trying: Mutex<()>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Credential {
    Passphrase { passphrase: Zeroizing<String> },
    Passkey { ceremony: String, answer: String },
}

impl Console {
    pub fn new(site: Box<dyn Site>, origin: String) -> Self {
        let (sign_ins, challenged, trying) = Default::default();
        Self { site, origin, sign_ins, challenged, trying }
    }

    /// Drops the keys of sign-ins that have ended, until the daemon stops.
    pub fn keep_watch(&self) {
        while self.site.daemon_runs() {
            self.sign_ins.keep(|sign_in| sign_in.holds());
            self.challenged.keep(|_| true);
            std::thread::sleep(2 * WATCH_INTERVAL);
        }
    }

    pub fn handle(&self, name: &str, token: Option<&str>, body: &[u8]) -> Handled {
        let answer = match name {
            // As on the command line, anyone may learn the state and take rights away.
            "status" => self.status(Request::Status),
            "lock" => self.status(Request::Lock),
            "challenge" => self.challenge(),
            "sign-in" => self.sign_in(parse(body)?),
            "sign-out" => {
                Ok(json!({"ok": self.sign_ins.take(token.unwrap_or_default()).is_some()}))
            }
            _ => {
                let sign_in = token.and_then(|token| self.sign_ins.get(token));
                let sign_in = sign_in.filter(|it| it.holds()).ok_or_else(Problem::signed_out)?;
                let answer = self.signed_in(&sign_in, name, body)?;
                // A search can outlast the sign-in that began it.
                sign_in.holds().then_some(answer).ok_or_else(Problem::signed_out)
            }
        };
        answer.map(inert)
    }

    fn signed_in(&self, sign_in: &SignIn, name: &str, body: &[u8]) -> Handled {
        match name {
            "view" => answers::view(sign_in),
            "card" => answers::card(sign_in, parse(body)?),
            "touch" => answers::challenge(sign_in, parse(body)?),
            "approve" => answers::approve(sign_in, parse(body)?),
            "deny" => answers::deny(sign_in, parse(body)?),
            "revoke" => answers::revoke(sign_in, parse(body)?),
            "journal" => journals::page(&*self.site, sign_in, parse(body)?),
            "recording" => journals::recording(&*self.site, sign_in, parse(body)?),
            "chain" => journals::chain(&*self.site),
            "inventory" => inventory::list(sign_in),
            "change" => inventory::change(self, sign_in, parse(body)?),
            "enrolment" => inventory::begin_enrolment(self, sign_in, parse(body)?),
            "enrol" => inventory::enrol(self, sign_in, parse(body)?),
            "remove-passkey" => inventory::remove_passkey(self, sign_in, parse(body)?),
            _ => Err(Problem::new(StatusCode::NOT_FOUND, "there is no such request")),
        }
    }

    /// One try at a time, with a pause after a wrong one.
    pub fn prove(&self, passphrase: &str) -> Handled<DataKey> {
        let _turn = self.trying.try_lock().map_err(|_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "another passphrase is being tried; try again",
            )
        })?;
        let proved = self.site.prove(&Passphrase::new(passphrase.as_bytes().to_vec()));
        proved.inspect_err(|_| std::thread::sleep(WRONG_PASSPHRASE_PAUSE)).map_err(Problem::refused)
    }

    fn status(&self, request: Request) -> Handled {
        match Line::to(&*self.site)?.ask(None, request)? {
            Reply::Status(status) => Ok(json!({"state": status.state, "cards": status.cards})),
            _ => Err(Problem::unexpected()),
        }
    }

    fn challenge(&self) -> Handled {
        let mut line = Line::to(&*self.site)?;
        match line.ask(None, Request::Challenge(None))? {
            Reply::Challenge(options) => {
                Ok(json!({"ceremony": self.challenged.add(line), "options": options}))
            }
            _ => Err(Problem::unexpected()),
        }
    }

    fn sign_in(&self, credential: Credential) -> Handled {
        let sign_in = match credential {
            Credential::Passphrase { passphrase } => {
                let key = self.prove(&passphrase)?;
                SignIn::begin(Line::to(&*self.site)?, Some(&key), None)?
            }
            Credential::Passkey { ceremony, answer } => {
                let late = || Problem::refused("that touch came too late; try again");
                SignIn::begin(
                    self.challenged.take(&ceremony).ok_or_else(late)?,
                    None,
                    Some(answer),
                )?
            }
        };
        Ok(json!({"token": self.sign_ins.add(Arc::new(sign_in))}))
    }
}

/// Serde's own message could repeat a secret.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Invalid> {
    serde_json::from_slice(body)
        .map_err(|_| Invalid("the request is malformed; reload the page".into()))
}

/// A browser obeys bidirectional marks even in plain text, so they are spelled out in every answer.
fn inert(value: Value) -> Value {
    match value {
        Value::String(string) => text::line(&string).into(),
        Value::Array(items) => items.into_iter().map(inert).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, inert(value))).collect()
        }
        other => other,
    }
}

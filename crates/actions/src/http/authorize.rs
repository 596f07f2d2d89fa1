//! The last step on a finished request head: a token or a signature, made before the send.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::response::Parts;
use http::{HeaderValue, Request};
use sealpoint_core::action::Action;
use sealpoint_core::http::credential::{Auth, Scheme};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::SecretValue;

use super::oauth::Bearer;
use super::sigv4::{self, Payload};
use crate::progress::{Progress, Stage};
use crate::refusal::unusable;
use crate::senders::Job;

/// Google takes its key in this header, but as a bearer token on the routes that imitate OpenAI's.
const GOOGLE_KEY: &str = "x-goog-api-key";

/// What was derived for one request.
#[derive(Default)]
pub struct Derived {
    /// What a reply must not show.
    pub values: Vec<SecretValue>,
    bearer: Option<Bearer>,
}

/// Completes `head` if the scheme of `auth` derives its credential. Nothing of the call leaves here.
pub async fn authorize(
    head: &mut Request<()>,
    payload: Payload<'_>,
    auth: Option<&Auth>,
    job: &Job<'_>,
) -> Result<Derived, Refusal> {
    let Job { secrets, progress, http, .. } = *job;
    let Some(auth) = auth else {
        return Ok(Derived::default());
    };
    match auth.scheme {
        Scheme::SigV4 => {
            let values = sigv4::sign(head, payload, auth, secrets, SystemTime::now())?;
            Ok(Derived { values, bearer: None })
        }
        Scheme::OAuth2 | Scheme::Login => {
            let before = progress.stage();
            progress.reach(Stage::Authorizing);
            let (bearer, values) = Box::pin(http.tokens.bearer(auth, job)).await?;
            progress.reach(before);
            head.headers_mut().insert(AUTHORIZATION, sensitive("Bearer ", bearer.token())?);
            Ok(Derived { values, bearer: Some(bearer) })
        }
        Scheme::Header(ref name) if name == GOOGLE_KEY && imitates_openai(head.uri().path()) => {
            if let Some(key) = head.headers_mut().remove(name) {
                let key = SecretValue::new(key.as_bytes().to_vec());
                head.headers_mut().insert(AUTHORIZATION, sensitive("Bearer ", &key)?);
            }
            Ok(Derived::default())
        }
        Scheme::Bearer | Scheme::Basic { .. } | Scheme::Header(_) | Scheme::Query(_) => {
            Ok(Derived::default())
        }
    }
}

fn imitates_openai(path: &str) -> bool {
    path.contains("/v1beta/openai/") || path.contains("/v1/openai/")
}

impl Derived {
    /// Takes note of the answer for the next call. Fails if it turns down the owner's login.
    pub fn note_answer(
        &self,
        answer: &Parts,
        action: &Action,
        progress: &Progress,
    ) -> Result<(), Refusal> {
        let refusal = self.bearer.as_ref().and_then(|bearer| bearer.note_answer(answer, action));
        // An MCP server's status says nothing of whether the tool ran.
        refusal.inspect(|_| progress.reach(Stage::Sending)).map_or(Ok(()), Err)
    }
}

/// A header's value that is wiped when dropped.
pub fn sensitive(start: &str, rest: &SecretValue) -> Result<HeaderValue, Refusal> {
    let whole = SecretValue::new([start.as_bytes(), rest.expose()].concat());
    let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(whole))
        .map_err(|_| unusable("its credential can't go in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}

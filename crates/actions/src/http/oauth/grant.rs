//! One request to a token endpoint, for any grant, and its answer.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_core::http::endpoint::Endpoint;
use sealpoint_core::limits::{RECORDED_CHARS, TOKEN_BYTES, TOKEN_MARGIN};
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::text;
use sealpoint_os::clock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::byte_serialize;
use zeroize::Zeroizing;

use super::client::{OAuthClient, Post};
use crate::http::authorize::sensitive;
use crate::refusal::failed;

/// How a client proves itself to the token endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    #[serde(rename = "none")]
    Public,
    #[serde(rename = "client_secret_basic")]
    Basic,
    #[serde(rename = "client_secret_post")]
    Post,
}

pub struct Client {
    pub token_url: Endpoint,
    pub id: SecretValue,
    pub secret: Option<SecretValue>,
    pub method: Method,
}

pub struct Issued {
    /// The answer may lack a usable one, and still bring a refresh token that must not be lost.
    pub access: Result<SecretValue, Refusal>,
    pub refresh: Option<Zeroizing<String>>,
    /// When it was asked for, as time since boot, which counts sleep too.
    asked: Duration,
    life: Option<Duration>,
}

#[derive(Deserialize)]
struct Answer {
    access_token: Option<Zeroizing<String>>,
    refresh_token: Option<Zeroizing<String>>,
    token_type: Option<String>,
    #[serde(default)]
    expires_in: Value,
}

impl Issued {
    /// When its use ends: early if another can be had, so that it doesn't expire on the way.
    pub fn until(&self, renewable: bool) -> Option<Duration> {
        let margin =
            |life: Duration| if renewable { TOKEN_MARGIN.min(life / 4) } else { Duration::ZERO };
        self.life.map(|life| self.asked.saturating_add(life - margin(life)))
    }
}

impl Client {
    /// What follows `Basic`, if that is how the secret is sent.
    pub fn basic(&self) -> Option<SecretValue> {
        let secret = self.secret.as_ref().filter(|_| self.method == Method::Basic)?;
        let pair = form(&[(self.id.expose(), secret.expose())], b':');
        Some(SecretValue::new(STANDARD.encode(&pair).into_bytes()))
    }

    /// `hidden` is what the fields hold that an error must not repeat.
    pub async fn ask(
        &self,
        oauth: &OAuthClient,
        fields: &[(&str, &[u8])],
        hidden: &[&[u8]],
    ) -> Result<Issued, Refusal> {
        let basic = self.basic();
        let mut fields: Vec<_> =
            fields.iter().map(|(name, value)| (name.as_bytes(), *value)).collect();
        if basic.is_none() {
            fields.push((b"client_id", self.id.expose()));
            let secret = self.secret.as_ref().filter(|_| self.method == Method::Post);
            fields.extend(secret.map(|secret| (b"client_secret".as_slice(), secret.expose())));
        }
        let post = Post {
            kind: "application/x-www-form-urlencoded",
            body: form(&fields, b'='),
            authorization: basic.as_ref().map(|basic| sensitive("Basic ", basic)).transpose()?,
        };
        let own = self.secret.iter().chain(&basic).map(SecretValue::expose);
        let (redactor, asked) =
            (Redactor::new(own.chain(hidden.iter().copied())), clock::since_boot());
        let (status, body) =
            oauth.ask(&self.token_url, Some(post)).await.map_err(|why| Refusal {
                message: format!("No token could be had. {}", redactor.scrub_text(why.message)),
                ..why
            })?;

        let endpoint = format!("The token endpoint at {}", self.token_url.origin);
        let answer = serde_json::from_slice::<Answer>(body.expose()).ok().filter(|answer| {
            (200..300).contains(&status)
                && (answer.access_token.is_some() || answer.refresh_token.is_some())
        });
        let Some(Answer { access_token, refresh_token, token_type, expires_in }) = answer else {
            let reason = reason(&body, &redactor);
            // Some servers report a refusal under status 200.
            let refused = matches!(status, 400 | 401 | 403) || status == 200 && reason.is_some();
            let code = if refused { Code::AuthorizationNeeded } else { Code::TargetFailed };
            let reason = reason.unwrap_or_else(|| "no token".into());
            let message = format!("{endpoint} answered HTTP {status} with {reason}.");
            return Err(Refusal::new(code, message));
        };
        let fits = |token: &Zeroizing<String>| {
            (1..=TOKEN_BYTES).contains(&token.len())
                && token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
                && token_type.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"))
        };
        let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
        let access =
            access_token.filter(fits).map(|token| SecretValue::new(token.as_bytes().into()));
        let unfit = || failed(format!("{endpoint} gave no bearer token that fits a header."));
        Ok(Issued {
            access: access.ok_or_else(unfit),
            refresh: refresh_token.filter(|token| !token.is_empty()),
            asked,
            life: seconds.filter(|s| *s > 0.0).and_then(|s| Duration::try_from_secs_f64(s).ok()),
        })
    }
}

/// The OAuth error in `body`, scrubbed and inert.
pub fn reason(body: &SecretValue, redactor: &Redactor) -> Option<String> {
    let body: Value = serde_json::from_slice(body.expose()).ok()?;
    let field = |name| body.get(name).and_then(Value::as_str);
    let detail =
        field("error_description").map(|detail| format!(" ({detail})")).unwrap_or_default();
    let said = redactor.scrub_text(format!("{}{detail}", field("error")?));
    Some(text::line(&text::clip(&said, RECORDED_CHARS)))
}

fn form(fields: &[(&[u8], &[u8])], between: u8) -> SecretValue {
    // Sized for the worst case, since a buffer that grows leaves a copy behind.
    let capacity = fields.iter().map(|(name, value)| 3 * (name.len() + value.len()) + 2).sum();
    let mut form = Vec::with_capacity(capacity);
    for (name, value) in fields {
        form.extend((!form.is_empty()).then_some(b'&'));
        form.extend(byte_serialize(name).flat_map(str::bytes).chain([between]));
        form.extend(byte_serialize(value).flat_map(str::bytes));
    }
    SecretValue::new(form)
}

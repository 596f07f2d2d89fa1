//! A sign-in under way. The browser carries it under a MAC, so a stranger's takes no room here.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sealpoint_core::id::random;
use sealpoint_core::settings::IdentityProvider;
use sealpoint_core::team::Hash;
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// How long a person may take at the provider.
pub const ATTEMPT_LASTS: Duration = Duration::from_secs(10 * 60);

/// What the sign-in is for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Console,
    Terminal,
}

pub struct Attempt {
    pub purpose: Purpose,
    /// The hash of a verifier, which the page or the command that began it keeps.
    pub challenge: Hash,
    pub began: Time,
    text: String,
    /// Its own, from the server's key, the provider and `text`. Another replica goes on with it.
    pub key: Vec<u8>,
    mac: Hmac<Sha256>,
}

impl Attempt {
    pub fn begin(
        key: &[u8],
        provider: &IdentityProvider,
        purpose: Purpose,
        challenge: Hash,
    ) -> Option<Self> {
        let kind = if purpose == Purpose::Console { "c" } else { "t" };
        let (now, salt) = (Time::now().0.as_second(), hex::encode(random::<16>()));
        Self::read(key, provider, &format!("{kind}-{challenge}-{now}-{salt}"))
    }

    /// `None` unless this server made `state` for this provider. It may have expired.
    pub fn resume(key: &[u8], provider: &IdentityProvider, state: &str) -> Option<Self> {
        let (text, tag) = state.split_once('.')?;
        Self::read(key, provider, text).filter(|attempt| attempt.has("state", tag))
    }

    /// With the [`Self::key`] from the replica that made `state`.
    pub fn take_over(key: Vec<u8>, state: &str) -> Option<Self> {
        let (text, tag) = state.split_once('.')?;
        Self::under(key, text).filter(|attempt| attempt.has("state", tag))
    }

    fn read(key: &[u8], provider: &IdentityProvider, text: &str) -> Option<Self> {
        let bound = format!("{}\n{}\n{text}\n", provider.issuer, provider.client_id);
        let mac = Hmac::<Sha256>::new_from_slice(key).ok()?.chain_update(bound);
        Self::under(mac.finalize().into_bytes().to_vec(), text)
    }

    fn under(key: Vec<u8>, text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let purpose = if parts.next()? == "c" { Purpose::Console } else { Purpose::Terminal };
        let challenge = parts.next()?.parse().ok()?;
        let began = Time(Default::default()).plus(Duration::from_secs(parts.next()?.parse().ok()?));
        let mac = Hmac::<Sha256>::new_from_slice(&key).ok()?;
        Some(Self { purpose, challenge, began, text: text.to_owned(), key, mac })
    }

    pub fn state(&self) -> String {
        format!("{}.{}", self.text, self.secret("state"))
    }

    /// A value for this attempt and this `name` that only the server can work out.
    pub fn secret(&self, name: &str) -> String {
        hex::encode(self.mac.clone().chain_update(name).finalize().into_bytes())
    }

    /// Whether `shown` is [`Self::secret`].
    pub fn has(&self, name: &str, shown: &str) -> bool {
        let mac = self.mac.clone().chain_update(name);
        hex::decode(shown).is_ok_and(|tag| mac.verify_slice(&tag).is_ok())
    }
}

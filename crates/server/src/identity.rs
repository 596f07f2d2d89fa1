//! Callers for whom an issuer vouches: workloads by their platform's JWT, and people by OpenID Connect.

mod attempt;
mod codes;
mod elsewhere;
mod fetch;
mod issuers;
pub mod jwt;
mod provider;
mod sign_in;
pub mod workload;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_actions::tls::Trust;
use sealpoint_core::id::random;
use sealpoint_core::sync::hold;
use sealpoint_os::clock;

pub use self::elsewhere::answer_peers;
pub use self::sign_in::{offers_sign_in, redeem, respond, serves};
use crate::log;

/// A public issuer signs for strangers too, and they must not fill the log.
const NOTES_PER_MINUTE: usize = 30;

pub struct Identity {
    /// Authenticates the sign-ins under way, so a restart ends them.
    key: [u8; 32],
    trust: Arc<Trust>,
    issuers: issuers::Issuers,
    codes: codes::Codes,
    /// When the latest notes were written.
    notes: Mutex<Vec<Duration>>,
}

impl Identity {
    pub fn new() -> Self {
        let (trust, issuers, codes, notes) = Default::default();
        Self { key: random(), trust, issuers, codes, notes }
    }

    /// Writes to the server's own log what the caller is not told.
    fn note(&self, event: &'static str, news: &str) {
        let (mut notes, now) = (hold(&self.notes), clock::since_boot());
        notes.retain(|at| now.saturating_sub(*at) < Duration::from_secs(60));
        if notes.len() < NOTES_PER_MINUTE {
            notes.push(now);
            log::warn(event, news);
        }
    }
}

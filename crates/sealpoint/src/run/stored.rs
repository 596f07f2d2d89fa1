//! Asks the daemon which values are stored secrets, and decides what to hold back where it can't say.

use sealpoint_core::redact;
use sealpoint_store::Home;

use crate::setup::token::{self, Kind};

pub struct Stored(Option<sealpoint_client::Client>);

impl Stored {
    /// `None` for a daemon whose home is not at hand.
    pub fn of(home: Option<&Home>) -> Self {
        Self(
            home.filter(|home| home.has_vault())
                .and_then(|home| crate::cli::local(home.clone()).daemon().ok()?),
        )
    }

    /// For each text, whether it holds a stored secret. `None` while the vault is not open.
    pub fn recognize(&mut self, texts: Vec<String>) -> Option<Vec<bool>> {
        let count = texts.len();
        self.0.as_ref()?.recognize(texts).ok()?.filter(|answers| answers.len() == count)
    }
}

/// Importing a whole `.env` also stores `PORT=3000`, which tells nobody anything.
pub fn is_worth_holding(name: &str, value: &str) -> bool {
    redact::is_redacted(value.as_bytes()) || token::kind(name, value) != Kind::Setting
}

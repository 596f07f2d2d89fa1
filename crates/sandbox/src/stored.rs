//! Which values are stored secrets, and which of those are worth holding back.

use sealpoint_core::redact;

use crate::TOKENS;

pub struct Stored<'a>(pub &'a mut dyn FnMut(Vec<String>) -> Option<Vec<bool>>);

impl Stored<'_> {
    /// For each text, whether it holds a stored secret. `None` while the vault is not open.
    pub fn recognize(&mut self, texts: Vec<String>) -> Option<Vec<bool>> {
        let count = texts.len();
        self.0(texts).filter(|answers| answers.len() == count)
    }
}

/// Importing a whole `.env` also stores `PORT=3000`, which tells nobody anything.
pub fn is_worth_holding(name: &str, value: &str) -> bool {
    redact::is_redacted(value.as_bytes()) || TOKENS.is_token(name, value)
}

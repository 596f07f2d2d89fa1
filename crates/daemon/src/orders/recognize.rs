//! Tells a sandbox which of its project's values are stored secrets.
//!
//! That needs no passphrase and could serve to test guesses, so it is counted and recorded.

use std::collections::HashSet;

use sealpoint_core::limits::RECOGNIZED_TEXTS;
use sealpoint_core::record::Event;
use sealpoint_wire::owner::Reply;

use super::{Caller, Declined};

impl Caller<'_> {
    pub(super) fn recognize(&self, texts: &[String]) -> Result<Reply, Declined> {
        let Ok(vault) = self.open_vault() else { return Ok(Reply::Recognized(None)) };
        let budget = self.gateway.gate.if_open(|grants| {
            grants.recognized = grants.recognized.saturating_add(texts.len());
            grants.recognized <= RECOGNIZED_TEXTS
        });
        if budget != Some(true) {
            return Ok(Reply::Recognized(None));
        }
        self.gateway.log.note(Event::Recognize { texts: texts.len() }.into());
        let values = vault.secret_values().map_err(Declined::refused)?;
        // A value that is too short to be searched for is still known when it stands alone.
        let whole: HashSet<_> = values.iter().map(|value| value.expose().trim_ascii()).collect();
        let Ok(redactor) = self.gateway.redactor() else { return Ok(Reply::Recognized(None)) };
        let holds_one = |text: &String| {
            whole.contains(text.as_bytes().trim_ascii()) || redactor.finds(text.as_bytes())
        };
        Ok(Reply::Recognized(Some(texts.iter().map(holds_one).collect())))
    }
}

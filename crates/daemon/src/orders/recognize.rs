//! Tells a sandbox which of its project's values are stored secrets.

use std::collections::HashSet;

use sealpoint_wire::owner::Reply;

use super::{Caller, Declined};

impl Caller<'_> {
    pub(super) fn recognize(&self, texts: &[String]) -> Result<Reply, Declined> {
        let Ok(vault) = self.open_vault() else { return Ok(Reply::Recognized(None)) };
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

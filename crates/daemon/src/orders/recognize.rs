//! Tells a sandbox which of its project's values are stored secrets.

use sealpoint_core::redact::Redactor;
use sealpoint_core::secret::SecretValue;
use sealpoint_wire::owner::Reply;

use super::{Caller, Declined};

impl Caller<'_> {
    pub(super) fn recognize(&self, texts: &[String]) -> Result<Reply, Declined> {
        let Ok(vault) = self.open_vault() else { return Ok(Reply::Recognized(None)) };
        let values = vault.secret_values().map_err(Declined::refused)?;
        let redactor = Redactor::new(values.iter().map(SecretValue::expose));
        let holds_one = |text: &String| redactor.scrub_text(text.clone()) != *text;
        Ok(Reply::Recognized(Some(texts.iter().map(holds_one).collect())))
    }
}

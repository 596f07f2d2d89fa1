//! `sp init`: creates the vault.

use sealpoint_core::secret::DataKey;
use sealpoint_store::Store;
use serde_json::json;

use crate::cli::Context;
use crate::exit::Done;
use crate::{output, prompt};

#[derive(clap::Args)]
pub struct InitCommand {}

impl InitCommand {
    pub fn run(self, cx: &Context) -> Done {
        create(cx)?;
        let home = cx.home.dir().to_string_lossy();
        let said = format!("Created a vault in {home}. Add an action with `sp action add http`.");
        output::done(cx, &said, json!({"ok": true, "home": home}));
        Ok(())
    }
}

/// Asks for a new passphrase and creates the vault under it.
pub fn create(cx: &Context) -> Done<DataKey> {
    Store::check_vacant(&cx.home)?;
    Ok(Store::create(&cx.home, &prompt::new_passphrase(cx)?)?)
}

//! `sp init`: creates the vault.

use sealpoint_core::secret::DataKey;
use sealpoint_store::Store;
use sealpoint_vault::RecoveryCode;
use serde_json::json;

use crate::cli::Context;
use crate::exit::Done;
use crate::{output, passphrase, prompt};

#[derive(clap::Args)]
pub struct InitCommand {}

impl InitCommand {
    pub fn run(self, cx: &Context) -> Done {
        let (_, code) = create_quietly(cx)?;
        let home = cx.home.dir().to_string_lossy();
        if cx.json {
            output::json(&json!({"ok": true, "home": home, "recovery_code": *code.spelled()}));
        } else {
            output::line(format!("Created a vault in {home}."));
            passphrase::show_code(&code);
            output::line("Add an action with `sp action add`.");
        }
        Ok(())
    }
}

/// Asks for a new passphrase, creates the vault under it, and prints its recovery code.
pub fn create(cx: &Context) -> Done<DataKey> {
    let (key, code) = create_quietly(cx)?;
    passphrase::show_code(&code);
    Ok(key)
}

fn create_quietly(cx: &Context) -> Done<(DataKey, RecoveryCode)> {
    Store::check_vacant(&cx.home)?;
    let code = RecoveryCode::fresh();
    let passphrase =
        prompt::new_passphrase(cx.passphrase_file.as_deref(), "passphrase for the new vault")?;
    Ok((Store::create(&cx.home, &passphrase, &code)?, code))
}

//! `sp init`: creates the vault.

use sealpoint_core::secret::DataKey;
use sealpoint_store::Store;
use sealpoint_vault::RecoveryCode;
use serde_json::json;

use crate::{Context, Done, Failure, output, passphrase, prompt};

pub fn run(cx: &Context) -> Done {
    create(cx)?;
    output::note(cx, format!("Created a vault in {}.", cx.home.dir().display()));
    output::note(cx, "Add an action with `sp action add`.");
    Ok(())
}

/// Asks for a new passphrase, prints a recovery code, and only then creates the vault.
pub fn create(cx: &Context) -> Done<DataKey> {
    Store::check_vacant(&cx.home)?;
    let code = RecoveryCode::fresh();
    let passphrase =
        prompt::new_passphrase(cx.passphrase_file.as_deref(), "passphrase for the new vault")?;
    let vault = Store::prepare(&cx.home, &passphrase, &code)?;
    let store = || {
        vault.store().map_err(Failure::from).inspect_err(|_| {
            if !cx.home.has_vault() {
                output::warn("no vault was made, so that recovery code opens nothing");
            }
        })
    };
    let home = |_| json!({"home": cx.home.dir().to_string_lossy()});
    let key = passphrase::after_showing(cx, &code, store, home)?;
    if output::is_discarded() {
        output::warn(
            "the recovery code went to /dev/null; `sp passphrase --new-recovery-code` makes another",
        );
    }
    Ok(key)
}

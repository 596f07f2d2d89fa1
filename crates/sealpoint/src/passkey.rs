//! `sp passkey`: lists and removes passkeys. Enrolling one takes a browser, and so `sp console`.

use sealpoint_core::change::Change;
use serde_json::json;

use crate::cli::Context;
use crate::exit::Done;
use crate::output;
use crate::owner::Owner;

#[derive(clap::Subcommand)]
pub enum PasskeyCommand {
    /// List the enrolled passkeys
    List,
    /// Remove a passkey, such as one that is lost
    Rm { name: String },
}

impl PasskeyCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::List => list(cx),
            Self::Rm { name } => {
                let owner = Owner::prove(cx, "passkey rm")?;
                owner.change(vec![Change::RemovePasskey(name.clone())])?;
                output::done(
                    cx,
                    &format!("Removed the passkey {name}."),
                    json!({"ok": true, "name": name}),
                );
                Ok(())
            }
        }
    }
}

fn list(cx: &Context) -> Done {
    let vault = Owner::prove(cx, "passkey list")?.vault;
    let passkeys = vault.passkeys.iter();
    if cx.json {
        passkeys.for_each(|key| {
            output::json(&json!({"name": key.name, "added": key.added, "origin": key.origin}))
        });
    } else if passkeys.len() == 0 {
        output::line("No passkeys yet. Enrol one in `sp console`.");
    } else {
        let rows = passkeys
            .map(|key| vec![key.name.clone(), format!("{:.0}", key.added.0), key.origin.clone()]);
        output::table(&["NAME", "ADDED", "CONSOLE"], rows.collect());
    }
    Ok(())
}

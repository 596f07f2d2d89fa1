//! `sp passkey`: lists and removes passkeys. Enrolling one takes a browser, and so `sp console`.

use sealpoint_core::change::Change;
use serde_json::json;

use crate::{Context, Done, Owner, output};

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
                let said = format!("Removed the passkey {name}.");
                output::done(cx, &said, json!({"ok": true, "name": name}))
            }
        }
    }
}

fn list(cx: &Context) -> Done {
    let rows = Owner::prove(cx, "passkey list")?.vault.passkeys.into_iter().map(|key| {
        let fields = json!({"name": key.name, "added": key.added, "origin": key.origin});
        (fields, [key.name, format!("{:.0}", key.added.0), key.origin])
    });
    let none = "No passkeys yet. Enrol one in `sp console`.";
    output::list(cx, ["NAME", "ADDED", "CONSOLE"], rows, none)
}

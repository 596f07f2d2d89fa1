//! The first step of every owner's command: asks for the passphrase, and unwraps the data key with it.

use sealpoint_client::Client;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_vault::VaultError;

use crate::{Context, Done, Failure, output, prompt};

pub struct Owner {
    pub key: DataKey,
    /// Sends the key with each operation.
    pub client: Client,
    /// As of the command's start, with the actions as they were typed.
    pub vault: Inventory,
}

impl Owner {
    /// `command` is what the journal names if the passphrase is wrong.
    pub fn prove(cx: &Context, command: &str) -> Done<Self> {
        Self::prove_keeping(cx, command).map(|(owner, _)| owner)
    }

    /// Also gives the passphrase, for a command that runs other owner's commands.
    pub fn prove_keeping(cx: &Context, command: &str) -> Done<(Self, Passphrase)> {
        // Nobody should type a passphrase for a vault that is missing or damaged.
        cx.local().sealed()?;
        let passphrase = prompt::passphrase(cx)?;
        let padded = passphrase.expose().trim_ascii().len() != passphrase.expose().len();
        let key = match cx.local().key(&passphrase, command) {
            Err(wrong @ VaultError::WrongPassphrase) => {
                return Err(Failure::refused(match &cx.passphrase_file {
                    _ if padded => format!("{wrong}; it starts or ends with a space, which counts"),
                    Some(file) => format!("{wrong}; check what {} holds", file.display()),
                    None => format!("{wrong}; try again"),
                }));
            }
            unwrapped => unwrapped?,
        };
        Ok((Self::with_key(cx, key)?, passphrase))
    }

    pub fn with_key(cx: &Context, key: DataKey) -> Done<Self> {
        let client = cx.local().client(Some(&key));
        Ok(Self { vault: client.definitions()?, client, key })
    }

    pub fn change(&self, changes: Vec<Change>) -> Done {
        self.client.change(changes)?.iter().for_each(|warning| output::warn(warning));
        Ok(())
    }
}

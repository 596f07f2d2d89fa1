//! The first step of every owner's command: the passphrase opens the vault file, in this process.
//!
//! The keys serve that one command. They open no gate, and the daemon never sees the passphrase.

use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_store::StoreError;
use sealpoint_vault::{Sealed, Vault, VaultError};

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::{link, prompt};

/// Proof that the one who runs this command knows the passphrase.
pub struct Owner {
    pub key: DataKey,
    pub vault: Vault,
}

impl Owner {
    /// `command` is what the journal names if the passphrase is wrong.
    pub fn prove(cx: &Context, command: &str) -> Done<Self> {
        Self::prove_keeping(cx, command).map(|(owner, _)| owner)
    }

    /// Also gives the passphrase, for a command that runs other owner's commands.
    pub fn prove_keeping(cx: &Context, command: &str) -> Done<(Self, Passphrase)> {
        // Nobody should type a passphrase for a vault that is missing or damaged.
        let sealed = Sealed::read(&cx.home.vault())?;
        let passphrase = prompt::passphrase(cx)?;
        let padded = passphrase.expose().trim_ascii().len() != passphrase.expose().len();
        let key = match try_passphrase(cx, command, &sealed, &passphrase) {
            Err(wrong @ VaultError::WrongPassphrase) => {
                return Err(Failure::refused(match &cx.passphrase_file {
                    _ if padded => format!("{wrong}; it starts or ends with a space, which counts"),
                    Some(file) => format!("{wrong}; check what {} holds", file.display()),
                    None => format!("{wrong}; try again"),
                }));
            }
            unwrapped => unwrapped?,
        };
        // The vault may have changed while the prompt waited.
        let vault = Sealed::read(&cx.home.vault())?.open(&key)?;
        Ok((Self { key, vault }, passphrase))
    }
}

/// The data key, for a console that has the passphrase from a form of its own.
pub fn key_for_console(
    cx: &Context,
    command: &str,
    passphrase: &Passphrase,
) -> Result<DataKey, String> {
    let sealed = Sealed::read(&cx.home.vault());
    let key = sealed.and_then(|sealed| try_passphrase(cx, command, &sealed, passphrase));
    key.map_err(|error| error.to_string())
}

/// Journals a wrong one.
fn try_passphrase(
    cx: &Context,
    command: &str,
    sealed: &Sealed,
    passphrase: &Passphrase,
) -> Result<DataKey, VaultError> {
    sealed.unwrap_key(passphrase).inspect_err(|error| {
        if matches!(error, VaultError::WrongPassphrase) {
            link::failed_unlock(cx, command);
        }
    })
}

impl From<VaultError> for Failure {
    fn from(error: VaultError) -> Self {
        StoreError::from(error).into()
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        if error.is_bad_input() { Self::usage(error) } else { Self::refused(error) }
    }
}

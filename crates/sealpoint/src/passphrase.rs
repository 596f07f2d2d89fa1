//! `sp passphrase`: a new passphrase, a new recovery code, or both. Each comes with a new data key.

use std::path::PathBuf;

use sealpoint_vault::{RecoveryCode, Rekeying, Sealed, VaultError};
use sealpoint_wire::owner::{Proof, Request};
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output, prompt};

const COMMAND: &str = "passphrase";

#[derive(clap::Args)]
pub struct PassphraseCommand {
    /// Read the new passphrase from a file and not from the terminal
    #[arg(long, value_name = "FILE")]
    new_passphrase_file: Option<PathBuf>,
    #[command(flatten)]
    recovery: Recovery,
    /// Replace the recovery code, or make the first. Alone, this keeps the passphrase
    #[arg(long)]
    new_recovery_code: bool,
}

/// The recovery code in the passphrase's place.
#[derive(clap::Args)]
pub struct Recovery {
    /// Ask for the recovery code in place of a forgotten passphrase
    #[arg(long)]
    recover: bool,
    /// As --recover, with the code from a file
    #[arg(long, value_name = "FILE")]
    recovery_code_file: Option<PathBuf>,
}

impl Recovery {
    pub fn wanted(&self) -> bool {
        self.recover || self.recovery_code_file.is_some()
    }

    pub fn code(&self) -> Done<RecoveryCode> {
        prompt::recovery_code(self.recovery_code_file.as_deref())
    }
}

impl PassphraseCommand {
    pub fn run(self, cx: &Context) -> Done {
        let (recovered, new_file) = (self.recovery.wanted(), self.new_passphrase_file.as_deref());
        let keeps_passphrase = self.new_recovery_code && !recovered && new_file.is_none();
        if !keeps_passphrase && new_file.is_none() && !sealpoint_os::terminal::available() {
            return Err(Failure::usage(
                "there is no terminal to ask for the new passphrase on; run this in one, or give \
                 --new-passphrase-file FILE",
            ));
        }
        let (owner, kept) = if recovered {
            (self.recover(cx)?, None)
        } else {
            let (owner, passphrase) = Owner::prove_keeping(cx, COMMAND)?;
            (owner, Some(passphrase).filter(|_| keeps_passphrase))
        };
        let passphrase =
            kept.map_or_else(|| prompt::new_passphrase(new_file, "new passphrase"), Ok)?;
        let code = self.new_recovery_code.then(RecoveryCode::fresh);
        let Rekeying { key, slots } = owner.vault.rekeying(&passphrase, code.as_ref())?;

        let changes = [
            recovered.then_some("reset the passphrase with the recovery code"),
            (!recovered && !keeps_passphrase).then_some("change the passphrase"),
            code.as_ref().map(|_| "make a new recovery code"),
        ];
        let changes = changes.into_iter().flatten().map(String::from).collect();
        let request = Request::Rekey { key: Proof(key), slots, changes, recovered };
        link::ask(cx, Some(&owner.key), request).inspect_err(|_| {
            if code.is_some() {
                output::warn("if this change took effect all the same, the old recovery code is void; make a new one again");
            }
        })?;
        report(cx, !keeps_passphrase, code.as_ref(), owner.vault.has_recovery_code());
        Ok(())
    }

    fn recover(&self, cx: &Context) -> Done<Owner> {
        let sealed = Sealed::read(&cx.home.vault())?;
        // Nobody should type a code for a vault that has none.
        if !sealed.has_recovery_code() {
            return Err(VaultError::NoRecoveryCode.into());
        }
        let key = sealed.recover_key(&self.recovery.code()?).inspect_err(|error| {
            if matches!(error, VaultError::WrongCode) {
                link::failed_unlock(cx, "passphrase --recover");
            }
        })?;
        Ok(Owner { vault: sealed.open(&key)?, key })
    }
}

fn report(cx: &Context, changed: bool, code: Option<&RecoveryCode>, had_code: bool) {
    if cx.json {
        let code = code.map(RecoveryCode::spelled);
        let code = code.as_deref();
        output::json(&json!({"ok": true, "passphrase_changed": changed, "recovery_code": code}));
        return;
    }
    if changed {
        output::line("The passphrase is changed.");
    }
    match (code, had_code) {
        (Some(code), _) => show_code(code),
        (None, true) => output::line("The recovery code stays the same."),
        (None, false) => output::line(
            "This vault has no recovery code; `sp passphrase --new-recovery-code` makes one.",
        ),
    }
    output::line("Earlier backups still open with the passphrase and the code of their time.");
}

pub fn show_code(code: &RecoveryCode) {
    output::line("");
    output::line(format_args!("    Recovery code: {}", *code.spelled()));
    output::line("");
    output::line("Write it down and keep it off this machine; no command shows it again.");
    output::line("With it, `sp passphrase --recover` replaces a forgotten passphrase.");
}

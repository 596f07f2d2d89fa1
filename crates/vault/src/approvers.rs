//! Changes to trusted programs and to passkeys.

use sealpoint_core::limits::{CLIENT_NAME_CHARS, PASSKEYS, TRUSTED_PROGRAMS};
use sealpoint_core::name::SecretName;
use sealpoint_core::passkey::Passkey;
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::text;
use sealpoint_core::trust::Trusted;

use crate::changes::{Made, invalid};
use crate::{Vault, VaultError};

impl Vault {
    pub(crate) fn trust(&mut self, program: &Trusted) -> Made {
        let trusted = &mut self.body_mut().trusted;
        trusted.retain(|known| known.path() != program.path());
        if trusted.len() >= TRUSTED_PROGRAMS {
            return invalid(format!(
                "{TRUSTED_PROGRAMS} programs are trusted already; remove one with `sp trust rm`"
            ));
        }
        trusted.push(program.clone());
        Ok(format!("trust {}", program.path()))
    }

    pub(crate) fn distrust(&mut self, path: &str) -> Made {
        let trusted = &mut self.body_mut().trusted;
        match trusted.extract_if(.., |known| known.path() == path).count() {
            0 => invalid(format!("{} is not trusted; see `sp trust list`", text::quoted(path))),
            _ => Ok(format!("stop trusting {path}")),
        }
    }

    pub(crate) fn add_passkey(&mut self, passkey: &Passkey) -> Made {
        let (passkeys, name) = (&mut self.body_mut().passkeys, &passkey.name);
        if !(1..=CLIENT_NAME_CHARS).contains(&name.chars().count()) || text::line(name) != *name {
            return invalid(format!(
                "a passkey's name is 1 to {CLIENT_NAME_CHARS} plain characters"
            ));
        }
        if passkeys.iter().any(|known| known.name == *name) {
            return invalid(format!("there is a passkey {name} already; choose another name"));
        }
        if passkeys.len() >= PASSKEYS {
            return invalid(format!("a vault holds {PASSKEYS} passkeys at most; remove one"));
        }
        passkeys.push(passkey.clone());
        Ok(format!("add passkey {name}"))
    }

    pub(crate) fn remove_passkey(&mut self, name: &str) -> Made {
        let passkeys = &mut self.body_mut().passkeys;
        let shown = text::quoted(name);
        match passkeys.extract_if(.., |known| known.name == name).count() {
            0 => invalid(format!("there is no passkey {shown}; see `sp passkey list`")),
            _ => Ok(format!("remove passkey {name}")),
        }
    }

    pub(crate) fn mark_secret(&mut self, name: &SecretName, verify: bool) -> Made {
        self.stored_mut(name)?.verify = verify;
        let verb = if verify { "require" } else { "stop requiring" };
        Ok(format!("{verb} a passkey for secret {name}"))
    }

    /// No setting or secret may require a passkey while the vault has none.
    pub(crate) fn check_passkeys(&self) -> Result<(), VaultError> {
        let marked = self.body.secrets.iter().find(|(_, secret)| secret.verify);
        let asker = match (self.settings().session_approval, marked) {
            _ if !self.passkeys().is_empty() => return Ok(()),
            (SessionApproval::Verify, _) => "`session-approval verify`".to_owned(),
            (_, Some((name, _))) => format!("the secret {name}"),
            (_, None) => return Ok(()),
        };
        invalid(format!(
            "{asker} would need a passkey, and the vault would have none; enrol one in `sp console` \
             first"
        ))
    }
}

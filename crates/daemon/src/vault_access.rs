//! Lends the senders the proxy's password and the stored logins, and stores a rotated refresh token.

mod redacted;

use std::sync::{Arc, Weak};

use sealpoint_actions::vault_access::{Renewals, VaultAccess};
use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::gate::Lease;
use sealpoint_core::http::proxy::Proxy;
use sealpoint_core::limits::SECRET_BYTES;
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_os::file;
use sealpoint_store::Home;
use sealpoint_vault::{Vault, renewal};

use crate::gateway::Gateway;

pub struct OpenVault(pub Weak<Gateway>, pub Home);

impl OpenVault {
    fn open(&self, lease: &Lease) -> Result<(Arc<Gateway>, Arc<Vault>), Refusal> {
        let gateway = self.0.upgrade().ok_or_else(Refusal::overtaken)?;
        let vault = gateway.gate.enter(&lease.of_epoch(), |grants| Arc::clone(&grants.vault))?;
        Ok((gateway, vault))
    }
}

impl VaultAccess for OpenVault {
    fn proxy(&self, lease: &Lease) -> Result<Option<(Proxy, Secrets)>, Refusal> {
        let (_, vault) = self.open(lease)?;
        let Some(proxy) = vault.settings().outbound_proxy.clone() else { return Ok(None) };
        let secrets = vault.reveal(&proxy.login.secrets().cloned().collect());
        Ok(Some((proxy, secrets.map_err(|why| needed("The proxy's password can't be used", why))?)))
    }

    fn to_redact(&self, known: Option<u64>) -> Result<Option<(u64, Vec<SecretValue>)>, Refusal> {
        let gateway = self.0.upgrade().ok_or_else(Refusal::overtaken)?;
        let vault = gateway.gate.if_open(|grants| Arc::clone(&grants.vault));
        let vault = vault.ok_or_else(Refusal::overtaken)?;
        if known == Some(vault.revision()) {
            return Ok(None);
        }
        let values =
            redacted::values(&vault).map_err(|why| needed("Nothing can be redacted", why))?;
        Ok(Some((vault.revision(), values)))
    }

    fn login(&self, action: &Action, lease: &Lease) -> Result<Option<SecretValue>, Refusal> {
        self.open(lease)?.1.login(action).map_err(|why| needed("The login can't be used", why))
    }

    fn store(&self, changes: &[Change], lease: &Lease) -> Result<(), Refusal> {
        let (gateway, vault) = self.open(lease)?;
        let stored = gateway.change(&vault, changes);
        stored.map_err(|why| needed("The token could not be stored, so it is not used", why))?;
        for change in changes {
            if let Change::SetLogin { action, .. } = change {
                let _ = std::fs::remove_file(self.1.renewal(&action.name));
            }
        }
        Ok(())
    }

    fn set_aside(&self, action: &ActionName, stored: &SecretValue, next: &SecretValue) {
        let sealed = renewal::seal(stored, next).map_err(Into::into);
        if let Err(why) =
            sealed.and_then(|file| sealpoint_store::replace(&self.1.renewal(action), &file))
        {
            crate::serve::say(format_args!(
                "the new refresh token of {action} is not on disk: {why}"
            ));
        }
    }

    fn renewal(&self, action: &ActionName, stored: &SecretValue) -> Option<SecretValue> {
        renewal::open(stored, &file::start_of_regular(&self.1.renewal(action), 2 * SECRET_BYTES)?)
    }

    fn renewals(&self) -> Renewals {
        self.0.upgrade().map(|gateway| gateway.renewals.clone()).unwrap_or_default()
    }
}

fn needed(what: &str, why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthorizationNeeded, format!("{what}: {why}."))
}

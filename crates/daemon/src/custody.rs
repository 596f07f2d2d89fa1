//! Lends the senders the proxy's password and the stored logins, and stores a rotated refresh token.

mod redacted;

use std::sync::{Arc, Weak};

use sealpoint_actions::custody::{Custody, Deposit};
use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::gate::Lease;
use sealpoint_core::http::proxy::Proxy;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_vault::Vault;

use crate::gateway::Gateway;

pub struct Custodian(pub Weak<Gateway>);

impl Custodian {
    fn open(&self, lease: &Lease) -> Result<(Arc<Gateway>, Arc<Vault>), Refusal> {
        let gateway = self.0.upgrade().ok_or_else(Refusal::overtaken)?;
        let vault = gateway.gate.enter(&lease.of_epoch(), |grants| Arc::clone(&grants.vault))?;
        Ok((gateway, vault))
    }
}

impl Custody for Custodian {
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

    fn deposit(&self, action: &Action, renewal: bool, lease: &Lease) -> Result<Deposit, Refusal> {
        let ((gateway, vault), action) = (self.open(lease)?, Box::new(action.clone()));
        Ok(Box::new(move |value| {
            // The data key may have changed while the token was fetched.
            let vault = gateway.gate.if_open(|grants| Arc::clone(&grants.vault)).unwrap_or(vault);
            let stored = gateway.change(&vault, &[Change::SetLogin { action, value, renewal }]);
            stored.map_err(|why| needed("The login could not be stored, so it is not used", why))
        }))
    }
}

fn needed(what: &str, why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthorizationNeeded, format!("{what}: {why}."))
}

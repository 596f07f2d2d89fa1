//! Gives the senders what they need of the open vault beyond a call's own secrets.

use std::sync::{Arc, Weak};

use sealpoint_actions::vault_access::{Renewals, TakingTurn, VaultAccess};
use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::http::proxy::Proxy;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::permit::SendLease;
use sealpoint_core::redact::Matcher;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_vault::{Vault, renewal};

use crate::{Engine, turns};

pub struct OpenVault(pub Weak<Engine>);

impl OpenVault {
    fn open(&self, lease: &SendLease) -> Result<(Arc<Engine>, Arc<Vault>), Refusal> {
        let engine = self.0.upgrade().ok_or_else(Refusal::overtaken)?;
        let vault = engine.gate.enter(&lease.of_epoch(), |open| Arc::clone(&open.vault))?;
        Ok((engine, vault))
    }
}

impl VaultAccess for OpenVault {
    fn proxy(&self, lease: &SendLease) -> Result<Option<(Proxy, Secrets)>, Refusal> {
        self.open(lease)?.1.proxy(lease).map_err(needed("The proxy's password can't be used"))
    }

    fn matcher(
        &self,
        known: Option<u64>,
        fetched: &[(SecretName, SecretValue)],
    ) -> Result<Option<(u64, Matcher)>, Refusal> {
        let vault = self.0.upgrade().and_then(|engine| engine.open_vault().ok());
        let vault = vault.ok_or_else(Refusal::overtaken)?;
        if known == Some(vault.revision()) {
            return Ok(None);
        }
        Ok(Some((
            vault.revision(),
            vault.matcher(fetched).map_err(needed("Nothing can be redacted"))?,
        )))
    }

    fn login(&self, action: &Action, lease: &SendLease) -> Result<Option<SecretValue>, Refusal> {
        self.open(lease)?.1.login(action, lease).map_err(needed("The login can't be used"))
    }

    fn store(&self, changes: &[Change], lease: &SendLease) -> Result<(), Refusal> {
        let (engine, vault) = self.open(lease)?;
        let stored = engine.change(&vault, changes);
        stored.map_err(needed("The token could not be stored, so it is not used"))?;
        for change in changes {
            if let Change::SetLogin { action, .. } = change {
                engine.store.set_renewal(&action.name, None);
            }
        }
        Ok(())
    }

    fn set_aside(&self, action: &ActionName, stored: &SecretValue, next: &SecretValue) {
        if let (Some(engine), Ok(sealed)) = (self.0.upgrade(), renewal::seal(stored, next)) {
            engine.store.set_renewal(action, Some(&sealed));
        }
    }

    fn renewal(&self, action: &ActionName, stored: &SecretValue) -> Option<SecretValue> {
        renewal::open(stored, &self.0.upgrade()?.store.renewal(action)?)
    }

    fn renewals(&self) -> Renewals {
        self.0.upgrade().map(|engine| engine.renewals.clone()).unwrap_or_default()
    }

    fn cluster_turn(&self, action: &ActionName, lease: &SendLease) -> Option<TakingTurn> {
        let cluster = Arc::clone(self.0.upgrade()?.cluster.get()?);
        Some(Box::pin(turns::take(cluster, action.clone(), lease.clone())))
    }
}

pub fn needed<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> Refusal {
    move |why| Refusal::new(Code::AuthorizationNeeded, format!("{what}: {why}."))
}

//! The named secrets of a vault: what is kept of each, and who may see which part.

use std::collections::{BTreeMap, BTreeSet};

use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::secret::{SecretFacts, SecretValue, Secrets};
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use crate::key::{Boxed, place};
use crate::{Vault, VaultError};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredSecret {
    pub value: Boxed,
    pub confirm: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verify: bool,
    pub created: Time,
    pub updated: Time,
}

impl StoredSecret {
    /// Each sealed value that it keeps, with the place for which that was sealed.
    pub(crate) fn boxes(&mut self, name: &SecretName) -> Vec<(Vec<u8>, &mut Boxed)> {
        vec![(secret_place(name), &mut self.value)]
    }
}

impl Vault {
    pub fn has_secret(&self, name: &SecretName) -> bool {
        self.body.secrets.contains_key(name)
    }

    /// Whether every use of this secret needs the owner's word.
    pub fn confirms(&self, name: &SecretName) -> bool {
        self.body.secrets.get(name).is_some_and(|secret| secret.confirm || secret.verify)
    }

    /// Whether that word must be a passkey's touch.
    pub fn verifies(&self, name: &SecretName) -> bool {
        self.body.secrets.get(name).is_some_and(|secret| secret.verify)
    }

    pub fn secrets(&self) -> Vec<SecretFacts> {
        let mut users = BTreeMap::<SecretName, Vec<ActionName>>::new();
        for action in self.actions().values() {
            for secret in action.secrets() {
                users.entry(secret).or_default().push(action.name.clone());
            }
        }
        let facts = self.body.secrets.iter().map(|(name, secret)| SecretFacts {
            name: name.clone(),
            confirm: secret.confirm || secret.verify,
            verify: secret.verify,
            actions: users.remove(name).unwrap_or_default(),
            created: secret.created,
            updated: secret.updated,
        });
        facts.collect()
    }

    /// Decrypts these secrets and no others.
    pub fn reveal(&self, names: &BTreeSet<SecretName>) -> Result<Secrets, VaultError> {
        let reveal = |name: &SecretName| {
            let stored = self.body.secrets.get(name);
            let stored = stored.ok_or_else(|| VaultError::MissingSecret(name.clone()))?;
            let value = self.keys.values.open(&secret_place(name), &stored.value);
            let value = value.ok_or(VaultError::Damaged("a secret does not open"))?;
            Ok((name.clone(), SecretValue::new(value.to_vec())))
        };
        names.iter().map(reveal).collect()
    }

    /// Every value that is kept under a secret's name, so that no result shows one.
    pub fn secret_values(&self) -> Result<Vec<SecretValue>, VaultError> {
        Ok(self.reveal(&self.body.secrets.keys().cloned().collect())?.into_values().collect())
    }
}

pub(crate) fn secret_place(name: &SecretName) -> Vec<u8> {
    place(&format!("secret {name}"))
}

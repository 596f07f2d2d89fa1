//! Which of a vault's values are taken out of every result.

use std::collections::{BTreeSet, HashSet};

use sealpoint_core::action::Action;
use sealpoint_core::http::credential::Credential;
use sealpoint_core::http::template::Template;
use sealpoint_core::redact::is_setting;
use sealpoint_core::secret::SecretValue;
use sealpoint_vault::{Vault, VaultError};

pub fn values(vault: &Vault) -> Result<Vec<SecretValue>, VaultError> {
    let mut used: BTreeSet<_> = vault.actions().values().flat_map(|it| it.secrets()).collect();
    let proxy = vault.settings().outbound_proxy.iter();
    used.extend(proxy.flat_map(|proxy| proxy.login.secrets()).cloned());

    // A value that is a setting under one name may be a credential under another.
    let named = vault.reveal(&vault.secrets().into_iter().map(|secret| secret.name).collect())?;
    let (settings, credentials): (Vec<_>, Vec<_>) = named.iter().partition(|(name, value)| {
        !used.contains(*name) && is_setting(name.as_str(), value.expose())
    });
    let mut settings: HashSet<_> = settings.into_iter().map(|(_, value)| value.expose()).collect();
    for (_, value) in credentials {
        settings.remove(value.expose());
    }

    let mut values = vault.secret_values()?;
    values.retain(|value| !settings.contains(value.expose()));
    values.extend(vault.tokens()?);
    let basic =
        |action: &Action| Credential::new(action.http()?, &Template::default(), &named).ok()?.basic;
    values.extend(vault.actions().values().filter_map(|action| basic(action)));
    Ok(values)
}

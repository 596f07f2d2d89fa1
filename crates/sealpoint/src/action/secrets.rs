//! Asks for the secrets that a new or changed action needs.

use std::io::{self, IsTerminal};
use std::path::Path;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::name::SecretName;
use sealpoint_core::text::listed;

use crate::{Done, Owner, prompt, ssh_key};

/// The changes that give `action` its secrets in a form that it can use.
pub fn secrets_for(
    owner: &Owner,
    action: &Action,
    key_passphrase_file: Option<&Path>,
) -> Done<Vec<Change>> {
    let Target::Ssh(target) = &action.target else {
        return missing_secrets(owner, action.secrets());
    };
    let name = target.secret.clone();
    if owner.vault.has_secret(&name) {
        return ssh_key::prepare_stored(owner, &name, key_passphrase_file).map(|()| Vec::new());
    }
    let value = ssh_key::usable(&name, &prompt::secret_value(&name)?, key_passphrase_file)?;
    Ok(vec![Change::SetSecret { name, value, confirm: None }])
}

/// Asks for each of `needed` that the vault lacks.
pub fn missing_secrets(
    owner: &Owner,
    needed: impl IntoIterator<Item = SecretName>,
) -> Done<Vec<Change>> {
    let missing: Vec<_> = needed.into_iter().filter(|name| !owner.vault.has_secret(name)).collect();
    if missing.len() > 1 && !io::stdin().is_terminal() {
        return Err(usage!(
            "the secrets {} don't exist, and standard input can give only one; store them with \
             `sp secret set` first",
            listed(&missing)
        ));
    }
    let ask = |name| {
        let value = prompt::secret_value(&name)?;
        Ok(Change::SetSecret { name, value, confirm: None })
    };
    missing.into_iter().map(ask).collect()
}

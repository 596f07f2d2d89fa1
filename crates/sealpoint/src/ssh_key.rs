//! Checks a secret that is meant for SSH, and takes a key's own passphrase off it.

use std::path::Path;

use sealpoint_actions::ssh::key::{KeyError, Login};
use sealpoint_core::name::SecretName;
use sealpoint_core::secret::SecretValue;
use sealpoint_os::terminal;

use crate::exit::{Done, Failure};
use crate::prompt;

/// `value` as the daemon can use it. The vault's encryption takes the place of the key's.
pub fn usable(
    name: &SecretName,
    value: SecretValue,
    passphrase_file: Option<&Path>,
) -> Done<SecretValue> {
    let failed = |why: KeyError| match why {
        KeyError::WrongPassphrase => Failure::refused(format!("secret {name}: {why}; try again")),
        _ => Failure::usage(format!("secret {name}: {why}")),
    };
    let passphrase = match (Login::read(value.expose(), None), passphrase_file) {
        (Ok(_), _) => return Ok(value),
        (Err(KeyError::Protected), Some(file)) => prompt::passphrase_in(file)?,
        (Err(KeyError::Protected), None) if terminal::available() => {
            prompt::typed_passphrase(&format!("Passphrase of the key {name}: "))?
        }
        (Err(why), _) => return Err(failed(why)),
    };
    Login::read(value.expose(), Some(&passphrase)).and_then(|login| login.stored()).map_err(failed)
}

//! A login whose refresh token was rotated while the vault could not be written, as after a lock.
//!
//! Its key is derived from the login that it replaces. So sealing it takes no key of the vault's, and
//! only whoever opens the vault can read or forge it.

use sealpoint_core::secret::SecretValue;

use crate::VaultError;
use crate::key::{Boxed, Key, derive};

const FRONT: &str = "sealpoint-renewal 1\n";

pub fn seal(stored: &SecretValue, next: &SecretValue) -> Result<Vec<u8>, VaultError> {
    let Boxed(sealed) = key(stored)?.seal(FRONT.as_bytes(), next.expose())?;
    Ok(format!("{FRONT}{sealed}\n").into_bytes())
}

/// `None` unless `file` replaces the login that is `stored`.
pub fn open(stored: &SecretValue, file: &[u8]) -> Option<SecretValue> {
    let sealed = str::from_utf8(file).ok()?.strip_prefix(FRONT)?.trim_end();
    let next = key(stored).ok()?.open(FRONT.as_bytes(), &Boxed(sealed.into()))?;
    Some(SecretValue::new(next.to_vec()))
}

fn key(stored: &SecretValue) -> Result<Key, VaultError> {
    derive(&[], stored.expose(), FRONT.as_bytes()).map(Key::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen_and_opens_only_for_its_login() {
        let value = |text: &str| SecretValue::new(text.into());
        let file = include_bytes!("../samples/renewal-1");
        assert_eq!(open(&value("the stored login"), file), Some(value("the next login")));
        assert_eq!(open(&value("another login"), file), None);
    }
}

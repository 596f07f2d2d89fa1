//! OAuth logins. Each is sealed like a secret, but has no name by which another action could send it.

use std::sync::Arc;

use sealpoint_core::action::Action;
use sealpoint_core::limits::{REMEMBERED_TOKENS, SECRET_BYTES};
use sealpoint_core::name::ActionName;
use sealpoint_core::permit::SendLease;
use sealpoint_core::secret::SecretValue;

use crate::changes::{Made, invalid};
use crate::key::place;
use crate::{Vault, VaultError};

impl Vault {
    /// The login of `action`, unless the stored action has since been pointed elsewhere.
    pub fn login(&self, action: &Action, _: &SendLease) -> Result<Option<SecretValue>, VaultError> {
        let stored = self.body.logins.get(&action.name).filter(|_| self.logs_in_as(action));
        let place = login_place(&action.name);
        stored.map(|boxed| self.unbox(&place, boxed, "a login does not open")).transpose()
    }

    pub(crate) fn set_login(
        &mut self,
        action: &Action,
        value: &SecretValue,
        renewal: bool,
    ) -> Made {
        let name = &action.name;
        if !self.logs_in_as(action) || renewal && !self.body.logins.contains_key(name) {
            return invalid(format!("the action {name} was changed or removed meanwhile"));
        }
        if value.expose().len() > SECRET_BYTES {
            return invalid("its tokens are too long".into());
        }
        let sealed = self.keys.values.seal(&login_place(name), value.expose())?;
        self.body_mut().logins.insert(name.clone(), sealed);
        Ok(format!("{} login {name}", if renewal { "renew" } else { "set" }))
    }

    pub(crate) fn remember_token(&mut self, action: &ActionName, value: &SecretValue) -> Made {
        if !self.actions().contains_key(action) {
            return invalid(format!("the action {action} was removed meanwhile"));
        }
        let (keys, place) = (Arc::clone(&self.keys), token_place(action));
        let tokens = self.body_mut().tokens.entry(action.clone()).or_default();
        tokens.retain(|old| keys.values.open(&place, old).is_none_or(|old| *old != value.expose()));
        tokens.push(keys.values.seal(&place, value.expose())?);
        tokens.drain(..tokens.len().saturating_sub(REMEMBERED_TOKENS));
        Ok(format!("remember a token of {action}"))
    }

    /// The tokens that no result may show.
    pub(crate) fn tokens(&self) -> Result<Vec<SecretValue>, VaultError> {
        let tokens =
            self.body.tokens.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
        let open = |(name, token)| self.unbox(&token_place(name), token, "a token does not open");
        tokens.map(open).collect()
    }

    /// Drops the login that was made for `old`, unless it fits the action that now has its name.
    pub(crate) fn review_login(&mut self, old: &Action) {
        if !self.logs_in_as(old) {
            self.body_mut().logins.remove(&old.name);
        }
    }

    fn logs_in_as(&self, action: &Action) -> bool {
        let stored = self.actions().get(&action.name).and_then(|stored| stored.login());
        stored.is_some() && stored == action.login()
    }
}

pub(crate) fn token_place(name: &ActionName) -> Vec<u8> {
    place(&format!("token {name}"))
}

pub(crate) fn login_place(name: &ActionName) -> Vec<u8> {
    place(&format!("login {name}"))
}

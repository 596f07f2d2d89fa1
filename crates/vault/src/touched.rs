//! What differs between two revisions, as far as a call or a grant may rest on it.

use std::collections::BTreeSet;

use sealpoint_core::name::{ActionName, ProfileName, SecretName};
use serde::Deserialize;

use crate::Vault;
use crate::logins::login_place;

pub struct Touched<'a> {
    /// Those of the earlier revision on which a call would now mean something else.
    pub actions: Vec<&'a ActionName>,
    pub secrets: BTreeSet<&'a SecretName>,
    pub profiles: BTreeSet<&'a ProfileName>,
}

impl Vault {
    /// Both must be under the same keys. Each value that is stored gets a new box, so none is opened.
    pub fn touched_since<'a>(&'a self, before: &'a Self) -> Touched<'a> {
        let secret = |vault: &'a Self, name| {
            vault.body.secrets.get(name).map(|it| (&it.value, it.confirm, it.verify))
        };
        let secrets = before.body.secrets.keys().chain(self.body.secrets.keys());
        let secrets: BTreeSet<_> =
            secrets.filter(|name| secret(before, *name) != secret(self, *name)).collect();
        let actions = before.actions().iter().filter(|(name, action)| {
            self.actions().get(*name) != Some(action)
                || action.secrets().iter().any(|name| secrets.contains(name))
                || self.has_other_login(before, name)
        });
        let actions = actions.map(|(name, _)| name).collect();
        let profiles = before.profiles().keys().chain(self.profiles().keys());
        let profiles =
            profiles.filter(|name| before.profiles().get(*name) != self.profiles().get(*name));
        Touched { actions, secrets, profiles: profiles.collect() }
    }

    /// A renewed login keeps its id, and must not end calls or restart servers.
    fn has_other_login(&self, before: &Self, name: &ActionName) -> bool {
        #[derive(Deserialize, PartialEq)]
        struct Login {
            id: serde_json::Value,
        }
        let id = |vault: &Self| {
            let login = vault.keys.values.open(&login_place(name), vault.body.logins.get(name)?)?;
            serde_json::from_slice::<Login>(&login).ok()
        };
        self.body.logins.get(name) != before.body.logins.get(name)
            && id(self).is_none_or(|now| id(before) != Some(now))
    }
}

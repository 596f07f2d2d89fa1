//! A vault's actions and targets for showing: without a stored secret that was typed into one.

use std::sync::Arc;

use sealpoint_core::action::Actions;
use sealpoint_core::mask::Mask;
use sealpoint_core::mcp::{self, ListedTool};
use sealpoint_core::name::SecretName;
use sealpoint_core::redact::is_setting;
use sealpoint_core::route::{self, Route};
use sealpoint_core::secret::{SecretFacts, SecretValue, Secrets};

use crate::{Vault, VaultError};

impl Vault {
    /// For whatever shows an action. A value that doesn't open can't be looked for, and stops nothing.
    pub fn mask(&self) -> Mask {
        let bound = self.bindings();
        // As in replies, an imported setting that nothing uses is no secret.
        let counts = |name: &SecretName, value: &SecretValue| {
            bound.contains_key(name) || !is_setting(name.as_str(), value.expose())
        };
        let opened = |open: fn(&Self, &SecretName) -> Result<Option<SecretValue>, VaultError>| {
            let names = self.body.secrets.keys();
            let values = names.filter_map(move |it| Some((it.clone(), open(self, it).ok()??)));
            values.filter(|(name, value)| counts(name, value)).collect::<Secrets>()
        };
        let current = opened(Self::value);
        let earlier = opened(Self::earlier).into_values();
        let values: Vec<_> = current.values().cloned().chain(earlier).collect();
        Mask::new(current, &values, self.actions())
    }

    /// The actions for showing only, without any stored secret that was typed into them.
    pub fn shown_actions(&self) -> Actions {
        let mask = self.mask();
        let shown = self.actions().values().map(|action| Arc::new(mask.shown(action)));
        shown.map(|action| (action.name.clone(), action)).collect()
    }

    /// As [`Self::secrets`], for showing.
    pub fn shown_secrets(&self) -> Vec<SecretFacts> {
        let (mask, mut secrets) = (self.mask(), self.secrets());
        let targets = secrets.iter_mut().flat_map(|secret| &mut secret.targets);
        targets.for_each(|target| *target = mask.text(target));
        secrets
    }

    /// What anyone may know of where calls go.
    pub fn routes(&self) -> Vec<Route> {
        route::routes(&self.shown_actions())
    }

    /// What anyone may know of upstream tools.
    pub fn catalog(&self) -> Vec<ListedTool> {
        mcp::catalog(&self.shown_actions())
    }
}

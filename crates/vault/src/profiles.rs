//! Changes to profiles.

use std::sync::Arc;

use sealpoint_core::limits::PROFILES;
use sealpoint_core::name::ProfileName;
use sealpoint_core::profile::{Profile, Profiles};

use crate::Vault;
use crate::changes::{Made, invalid};

impl Vault {
    pub fn profiles(&self) -> &Profiles {
        &self.body.profiles
    }

    pub(crate) fn set_profile(&mut self, old: Option<&Profile>, new: &Profile) -> Made {
        let name = &new.name;
        match (self.profiles().get(name).map(AsRef::as_ref), old) {
            (stored, old) if stored == old => {}
            (_, None) => {
                return invalid(format!(
                    "the profile {name} exists; change it with `sp profile edit {name}`"
                ));
            }
            _ => return invalid(format!("the profile {name} changed meanwhile; edit it again")),
        }
        if old.is_none() && self.profiles().len() >= PROFILES {
            return invalid(format!("a vault holds {PROFILES} profiles at most; remove one"));
        }
        new.check(self.actions(), old)?;
        self.body_mut().profiles.insert(name.clone(), Arc::new(new.clone()));
        Ok(format!("{} profile {name}", if old.is_some() { "edit" } else { "add" }))
    }

    pub(crate) fn remove_profile(&mut self, name: &ProfileName) -> Made {
        match self.body_mut().profiles.remove(name) {
            Some(_) => Ok(format!("remove profile {name}")),
            None => invalid(format!("there is no profile {name}; see `sp profile list`")),
        }
    }
}

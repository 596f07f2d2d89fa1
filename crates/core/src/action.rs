//! An action: a target, the secrets that it gets, and the rules for calling it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::name::{ActionName, SecretName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub name: ActionName,
}

impl Action {
    pub fn secrets(&self) -> BTreeSet<SecretName> {
        BTreeSet::new()
    }
}

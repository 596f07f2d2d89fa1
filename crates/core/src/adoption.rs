//! What the vault remembers of a server that it took from a client's config, to put it back later.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::action::{Action, Target};
use crate::name::{ActionName, SecretName};

/// It holds no token, so removing a secret still destroys the only copy of its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adoption {
    pub action: ActionName,
    /// As on the command line.
    pub client: String,
    pub file: String,
    /// The keys that lead to the entry in that file.
    pub place: Vec<String>,
    /// The entry as it was, with each token cut out.
    pub entry: Value,
    /// In the order of the text.
    pub gaps: Vec<Gap>,
}

/// Where a token was cut out of an entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// A JSON pointer to a string, and an offset in its bytes.
    pub pointer: String,
    pub at: u64,
    pub secret: SecretName,
    /// Only in a URL: the reserved characters that the token had without percent-encoding.
    pub unescaped: Option<String>,
    /// The token was a number, not a string.
    pub bare: bool,
}

impl Adoption {
    pub fn secrets(&self) -> BTreeSet<SecretName> {
        self.gaps.iter().map(|gap| gap.secret.clone()).collect()
    }
}

/// Whether `secret` has the name that adoption gives to a token of `action`. No other is given back.
pub fn is_own(action: &ActionName, secret: &SecretName) -> bool {
    secret.as_str().strip_prefix(action.as_str()).is_some_and(|rest| rest.starts_with('.'))
}

/// Whether adoption could have made `action`. Earlier versions kept no record of that.
pub fn could_be_adopted(action: &Action) -> bool {
    matches!(action.target, Target::Mcp(_))
        && action.login().is_none()
        && action.secrets().iter().all(|secret| is_own(&action.name, secret))
}

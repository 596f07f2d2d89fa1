//! What a proxy must know of the actions, also while the vault is locked. It is public and grants
//! nothing: it only decides which requests are brought to the gate.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::action::{Actions, Target};
use crate::name::{ActionName, Invalid};

const VARIABLE_BYTES: usize = 128;
/// How the [`mark`] of every action starts.
pub const MARK_START: &str = "sealpointplaceholder";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub name: ActionName,
    pub kind: String,
    pub origins: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placeholders: Vec<Placeholder>,
}

pub fn routes(actions: &Actions) -> Vec<Route> {
    let routes = actions.values().map(|action| Route {
        name: action.name.clone(),
        kind: action.kind().to_owned(),
        origins: action.origins(),
        placeholders: match &action.target {
            Target::Http(http) => http.placeholders.clone(),
            _ => Vec::new(),
        },
    });
    routes.collect()
}

/// `VAR[=PREFIX]`: a variable that `sp run` sets, for a tool that won't start without a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    pub variable: String,
    prefix: String,
}

impl Placeholder {
    pub fn value(&self, action: &ActionName) -> String {
        format!("{}{}", self.prefix, mark(action))
    }
}

/// The 36 letters and digits in which every placeholder of `action` ends.
pub fn mark(action: &ActionName) -> String {
    let hash = hex::encode(Sha256::digest(action.as_str()));
    format!("{MARK_START}{}", hash.get(..16).unwrap_or_default())
}

impl FromStr for Placeholder {
    type Err = Invalid;

    fn from_str(given: &str) -> Result<Self, Invalid> {
        let (variable, prefix) = given.split_once('=').unwrap_or((given, ""));
        let made_of = |text: &str, more: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        if variable.len() > VARIABLE_BYTES {
            return Err(Invalid(format!(
                "a placeholder's variable is too long; the limit is {VARIABLE_BYTES} bytes"
            )));
        }
        // The prefix is public, so it must not be a token that was pasted by mistake.
        let is_prefix = prefix.len() <= 16 && made_of(prefix, "_-.:");
        if variable.is_empty() || !made_of(variable, "_") || !is_prefix {
            return Err(Invalid("write a placeholder as VAR or VAR=PREFIX, with a prefix of up to 16 letters, digits, '_', '-', '.' or ':'".into()));
        }
        Ok(Self { variable: variable.into(), prefix: prefix.into() })
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.prefix.is_empty() { "" } else { "=" };
        write!(f, "{}{sign}{}", self.variable, self.prefix)
    }
}

crate::stored_as_text!(Placeholder);

//! What a proxy must know of the actions, also while the vault is locked. It is public and grants
//! nothing: it only decides which requests are brought to the gate.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::action::{Actions, Target};
use crate::name::{ActionName, Invalid, SecretName};
use crate::secret::SecretValue;

const VARIABLE_BYTES: usize = 128;
/// How the [`mark`] of every action starts.
pub const MARK_START: &str = "sealpointplaceholder";
/// Stands for [`MARK_START`] in a token that must be hexadecimal. It spells "sealpointkey".
pub const HEX_MARK_START: &str = "7365616c706f696e746b6579";
/// The public prefixes by which a vendor tells its kinds of token apart.
const KINDS: [&[&str]; 9] = [
    &["sk_test_", "sk_live_", "rk_test_", "rk_live_"],
    &["ghp_", "github_pat_", "gho_", "ghu_", "ghs_"],
    &["xoxb-", "xoxp-", "xoxe.xoxb-", "xoxe.xoxp-"],
    &["sk-", "sk-proj-", "sk-svcacct-", "sk-admin-"],
    &["sk-ant-", "sk-ant-api03-", "sk-ant-admin01-"],
    &["sbp_", "sbp_oauth_", "sbp_v0_"],
    &["dop_v1_", "doo_v1_"],
    &["ntn_", "secret_"],
    &["cfut_", "cfat_"],
];
/// The tokens that go on in hexadecimal digits, by how they start, and the number of digits.
const HEXADECIMAL: [(&str, usize); 5] =
    [("sbp_", 40), ("sntryu_", 64), ("dop_v1_", 64), ("doo_v1_", 64), ("sk-or-v1-", 64)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub name: ActionName,
    pub kind: String,
    pub origins: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placeholders: Vec<Placeholder>,
}

/// `token` gives an action's token, of which a route tells only which of the [`KINDS`] it is.
pub fn routes(actions: &Actions, token: impl Fn(&SecretName) -> Option<SecretValue>) -> Vec<Route> {
    let routes = actions.values().map(|action| Route {
        name: action.name.clone(),
        kind: action.kind().to_owned(),
        origins: action.origins(),
        placeholders: match &action.target {
            Target::Http(http) if !http.placeholders.is_empty() => {
                let token = http.auth.as_ref().and_then(|auth| token(auth.secret.as_ref()?));
                let token = token.as_ref().map(SecretValue::expose).unwrap_or_default();
                http.placeholders.iter().map(|it| it.like(token)).collect()
            }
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
        let (prefix, mark) = (&self.prefix, mark(action));
        match HEXADECIMAL.iter().find(|(start, _)| prefix.starts_with(start)) {
            Some(&(_, digits)) => {
                format!("{prefix}{:0>digits$}", mark.replace(MARK_START, HEX_MARK_START))
            }
            None => format!("{prefix}{mark}"),
        }
    }

    pub fn has_prefix(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// Itself, for each kind of token that its vendor has.
    pub(crate) fn kinds(&self) -> Vec<Self> {
        let own = [self.prefix.as_str()];
        let vendor = KINDS.iter().find(|kinds| kinds.iter().any(|kind| *kind == self.prefix));
        let prefixes: &[&str] = match vendor {
            Some(kinds) => kinds,
            None => &own,
        };
        let with =
            |prefix: &&str| Self { variable: self.variable.clone(), prefix: (*prefix).into() };
        prefixes.iter().map(with).collect()
    }

    /// Itself, for the kind that `token` is. A live key must not look like one for tests.
    fn like(&self, token: &[u8]) -> Self {
        let fitting = self.kinds().into_iter().filter(|it| token.starts_with(it.prefix.as_bytes()));
        fitting.max_by_key(|it| it.prefix.len()).unwrap_or_else(|| self.clone())
    }
}

/// The 36 letters and digits in which a placeholder of `action` ends, unless it is hexadecimal.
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

//! The order in which an action's rules decide, the same for every kind of action.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::name::Invalid;
use crate::refusal::{Code, Refusal};

/// Rules as the owner wrote them. The action's kind gives them their meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// When empty, `otherwise` decides every call that isn't denied.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub confirm: Vec<String>,
    #[serde(default, skip_serializing_if = "Otherwise::is_deny")]
    pub otherwise: Otherwise,
}

/// What happens to a call that no `allow` rule matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Otherwise {
    #[default]
    Deny,
    Confirm,
}

crate::display_as_serialized!(Otherwise);

impl Otherwise {
    pub fn is_deny(&self) -> bool {
        *self == Self::Deny
    }
}

impl FromStr for Otherwise {
    type Err = Invalid;

    fn from_str(word: &str) -> Result<Self, Invalid> {
        match word {
            "deny" => Ok(Self::Deny),
            "confirm" => Ok(Self::Confirm),
            _ => Err(Invalid("otherwise is deny or confirm".into())),
        }
    }
}

/// Whether an ambiguous call counts as matching a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The call matches as it is written. For rules that grant.
    Surely,
    /// Some target could take the call for a match. For rules that restrict.
    Possibly,
}

impl Rules {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.allow.iter().chain(&self.deny).chain(&self.confirm)
    }

    /// Refuses a call, or names the `confirm` rules that match it.
    pub fn judge(
        &self,
        matches: impl Fn(&str, Reading) -> Result<bool, Invalid>,
    ) -> Result<Vec<String>, Refusal> {
        let matching = |rules: &[String], reading| {
            let mut found = Vec::new();
            for rule in rules {
                if matches(rule, reading).map_err(unusable)? {
                    found.push(rule.clone());
                }
            }
            Ok::<_, Refusal>(found)
        };
        if let Some(rule) = matching(&self.deny, Reading::Possibly)?.first() {
            return Err(refuse(format!("The action's rule \"{rule}\" denies this call.")));
        }
        if matching(&self.allow, Reading::Surely)?.is_empty() {
            return Err(refuse("None of the action's rules allows this call.".into()));
        }
        matching(&self.confirm, Reading::Possibly)
    }
}

pub(crate) fn unusable(why: Invalid) -> Refusal {
    refuse(format!("The action is unusable: {why}."))
}

fn refuse(message: String) -> Refusal {
    Refusal::new(Code::NotAllowed, message)
}

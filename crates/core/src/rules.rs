//! The order in which an action's rules decide, the same for every kind of action.

pub(crate) mod cache;
pub mod dead;
pub(crate) mod overlap;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::condition::split;
use crate::name::Invalid;
use crate::redact::Redactor;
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

crate::display_as_serialized!(Otherwise, Decision);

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

/// A rule that the owner typed, as it is stored.
pub fn evenly_spaced(rule: &str) -> String {
    // Space within quotes is part of a command's word. A comment in a condition ends with its line.
    let has_comment = split(rule).1.is_some_and(|it| it.contains("//"));
    if has_comment || rule.contains(['\'', '"', '\\']) {
        return rule.trim().to_owned();
    }
    rule.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether an ambiguous call counts as matching a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The call matches as it is written. For rules that grant.
    Surely,
    /// Some target could take the call for a match. For rules that restrict.
    Possibly,
}

/// What the rules make of a call that they don't refuse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    /// The first `allow` rule that matches. For a command line, those of its commands, with commas.
    pub allowed_by: Option<String>,
    /// The `confirm` rules that match. Grants of them all stand in for a card.
    pub confirm: Vec<String>,
    /// Why the call needs a card that no grant can stand in for. With one, `confirm` is empty.
    pub confirm_reason: Option<String>,
}

impl Ruling {
    pub fn asks(&self) -> bool {
        !self.confirm.is_empty() || self.confirm_reason.is_some()
    }

    /// What this and a further set of rules make of a call together.
    pub(crate) fn and(mut self, other: Self) -> Self {
        if let Some(reason) = self.confirm_reason.take().or(other.confirm_reason) {
            return self.always_asking(reason);
        }
        for rule in other.confirm {
            if !self.confirm.contains(&rule) {
                self.confirm.push(rule);
            }
        }
        self
    }

    /// Cards and grants are listed without a passphrase, so a rule whose condition spells out a
    /// secret is named only in a masked reason, and can't be granted.
    pub(crate) fn masked(mut self, redactor: &Redactor) -> Self {
        let spells = |rule: &&String| split(rule).1.is_some_and(|it| redactor.finds(it.as_bytes()));
        let spelling = self.confirm.iter().find(spells);
        let reason = spelling.map(|rule| format!("the rule \"{rule}\" asks about it"));
        match self.confirm_reason.take().or(reason) {
            Some(reason) => self.always_asking(redactor.scrub_text(reason)),
            None => self,
        }
    }

    /// Needs a card each time, and offers no rule to grant.
    pub(crate) fn always_asking(self, reason: String) -> Self {
        Self { confirm: Vec::new(), confirm_reason: Some(reason), ..self }
    }
}

/// The answer of `sp rules check`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub decision: Decision,
    /// `None` if no rule decided, but the lack of one, a doubt or a secret's mark.
    pub rule: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Confirm,
    Deny,
}

impl Rules {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.allow.iter().chain(&self.deny).chain(&self.confirm)
    }

    /// Refuses a call, or names the rules that allow it and that ask about it.
    pub fn judge(
        &self,
        matches: impl Fn(&str, Reading) -> Result<bool, Invalid>,
    ) -> Result<Ruling, Refusal> {
        let matching = |rules: &[String], reading, most: usize| {
            let mut found = Vec::new();
            for rule in rules {
                if found.len() < most && matches(rule, reading).map_err(unusable)? {
                    found.push(rule.clone());
                }
            }
            Ok::<_, Refusal>(found)
        };
        if let Some(rule) = matching(&self.deny, Reading::Possibly, 1)?.first() {
            let refusal = refuse(format!("The action's rule \"{rule}\" denies this call."));
            return Err(Refusal { rule: Some(rule.clone()), ..refusal });
        }
        let allowed_by = matching(&self.allow, Reading::Surely, 1)?.into_iter().next();
        if allowed_by.is_none() && self.otherwise.is_deny() {
            return Err(refuse("None of the action's rules allows this call.".into()));
        }
        // Granting a rule would allow this call, so only a rule that surely matches may be granted.
        if allowed_by.is_none() && matching(&self.confirm, Reading::Surely, 1)?.is_empty() {
            let reason = "no rule allows it, and the action asks about the rest";
            return Ok(Ruling::default().always_asking(reason.into()));
        }
        let confirm = matching(&self.confirm, Reading::Possibly, usize::MAX)?;
        Ok(Ruling { allowed_by, confirm, confirm_reason: None })
    }
}

pub(crate) fn unusable(why: Invalid) -> Refusal {
    refuse(format!("The action is unusable: {why}."))
}

pub(crate) fn refuse(message: String) -> Refusal {
    Refusal::new(Code::NotAllowed, message)
}

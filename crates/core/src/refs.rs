//! The refs that a git push may touch.

use serde::{Deserialize, Serialize};

/// Each is `[create|update|delete] PATTERN`, as the owner wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefRules {
    /// When empty, every ref is allowed that isn't denied.
    #[serde(rename = "allow_ref")]
    pub allow: Vec<String>,
    #[serde(rename = "deny_ref")]
    pub deny: Vec<String>,
    #[serde(rename = "confirm_ref")]
    pub confirm: Vec<String>,
}

impl RefRules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each list with the name of its flag.
    pub fn lists(&self) -> [(&'static str, &[String]); 3] {
        [("allow-ref", &self.allow), ("deny-ref", &self.deny), ("confirm-ref", &self.confirm)]
    }

    pub(crate) fn check(&self, _: &crate::action::Action) -> Result<(), crate::name::Invalid> {
        crate::action::within_bounds("rules on refs", self.lists().into_iter().flat_map(|it| it.1))
    }

    pub(crate) fn ruling(
        &self,
        _: &crate::call::Request,
    ) -> Result<crate::rules::Ruling, crate::refusal::Refusal> {
        Ok(crate::rules::Ruling::default())
    }
}

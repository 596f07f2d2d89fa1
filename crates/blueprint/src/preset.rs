//! Ready-made actions for well-known APIs.

use sealpoint_core::action::Action;
use sealpoint_core::name::SecretName;

pub struct Preset {
    pub name: String,
    /// One line, for a list.
    pub about: String,
    pub actions: Vec<Action>,
    /// The secrets that its actions use, each with a word on where to get it.
    pub secrets: Vec<(SecretName, String)>,
}

/// By name.
pub fn all() -> Vec<Preset> {
    Vec::new()
}

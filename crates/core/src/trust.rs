//! Programs that are admitted without a card. This saves prompts and is no boundary: anyone can start
//! a trusted program.

use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::name::{ActionName, ProfileName};
use crate::profile::Scope;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trusted {
    pub exe: Hashed,
    /// What the executable must be running, where it is an interpreter.
    pub script: Option<Hashed>,
    /// The only actions that its sessions may use; `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// The profile that its sessions get.
    #[serde(default)]
    pub profile: Option<ProfileName>,
    pub added: Time,
}

/// A file as it was when the owner trusted it. Only the digest decides; the path is for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashed {
    pub path: String,
    /// In hexadecimal.
    pub sha256: String,
}

impl Trusted {
    /// The path by which the owner knows the program, and of which the vault holds one entry.
    pub fn path(&self) -> &str {
        &self.script.as_ref().unwrap_or(&self.exe).path
    }

    pub fn scope(&self) -> Scope {
        Scope { actions: self.actions.clone(), profiles: self.profile.iter().cloned().collect() }
    }

    pub fn covers(&self, agent: &Agent) -> bool {
        let script = agent.script.as_ref().map(|script| script.sha256.as_ref());
        agent.sha256.as_ref() == Some(&self.exe.sha256)
            && script == self.script.as_ref().map(|script| Some(&script.sha256))
    }
}

//! A question to the owner, as consoles and `sp approvals` get it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::agent::{Agent, Client};
use crate::call::Shown;
use crate::grant::Offer;
use crate::id::{CallId, CardId, SessionId};
use crate::name::{ActionName, PersonName, ProfileName, SecretName};
use crate::text;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardKind {
    /// May this run of an agent use the vault?
    Session,
    /// May this one call go out?
    Call,
    /// Will the owner make this action, and type its secret?
    Credential,
}

crate::display_as_serialized!(CardKind);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: CardId,
    pub kind: CardKind,
    pub session_id: SessionId,
    pub summary: String,
    pub expires: Time,
    pub agent: Agent,
    pub client: Option<Client>,
    /// The actions to which the session is limited; `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// The profiles that judged the call.
    #[serde(default)]
    pub profiles: Vec<ProfileName>,
    pub action: ActionName,
    /// On a call's card the whole call; on a session's card the summary of the first that waits.
    pub call: Shown,
    /// The `--confirm` rules and secrets that raised the card.
    pub rules: Vec<String>,
    pub secrets: Vec<SecretName>,
    /// Why the rules ask, if no `--confirm` rule surely does. Such a card offers no grant.
    #[serde(default)]
    pub confirm_reason: Option<String>,
    /// An earlier, refused call with the same arguments.
    pub repeats: Option<CallId>,
    /// On a credential's card: the action that the agent asks for.
    pub proposal: Option<Arc<Action>>,
    /// Whether only a passkey's touch can approve it.
    pub needs_passkey: bool,
    /// How many different people must approve it, and those who have.
    #[serde(default = "one")]
    pub approvers: usize,
    #[serde(default)]
    pub approved: Vec<PersonName>,
    /// How many calls wait behind it. Only a session's card can have more than one.
    #[serde(default)]
    pub waiting: usize,
    /// `None` if it can't be approved for a time.
    pub grant: Option<Offer>,
    /// In a cluster: the replica that has its call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

fn one() -> usize {
    1
}

impl Card {
    /// The rule of the narrower grant, if the card offers one.
    pub fn similar(&self) -> Option<&str> {
        self.grant.as_ref()?.similar.as_deref()
    }

    /// The one fact that changes as other calls come and go.
    pub fn count(&self) -> Option<(&'static str, String)> {
        if self.kind == CardKind::Session {
            let calls = if self.waiting == 1 { "call" } else { "calls" };
            return Some(("Waiting", format!("{} {calls}", self.waiting)));
        }
        if self.approvers > 1 {
            let (count, needed) = (self.approved.len(), self.approvers);
            let who = if count == 0 {
                String::new()
            } else {
                format!(": {}", text::listed(&self.approved))
            };
            return Some(("Approved", format!("by {count} of {needed} people{who}")));
        }
        let rule = text::line(self.similar()?);
        Some(match self.grant.as_ref()?.similar_waiting {
            0 => ("Similar", rule),
            more => ("Similar", format!("{rule} ({more} more waiting)")),
        })
    }

    /// All that the owner should read before answering, as labelled lines that are safe to print.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = Vec::new();
        let mut add = |label, fact: &str| facts.push((label, text::line(fact)));
        let unknown = "unknown: the kernel does not tell (another user, a container)";
        let agent = &self.agent;
        let pid = agent.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        if let Some(remote) = &agent.remote {
            remote.facts().into_iter().for_each(|(label, fact)| add(label, &fact));
        } else {
            add("Program", &format!("{}{pid}", agent.exe.as_deref().unwrap_or(unknown)));
        }
        // A session's own card has a line for the folder.
        let folder = agent.cwd.as_ref().filter(|_| self.kind != CardKind::Session);
        let folder = folder.map(|folder| format!(" in {folder}")).unwrap_or_default();
        add("Session", &format!("{}{folder}", self.session_id));
        if let Some(replica) = &self.replica {
            add("Replica", replica);
        }
        if self.kind == CardKind::Session && agent.remote.is_none() {
            add("SHA-256", agent.sha256.as_deref().unwrap_or("unknown"));
            if let Some(script) = &agent.script {
                add("Script", &script.path);
                add("SHA-256", script.sha256.as_deref().unwrap_or("unknown"));
            }
            add("Folder", agent.cwd.as_deref().unwrap_or("unknown"));
            add("Parents", &agent.lineage());
        }
        if self.kind == CardKind::Session {
            if let Some(Client { name, version }) = &self.client {
                add("Claims", &format!("to be {name} {version} (its own word, not the kernel's)"));
            }
            add("May use", &listed(self.actions.as_deref(), "all actions"));
            add("First call", &format!("{}: {}", self.action, self.call.summary));
        } else if self.kind == CardKind::Credential {
            add("New action", self.action.as_str());
        } else {
            let rules = self.rules.iter().map(|rule| format!("rule {rule}"));
            let secrets = self.secrets.iter().map(|secret| format!("secret {secret}"));
            add("Action", self.action.as_str());
            let askers = text::listed(rules.chain(secrets));
            if !askers.is_empty() {
                add("Asked by", &askers);
            }
            if let Some(reason) = &self.confirm_reason {
                add("Because", reason);
            }
        }
        if !self.profiles.is_empty() {
            add("Profile", &text::listed(&self.profiles));
        }
        if let Some(earlier) = &self.repeats {
            add("Repeats", &format!("{earlier}, a call that was refused"));
        }
        if self.needs_passkey {
            add("Needs", "a touch of your passkey, in `sp console`");
        }
        facts.extend(self.count());
        facts
    }
}

/// `names` with commas between them, or `all` for no list.
pub fn listed(names: Option<&[ActionName]>, all: &str) -> String {
    names.map_or_else(|| all.to_owned(), text::listed)
}

//! Profiles: what a session may do, within what its actions allow. A profile only ever narrows.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::action::{Action, Actions, within_bounds};
use crate::limits::PROFILES;
use crate::name::{ActionName, Invalid, ProfileName};
use crate::refusal::Refusal;
use crate::rules::{Rules, Ruling, evenly_spaced, refuse};
use crate::settings::LONGEST_APPROVAL;
use crate::text;
use crate::time::Span;

pub type Profiles = BTreeMap<ProfileName, Arc<Profile>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: ProfileName,
    /// `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// A session that starts in or below one of these has the profile without naming it.
    pub folders: Vec<String>,
    /// An action with none of these keeps all that its own rules allow.
    pub allow: Vec<ForAction>,
    pub deny: Vec<ForAction>,
    pub confirm: Vec<ForAction>,
    pub limits: Vec<ForAction>,
    /// In place of the vault's setting.
    pub approval_timeout: Option<Span>,
    /// What would need a card is refused.
    pub unattended: bool,
}

/// `ACTION: TEXT`, where the text is a rule or a limit as that action would have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForAction {
    pub action: ActionName,
    pub text: String,
}

impl FromStr for ForAction {
    type Err = Invalid;

    fn from_str(whole: &str) -> Result<Self, Invalid> {
        let parts = whole.split_once(':').and_then(|(action, text)| {
            Some(Self { action: action.trim().parse().ok()?, text: evenly_spaced(text) })
        });
        parts.filter(|it| !it.text.is_empty()).ok_or_else(|| {
            let shown = text::quoted(whole);
            Invalid(format!("{shown} must start with its action, as in 'github: GET /**'"))
        })
    }
}

impl fmt::Display for ForAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.action, self.text)
    }
}

crate::stored_as_text!(ForAction);

/// How a front door or an admission narrows a session. Two scopes together are narrower than each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// `None` for all.
    pub actions: Option<Vec<ActionName>>,
    #[serde(default)]
    pub profiles: Vec<ProfileName>,
}

impl Scope {
    /// From the flags `--action` and `--profile`.
    pub fn of(actions: Vec<ActionName>, profile: Option<ProfileName>) -> Self {
        let actions = (!actions.is_empty()).then_some(actions);
        Self { actions, profiles: profile.into_iter().collect() }
    }

    pub fn narrow(&mut self, other: &Self) {
        self.keep(other.actions.as_deref());
        for name in &other.profiles {
            // One more than a vault holds includes an unknown one, which refuses every call.
            if !self.profiles.contains(name) && self.profiles.len() <= PROFILES {
                self.profiles.push(name.clone());
            }
        }
    }

    fn keep(&mut self, only: Option<&[ActionName]>) {
        let Some(only) = only else { return };
        self.actions.get_or_insert_with(|| only.to_vec()).retain(|action| only.contains(action));
    }

    pub fn may_use(&self, action: &ActionName) -> bool {
        self.actions.as_ref().is_none_or(|only| only.contains(action))
    }

    /// Looks up its profiles, and those of a session in `folder`.
    pub fn resolve(mut self, all: &Profiles, folder: Option<&str>) -> Result<Bounds, Refusal> {
        if let Some(name) = self.profiles.iter().find(|name| !all.contains_key(*name)) {
            return Err(refuse(format!(
                "This session has the profile {name}, and there is no such profile (sp profile list)."
            )));
        }
        let applies = |it: &&Arc<Profile>| self.profiles.contains(&it.name) || it.is_for(folder);
        let profiles: Vec<_> = all.values().filter(applies).cloned().collect();
        profiles.iter().for_each(|profile| self.keep(profile.actions.as_deref()));
        Ok(Bounds { actions: self.actions, profiles })
    }
}

/// A [`Scope`] with its profiles looked up.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// Those that the scope and all its profiles allow; `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// By name.
    pub profiles: Vec<Arc<Profile>>,
}

impl Profile {
    pub fn new(name: ProfileName) -> Self {
        Self {
            name,
            actions: None,
            folders: Vec::new(),
            allow: Vec::new(),
            deny: Vec::new(),
            confirm: Vec::new(),
            limits: Vec::new(),
            approval_timeout: None,
            unattended: false,
        }
    }

    pub fn is_for(&self, folder: Option<&str>) -> bool {
        folder.is_some_and(|it| self.folders.iter().any(|own| Path::new(it).starts_with(own)))
    }

    pub fn may_use(&self, action: &ActionName) -> bool {
        self.actions.as_ref().is_none_or(|only| only.contains(action))
    }

    /// Its rules and limits, each with the name of its flag.
    pub fn lists(&self) -> [(&'static str, &[ForAction]); 4] {
        let Self { allow, deny, confirm, limits, .. } = self;
        [("allow", allow), ("deny", deny), ("confirm", confirm), ("limit", limits)]
    }

    pub fn lists_mut(&mut self) -> [&mut Vec<ForAction>; 4] {
        [&mut self.allow, &mut self.deny, &mut self.confirm, &mut self.limits]
    }

    fn entries(&self) -> impl Iterator<Item = &ForAction> {
        self.lists().into_iter().flat_map(|(_, entries)| entries)
    }

    /// Whether it has a rule or a limit for this action.
    pub fn speaks_of(&self, action: &ActionName) -> bool {
        self.entries().any(|entry| entry.action == *action)
    }

    pub fn rules_for(&self, action: &Action) -> Rules {
        let [mut allow, deny, confirm] =
            [&self.allow, &self.deny, &self.confirm].map(|list| texts(list, &action.name));
        if allow.is_empty() {
            allow.push(action.everything().into());
        }
        Rules { allow, deny, confirm, ..Rules::default() }
    }

    pub fn limits_for(&self, action: &ActionName) -> Vec<String> {
        texts(&self.limits, action)
    }

    /// What the profile alone makes of a call on `action`, which `judge` puts to a set of rules.
    pub(crate) fn ruling(
        &self,
        action: &Action,
        judge: impl FnOnce(&Rules) -> Result<Ruling, Refusal>,
    ) -> Result<Ruling, Refusal> {
        let name = &self.name;
        if !self.may_use(&action.name) {
            return Err(refuse(format!("The profile {name} may not use {}.", action.name)));
        }
        let mut rules = self.allow.iter().chain(&self.deny).chain(&self.confirm);
        if !rules.any(|rule| rule.action == action.name) {
            return Ok(Ruling::default());
        }
        judge(&self.rules_for(action)).map_err(|refusal| {
            let message = refusal.message.replacen("he action's", "he profile's", 1);
            Refusal { message: format!("{message} The profile is {name}."), ..refusal }
        })
    }

    /// What an agent is told of its part in `action`.
    pub fn describe(&self, action: &Action) -> Value {
        json!({
            "name": self.name,
            "rules": self.rules_for(action),
            "limits": self.limits_for(&action.name),
            "unattended": self.unattended,
        })
    }

    /// Without what it says of actions that were removed. The vault keeps that, for when they return.
    pub fn within(&self, actions: &Actions) -> Self {
        let mut kept = self.clone();
        kept.actions.iter_mut().for_each(|only| only.retain(|name| actions.contains_key(name)));
        for list in kept.lists_mut() {
            list.retain(|entry| actions.contains_key(&entry.action));
        }
        kept
    }

    /// Fails for anything that can't be used or can decide no call, unless `old` has it already.
    pub fn check(&self, actions: &Actions, old: Option<&Self>) -> Result<(), Invalid> {
        let checked = self.check_parts(actions, old.unwrap_or(&Self::new(self.name.clone())));
        checked.map_err(|why| Invalid(format!("profile \"{}\": {why}", self.name)))
    }

    fn check_parts(&self, actions: &Actions, old: &Self) -> Result<(), Invalid> {
        within_bounds("actions", self.actions.iter().flatten())?;
        within_bounds("folders", &self.folders)?;
        within_bounds("rules and limits", self.entries())?;
        if let Some(folder) = self.folders.iter().find(|folder| !folder.starts_with('/')) {
            return Err(Invalid(format!("the folder {} is no whole path", text::quoted(folder))));
        }
        if self.approval_timeout.is_some_and(|span| span > LONGEST_APPROVAL) {
            return Err(Invalid(format!("approval-timeout is {LONGEST_APPROVAL} at most")));
        }
        let stored = |name: &ActionName| {
            let unknown = || Invalid(format!("there is no action {name}; see `sp action list`"));
            actions.get(name).ok_or_else(unknown)
        };
        for name in self.actions.iter().flatten() {
            if !old.actions.iter().flatten().any(|known| known == name) {
                stored(name)?;
            }
        }
        let mut written: Vec<_> = (self.lists().into_iter().zip(old.lists()))
            .flat_map(|((_, new), (_, old))| new.iter().filter(|entry| !old.contains(entry)))
            .map(|entry| &entry.action)
            .collect();
        written.sort();
        written.dedup();
        for name in written {
            let action = stored(name)?;
            if !self.may_use(name) {
                return Err(Invalid(format!("it may not use {name}; add it with --action")));
            }
            let (new, before) = (self.in_place_of(action), old.in_place_of(action));
            new.check_definition()?;
            if let Some(dead) = new.dead_rules().iter().find(|dead| !dead.is_in(&before)) {
                return Err(dead.refusal(&new));
            }
        }
        Ok(())
    }

    /// `action` with the profile's rules and limits and none of its own, to check them as its own are.
    fn in_place_of(&self, action: &Action) -> Action {
        let (rules, limits) = (self.rules_for(action), self.limits_for(&action.name));
        Action { rules, limits, ..action.clone() }
    }
}

fn texts(list: &[ForAction], action: &ActionName) -> Vec<String> {
    list.iter().filter(|entry| entry.action == *action).map(|entry| entry.text.clone()).collect()
}

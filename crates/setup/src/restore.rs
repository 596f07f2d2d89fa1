//! Puts adopted servers back into a client's config.
//!
//! The vault is not changed, and each file is replaced in one step. So no interruption loses a token.

use std::path::Path;

use sealpoint_client::Client;
use sealpoint_core::action::Action;
use sealpoint_core::adoption::{Adoption, could_be_adopted};
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;

use crate::client::Scope;
use crate::config::Config;
use crate::environment::is_proxy;
use crate::gaps;
use crate::permissions::{Effect, edit};
use crate::plan::ADOPTED_TIMEOUT;
use crate::rebuild::rebuild;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Planned,
    Restored,
    /// The file has this server already.
    Present,
    /// Why it can't go back.
    Failed(String),
}

/// One server that goes back.
pub struct Return<'a> {
    pub config: &'a Config,
    pub action: ActionName,
    /// `None` if no entry could be made for it.
    pub adoption: Option<Adoption>,
    /// Its own entry was not kept, so this one is made from the action.
    pub rebuilt: bool,
    pub notes: Vec<String>,
    pub state: State,
}

/// The servers that came from `configs`, or else those of the `named` actions.
pub fn plan<'a>(
    configs: &'a [Config],
    vault: &Inventory,
    records: &[Adoption],
    named: &[ActionName],
) -> Result<Vec<Return<'a>>, OpError> {
    if let Some(unknown) = named.iter().find(|name| !vault.actions.contains_key(*name)) {
        return Err(OpError::invalid(format!(
            "there is no action {unknown}; see `sp action list`"
        )));
    }
    let main = configs.iter().find(|config| config.own().is_some()).or(configs.first());
    let main = main.ok_or_else(|| OpError::invalid("there is no config"))?;
    let mut returns = Vec::new();
    for action in vault.actions.values() {
        let is_named = named.contains(&action.name);
        let own: Vec<_> = records.iter().filter(|it| it.action == action.name).collect();
        let from_here = own.iter().filter_map(|it| Some((config_of(configs, it)?, *it)));
        let from_here: Vec<_> = from_here.collect();
        if !is_named && !named.is_empty() {
            continue;
        } else if !from_here.is_empty() {
            let recorded = |(config, it): (_, &Adoption)| recorded(config, it.clone(), action);
            returns.extend(from_here.into_iter().map(recorded));
        } else if let Some(it) = own.iter().find(|it| is_named && it.client == main.client.name()) {
            let place = main.place_for(it.place.last().map_or("", String::as_str));
            let moved = Adoption { place, ..Adoption::clone(it) };
            returns.push(recorded(main, moved, action));
        } else if is_named || (own.is_empty() && main.scope == Scope::User && seems_adopted(action))
        {
            returns.push(rebuilt(main, action));
        }
    }
    for one in &mut returns {
        one.check(one.config, vault);
    }
    Ok(returns)
}

/// The config that `adoption` came from, if it is one of these.
pub fn config_of<'a>(configs: &'a [Config], adoption: &Adoption) -> Option<&'a Config> {
    let file = Path::new(&adoption.file);
    let real = file.canonicalize().ok();
    let same = |path: &Path| path == file || (real.is_some() && path.canonicalize().ok() == real);
    configs.iter().find(|config| config.client.name() == adoption.client && same(&config.path))
}

/// A server without a token has no secret's name to go by, but adoption gave it a long timeout.
pub fn seems_adopted(action: &Action) -> bool {
    // `sp action add mcp` names a proxy's login as adoption does.
    let has_token = action.secrets().iter().any(|secret| !is_proxy(secret.as_str()));
    could_be_adopted(action) && (has_token || action.timeout.0 >= ADOPTED_TIMEOUT)
}

fn recorded<'a>(config: &'a Config, adoption: Adoption, action: &Action) -> Return<'a> {
    let unused = adoption.secrets().into_iter().filter(|it| !action.secrets().contains(it));
    let notes =
        unused.map(|it| format!("the action no longer uses {it}, which may be out of date"));
    Return {
        config,
        action: action.name.clone(),
        notes: notes.collect(),
        adoption: Some(adoption),
        rebuilt: false,
        state: State::Planned,
    }
}

fn rebuilt<'a>(config: &'a Config, action: &Action) -> Return<'a> {
    let made = match could_be_adopted(action) {
        true => rebuild(action, config),
        false => {
            Err("it was not adopted, and only an adopted server's tokens are given back".into())
        }
    };
    let (adoption, notes, state) = match made {
        Ok((adoption, notes)) => (Some(adoption), notes, State::Planned),
        Err(why) => (None, Vec::new(), State::Failed(why)),
    };
    Return { config, action: action.name.clone(), adoption, rebuilt: true, notes, state }
}

impl Return<'_> {
    /// Its name in the file.
    pub fn name(&self) -> &str {
        let own = self.adoption.as_ref().and_then(|adoption| adoption.place.last());
        own.map_or(self.action.as_str(), String::as_str)
    }

    /// Ends the plan for a server whose name is taken in `config`, or whose secret is gone.
    fn check(&mut self, config: &Config, vault: &Inventory) {
        let Some(adoption) = &self.adoption else { return };
        let there = config.servers().into_iter().find(|server| server.place == adoption.place);
        let gone = adoption.secrets().into_iter().find(|secret| !vault.has_secret(secret));
        self.state = match (there, gone) {
            (Some(server), _) if gaps::matches(adoption, &server.entry) => State::Present,
            (Some(_), _) => {
                State::Failed("the file has another server of that name; rename that one".into())
            }
            (None, Some(gone)) => State::Failed(format!(
                "the secret {gone} was removed; store it with `sp secret set {gone}`"
            )),
            (None, None) => State::Planned,
        };
    }
}

/// The rules that adoption added to the client's files for these servers.
pub fn added_rules(
    configs: &[Config],
    returns: &[Return],
    records: &[Adoption],
) -> Vec<edit::Edit> {
    let goes_back = |record: &&Adoption| {
        let is_its =
            |one: &Return| one.action == record.action && !matches!(one.state, State::Failed(_));
        config_of(configs, record).is_some() && returns.iter().any(is_its)
    };
    records.iter().filter(goes_back).flat_map(edit::recorded).collect()
}

/// Takes those rules out again. The actions stay, so as long as the client starts Sealpoint, the
/// rules that deny or ask stay too. Returns whether a file changed.
pub fn take_out_rules(config: &Config, mut rules: Vec<edit::Edit>) -> Result<bool, OpError> {
    let own = Config::all().into_iter().flatten().filter(|it| it.client == config.client);
    if own.flat_map(|it| it.servers()).any(|server| server.is_sealpoint()) {
        rules.retain(|rule| rule.effect == Effect::Allow);
    }
    Ok(edit::undo(config.client, &rules)?)
}

/// Writes the planned servers of `config` into the file as it is now. Returns whether it changed.
pub fn carry_out(config: &Config, returns: &mut [Return], owner: &Client) -> Result<bool, OpError> {
    // The client may have written its file while the question waited.
    let (mut now, vault) = (config.read_again()?, owner.definitions()?);
    let is_planned = |one: &&mut Return| one.state == State::Planned;
    let mut planned: Vec<_> =
        returns.iter_mut().filter(|one| one.config.path == config.path).collect();
    planned.retain(is_planned);
    planned.iter_mut().for_each(|one| one.check(&now, &vault));
    planned.retain(is_planned);
    if planned.is_empty() {
        return Ok(false);
    }
    let actions = planned.iter().map(|one| one.action.clone()).collect();
    let secrets = owner.release(actions, config.path.to_string_lossy().into_owned())?;
    for one in planned {
        // An earlier server of this plan may have taken its name.
        one.check(&now, &vault);
        let (Some(adoption), State::Planned) = (&one.adoption, &one.state) else { continue };
        let written = gaps::fill(adoption, config.client, &secrets).and_then(|entry| {
            now.set(&adoption.place, &entry).map_err(|unusable| unusable.to_string())
        });
        one.state = written.map_or_else(State::Failed, |()| State::Restored);
    }
    Ok(if secrets.is_empty() { now.save()? } else { now.save_private()? })
}

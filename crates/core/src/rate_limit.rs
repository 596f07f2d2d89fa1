//! Limits on calls, by count and by sum: `N/DURATION [RULE] [sum EXPRESSION]`.
//!
//! [`Limits`] says what a call would use of them, and the [`Ledger`] what is left. The ledger is
//! rebuilt from the log: from its newest [`Counts`], and the [`Charge`] of each call since.

mod amount;
mod ledger;
mod limit;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::amount::Amount;
pub use self::ledger::shared::{Exchanged, Share, SharedCounts, Taken};
pub use self::ledger::{Charge, Clock, Counts, History, Ledger};
use self::limit::Limit;
use crate::action::{Action, Actions};
use crate::call::{Call, Request};
use crate::mcp;
use crate::name::{ActionName, Invalid, ProfileName};
use crate::profile::Profiles;
use crate::refusal::{Code, Refusal};
use crate::rules::unusable;
use crate::time::Time;

/// What is left of one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitState {
    pub action: ActionName,
    /// `None` for the action's own.
    pub profile: Option<ProfileName>,
    /// As written.
    pub limit: String,
    pub max: f64,
    pub used: f64,
    pub left: f64,
    /// When the oldest use leaves the window. `None` if nothing is used.
    pub frees: Option<Time>,
}

/// All limits of a vault's actions and profiles.
#[derive(Default)]
pub struct Limits(BTreeMap<ActionName, Vec<Entry>>);

struct Entry {
    profile: Option<ProfileName>,
    meter: Result<Arc<Meter>, Invalid>,
}

/// A limit in its place.
struct Meter {
    action: ActionName,
    profile: Option<ProfileName>,
    /// Names what is counted. N and the duration have no part in it, so a change of those keeps the count.
    counter: String,
    limit: Limit,
}

/// What one call would use of each limit that it falls under.
#[derive(Clone, Default)]
pub struct Demand(Vec<(Arc<Meter>, Amount)>);

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Fails for a limit of `action` that can't be read, or that no call can fall under.
pub(crate) fn check(action: &Action) -> Result<(), Invalid> {
    action.limits.iter().try_for_each(|written| written.parse::<Limit>()?.check_for(action))
}

impl Limits {
    pub fn of(actions: &Actions, profiles: &Profiles) -> Self {
        let mut all = Self::default();
        for action in actions.values() {
            action.limits.iter().for_each(|written| all.add(&action.name, None, written));
        }
        for profile in profiles.values() {
            for limit in profile.limits.iter().filter(|it| actions.contains_key(&it.action)) {
                all.add(&limit.action, Some(&profile.name), &limit.text);
            }
        }
        all
    }

    fn add(&mut self, action: &ActionName, profile: Option<&ProfileName>, written: &str) {
        let meter = written.parse().map(|limit: Limit| {
            let owner = profile.map_or("", |name| name.as_str());
            let counted = format!("{action}\0{owner}\0{}", limit.counted);
            let counter = hex::encode(Sha256::digest(counted)).chars().take(16).collect();
            Arc::new(Meter { action: action.clone(), profile: profile.cloned(), counter, limit })
        });
        self.0.entry(action.clone()).or_default().push(Entry { profile: profile.cloned(), meter });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn meters(&self) -> impl Iterator<Item = &Arc<Meter>> {
        self.0.values().flatten().filter_map(|entry| entry.meter.as_ref().ok())
    }

    /// Refuses a call whose amount can't be told.
    pub fn demand(&self, call: &Call) -> Result<Demand, Refusal> {
        let mut demand = Demand::default();
        // A login, a listing of tools and a request for a credential don't use the action.
        if !matches!(
            call.request(),
            Request::Http(_) | Request::Ssh(_) | Request::Mcp(mcp::Request::Call { .. })
        ) {
            return Ok(demand);
        }
        let has = |name: &ProfileName| call.profiles.iter().any(|profile| profile.name == *name);
        let entries = self.0.get(&call.action.name).into_iter().flatten();
        for entry in entries.filter(|entry| entry.profile.as_ref().is_none_or(has)) {
            let meter = entry.meter.clone().map_err(unusable)?;
            let amount = meter.limit.amount(call).map_err(|doubt| {
                let doubt = doubt.trim_end_matches('.');
                meter.refusal(&format!("can't tell this call's amount: {doubt}."))
            })?;
            if amount > Amount::ZERO {
                demand.0.push((meter, amount));
            }
        }
        Ok(demand)
    }
}

impl Meter {
    /// `why` completes a sentence about the limit.
    fn refusal(&self, why: &str) -> Refusal {
        let (written, action) = (&self.limit.written, &self.action);
        let whose = match &self.profile {
            Some(profile) => format!("of the profile {profile} on {action}"),
            None => format!("of the action {action}"),
        };
        let message = format!("The limit \"{written}\" {whose} {why}");
        Refusal { rule: Some(written.clone()), ..Refusal::new(Code::LimitReached, message) }
    }
}

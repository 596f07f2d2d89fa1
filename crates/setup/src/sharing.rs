//! Finds the actions that reach the same server as a new one.

use std::collections::BTreeSet;

use sealpoint_client::Client;
use sealpoint_core::action::{Action, Target};
use sealpoint_core::adoption::Adoption;
use sealpoint_core::mcp::Server;
use sealpoint_core::secret::Secrets;

use crate::environment::is_of_machine;
use crate::plan::{Move, Place};

#[derive(PartialEq, Eq)]
pub enum Likeness {
    Other,
    /// The same program with the same tokens, in another folder or sandbox.
    Twin,
    Same,
}

/// `draft` has the name of `stored`, and `entry` is the text of the entry that it was made from.
pub fn likeness(
    stored: &Action,
    draft: &Move,
    entry: &str,
    records: &[Adoption],
    client: &Client,
) -> Likeness {
    let (Target::Mcp(old), Target::Mcp(new)) = (&stored.target, &draft.action.target) else {
        return Likeness::Other;
    };
    let (mut old, mut new) = (old.server.clone(), new.server.clone());
    let mut likeness = Likeness::Same;
    if let (Server::Local(old), Server::Local(new)) = (&mut old, &mut new) {
        let records = records.iter().filter(|it| it.action == stored.name);
        let entries: Vec<_> = records.map(|it| it.entry.to_string()).collect();
        // What came from the shell differs from one shell to the next.
        let is_own = |name: &String| {
            let sets = |entry: &str| {
                [format!("\"{name}\":"), format!("\"{name}=")].iter().any(|it| entry.contains(it))
            };
            let is_unknown =
                entries.is_empty() && !is_of_machine(name) && std::env::var_os(name).is_none();
            sets(entry) || entries.iter().any(|it| sets(it)) || is_unknown
        };
        for local in [&mut *old, &mut *new] {
            local.plain_env.retain(|name, _| is_own(name));
            local.secret_env.retain(|name, _| is_own(name) || !is_of_machine(name));
        }
        if (old.folder.take(), old.sandbox.take()) != (new.folder.take(), new.sandbox.take()) {
            likeness = Likeness::Twin;
        }
    }
    let mut own: Secrets = draft.tokens.secrets.clone();
    own.retain(|name, _| !matches!(draft.tokens.places.get(name), Some(Place::Shell(_))));
    let holds_all = || {
        let held = client.held(&own).map(|held| held.into_iter().collect::<BTreeSet<_>>());
        held.is_ok_and(|held| own.keys().all(|name| held.contains(name)))
    };
    if old == new && holds_all() { likeness } else { Likeness::Other }
}

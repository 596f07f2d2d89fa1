//! Moves one server from a client's config into the vault.
//!
//! Its tokens leave the config only while the vault has them, and leave the vault again only while the
//! config has them. So no interruption loses one.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use sealpoint_client::Client;
use sealpoint_client::tools::Offer;
use sealpoint_core::action::{Action, Actions};
use sealpoint_core::change::Change;
use sealpoint_core::op::OpError;
use sealpoint_core::refusal::Code;
use sealpoint_store::Home;
use serde_json::Value;

use crate::client::Scope;
use crate::config::{Config, Unusable};
use crate::gaps;
use crate::permissions::{Carried, action, edit};
use crate::plan::{self, Move};
use crate::server::Server;

/// In the home. It is empty, and only its lock counts.
const LOCK_FILE: &str = "adopt.lock";
const CHANGED: &str = "its entry changed meanwhile; run this again";

pub struct Moved {
    pub tools: Vec<String>,
    pub left_out: Value,
    /// The files that still hold one of its tokens.
    pub copies: Vec<String>,
    /// The tools that the action refuses.
    pub denied: Vec<String>,
    pub carried: Carried,
}

/// Holds a home's adoption lock, so that one run can't roll back what another relies on.
pub struct Transfer<'a> {
    owner: &'a Client,
    _lock: File,
}

impl<'a> Transfer<'a> {
    /// Waits for any other adoption into this home.
    pub fn begin(home: &Home, owner: &'a Client, warn: fn(&str)) -> Result<Self, OpError> {
        let path = home.dir().join(LOCK_FILE);
        let unlocked = |why: io::Error| {
            OpError::invalid(format!("{} can't be locked, so nothing moved: {why}", path.display()))
        };
        let lock = File::options().append(true).create(true).mode(0o600).open(&path);
        let lock = lock.map_err(unlocked)?;
        if lock.try_lock().is_err() {
            warn("waiting for another `sp setup --adopt` or `--restore` to end");
            lock.lock().map_err(unlocked)?;
        }
        Ok(Self { owner, _lock: lock })
    }

    /// Brings `plan` up to date and carries it out. The inner error is why the server stays after all.
    pub fn carry_out(
        &self,
        config: &Config,
        server: &Server,
        plan: &mut Move,
        planned: &Actions,
    ) -> Result<Result<Moved, String>, OpError> {
        let mut others = planned.clone();
        others.remove(&plan.action.name);
        // The vault may have changed while the question waited. The server is the one that was shown.
        *plan = match self.plan_again(config, server, &others)? {
            Ok(plan) if plan.known || is_unchanged(config, server) => plan,
            Ok(_) => return Ok(Err(CHANGED.into())),
            Err(why) => return Ok(Err(why)),
        };
        if !plan.known {
            self.store(plan)?;
        }
        let (offer, carried, files) = match self.pin(config, server, plan) {
            Ok(Ok(pinned)) => pinned,
            failed => {
                if !plan.known && is_unchanged(config, server) {
                    self.roll_back(plan)?;
                }
                return Ok(Err(failed?.err().unwrap_or_default()));
            }
        };
        // Trying a server can take minutes, in which the owner may have replaced its secret.
        if !self.plan_again(config, server, &others)?.is_ok_and(|now| now.known) {
            return Ok(Err("its action or secret changed meanwhile; run this again".into()));
        }
        // What `--restore` needs must be in the vault before the entry leaves the file.
        let adoption = match gaps::record(config, server, plan) {
            Ok(adoption) => adoption,
            Err(why) => return Ok(Err(why)),
        };
        let records = self.owner.adoptions()?;
        let rules =
            (!carried.edits.is_empty()).then(|| edit::record(&adoption, &carried.edits, &records));
        let new = rules.into_iter().chain([adoption]).filter(|it| !records.contains(it));
        let changes: Vec<_> = new.map(|it| Change::Adopt(Box::new(it))).collect();
        if !changes.is_empty() {
            self.owner.change(changes)?;
        }
        // The rules for the new names are in place before the old names go.
        if let Some(why) = files.iter().find_map(|file| file.save().err()) {
            return Ok(Err(stuck(why)));
        }
        Ok(take_out(config, server).map(|()| Moved {
            tools: offer.names(),
            left_out: offer.left_out_json(),
            copies: copies(config, server, plan),
            denied: action::refused(&action::restricted(&offer.action(), &carried))
                .into_iter()
                .collect(),
            carried,
        }))
    }

    fn plan_again(
        &self,
        config: &Config,
        server: &Server,
        others: &Actions,
    ) -> Result<Result<Move, String>, OpError> {
        Ok(plan::plan(config, server, &self.owner.definitions()?, self.owner, others))
    }

    fn store(&self, plan: &Move) -> Result<(), OpError> {
        let secrets = plan.tokens.secrets.clone().into_iter();
        let secrets = secrets.map(|(name, value)| Change::NewSecret { name, value });
        let changes = secrets.chain([Change::AddAction(plan.action.clone())]);
        self.owner.change(changes.collect()).map(drop)
    }

    fn roll_back(&self, plan: &Move) -> Result<(), OpError> {
        let secrets = plan.tokens.secrets.keys().cloned().map(Change::RemoveSecret);
        let changes = [Change::RemoveAction(plan.action.name.clone())].into_iter().chain(secrets);
        self.owner.change(changes.collect()).map(drop)
    }

    /// Pins the server's tools with the client's denials. Returns the files that get its other rules.
    fn pin(
        &self,
        config: &Config,
        server: &Server,
        plan: &Move,
    ) -> Result<Result<Pinned, String>, OpError> {
        let offer = match Offer::ask(self.owner, &plan.action)? {
            Ok(offer) => offer,
            Err(refusal) => {
                let advice = match refusal.code {
                    Code::AuthorizationNeeded if plan.tokens.secrets.is_empty() => {
                        ". If it logs in, use `sp action add mcp NAME --url URL --oauth`"
                    }
                    _ => "",
                };
                let why = refusal.message.trim_end_matches('.');
                return Ok(Err(format!("it does not work through Sealpoint: {why}{advice}")));
            }
        };
        if offer.names().is_empty() {
            return Ok(Err("it offers no tool that Sealpoint can pass on".into()));
        }
        // Tools that are pinned already change only when the owner has seen the difference.
        if !offer.is_first() && !offer.differences().is_empty() {
            let name = &plan.action.name;
            return Ok(Err(format!("its tools have changed; see `sp action refresh {name}`")));
        }
        let pinned = if offer.is_first() { offer.action() } else { plan.action.clone() };
        let (carried, files) =
            match plan::carried(config, server, plan, Some(action::pins(&pinned))) {
                Ok(carried) => carried,
                Err(why) => return Ok(Err(why)),
            };
        let mut changes = Vec::new();
        for (old, new) in
            [(&plan.action, &pinned)].into_iter().chain(plan.twins.iter().zip(&plan.twins))
        {
            let new = action::restricted(new, &carried);
            if let Err(why) = new.check_definition() {
                return Ok(Err(format!("its rules don't fit into an action: {why}")));
            } else if new != *old {
                changes.push(Change::ReplaceAction {
                    old: Box::new(Action::clone(old)),
                    new: Box::new(new),
                });
            }
        }
        if !changes.is_empty() {
            self.owner.change(changes)?;
        }
        Ok(Ok((offer, carried, files)))
    }
}

type Pinned = (Offer, Carried, Vec<Config>);

fn stuck(why: Unusable) -> String {
    format!("it is in the vault now, but {why}; run this again")
}

/// Whether the file still has the server as it was.
fn is_unchanged(config: &Config, server: &Server) -> bool {
    let now = config.read_again().map(|config| config.servers()).unwrap_or_default();
    now.iter().any(|now| now.place == server.place && now.entry == server.entry)
}

/// Removes the server from the file as it is now, unless its entry is another by now.
fn take_out(config: &Config, server: &Server) -> Result<(), String> {
    let mut config = config.read_again().map_err(stuck)?;
    if config.servers().iter().any(|now| now.place == server.place && now.entry != server.entry) {
        return Err(CHANGED.into());
    }
    config.remove(&server.place).and_then(|()| config.save()).map(drop).map_err(stuck)
}

/// Takes the server out of the client's own backups, and names the files that still have a token.
pub fn copies(config: &Config, server: &Server, plan: &Move) -> Vec<String> {
    let client = config.client;
    let backups = || client.backups().into_iter().map(|it| Config::read(client, Scope::User, it));
    let holds = |config: &Config| plan.tokens.secrets.values().any(|it| config.holds(it.expose()));
    if config.scope == Scope::User {
        for mut backup in backups().flatten().filter(holds) {
            // One that can't be changed is named below.
            let _ = backup.remove(&server.place).and_then(|()| backup.save());
        }
    }
    let files = Config::all().into_iter().chain(backups()).flatten().filter(holds);
    files.map(|config| config.path.to_string_lossy().into_owned()).collect()
}

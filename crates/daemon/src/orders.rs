//! What the owner can ask, and the proof that each request needs.

mod approval;
mod change;
mod recognize;
mod visit;

use std::fmt::Display;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::approvals::{AnswerError, Approval};
use sealpoint_core::id::{CardId, Epoch, Ticket};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, OWNER_WAIT, RECONNECT_GRACE, TOUCH_WAIT};
use sealpoint_core::record::{Approver, EndReason, Event, LockReason};
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_os::socket::{self, Peer};
use sealpoint_passkey::Challenge;
use sealpoint_store::StoreError;
use sealpoint_vault::Vault;
use sealpoint_wire::owner::{Inventory, Order, Proof, Reply, Request, View};

use self::visit::Visit;
use crate::gateway::Gateway;
use crate::pipeline::{self, Asked};
use crate::quota::Share;
use crate::results::Answer;
use crate::serve::Controls;

pub struct Caller<'a> {
    gateway: &'a Arc<Gateway>,
    /// `None` for a command that stands in for a stopped daemon.
    line: Option<Line<'a>>,
    /// A console's place in the feed. Only a connection that has shown the key has one.
    console: Option<u64>,
    /// For a web console, whose rights end with the state of the lock in which it signed in.
    visit: Option<Visit>,
    /// How often the data key had been replaced when it last signed in.
    rekeys: u64,
    /// The passkey's ceremony that is under way, and the card that it is bound to.
    challenge: Option<(Challenge, Option<CardId>)>,
}

pub struct Line<'a> {
    pub stream: &'a UnixStream,
    pub peer: Peer,
    pub controls: &'a Controls,
}

pub struct Declined {
    message: String,
    bad_input: bool,
}

impl<'a> Caller<'a> {
    pub fn new(gateway: &'a Arc<Gateway>, line: Option<Line<'a>>) -> Self {
        Self { gateway, line, console: None, visit: None, rekeys: 0, challenge: None }
    }

    /// How long the caller may be silent. A console may sit at a prompt.
    pub fn timeout(&self) -> Option<Duration> {
        match (self.console, &self.challenge) {
            (Some(_), _) => None,
            (None, Some(_)) => Some(TOUCH_WAIT),
            (None, None) => Some(OWNER_WAIT),
        }
    }

    /// The connection has closed. If it was the terminal console's, the vault locks.
    pub fn leave(self) {
        if self.console.is_some() {
            hold(&self.gateway.feed).leave();
            if self.visit.is_none() {
                self.gateway.lock(LockReason::ConsoleClosed);
            }
        }
    }

    pub fn obey(&mut self, order: Order) -> Reply {
        let key = order.proof.map(|Proof(key)| key);
        // Read before any key is checked, so that a rekey during a sign-in ends that too.
        let rekeys = hold(&self.gateway.feed).rekeys;
        let signs_in =
            self.console.is_none() || matches!(order.request, Request::Console) && key.is_some();
        let outdated = !signs_in && self.rekeys != rekeys;
        let signed_out = match self.visit {
            Some(visit) => outdated || visit != Visit::now(self.gateway),
            // The terminal console stays connected, since its leaving locks the vault.
            None => outdated && !matches!(order.request, Request::Status),
        };
        if signed_out {
            return Reply::SignedOut;
        }
        let reply = self.dispatch(key.as_ref(), order.request);
        if signs_in && reply.is_ok() {
            self.rekeys = rekeys;
        }
        reply.unwrap_or_else(Reply::from)
    }

    fn dispatch(&mut self, key: Option<&DataKey>, request: Request) -> Result<Reply, Declined> {
        let gateway = self.gateway;
        let gate = &gateway.gate;
        match request {
            // These grant nothing.
            Request::Status => return Ok(Reply::Status(gateway.status())),
            Request::Lock => {
                if !gateway.lock_and_wait(LockReason::Owner) {
                    return Err(Declined::refused(
                        "the vault is locked, but a local MCP server has not ended yet; lock again",
                    ));
                }
                return Ok(Reply::Status(gateway.status()));
            }
            Request::Locks => return Ok(Reply::Locks(hold(&gateway.roster).locks)),
            Request::Stop => self.line()?.controls.stop(gateway),
            Request::Cards => return Ok(Reply::Cards(self.cards())),
            Request::Card(id) => {
                let card = gate.if_open(|grants| grants.approvals.card(&id)).flatten();
                return Ok(Reply::Card(card.map(Box::new)));
            }
            Request::Deny(card) => self.deny(&card)?,
            Request::Sessions => return Ok(Reply::Sessions(hold(&gateway.roster).sessions(gate))),
            Request::Revoke(session) => {
                if !hold(&gateway.roster).bar(&session, EndReason::Revoked, gate) {
                    return Err(Declined::refused("no such session runs; see sp session list"));
                }
            }
            Request::Recognize(texts) => return self.recognize(&texts),
            Request::FailedUnlock { command } => {
                let command = text::clip(&command, CLIENT_NAME_CHARS);
                gateway.log.note(Event::FailedUnlock { command }.into());
                gateway.log.flush().map_err(Declined::refused)?;
            }

            Request::Challenge(card) => return self.challenge(card),

            // This needs the key or a passkey.
            Request::SignIn(answer) => return self.sign_in(key, answer.as_deref()),

            // These need the key itself.
            Request::Unlock => {
                let locks = hold(&gateway.roster).locks;
                self.unlock(key.ok_or_else(Declined::unproved)?, locks)?;
            }
            Request::UnlockIfLocks(locks) => {
                self.unlock(key.ok_or_else(Declined::unproved)?, locks)?;
            }
            Request::Archive(through) => {
                let key = key.ok_or_else(Declined::unproved)?;
                gateway.with_store(|store| store.mark_archived(key, through))?;
            }
            Request::Record(event) => {
                let key = key.ok_or_else(Declined::unproved)?;
                gateway.with_store(|store| store.record(key, event))?;
            }
            Request::Accept => {
                let key = key.ok_or_else(Declined::unproved)?;
                return Ok(Reply::Accepted(gateway.with_store(|store| store.accept(key))?));
            }
            Request::Rekey { key: Proof(new), slots, changes, recovered } => {
                let key = key.ok_or_else(Declined::unproved)?;
                let rekeying = sealpoint_vault::Rekeying { key: new, slots };
                gateway.rekey(|store| {
                    let stored = store.rekey(key, &rekeying, changes, recovered);
                    stored.inspect(|_| hold(&gateway.feed).rekeys += 1)
                })?;
            }

            // For these, a console will do while the vault is open.
            Request::Change(changes) => return self.change(key, None, changes),
            Request::TouchedChange { answer, changes } => {
                return self.change(key, Some(&answer), changes);
            }
            Request::Inventory => return Ok(Reply::Inventory(inventory(&self.authority(key)?.0)?)),
            Request::Checkpoint => {
                let (vault, _) = self.authority(key)?;
                gateway.with_store(|store| store.checkpoint(&vault))?;
            }
            Request::Approve { card, actions, grant } => {
                let (vault, by) = self.authority(key)?;
                self.approve(
                    &vault,
                    &card,
                    Approval { by, actions, grant: grant.map(|span| span.0) },
                )?;
            }
            Request::Touch { answer, card, actions, grant } => {
                let (vault, _) = self.authority(key)?;
                self.check_touch(&vault, &answer, Some(&card))?;
                let (by, grant) = (Approver::Passkey, grant.map(|span| span.0));
                self.approve(&vault, &card, Approval { by, actions, grant })?;
            }
            Request::Call { stamp, tool, arguments } => {
                // It would pass `--confirm` and `session-approval verify` on a console's word.
                self.authority(Some(key.ok_or_else(Declined::unproved)?))?;
                return self.call(stamp, tool, arguments);
            }
            Request::Console => {
                self.authority(key)?;
                self.console.get_or_insert_with(|| hold(&gateway.feed).watch());
            }
            Request::View => {
                let place = self.console.as_mut().ok_or_else(Declined::unproved)?;
                let (calls, missed) = hold(&gateway.feed).since(place);
                let (status, cards) = (gateway.status(), self.cards());
                return Ok(Reply::View(View { status, cards, calls, missed }));
            }
        }
        Ok(Reply::Done)
    }

    /// The vault, for a caller that has proved to be its owner.
    fn authority(&self, key: Option<&DataKey>) -> Result<(Arc<Vault>, Approver), Declined> {
        match (key, self.console) {
            (Some(key), _) => {
                let vault = self.gateway.with_store(|store| store.prove(key))?;
                Ok((Arc::new(vault), Approver::Passphrase))
            }
            (None, Some(_)) => Ok((self.open_vault()?, Approver::Console)),
            (None, None) => Err(Declined::unproved()),
        }
    }

    fn open_vault(&self) -> Result<Arc<Vault>, Declined> {
        let vault = self.gateway.gate.if_open(|grants| Arc::clone(&grants.vault));
        vault.ok_or_else(|| Declined::refused("the vault is locked"))
    }

    fn line(&self) -> Result<&Line<'a>, Declined> {
        self.line.as_ref().ok_or_else(|| Declined::refused("the daemon is stopped; run sp up"))
    }

    fn cards(&self) -> Vec<CardId> {
        self.gateway.gate.if_open(|grants| grants.approvals.card_ids()).unwrap_or_default()
    }

    fn unlock(&self, key: &DataKey, locks: u64) -> Result<(), Declined> {
        let (gateway, line) = (self.gateway, self.line()?);
        // Shims that outlived the last daemon must be back in time to be waited for.
        std::thread::sleep(RECONNECT_GRACE.saturating_sub(line.controls.listening.elapsed()));
        let opened = gateway.with_store(|store| {
            let vault = store.unseal(key)?;
            // A command that has given up has told its owner that the vault stayed locked.
            if socket::hung_up(line.stream) {
                Ok(false)
            } else {
                gateway.open_gate(store, vault, locks)
            }
        })?;
        if !opened {
            return Err(Declined::refused("a lock came meanwhile, so the vault stays locked"));
        }
        gateway.await_doors();
        Ok(())
    }

    fn call(
        &self,
        stamp: Option<Epoch>,
        tool: String,
        arguments: String,
    ) -> Result<Reply, Declined> {
        let (gateway, Line { peer, controls, .. }) = (self.gateway, self.line()?);
        // A daemon that stops waits for the calls that hold a place.
        let _place = match gateway.quota.place(&Share::default()) {
            Ok(place) => place,
            Err(busy) => return Ok(Reply::Called(Err(busy))),
        };
        let run = hold(&gateway.roster).join(None);
        let ended = controls.runtime.block_on(async {
            let agent = gateway.identifier.identify(peer.process.as_ref(), peer.uid).await;
            let (id, arrived) = (run.call(Ticket(1)), tokio::time::Instant::now());
            let run = run.clone();
            let asked = Asked {
                id,
                run,
                agent,
                arrived,
                stamp,
                tool,
                arguments,
                rejection: None,
                by_owner: true,
                cancellation: Arc::default(),
                slots: Arc::default(),
                streams: None,
            };
            let (ended, last_row) = pipeline::call(gateway, asked, |_| ()).await;
            last_row.write(gateway).await;
            ended
        });
        hold(&gateway.roster).leave(&run, &gateway.gate);
        Ok(Reply::Called(ended.map(Answer::into_fields)))
    }
}

fn inventory(vault: &Vault) -> Result<Inventory, Declined> {
    let inventory = Inventory {
        actions: vault.shown_actions().into_values().collect(),
        secrets: vault.shown_secrets(),
        passkeys: vault.passkeys().to_vec(),
        trusted: vault.trusted().to_vec(),
        settings: vault.settings().clone(),
    };
    // A vault that a lock has wiped can't hide a secret that was typed into an action.
    if vault.is_wiped() { Err(Declined::refused("the vault is locked")) } else { Ok(inventory) }
}

impl Declined {
    fn refused(message: impl Display) -> Self {
        Self { message: message.to_string(), bad_input: false }
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self { message: message.to_string(), bad_input: true }
    }

    fn unproved() -> Self {
        Self::refused("this needs the owner's passphrase")
    }
}

impl From<StoreError> for Declined {
    fn from(error: StoreError) -> Self {
        Self { message: error.to_string(), bad_input: error.is_bad_input() }
    }
}

impl From<AnswerError> for Declined {
    fn from(error: AnswerError) -> Self {
        Self {
            message: error.to_string(),
            bad_input: matches!(error, AnswerError::NotASession | AnswerError::NoRule),
        }
    }
}

impl From<Declined> for Reply {
    fn from(Declined { message, bad_input }: Declined) -> Self {
        Self::Failed { message, bad_input }
    }
}

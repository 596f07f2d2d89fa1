//! Signing in to the web console, and the passkey's touch. The daemon checks both itself.

use sealpoint_core::approvals::AnswerError;
use sealpoint_core::id::{CardId, Epoch};
use sealpoint_core::record::{Approver, Event};
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_passkey::{Challenge, Demand};
use sealpoint_vault::Vault;
use sealpoint_wire::owner::Reply;

use super::{Caller, Declined, inventory};
use crate::gateway::Gateway;

/// The state of the lock. It never recurs, so a sign-in that has ended stays so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Visit {
    locks: u64,
    epoch: Option<Epoch>,
}

impl Visit {
    pub fn now(gateway: &Gateway) -> Self {
        let roster = hold(&gateway.roster);
        Self { locks: roster.locks, epoch: gateway.gate.epoch() }
    }
}

impl Caller<'_> {
    pub(super) fn challenge(&mut self, card: Option<CardId>) -> Result<Reply, Declined> {
        let vault = self.open_vault().map_err(|_| {
            Declined::refused(
                "the vault is locked, and a passkey can't open it; use the passphrase",
            )
        })?;
        if card.as_ref().is_some_and(|card| !self.cards().contains(card)) {
            return Err(AnswerError::Gone.into());
        }
        let demand = if card.is_some() { Demand::Presence } else { Demand::Identity };
        let (challenge, options) =
            Challenge::begin(vault.passkeys(), demand).map_err(Declined::refused)?;
        self.challenge = Some((challenge, card));
        Ok(Reply::Challenge(options))
    }

    /// Uses up the challenge, which must have been made for `card`.
    pub(super) fn check_touch(
        &mut self,
        vault: &Vault,
        answer: &str,
        card: Option<&CardId>,
    ) -> Result<(), Declined> {
        match self.challenge.take() {
            Some((challenge, bound)) if bound.as_ref() == card => {
                challenge.check(answer, vault.passkeys()).map_err(Declined::refused)
            }
            _ => Err(Declined::refused("that touch was asked for something else; try again")),
        }
    }

    pub(super) fn sign_in(
        &mut self,
        key: Option<&DataKey>,
        answer: Option<&str>,
    ) -> Result<Reply, Declined> {
        // First, so that a lock during the checks ends this sign-in too.
        let visit = Visit::now(self.gateway);
        let (vault, by) = match (key, answer) {
            _ if self.console.is_some() => {
                return Err(Declined::refused("this is a console already"));
            }
            (Some(_), _) => self.authority(key)?,
            (None, Some(answer)) => {
                let vault = self.open_vault()?;
                self.check_touch(&vault, answer, None)?;
                (vault, Approver::Passkey)
            }
            (None, None) => return Err(Declined::unproved()),
        };
        let keys = sealpoint_store::audit_keys(&vault)?;
        self.gateway.log.note_with(&keys, Event::SignIn { by }.into());
        (self.visit, self.console) = (Some(visit), Some(hold(&self.gateway.feed).watch()));
        Ok(Reply::SignedIn(keys.journal_key(), inventory(&vault)?))
    }
}

//! The cards, and the owner's yes or no to one.

use sealpoint_core::approvals::{AnswerError, Approval};
use sealpoint_core::card::Card;
use sealpoint_core::id::CardId;
use sealpoint_core::op::OpError;
use sealpoint_core::record::EndReason;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_vault::Vault;

use crate::Engine;

impl Engine {
    /// Oldest first.
    pub fn cards(&self) -> Vec<CardId> {
        self.gate.if_open(|open| open.approvals.card_ids()).unwrap_or_default()
    }

    pub fn card(&self, id: &CardId) -> Option<Card> {
        self.gate.if_open(|open| open.approvals.card(id)).flatten()
    }

    pub(super) fn approve(
        &self,
        vault: &Vault,
        card: &CardId,
        approval: Approval,
    ) -> Result<(), OpError> {
        let mut named = approval.actions.iter().flatten();
        if let Some(name) = named.find(|name| !vault.actions().contains_key(*name)) {
            return Err(OpError::invalid(format!("there is no action {name}")));
        }
        let proposed = self.card(card).and_then(|card| card.proposal);
        if proposed.is_some_and(|action| !vault.actions().contains_key(&action.name)) {
            return Err(OpError::refused("the action that this card asks for has not been made"));
        }
        let record = |entry| self.store.note(entry);
        let approved =
            self.gate.if_open(|open| open.approvals.approve(card, approval, Time::now(), record));
        Ok(approved.unwrap_or(Err(AnswerError::Gone))?)
    }

    pub(super) fn deny(&self, card: &CardId) -> Result<(), OpError> {
        // Held throughout, so that no call of that connection slips in between.
        let mut connections = hold(&self.connections);
        let denied = self.gate.if_open(|open| open.approvals.deny(card));
        if let Some(session) = denied.unwrap_or(Err(AnswerError::Gone))? {
            connections.bar(&session, EndReason::Denied, &self.gate);
        }
        Ok(())
    }
}

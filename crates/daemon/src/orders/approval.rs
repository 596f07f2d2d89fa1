//! The owner's yes or no to a card.

use sealpoint_core::approvals::{AnswerError, Approval};
use sealpoint_core::id::CardId;
use sealpoint_core::record::EndReason;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_vault::Vault;

use super::{Caller, Declined};

impl Caller<'_> {
    pub(super) fn approve(
        &self,
        vault: &Vault,
        card: &CardId,
        approval: Approval,
    ) -> Result<(), Declined> {
        let gate = &self.gateway.gate;
        let mut named = approval.actions.iter().flatten();
        if let Some(name) = named.find(|name| !vault.actions().contains_key(*name)) {
            return Err(Declined::bad_input(format!("there is no action {name}")));
        }
        let proposed = gate.if_open(|grants| grants.approvals.card(card)?.proposal).flatten();
        if proposed.is_some_and(|action| !vault.actions().contains_key(&action.name)) {
            return Err(Declined::refused("the action that this card asks for has not been made"));
        }
        let record = |entry| self.gateway.log.note(entry);
        let approved =
            gate.if_open(|grants| grants.approvals.approve(card, approval, Time::now(), record));
        Ok(approved.unwrap_or(Err(AnswerError::Gone))?)
    }

    pub(super) fn deny(&self, card: &CardId) -> Result<(), Declined> {
        let gate = &self.gateway.gate;
        // Held throughout, so that no call of the run slips in between.
        let mut roster = hold(&self.gateway.roster);
        let denied = gate.if_open(|grants| grants.approvals.deny(card));
        if let Some(session) = denied.unwrap_or(Err(AnswerError::Gone))? {
            roster.bar(&session, EndReason::Denied, gate);
        }
        Ok(())
    }
}

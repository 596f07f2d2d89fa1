//! One session's rights, and whether they allow a call or need a card.

use std::collections::BTreeMap;

use super::PendingCall;
use crate::card::CardKind;
use crate::gate::Right;
use crate::name::ActionName;
use crate::record::{Approver, SessionStart};
use crate::refusal::{Code, Refusal};
use crate::time::Time;

pub(super) struct SessionRights {
    pub start: SessionStart,
    pub admitted_by: Option<Approver>,
    /// Ending this ends the leases of its calls.
    pub right: Right,
    /// The owner's own command, whose passphrase confirms its one call.
    pub owner: bool,
    pub grants: BTreeMap<(ActionName, String), Time>,
}

pub(super) enum Next {
    Clear(Option<Approver>),
    Ask(CardKind),
}

impl SessionRights {
    pub fn new(start: SessionStart) -> Self {
        Self {
            start,
            admitted_by: None,
            right: Right::default(),
            owner: false,
            grants: BTreeMap::new(),
        }
    }

    /// Ends its admission and its calls. Later calls need a new admission.
    pub fn take_back(&mut self, refusal: &Refusal) {
        self.admitted_by = None;
        std::mem::take(&mut self.right).end(refusal);
    }

    pub fn may_use(&self, action: &ActionName) -> bool {
        self.start.actions.as_ref().is_none_or(|only| only.contains(action))
    }

    pub fn consider<C>(&self, pending: &PendingCall<C>, now: Time) -> Result<Next, Refusal> {
        let (action, rules) = (&pending.action, pending.permit.confirm_rules());
        if !self.may_use(action) {
            let message = format!("This session may not use the action {action}.");
            return Err(Refusal::new(Code::NotAllowed, message));
        }
        let granted = |rule: &String| {
            self.grants.get(&(action.clone(), rule.clone())).is_some_and(|until| now < *until)
        };
        Ok(if self.admitted_by.is_none() {
            Next::Ask(CardKind::Session)
        } else if pending.proposal.is_some() {
            Next::Ask(CardKind::Credential)
        } else if !pending.permit.asks() && pending.secrets.is_empty() {
            Next::Clear(None)
        } else if self.owner && !pending.verify_call {
            Next::Clear(Some(Approver::Passphrase))
        } else if pending.secrets.is_empty() && !rules.is_empty() && rules.iter().all(granted) {
            Next::Clear(Some(Approver::Grant))
        } else {
            Next::Ask(CardKind::Call)
        })
    }
}

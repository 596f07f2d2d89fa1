//! The waiting calls as the owner sees them.

use super::{Approvals, Waiting};
use crate::call::Shown;
use crate::card::{Card, CardKind};
use crate::grant::Confirmable;
use crate::id::{CardId, SessionId};
use crate::limits::{CARDS, CARDS_PER_AGENT, CARDS_PER_SESSION};
use crate::refusal::{Code, Refusal};
use crate::text;

impl<C: Confirmable> Approvals<C> {
    pub(super) fn card_for(&self, session: &SessionId, kind: CardKind) -> Result<CardId, Refusal> {
        let mut own = self.waiting.iter().filter(|call| call.pending.session == *session);
        if kind == CardKind::Session
            && let Some(earlier) = own.next()
        {
            return Ok(earlier.card.clone());
        }
        // A remote agent can open any number of sessions.
        let agent = |session: &SessionId| {
            Some(&self.sessions.get(session)?.start.agent.remote.as_ref()?.name)
        };
        let is_sibling = |call: &&Waiting<C>| agent(&call.pending.session) == agent(session);
        let siblings = agent(session).map_or(0, |_| self.waiting.iter().filter(is_sibling).count());
        if own.count() >= CARDS_PER_SESSION
            || siblings >= CARDS_PER_AGENT
            || self.card_ids().len() >= CARDS
        {
            return Err(Refusal::new(Code::Busy, "Too many calls already wait for the user."));
        }
        Ok(CardId::fresh())
    }

    /// Oldest first.
    pub fn card_ids(&self) -> Vec<CardId> {
        let mut seen = std::collections::BTreeSet::new();
        let cards = self.waiting.iter().map(|call| &call.card);
        cards.filter(|card| seen.insert(*card)).cloned().collect()
    }

    pub fn card(&self, id: &CardId) -> Option<Card> {
        let (_, first @ Waiting { pending, kind, .. }) = self.find(id)?;
        let start = &self.sessions.get(&pending.session)?.start;
        let behind = || self.waiting.iter().filter(|call| call.card == *id);
        let (who, what) = (text::line(start.agent.name()), &pending.shown.summary);
        let (summary, lines) = match kind {
            CardKind::Session => (format!("{who} asks for a session, first for {what}"), vec![]),
            CardKind::Credential => (format!("{who} asks for {what}"), pending.shown.lines.clone()),
            CardKind::Call => (format!("{who} asks to send {what}"), pending.shown.lines.clone()),
        };
        Some(Card {
            id: id.clone(),
            kind: *kind,
            session_id: pending.session.clone(),
            summary,
            expires: behind().map(|call| call.pending.expires).max()?,
            agent: start.agent.clone(),
            client: start.client.clone(),
            actions: start.actions.clone(),
            profiles: pending.profiles.clone(),
            action: pending.action.clone(),
            call: Shown { summary: what.clone(), lines },
            rules: pending.permit.confirm_rules().to_vec(),
            confirm_reason: pending.permit.confirm_reason().map(str::to_owned),
            secrets: pending.secrets.clone(),
            proposal: pending.proposal.clone().filter(|_| *kind == CardKind::Credential),
            needs_passkey: first.needs_passkey(),
            approvers: first.approvers(),
            approved: first.approved.clone(),
            waiting: behind().count(),
            grant: self.offer(first),
            replica: None,
            repeats: behind().find_map(|call| call.pending.repeats.clone()),
        })
    }

    pub(super) fn find(&self, card: &CardId) -> Option<(usize, &Waiting<C>)> {
        self.waiting.iter().enumerate().find(|(_, call)| call.card == *card)
    }
}

impl<C> Waiting<C> {
    pub(super) fn needs_passkey(&self) -> bool {
        match self.kind {
            CardKind::Session => self.pending.verify_session,
            CardKind::Call => self.pending.verify_call,
            // The owner types a secret, and the action's first call gets its own cards.
            CardKind::Credential => false,
        }
    }
}

//! Answers by a team's people: cards that take several, and what ends when a person's right does.

use super::{AnswerError, Approval, Approvals, Waiting};
use crate::card::CardKind;
use crate::grant::Confirmable;
use crate::id::SessionId;
use crate::name::PersonName;
use crate::record::Entry;
use crate::refusal::Refusal;
use crate::time::Time;

impl<C> Waiting<C> {
    /// How many different people must approve it.
    pub(super) fn approvers(&self) -> usize {
        if self.kind == CardKind::Call { self.pending.approvers.into() } else { 1 }
    }
}

impl<C: Confirmable> Approvals<C> {
    /// Counts an approval of the waiting call `at`, and says how many more it takes. `person` is
    /// `None` for the owner.
    pub(super) fn vote(
        &mut self,
        at: usize,
        person: Option<PersonName>,
    ) -> Result<usize, AnswerError> {
        let call = self.waiting.get_mut(at).ok_or(AnswerError::Gone)?;
        if call.approvers() <= 1 {
            call.approved.extend(person);
            return Ok(0);
        }
        let person = person.unwrap_or_else(PersonName::owner);
        let rights = self.sessions.get(&call.pending.session).ok_or(AnswerError::Gone)?;
        if rights.start.agent.person().as_ref() == Some(&person) {
            return Err(AnswerError::OwnAgent);
        }
        if call.approved.contains(&person) {
            return Err(AnswerError::Twice);
        }
        call.approved.push(person);
        Ok(call.approvers().saturating_sub(call.approved.len()))
    }

    /// The person who admitted a session.
    pub fn admitter(&self, session: &SessionId) -> Option<&PersonName> {
        self.sessions.get(session)?.admitter.as_ref()
    }

    /// As [`Self::admit`], by an answer to the session's card on another replica.
    pub fn admit_as(
        &mut self,
        session: &SessionId,
        Approval { by, person, scope, .. }: Approval,
        now: Time,
        record: impl FnMut(Entry),
    ) {
        if let Some(rights) = self.sessions.get_mut(session).filter(|it| it.admitted_by.is_none()) {
            rights.admitter = person;
            self.admit(session, by, &scope, now, record);
        }
    }

    /// Takes back a person's approvals, admissions and grants, and ends the calls that rest on them
    /// and have not left.
    pub fn forget_person(&mut self, person: &PersonName, refusal: &Refusal) {
        if let Some(right) = self.people.remove(person) {
            right.end(refusal);
        }
        for rights in self.sessions.values_mut() {
            let theirs = rights.grants.extract_if(.., |it| it.by.as_ref() == Some(person));
            theirs.for_each(|granted| granted.right.end(refusal));
            if rights.admitter.as_ref() == Some(person) {
                rights.take_back(refusal);
            }
        }
        self.waiting.iter_mut().for_each(|call| call.approved.retain(|name| name != person));
        self.sweep();
    }
}

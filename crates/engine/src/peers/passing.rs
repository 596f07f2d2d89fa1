//! Passes an operation on one card, session or grant to the replica that has it.

use std::time::{Duration, Instant};

use sealpoint_core::approvals::AnswerError;
use sealpoint_core::card::CardKind;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::id::{CardId, Epoch, SessionId};
use sealpoint_core::op::{Op, OpError};
use sealpoint_core::reply::Reply;
use sealpoint_os::clock;
use serde::{Deserialize, Serialize};

use super::{ACT_AGAIN, Asking, CONSOLE_READ_WAIT, Heard, Question, READ_AGAIN, STEP, named};
use crate::Engine;
use crate::admin::{Asker, absence};

/// How long an approval waits for its answer. It counts only within three quarters of that.
const APPROVAL_WAIT: Duration = Duration::from_secs(4);

/// Limits when an approval counts. A replica hands it out with a card and checks it by its own clock,
/// so no two clocks are compared.
#[derive(Serialize, Deserialize)]
pub struct Permit {
    epoch: Epoch,
    issued: Duration,
    /// The asker sets this.
    lasts: Duration,
}

impl Permit {
    pub fn is_late(&self) -> bool {
        clock::since_boot() >= self.issued.saturating_add(self.lasts.min(APPROVAL_WAIT))
    }
}

/// From a replica that has the card, session or grant.
#[derive(Serialize, Deserialize)]
pub(super) struct Found {
    reply: Result<Reply, OpError>,
    /// Comes with a card.
    permit: Option<Permit>,
    /// A remote agent's session that has ended, and that other replicas may have too.
    ended: Option<SessionId>,
}

impl Engine {
    /// For another replica. The person's role and the vault's revision must hold here too.
    pub(super) fn take_over(
        &self,
        asker: &Asker,
        op: &Op,
        permit: Option<&Permit>,
    ) -> Option<Found> {
        let check = || {
            if let Op::Approve { .. } = op {
                let vault = self.open_vault().map_err(|_| AnswerError::Gone)?;
                if permit.is_none_or(|permit| Some(permit.epoch) != self.epoch()) {
                    return Err(AnswerError::Gone.into());
                }
                if asker.revision < vault.revision() {
                    return Err(OpError::outrun());
                }
            }
            asker.member.as_ref().map_or(Ok(()), |member| self.may(member, op))
        };
        if let Err(refused) = check() {
            return Some(Found { reply: Err(refused), permit: None, ended: None });
        }
        let found = self.try_here(asker, op, permit);
        if !op.only_reads() {
            self.feed.notify();
        }
        found
    }

    /// `None` if this replica does not have it.
    fn try_here(&self, asker: &Asker, op: &Op, permit: Option<&Permit>) -> Option<Found> {
        let ending = match op {
            Op::Deny(card) | Op::DenyWithReason { card, .. } => {
                let card = self.card(card).filter(|card| card.kind == CardKind::Session);
                card.map(|card| (card.session_id, card.agent))
            }
            Op::Revoke(id) => {
                let session = self.sessions().into_iter().find(|it| it.session_id == *id);
                session.map(|session| (session.session_id, session.agent))
            }
            _ => None,
        };
        let epoch = self.epoch().filter(|_| matches!(op, Op::Card(_)));
        let reply = self.answer_here(asker, None, op, permit);
        match &reply {
            Ok(Reply::Card(None)) => return None,
            Err(error) if *error == absence(op) => return None,
            _ => {}
        }
        let ended = ending.filter(|(_, agent)| agent.remote.is_some() && reply.is_ok());
        let permit =
            epoch.map(|epoch| Permit { epoch, issued: clock::since_boot(), lasts: Duration::ZERO });
        Some(Found { reply, permit, ended: ended.map(|(session, _)| session) })
    }
}

impl Asking<'_> {
    pub(super) fn card(&self, asker: &Asker, id: &CardId) -> Result<Reply, OpError> {
        let mirrored = || self.engine.mirrored_card(id).filter(|_| self.is_console);
        if let Some(card) = self.engine.card(id).or_else(mirrored) {
            return Ok(Reply::Card(Some(Box::new(card))));
        }
        let wait = if self.is_console { CONSOLE_READ_WAIT } else { self.wait };
        let found = Self { wait, ..*self }.find_card(asker, id)?;
        found.map_or(Ok(Reply::Card(None)), |(_, found)| found.reply)
    }

    fn find_card(&self, asker: &Asker, id: &CardId) -> Result<Option<(ReplicaId, Found)>, OpError> {
        let mut heard = self.search(asker, &Op::Card(id.clone()));
        let unheard = self.unheard(&heard.silent, "whether that card waits is unknown");
        match (heard.take_found(), unheard) {
            (None, Some(why)) => Err(OpError::refused(why)),
            (found, _) => Ok(found),
        }
    }

    /// Asks all, until one has it.
    fn search(&self, asker: &Asker, op: &Op) -> Heard<Option<Found>> {
        let question = Question::Op { asker: asker.clone(), op, permit: None };
        let again = if op.only_reads() { READ_AGAIN } else { ACT_AGAIN };
        self.gather(self.cluster.may_serve(), &question, again, Option::is_some)
    }

    /// It is sent once, and can't take effect after this has returned.
    pub(super) fn approve(&self, asker: &Asker, card: &CardId, op: &Op) -> Result<Reply, OpError> {
        if let Some(found) = self.engine.try_here(asker, op, None) {
            return found.reply;
        }
        let (holder, found) = self.find_card(asker, card)?.ok_or(AnswerError::Gone)?;
        found.reply?;
        let (began, wait) = (Instant::now(), APPROVAL_WAIT);
        let permit = found.permit.map(|permit| Permit { lasts: wait * 3 / 4, ..permit });
        let question = Question::Op { asker: asker.clone(), op, permit };
        let mut heard: Heard<Option<Found>> =
            Self { wait, ..*self }.gather(vec![holder.clone()], &question, Duration::MAX, |_| true);
        if let Some((_, found)) = heard.answers.pop() {
            return found.map_or(Err(AnswerError::Gone.into()), |found| found.reply);
        }
        while began.elapsed() < wait && !self.has_left() {
            std::thread::sleep(STEP);
        }
        Err(OpError::refused(format!(
            "{} has the card and did not answer, so whether it took the approval is unknown. It \
             can't take it any more; see `sp approvals` and the journal",
            named(&[holder])
        )))
    }

    /// A denial, a revoke or the end of a grant. It holds on every replica if this succeeds.
    pub(super) fn take_away(&self, asker: &Asker, op: &Op) -> Result<Reply, OpError> {
        let Found { reply, ended, .. } = match self.engine.try_here(asker, op, None) {
            Some(found) => found,
            None => {
                let mut heard = self.search(asker, op);
                heard.take_found().ok_or_else(|| self.not_found(op, &heard))?.1
            }
        };
        if let Some(session) = ended {
            // The person's deed is recorded already.
            let (asker, op) =
                (Asker { member: None, ..asker.clone() }, Op::Revoke(session.clone()));
            let _ = self.engine.answer_here(&asker, None, &op, None);
            let question = Question::Op { asker, op: &op, permit: None };
            let all = self.cluster.may_serve();
            let heard = self.gather::<Option<Found>>(all, &question, ACT_AGAIN, |_| false);
            let rest = format!(
                "the session has ended on one replica and may go on there. Run `sp session revoke \
                 {session}` or `sp lock`"
            );
            if let Some(why) = self.unheard(&heard.silent, &rest) {
                return Err(OpError::refused(why));
            }
        }
        reply
    }

    fn not_found<T>(&self, op: &Op, heard: &Heard<T>) -> OpError {
        let unknown = "this may not hold. Try again, or run `sp lock`";
        match self.unheard(&heard.silent, unknown) {
            Some(why) => OpError::refused(why),
            None if heard.lapsed.is_empty() => absence(op),
            // That bars no agent, so it is no success.
            None => OpError::refused(format!(
                "{} stopped answering, which has ended every session, card and grant there, and no \
                 other replica has this one. An agent that stays connected may begin a new session; \
                 see `sp session list`",
                named(&heard.lapsed)
            )),
        }
    }
}

impl Heard<Option<Found>> {
    fn take_found(&mut self) -> Option<(ReplicaId, Found)> {
        self.answers.drain(..).find_map(|(from, found)| Some((from, found?)))
    }
}

//! This replica's cards and sessions, and the owner's yes or no to one.

use sealpoint_core::approvals::{AnswerError, Approval};
use sealpoint_core::card::Card;
use sealpoint_core::id::{CardId, GrantId};
use sealpoint_core::limits::DENIAL_REASON_CHARS;
use sealpoint_core::op::{Op, OpError, Principal, Role, Touch};
use sealpoint_core::profile::Scope;
use sealpoint_core::record::{Approver, EndReason};
use sealpoint_core::reply::{Reply, Session};
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Member, TeamRole};
use sealpoint_core::time::Time;
use sealpoint_vault::Vault;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::peers::Permit;
use crate::unlocked::Unlocked;

/// Who has been authorised, in the form that another replica is told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asker {
    pub by: Approver,
    pub member: Option<Member>,
    /// For an approval: that of the vault which their proof was checked against.
    pub revision: u64,
}

impl Engine {
    /// This replica's alone, oldest first.
    pub fn cards(&self) -> Vec<CardId> {
        self.gate.if_open(|open| open.approvals.card_ids()).unwrap_or_default()
    }

    pub fn card(&self, id: &CardId) -> Option<Card> {
        let card = self.gate.if_open(|open| open.approvals.card(id)).flatten()?;
        Some(Card { replica: self.replica_name(), ..card })
    }

    pub(crate) fn sessions(&self) -> Vec<Session> {
        let mut sessions = hold(&self.connections).sessions(&self.gate);
        sessions.iter_mut().for_each(|session| session.replica = self.replica_name());
        sessions
    }

    /// Carries out an authorised operation on cards or sessions, wherever they are.
    pub(super) fn answer_anywhere(
        &self,
        principal: &Principal,
        op: &Op,
        is_console: bool,
    ) -> Result<Reply, OpError> {
        let vault =
            matches!(op, Op::Approve { .. }).then(|| self.vault_for(principal)).transpose()?;
        let asker = Asker {
            by: approver(&principal.role),
            member: principal.role.person().cloned(),
            revision: vault.as_ref().map_or(0, |vault| vault.revision()),
        };
        match self.asking(Some(&principal.connection), is_console) {
            Some(asking) => asking.carry_out(&asker, op),
            None => self.answer_here(&asker, vault.as_deref(), op, None),
        }
    }

    /// An approval is checked against `vault`, or else the open one. One from another replica has a `permit`.
    pub(crate) fn answer_here(
        &self,
        asker: &Asker,
        vault: Option<&Vault>,
        op: &Op,
        permit: Option<&Permit>,
    ) -> Result<Reply, OpError> {
        let member = asker.member.as_ref();
        let deed = member.and_then(|member| Some((&member.name, self.deed(op)?)));
        let reply = match op {
            Op::Cards => Reply::Cards(self.cards()),
            Op::Card(id) => Reply::Card(self.card(id).map(Box::new)),
            Op::Sessions => Reply::Sessions(self.sessions()),
            Op::Approve { card, scope, grant } => {
                let open = self.open_vault().ok();
                let vault = vault.or(open.as_deref()).ok_or(AnswerError::Gone)?;
                let (person, scope) = (member.map(|it| it.name.clone()), scope.clone());
                let approval = Approval { by: asker.by, person, scope, grant: grant.clone() };
                Reply::Approved(self.approve(vault, card, approval, member, permit)?)
            }
            Op::Deny(card) => self.deny(card, None).map(|()| Reply::Done)?,
            Op::DenyWithReason { card, reason } => {
                self.deny(card, Some(reason.clone())).map(|()| Reply::Done)?
            }
            Op::EndGrant(grant) => self.end_grant(grant).ok_or_else(|| absence(op))?,
            Op::Revoke(session) => {
                let ran = hold(&self.connections).bar(session, EndReason::Revoked, &self.gate);
                ran.then_some(Reply::Done).ok_or_else(|| absence(op))?
            }
            _ => return Err(OpError::invalid("that is no operation on a card or a session")),
        };
        if let Some((person, did)) = deed {
            self.note_person(person, did);
        }
        Ok(reply)
    }

    /// An operation in words, since no row of its own would name the person who asks for it.
    fn deed(&self, op: &Op) -> Option<String> {
        let asked = |card| {
            self.card(card).map(|it| {
                format!("the {} card of session {} on {}", it.kind, it.session_id, it.action)
            })
        };
        Some(match op {
            Op::Approve { card, grant: None, .. } => format!("approve {}", asked(card)?),
            Op::Approve { card, .. } => format!("approve and grant {}", asked(card)?),
            Op::Deny(card) | Op::DenyWithReason { card, .. } => format!("deny {}", asked(card)?),
            Op::Revoke(session) => format!("revoke session {session}"),
            Op::EndGrant(grant) => format!("end grant {grant}"),
            _ => return None,
        })
    }

    fn approve(
        &self,
        vault: &Vault,
        card: &CardId,
        approval: Approval,
        member: Option<&Member>,
        permit: Option<&Permit>,
    ) -> Result<usize, OpError> {
        check_scope(vault, &approval.scope)?;
        let proposed = self.card(card).and_then(|card| card.proposal);
        if proposed.is_some_and(|action| !vault.actions().contains_key(&action.name)) {
            return Err(OpError::refused("the action that this card asks for has not been made"));
        }
        if let Some(only) = approval.grant.as_ref().and_then(|terms| terms.only.as_ref())
            && self.redactor().is_ok_and(|redactor| redactor.finds(only.as_bytes()))
        {
            return Err(OpError::invalid("that rule holds a stored secret; write * in its place"));
        }
        let record = |entry| self.store.note(entry);
        hold(&self.connections).expire(&self.gate);
        let approved = self.gate.if_open(|open| {
            // They may have lost the right since it was checked.
            let (team, now) = (open.vault.team(), Time::now());
            let approves = |member| {
                team.current(member, now).is_some_and(|it| it.roles.contains(&TeamRole::Approver))
            };
            if !member.is_none_or(approves) {
                return Err(OpError::SignedOut);
            }
            if permit.is_some_and(Permit::is_late) {
                return Err(OpError::refused(
                    "the approval reached the card's replica too late, and does not count; try again",
                ));
            }
            Ok(open.approvals.approve(card, approval, now, record)?)
        });
        approved.unwrap_or(Err(AnswerError::Gone.into()))
    }

    fn end_grant(&self, id: &GrantId) -> Option<Reply> {
        let end = |open: &mut Unlocked| {
            open.approvals.end_grant(id).map(|event| self.store.note(event.into()))
        };
        self.gate.if_open(end).flatten().map(|()| Reply::Done)
    }

    fn deny(&self, card: &CardId, reason: Option<String>) -> Result<(), OpError> {
        let reason = reason.filter(|reason| !reason.trim().is_empty());
        if reason.as_ref().is_some_and(|reason| reason.chars().count() > DENIAL_REASON_CHARS) {
            return Err(OpError::invalid(format!(
                "a reason has at most {DENIAL_REASON_CHARS} characters; shorten it and deny again"
            )));
        }
        let scrubbed = reason.map(|reason| self.redactor().map(|it| it.scrub_text(reason)));
        let reason = scrubbed.transpose().map_err(|_| AnswerError::Gone)?;
        // Held throughout, so that no call of that connection slips in between.
        let mut connections = hold(&self.connections);
        let denied = self.gate.if_open(|open| open.approvals.deny(card, reason.as_deref()));
        if let Some(session) = denied.unwrap_or(Err(AnswerError::Gone))? {
            connections.bar(&session, EndReason::Denied, &self.gate);
        }
        Ok(())
    }
}

pub(super) fn approver(role: &Role) -> Approver {
    match role {
        Role::Owner(_) => Approver::Passphrase,
        Role::Passkey | Role::Console(Touch::Card(_)) => Approver::Passkey,
        Role::Person { touch: Touch::Card(_), .. } => Approver::Passkey,
        Role::Person { .. } => Approver::Person,
        _ => Approver::Console,
    }
}

/// The answer to `op` where its card, session or grant is not.
pub fn absence(op: &Op) -> OpError {
    match op {
        Op::Revoke(_) => OpError::refused("no such session runs; see sp session list"),
        Op::EndGrant(_) => OpError::refused("there is no such grant; see sp session list"),
        _ => AnswerError::Gone.into(),
    }
}

pub(super) fn check_scope(vault: &Vault, scope: &Scope) -> Result<(), OpError> {
    if let Some(name) = scope.actions.iter().flatten().find(|it| !vault.actions().contains_key(*it))
    {
        return Err(OpError::invalid(format!("there is no action {name}")));
    }
    match scope.profiles.iter().find(|name| !vault.profiles().contains_key(*name)) {
        Some(name) => {
            Err(OpError::invalid(format!("there is no profile {name}; see `sp profile list`")))
        }
        None => Ok(()),
    }
}

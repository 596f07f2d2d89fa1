//! One connection of an owner's command or console: what it has proved, and what it is shown.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealpoint_core::agent::{Agent, Remote, RemoteKind};
use sealpoint_core::approvals::AnswerError;
use sealpoint_core::id::{CardId, Epoch, RunId};
use sealpoint_core::op::{Op, OpError, Principal, Role, Touch};
use sealpoint_core::passkey::Passkey;
use sealpoint_core::record::LockReason;
use sealpoint_core::reply::{Reply, Status, View};
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::team::Member;
use sealpoint_passkey::{Challenge, Demand};
use sealpoint_vault::Vault;

use crate::Engine;
use crate::feed::Position;

pub struct OwnerConnection {
    engine: Arc<Engine>,
    pub id: RunId,
    /// The host sets this before a call.
    pub program: Arc<Agent>,
    /// Set for a connection that came over the network. It can prove nothing further.
    member: Option<Member>,
    console: Option<Console>,
    /// The passkey's ceremony that is under way, and the card that it is for.
    challenge: Option<(Challenge, Option<CardId>)>,
}

struct Console {
    /// The web console signs out at a lock. The terminal console stays, and locks when it leaves.
    is_web: bool,
    signed_in: Generation,
    feed_position: Position,
}

/// No value recurs, so a sign-in that has ended stays ended.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Generation {
    rekeys: u64,
    locks: u64,
    epoch: Option<Epoch>,
}

impl OwnerConnection {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let (engine, id) = (Arc::clone(engine), RunId::fresh());
        Self { engine, id, program: Arc::default(), member: None, console: None, challenge: None }
    }

    /// For a person whom the host has authenticated, and who connects from `address`.
    pub fn for_member(engine: &Arc<Engine>, member: Member, address: String) -> Self {
        let (name, person) = (member.name.to_string(), Some(member.name.clone()));
        let (kind, subject, claim) = (RemoteKind::Person, None, None);
        let remote = Remote { name, kind, person, subject, session_card: false, address, claim };
        let mut connection = Self::new(engine);
        (connection.program, connection.member) = (Arc::new(remote.into()), Some(member));
        connection
    }

    pub fn member(&self) -> Option<&Member> {
        self.member.as_ref()
    }

    /// Whether this is a person's connection, and their sign-in has ended for good.
    pub fn has_lapsed(&self) -> bool {
        self.member.is_some() && self.is_signed_out()
    }

    pub fn is_console(&self) -> bool {
        self.console.is_some()
    }

    pub fn awaits_touch(&self) -> bool {
        self.challenge.is_some()
    }

    /// Finds out who asks, from `key`, `touch` or an earlier sign-in, and passes `op` to the engine.
    pub fn handle(
        &mut self,
        key: Option<DataKey>,
        touch: Option<&str>,
        op: Op,
    ) -> Result<Reply, OpError> {
        // Read before any proof is checked, so that a lock or a rekey during a sign-in ends that too.
        let signed_in = self.generation();
        let is_web = match (&op, &self.console) {
            (Op::SignIn, None) => Some(true),
            (Op::OpenConsole, None | Some(Console { is_web: false, .. })) => Some(false),
            (Op::SignIn | Op::OpenConsole, _) => {
                return Err(OpError::refused("this is a console already"));
            }
            _ if self.is_signed_out() => return Err(OpError::SignedOut),
            (Op::Detach, None | Some(Console { is_web: true, .. })) => {
                return Err(OpError::refused("only a terminal console can detach"));
            }
            _ => None,
        };
        let detaches = matches!(op, Op::Detach);
        let challenged = if let Op::Challenge(card) = &op { Some(card.clone()) } else { None };

        let role = self.authenticate(key, touch)?;
        let principal =
            Principal { role, connection: self.id.clone(), program: self.program.clone() };
        let reply = self.engine.admin_for(&principal, op, self.is_console())?;

        if detaches {
            self.console = None;
            self.engine.feed.leave();
        }
        if let Some(is_web) = is_web {
            let position = self.console.take().map(|console| console.feed_position);
            let feed_position = position.unwrap_or_else(|| self.engine.feed.watch());
            self.console = Some(Console { is_web, signed_in, feed_position });
        }
        challenged.map_or(Ok(reply), |card| self.begin_ceremony(&principal, card))
    }

    /// What a console shows now, with the calls that have ended since its last view.
    pub fn view(&mut self) -> Option<View> {
        let (signed_out, engine) = (self.is_signed_out(), &self.engine);
        let (calls, missed) = engine.feed.since(&mut self.console.as_mut()?.feed_position);
        let status = engine.whole_status();
        if signed_out {
            let status = if self.member.is_some() { Status::default() } else { status };
            return Some(View { status, signed_out, ..View::default() });
        }
        let revision = engine.gate.if_open(|open| open.vault.revision());
        let sessions = engine.sessions();
        let may = |op| self.member.as_ref().is_none_or(|member| engine.may(member, &op).is_ok());
        let with_cards = may(Op::Cards);
        let cards = if with_cards { engine.cards() } else { Vec::new() };
        let (calls, missed) =
            if may(Op::ReadJournal) { (calls, missed) } else { Default::default() };
        let rows = engine.store.rows();
        let limits = engine.limit_states();
        let mut view =
            View { status, signed_out, revision, rows, cards, sessions, calls, missed, limits };
        engine.add_mirrored(&mut view, with_cards);
        Some(view)
    }

    fn generation(&self) -> Generation {
        let (rekeys, connections) =
            (self.engine.rekeys.load(Ordering::SeqCst), hold(&self.engine.connections));
        Generation { rekeys, locks: connections.locks, epoch: self.engine.epoch() }
    }

    fn is_signed_out(&self) -> bool {
        if let Some(member) = &self.member {
            return self.engine.role_of(member, Touch::None).is_err();
        }
        self.console.as_ref().is_some_and(|Console { is_web, signed_in, .. }| {
            let now = self.generation();
            if *is_web { now != *signed_in } else { now.rekeys != signed_in.rekeys }
        })
    }

    fn authenticate(&mut self, key: Option<DataKey>, touch: Option<&str>) -> Result<Role, OpError> {
        if let Some(key) = key.filter(|_| self.member.is_none()) {
            return Ok(Role::Owner(key));
        }
        let touch = touch.map_or(Ok(Touch::None), |answer| self.check_touch(answer))?;
        if let Some(member) = &self.member {
            return self.engine.role_of(member, touch);
        }
        Ok(match touch {
            _ if self.is_console() => Role::Console(touch),
            Touch::Identity => Role::Passkey,
            Touch::None | Touch::Card(_) => Role::Anonymous,
        })
    }

    fn begin_ceremony(
        &mut self,
        principal: &Principal,
        card: Option<CardId>,
    ) -> Result<Reply, OpError> {
        let vault = self.engine.open_vault().map_err(|_| {
            OpError::refused("the vault is locked, and a passkey can't open it; use the passphrase")
        })?;
        if let Some(card) = card.clone()
            && let Reply::Card(None) =
                self.engine.admin_for(principal, Op::Card(card), self.is_console())?
        {
            return Err(AnswerError::Gone.into());
        }
        let demand = if card.is_some() { Demand::Presence } else { Demand::Identity };
        let (challenge, options) =
            Challenge::begin(self.passkeys(&vault), demand).map_err(OpError::refused)?;
        self.challenge = Some((challenge, card));
        Ok(Reply::Challenge(options))
    }

    fn passkeys<'a>(&self, vault: &'a Vault) -> &'a [Passkey] {
        let Some(member) = &self.member else { return vault.passkeys() };
        vault.team().person(&member.name).map_or(&[], |person| &person.passkeys)
    }

    /// Uses up the challenge.
    fn check_touch(&mut self, answer: &str) -> Result<Touch, OpError> {
        let unasked = || OpError::refused("that touch was asked for something else; try again");
        let (challenge, card) = self.challenge.take().ok_or_else(unasked)?;
        challenge
            .check(answer, self.passkeys(&*self.engine.open_vault()?))
            .map_err(OpError::refused)?;
        Ok(card.map_or(Touch::Identity, Touch::Card))
    }
}

impl Drop for OwnerConnection {
    fn drop(&mut self) {
        if let Some(console) = &self.console {
            self.engine.feed.leave();
            if !console.is_web && self.member.is_none() {
                self.engine.lock(LockReason::ConsoleClosed);
            }
        }
    }
}

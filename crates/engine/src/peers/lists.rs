//! The cards and sessions of all replicas, each as one list.

use std::collections::BTreeMap;

use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::id::{CardId, SessionId};
use sealpoint_core::op::Op;
use sealpoint_core::reply::{Reply, Session, SessionState};
use sealpoint_core::time::Time;
use serde::de::DeserializeOwned;

use super::{Asking, Question, READ_AGAIN};
use crate::Engine;

impl Engine {
    /// Each with its expiry, which orders the cards of different replicas.
    pub(super) fn dated_cards(&self) -> Vec<(Time, CardId)> {
        self.cards().into_iter().filter_map(|id| Some((self.card(&id)?.expires, id))).collect()
    }
}

impl Asking<'_> {
    pub(super) fn cards(&self) -> Reply {
        let (mut cards, silent) = self.list(&Question::Cards);
        cards.extend(self.engine.dated_cards());
        self.listed(Reply::Cards(oldest_first(cards)), &silent)
    }

    pub(super) fn sessions(&self) -> Reply {
        let (mut sessions, silent) = self.list(&Question::Sessions);
        sessions.extend(self.engine.sessions());
        self.listed(Reply::Sessions(merged(sessions)), &silent)
    }

    fn list<T: DeserializeOwned>(&self, question: &Question<&Op>) -> (Vec<T>, Vec<ReplicaId>) {
        let all = self.cluster.may_serve();
        let heard = self.gather::<Vec<T>>(all, question, READ_AGAIN, |_| false);
        (heard.answers.into_iter().flat_map(|(_, items)| items).collect(), heard.silent)
    }

    fn listed(&self, list: Reply, silent: &[ReplicaId]) -> Reply {
        match self.unheard(silent, "the list may be incomplete") {
            Some(why) => Reply::Partial(Box::new(list), why),
            None => list,
        }
    }
}

pub(super) fn oldest_first(mut cards: Vec<(Time, CardId)>) -> Vec<CardId> {
    cards.sort_by_key(|(expires, _)| *expires);
    cards.into_iter().map(|(_, id)| id).collect()
}

/// Oldest first. A client of `/mcp` has one session on several replicas, and gets one entry, which shows
/// the most that any of them lets it do.
pub(super) fn merged(mut sessions: Vec<Session>) -> Vec<Session> {
    let rank = |session: &Session| match session.state {
        SessionState::Unadmitted => 0,
        SessionState::Waiting => 1,
        SessionState::Admitted => 2,
    };
    sessions.sort_by(|one, other| one.replica.cmp(&other.replica));
    let mut by_id = BTreeMap::<SessionId, Session>::new();
    for mut session in sessions {
        if let Some(known) = by_id.remove(&session.session_id) {
            let names: Vec<_> = known.replica.iter().chain(&session.replica).cloned().collect();
            let grants = known.grants.iter().chain(&session.grants).cloned().collect();
            let started = known.started.min(session.started);
            let shown = if rank(&session) > rank(&known) { session } else { known };
            session = Session { replica: Some(names.join(",")), grants, started, ..shown };
        }
        by_id.insert(session.session_id.clone(), session);
    }
    let mut sessions: Vec<_> = by_id.into_values().collect();
    sessions.sort_by_key(|session| session.started);
    sessions
}

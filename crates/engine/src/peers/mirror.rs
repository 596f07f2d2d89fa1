//! What consoles show of the other replicas.
//!
//! While a console is open, a thread for each of them asks what has changed. A view reads only the
//! last answers, and so never waits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::card::Card;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::id::{CardId, RunId};
use sealpoint_core::limits::MIB;
use sealpoint_core::reply::{Activity, Session, View};
use sealpoint_core::sync::hold;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lists::{merged, oldest_first};
use super::{Question, READ_AGAIN};
use crate::Engine;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Once an answer has so much of new cards' text, further cards wait for the next.
const LOOK_BYTES: usize = 4 * MIB;

#[derive(Default)]
pub struct Mirror {
    /// The replicas that have a thread.
    followed: BTreeSet<ReplicaId>,
    sights: BTreeMap<ReplicaId, Sight>,
    /// Raised at each lock, so that no answer from before it is taken.
    locks: u64,
}

#[derive(Default)]
struct Sight {
    work: Work,
    digest: Option<u64>,
    position: Option<(RunId, u64)>,
    is_silent: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Work {
    cards: Vec<Card>,
    sessions: Vec<Session>,
}

/// What the asker has already.
#[derive(Serialize, Deserialize)]
pub(super) struct Look {
    digest: Option<u64>,
    /// These come without their call's lines, which never change.
    cards: BTreeSet<CardId>,
    position: Option<(RunId, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Shown {
    /// `None` if it is as the asker has it.
    work: Option<Work>,
    digest: u64,
    calls: Vec<Activity>,
    missed: u64,
    position: (RunId, u64),
}

impl Mirror {
    pub fn forget_work(&mut self) {
        self.locks += 1;
        for sight in self.sights.values_mut() {
            (sight.work, sight.digest) = (Work::default(), None);
        }
    }
}

impl Engine {
    /// Adds the other replicas' cards and sessions to this one's.
    pub(crate) fn add_mirrored(self: &Arc<Self>, view: &mut View, with_cards: bool) {
        let Some(cluster) = self.cluster() else { return };
        let (peers, mut cards) = (cluster.peers(), Vec::new());
        let mut mirror = hold(&self.mirror);
        for peer in peers {
            if !mirror.followed.contains(&peer.id) {
                let (engine, id) = (Arc::clone(self), peer.id.clone());
                let thread = std::thread::Builder::new().name("mirror".into());
                mirror
                    .followed
                    .extend(thread.spawn(move || engine.follow(&id)).ok().map(|_| peer.id));
            }
        }
        for (id, Sight { work, is_silent, .. }) in &mirror.sights {
            cards.extend(work.cards.iter().map(|card| (card.expires, card.id.clone())));
            view.sessions.extend_from_slice(&work.sessions);
            if *is_silent && view.status.silent.iter().all(|name| name != id.name()) {
                view.status.silent.push(id.name().to_owned());
            }
        }
        drop(mirror);
        view.sessions = merged(std::mem::take(&mut view.sessions));
        if with_cards && !cards.is_empty() {
            cards.extend(self.dated_cards());
            view.cards = oldest_first(cards);
        }
    }

    pub(super) fn mirrored_card(&self, id: &CardId) -> Option<Card> {
        let mirror = hold(&self.mirror);
        mirror.sights.values().flat_map(|it| &it.work.cards).find(|card| card.id == *id).cloned()
    }

    fn follow(&self, peer: &ReplicaId) {
        while let Some(asking) = self.asking(None, true)
            && self.feed.is_watched()
            && asking.cluster.may_serve().contains(peer)
        {
            let (look, locks) = {
                let mirror = &mut *hold(&self.mirror);
                let sight = mirror.sights.entry(peer.clone()).or_default();
                let cards = sight.work.cards.iter().map(|card| card.id.clone()).collect();
                (
                    Look { digest: sight.digest, cards, position: sight.position.clone() },
                    mirror.locks,
                )
            };
            let mut heard = asking.gather::<Shown>(
                vec![peer.clone()],
                &Question::Look(look),
                READ_AGAIN,
                |_| true,
            );
            self.take_in(peer, heard.answers.pop().map(|(_, shown)| shown), locks);
            std::thread::sleep(LOOK_INTERVAL);
        }
        let mut mirror = hold(&self.mirror);
        mirror.followed.remove(peer);
        // The position stays for a console that is still open, which must get no call twice.
        let position = mirror.sights.remove(peer).and_then(|sight| sight.position);
        if self.feed.is_watched() {
            mirror.sights.insert(peer.clone(), Sight { position, ..Sight::default() });
        }
        self.feed.notify();
    }

    fn take_in(&self, peer: &ReplicaId, shown: Option<Shown>, locks: u64) {
        let mirror = &mut *hold(&self.mirror);
        let Some(sight) = mirror.sights.get_mut(peer).filter(|_| mirror.locks == locks) else {
            return;
        };
        let mut has_changed = sight.is_silent != shown.is_none();
        sight.is_silent = shown.is_none();
        if let Some(Shown { work, digest, calls, missed, position }) = shown {
            if let Some(mut work) = work {
                for card in &mut work.cards {
                    if let Some(known) = sight.work.cards.iter_mut().find(|it| it.id == card.id) {
                        card.call.lines = std::mem::take(&mut known.call.lines);
                    }
                }
                (sight.work, has_changed) = (work, true);
            }
            (sight.digest, sight.position) = (Some(digest), Some(position));
            self.feed.push_from_peer(calls, missed);
        }
        if has_changed {
            self.feed.notify();
        }
    }

    /// Answers another replica's [`Look`].
    pub(super) fn show(&self, look: &Look) -> Shown {
        let (mut hasher, mut bytes) = (DefaultHasher::new(), 0);
        let mut work = Work { cards: Vec::new(), sessions: self.sessions() };
        json!(work.sessions).to_string().hash(&mut hasher);
        for mut card in self.cards().iter().filter_map(|id| self.card(id)) {
            let lines = std::mem::take(&mut card.call.lines);
            let is_new = !look.cards.contains(&card.id);
            if is_new && bytes > LOOK_BYTES {
                continue;
            }
            json!(card).to_string().hash(&mut hasher);
            if is_new {
                bytes += lines.iter().map(String::len).sum::<usize>();
                card.call.lines = lines;
            }
            work.cards.push(card);
        }
        let digest = hasher.finish();
        let (calls, missed, position) = self.feed.for_peer(look.position.as_ref());
        let work = Some(work).filter(|_| look.digest != Some(digest));
        Shown { work, digest, calls, missed, position }
    }
}
